"""Beam search with T5's length penalty."""

import dataclasses

from keras import ops

from t5keras.decoding.search import EOS, IMPOSSIBLE, State, empty_state, flat_index, pick, write_column
from t5keras.layers.base import Tensor


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """Looks for the output with the highest `log p / ((5 + length) / 6) ** length_penalty`.

    Each step ranks the `2 * width` best continuations. Those that end in EOS, or reach the length
    limit, are finished, and the best `width` others go on. A row is done only when none of them
    can still beat its best finished output, so stopping early never changes the result.
    """

    width: int
    length_penalty: Tensor = 0.6

    def start(self, tokens: Tensor, max_length: Tensor) -> State:
        state = empty_state(tokens, self.width, max_length)
        # The beams start out alike, so only the first one counts.
        first_only = ops.convert_to_tensor([[0.0] + [IMPOSSIBLE] * (self.width - 1)])
        return {
            **state,
            "score": state["score"] + IMPOSSIBLE,
            "beams": ops.tile(ops.expand_dims(state["output"], 1), (1, self.width, 1)),
            "beam_log_probs": ops.expand_dims(state["score"], 1) + first_only,
        }

    def advance(self, state: State, log_probs: Tensor, step: Tensor) -> tuple[State, Tensor]:
        vocab, max_length = ops.shape(log_probs)[1], ops.shape(state["output"])[1]
        totals = log_probs + ops.reshape(state["beam_log_probs"], (-1, 1))
        totals, best = ops.top_k(ops.reshape(totals, (-1, self.width * vocab)), 2 * self.width)
        parents, tokens = best // vocab, best % vocab  # [rows, 2 * width]
        candidates = write_column(pick(state["beams"], parents), step, ops.expand_dims(tokens, 2))

        finished = ops.logical_or(ops.equal(tokens, EOS), ops.equal(step + 1, max_length))
        score, winner = ops.top_k(ops.where(finished, totals / self._penalty(step + 1), IMPOSSIBLE), 1)
        better = score > ops.expand_dims(state["score"], 1)
        score = ops.maximum(score[:, 0], state["score"])

        totals, alive = ops.top_k(ops.where(finished, IMPOSSIBLE, totals), self.width)
        return {
            "tokens": pick(tokens, alive),
            "output": ops.where(better, pick(candidates, winner)[:, 0], state["output"]),
            "score": score,
            "done": score >= totals[:, 0] / self._penalty(max_length),
            "beams": pick(candidates, alive),
            "beam_log_probs": totals,
        }, ops.reshape(flat_index(pick(parents, alive), state["tokens"]), (-1,))

    def _penalty(self, length: Tensor) -> Tensor:
        return ops.power((5.0 + ops.cast(length, "float32")) / 6.0, self.length_penalty)
