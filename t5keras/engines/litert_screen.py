"""Finds a float32 model's likeliest token from an int8 copy of its output matrix, and finds it exactly.

That matrix takes 43% of a step of t5-small. Rounding moves each logit by no more than a known bound, so only
the few tokens that could still be first need their logits in float32.
"""

import dataclasses
import functools

import numpy as np

from t5keras.runtime import cpu

_FEW_TOKENS = 16  # Such a step waits for memory, of which int8 reads a quarter.


@dataclasses.dataclass(frozen=True)
class Screen:
    """Views into a model's bytes.

    Attributes:
        matrix: The output matrix, `[vocab_size, d_model]`.
        rounded: The same in int8, with `scales` for its rows, after an `int8.Balance` with these `factors`.
    """

    matrix: np.ndarray
    rounded: np.ndarray
    scales: np.ndarray
    factors: np.ndarray

    def is_faster(self, tokens: int) -> bool:
        """With AVX2 alone, LiteRT multiplies large batches no faster in int8."""
        return tokens <= _FEW_TOKENS or cpu.has_any("vnni", "asimddp")

    def bounds(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[rows, 2]` and `[vocab_size, 2]`, whose product bounds the error of each rough logit.

        A weight is off by half of its row's scale at most, and a state by half of LiteRT's step for it.
        The graph asks for asymmetric inputs, whose 255 steps span only the state's own range.
        """
        states = states / self.factors
        step = (states.max(axis=1, initial=0) - states.min(axis=1, initial=0)) / 255
        return 0.51 * np.stack([np.abs(states).sum(axis=1), step], axis=1), self._of_tokens

    def settle(self, rough: np.ndarray, states: np.ndarray, num_tokens: int) -> None:
        """Raises each row's truly likeliest token above all others. Padding and spare rows do not count."""
        rough[:, 0] = rough[:, num_tokens:] = -1e9
        (of_rows, of_tokens), rows, first = self.bounds(states), np.arange(len(rough)), rough.argmax(axis=1)
        least = rough[rows, first] - (of_rows * of_tokens[first]).sum(axis=1)  # What the winner has at least.
        near = np.flatnonzero(rough >= (least - of_rows @ self._widest)[:, None])
        # Hundreds a row are near. On so many, NumPy's `divmod`, indexing and `sum` are slow.
        row = near // rough.shape[1]
        token = near - row * rough.shape[1]
        errors = np.einsum("ij,ij->i", of_rows.take(row, axis=0), of_tokens.take(token, axis=0))
        may_win = rough.take(near) + errors >= least.take(row)
        row, token = row[may_win], token[may_win]
        for index in np.flatnonzero(np.bincount(row) > 1):
            tokens = token[row == index]
            # A flat distribution leaves most tokens, which are quicker to multiply than to copy.
            is_few = 8 * len(tokens) < len(self.matrix)
            exact = self.matrix[tokens] @ states[index] if is_few else (self.matrix @ states[index])[tokens]
            rough[index, tokens[exact.argmax()]] = np.inf

    @functools.cached_property
    def _of_tokens(self) -> np.ndarray:
        sums = [np.abs(part).sum(axis=1, dtype="int32") for part in np.array_split(self.rounded, 64)]
        return np.stack([self.scales, self.scales * np.concatenate(sums)], axis=1, dtype="float32")

    @functools.cached_property
    def _widest(self) -> np.ndarray:
        return self._of_tokens.max(axis=0)
