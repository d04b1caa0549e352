"""Generates token ids for any number of inputs."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t5keras.data.packing import pack_inputs
from t5keras.data.strings import pad
from t5keras.decoding.beam import BeamSearch
from t5keras.decoding.greedy import Greedy
from t5keras.decoding.loop import Decoder, decode
from t5keras.decoding.sampling import Sampling
from t5keras.decoding.search import Search
from t5keras.inference.batching import batches_by_length
from t5keras.settings import Decoding, whole_number

_MAX_HYPOTHESES = 256
import os
_MAX_INPUT_TOKENS = int(os.environ.get("TOK",8192))

_OPTIONS = {
    "max_length": tf.TensorSpec([], tf.int32),
    "length_penalty": tf.TensorSpec([], tf.float32),
    "temperature": tf.TensorSpec([], tf.float32),
    "top_k": tf.TensorSpec([], tf.int32),
    "top_p": tf.TensorSpec([], tf.float32),
    "draws": tf.TensorSpec([None, None], tf.float32),
}


class Generator:
    """Holds one compiled decoding loop for each method. Sizes and settings are inputs, and never retrace it.

    Args:
        model: A backbone.
        num_tokens: The tokenizer's size.
    """

    def __init__(self, model: Decoder, num_tokens: int) -> None:
        self._model, self._num_tokens = model, num_tokens
        self._loops: dict[tuple, Callable] = {}
        self._lock = threading.Lock()

    def generate(
        self,
        inputs: Sequence[Sequence[int]],
        decoding: Decoding,
        seed: int | None = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
    ) -> list[list[int]]:
        """Returns each input's output, which ends in EOS unless it reached `max_length`."""
        entropy = np.random.SeedSequence(
            None if seed is None else whole_number("seed", seed, least=0)
        ).entropy
        options = {
            "max_length": decoding.max_length,
            "length_penalty": decoding.length_penalty,
            "temperature": decoding.temperature or 1.0,
            "top_k": min(decoding.top_k or self._num_tokens, self._num_tokens),
            "top_p": decoding.top_p or 1.0,
            "draws": np.zeros((0, 0)),
        }
        outputs: list[list[int]] = [[] for _ in inputs]
        lengths, max_rows = [len(ids) for ids in inputs], _MAX_HYPOTHESES // decoding.num_beams
        for batch in batches_by_length(lengths, max_rows, _MAX_INPUT_TOKENS, batch_size, verbose):
            if decoding.samples:
                streams = [
                    np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[i])) for i in batch
                ]
                options["draws"] = 1 - np.stack([stream.random(decoding.max_length) for stream in streams])
            tensors = {name: tf.constant(value, _OPTIONS[name].dtype) for name, value in options.items()}
            tokens, _ = self._loop(decoding)(tf.constant(pad([inputs[index] for index in batch])), tensors)
            for index, row in zip(batch, tokens.numpy(), strict=True):
                outputs[index] = row[row > 0].tolist()
        return outputs

    def _loop(self, decoding: Decoding) -> Callable:
        sorts = decoding.samples and (decoding.top_k, decoding.top_p) != (None, None)

        def search(options: dict[str, Any]) -> Search:
            if decoding.samples:
                top_k = options["top_k"] if sorts else None
                return Sampling(options["draws"], options["temperature"], top_k, options["top_p"])
            return (
                Greedy()
                if decoding.num_beams == 1
                else BeamSearch(decoding.num_beams, options["length_penalty"])
            )

        def loop(inputs: tf.Tensor, options: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
            import os

            c = (
                (lambda f: tf.function(f, jit_compile=True, autograph=False))
                if os.environ.get("XLA")
                else None
            )
            return decode(self._model, search(options), inputs, options["max_length"], self._num_tokens, pack_inputs(inputs), c)

        key = (decoding.num_beams, decoding.samples, sorts)
        with self._lock:
            if key not in self._loops:
                function = tf.function(loop, autograph=False)
                self._loops[key] = function.get_concrete_function(
                    tf.TensorSpec([None, None], tf.int32), _OPTIONS
                )
            return self._loops[key]
