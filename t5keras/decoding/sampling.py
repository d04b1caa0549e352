"""Sampling with a temperature, top-k and top-p."""

import dataclasses

from keras import ops

from t5keras.decoding.greedy import Greedy
from t5keras.decoding.search import State, pick
from t5keras.layers.base import Tensor, softmax


@dataclasses.dataclass(frozen=True)
class Sampling(Greedy):
    """Draws each token from the model's distribution.

    Attributes:
        draws: Uniform numbers in (0, 1], `[rows, max_length]`. Each row brings its own, so that its
            output does not depend on the rows beside it.
        temperature: Divides the logits.
        top_k: Keeps this many likeliest tokens. None keeps all, and spares sorting them.
        top_p: Of those, keeps the fewest likeliest that hold this share. It needs `top_k`.
    """

    draws: Tensor
    temperature: Tensor = 1.0
    top_k: Tensor | None = None
    top_p: Tensor = 1.0

    def start(self, tokens: Tensor, max_length: Tensor) -> State:
        return {**super().start(tokens, max_length), "draws": self.draws}

    def choose(self, state: State, log_probs: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        candidates = None
        if self.top_k is not None:
            log_probs, candidates = ops.top_k(log_probs, self.top_k)
        probs = softmax((log_probs - ops.max(log_probs, axis=1, keepdims=True)) / self.temperature)
        if candidates is not None:
            probs = ops.where(ops.cumsum(probs, axis=1) - probs < self.top_p, probs, 0.0)
        cumulative = ops.cumsum(probs, axis=1)
        threshold = ops.expand_dims(ops.take(state["draws"], step, axis=1), 1) * cumulative[:, -1:]
        choice = ops.sum(ops.cast(cumulative < threshold, "int32"), axis=1, keepdims=True)
        return pick(log_probs, choice), choice if candidates is None else pick(candidates, choice)
