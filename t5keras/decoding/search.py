"""What a search algorithm is to the decoding loop."""

from typing import Protocol

from keras import ops

from t5keras.layers.base import Tensor

EOS = 1
IMPOSSIBLE = -1e9

# Every entry has one row for each input. All searches keep these:
#   tokens [rows, width]       what to feed the model next
#   output [rows, max_length]  the best output so far, padded with 0
#   score  [rows]              its score
#   done   [rows]              whether it is final
State = dict[str, Tensor]


class Search(Protocol):
    @property
    def width(self) -> int:
        """Hypotheses for each input."""

    def start(self, tokens: Tensor, max_length: Tensor) -> State:
        """Returns the state before step 0, given each input's first token."""

    def advance(self, state: State, log_probs: Tensor, step: Tensor) -> tuple[State, Tensor | None]:
        """Takes `log_probs` `[rows * width, vocab]`.

        Returns:
            The next state, and the hypothesis that each new one continues (None if each its own).
        """


def empty_state(tokens: Tensor, width: int, max_length: Tensor) -> State:
    rows = ops.shape(tokens)[0]
    return {
        "tokens": ops.tile(ops.expand_dims(tokens, 1), (1, width)),
        "output": ops.zeros((rows, max_length), "int32"),
        "score": ops.zeros((rows,), "float32"),
        "done": ops.zeros((rows,), "bool"),
    }


def write_column(sequences: Tensor, step: Tensor, tokens: Tensor) -> Tensor:
    """Returns `sequences` `[..., length]` with `tokens` `[..., 1]` at `step`."""
    return ops.where(ops.equal(ops.arange(ops.shape(sequences)[-1], dtype="int32"), step), tokens, sequences)


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """Returns `values[row, columns[row]]` for each row."""
    return ops.take(ops.reshape(values, (-1, *ops.shape(values)[2:])), flat_index(columns, values), axis=0)


def flat_index(columns: Tensor, values: Tensor) -> Tensor:
    """Returns where `columns` `[rows, n]` of `values` lie once its first two axes are merged."""
    rows, width = ops.shape(values)[:2]
    return columns + ops.expand_dims(ops.arange(rows, dtype="int32"), 1) * width
