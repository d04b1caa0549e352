"""Greedy decoding."""

import dataclasses

from keras import ops

from t5keras.decoding.search import EOS, State, empty_state, write_column
from t5keras.layers.base import Tensor


@dataclasses.dataclass(frozen=True)
class Greedy:
    """Takes the likeliest token at each step. The score is the output's log-probability."""

    @property
    def width(self) -> int:
        return 1

    def start(self, tokens: Tensor, max_length: Tensor) -> State:
        return empty_state(tokens, 1, max_length)

    def choose(self, state: State, log_probs: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each row's log-probability and token, both `[rows, 1]`."""
        return ops.top_k(log_probs, 1)  # Keras 3.16's argmax makes four passes over its input.

    def advance(self, state: State, log_probs: Tensor, step: Tensor) -> tuple[State, None]:
        log_prob, tokens = self.choose(state, log_probs, step)
        tokens = ops.where(ops.expand_dims(state["done"], 1), 0, tokens)
        return {
            **state,
            "tokens": tokens,
            "output": write_column(state["output"], step, tokens),
            "score": state["score"] + ops.where(state["done"], 0.0, log_prob[:, 0]),
            "done": ops.logical_or(state["done"], ops.equal(tokens[:, 0], EOS)),
        }, None
