"""The two signatures of a LiteRT export, and the cache that lies between their calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from t5keras import storage
from t5keras.config import T5Config
from t5keras.errors import InputError
from t5keras.lite.files import DECODE, ENCODE, part_names

_ROOM = 8  # Entries that the cache grows by. Every step reads all of it, and every new shape is planned anew.


def interpreter_class() -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise InputError(f"LiteRT is not installed ({error}). Install the extra t5keras[litert].") from None
    return Interpreter


class Network:
    """Decodes one batch at a time: `start`, and then `step`, `follow` and `keep` as a search needs them.

    The memory and the cache stay in the interpreter's own input tensors, so a step copies neither.
    """

    def __init__(self, path: str, config: T5Config, threads: int) -> None:
        self.config, interpreter = config, interpreter_class()
        source = {"model_content": storage.read_bytes(path)} if storage.is_remote(path) else {"model_path": path}
        try:
            self._interpreter = interpreter(**source, num_threads=threads)
            decode = self._interpreter.get_signature_runner(DECODE)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{path} is not a whole LiteRT export ({str(error).strip()}). Copy it again."
            ) from None
        details = decode.get_input_details() | decode.get_output_details()
        self._indices = {name: each["index"] for name, each in details.items()}
        self._cache, self._new = (part_names(kind, config.num_decoder_layers) for kind in ("cache", "new"))
        self._memory = part_names("memory", config.num_decoder_layers) if config.has_encoder else []
        self._position = 0

    def start(self, inputs: Sequence[Sequence[int]], width: int) -> np.ndarray:
        """Reads the inputs, each for `width` hypotheses that lie side by side. Returns their first tokens."""
        config, longest = self.config, max(map(len, inputs))
        kind, names = ("memory", self._memory) if config.has_encoder else ("cache", self._cache)
        shape = len(inputs), config.num_heads, longest, config.d_kv
        arrays = {name: np.zeros(shape, "float32") for name in names}
        arrays[f"{kind}_mask"] = mask = np.zeros((len(inputs), longest), bool)
        tokens = np.zeros(len(inputs), "int32")
        for row, ids in enumerate(inputs):
            encoded = self._interpreter.get_signature_runner(ENCODE)(tokens=np.array([ids], "int32"))
            tokens[row] = encoded["token"][0]
            # Inputs end together, as a single stack's outputs go on from there.
            mask[row, longest - len(ids) :] = True
            for name in names:
                arrays[name][row, :, longest - len(ids) :] = encoded[name][0]
        if config.has_encoder:
            arrays |= {name: np.zeros((*shape[:2], 0, shape[3]), "float32") for name in self._cache}
            arrays["cache_mask"] = np.zeros((len(inputs), 0), bool)
        self._position, self._width = 0 if config.has_encoder else longest, width
        self._lay_out(arrays, np.arange(len(inputs)), np.arange(len(inputs)).repeat(width))
        return tokens.repeat(width)

    def step(self, tokens: np.ndarray) -> np.ndarray:
        """Returns the logits `[hypotheses, vocab_size]` that follow `tokens`."""
        if self._position > self._tensor("cache_mask").shape[1] - 1:
            self.keep(np.arange(len(tokens) // self._width))
        self._tensor("tokens")[:] = tokens
        self._tensor("position")[:] = self._position
        self._interpreter.invoke()
        for cache, new in zip(self._cache, self._new, strict=True):
            self._tensor(cache)[:, :, self._position] = self._tensor(new)[:, :, 0]
        self._tensor("cache_mask")[:, self._position] = True
        self._position += 1
        return self._tensor("logits").copy()

    def follow(self, parents: np.ndarray) -> None:
        """Gives each hypothesis the past of its parent, which belongs to the same input."""
        moved = np.flatnonzero(parents != np.arange(len(parents)))
        for cache in map(self._tensor, self._cache):
            cache[moved, :, : self._position] = cache[parents[moved], :, : self._position]

    def keep(self, rows: np.ndarray) -> None:
        """Goes on with only these inputs."""
        hypotheses = (rows[:, None] * self._width + np.arange(self._width)).ravel()
        names = [*self._cache, "cache_mask", *self._memory, *(["memory_mask"] if self._memory else [])]
        self._lay_out({name: self._tensor(name) for name in names}, rows, hypotheses)

    def _lay_out(self, arrays: dict[str, np.ndarray], rows: np.ndarray, hypotheses: np.ndarray) -> None:
        """Makes the interpreter's inputs of `rows` of the memory, and `hypotheses` of the cache, with room."""
        start = int(arrays["memory_mask"][rows].any(axis=0).argmax()) if self._memory else 0
        for name in arrays:  # A view of the interpreter's memory must not outlive a change of shape.
            is_cache, heads = name.startswith("cache"), (slice(None),) * (arrays[name].ndim == 4)
            chosen, span = (hypotheses, slice(self._position)) if is_cache else (rows, slice(start, None))
            arrays[name] = arrays[name][(chosen, *heads, span)]
        self._interpreter.resize_tensor_input(self._indices["tokens"], [len(hypotheses)])
        for name, array in arrays.items():
            shape = list(array.shape)
            shape[array.ndim // 2] += _ROOM * name.startswith("cache")
            self._interpreter.resize_tensor_input(self._indices[name], shape)
        self._interpreter.allocate_tensors()
        for name, array in arrays.items():
            filled, room = np.split(self._tensor(name), [array.shape[array.ndim // 2]], array.ndim // 2)
            filled[:], room[:] = array, 0

    def _tensor(self, name: str) -> np.ndarray:
        return self._interpreter.tensor(self._indices[name])()
