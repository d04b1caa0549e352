"""The two signatures of a LiteRT model, which docs/serving.md describes."""

import math
import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from t5keras.config import T5Config
from t5keras.engines.engine import Ids
from t5keras.engines.litert_files import DECODE, ENCODE, SCREEN_INPUTS, part_names
from t5keras.engines.litert_screen import Screen
from t5keras.runtime import huge_pages
from t5keras.runtime.standard_error import dropping_lines
from t5keras.text.token_ids import pad

# Reserved at first for the inputs of `decode`, and for its other tensors.
_FIRST_FLOATS, _WORKING_FLOATS = 2**26, 2**24


class Held(NamedTuple):
    """One input's keys and values, each `[heads, entries, d_kv]`, and which of the cache each token sees."""

    memory: list[np.ndarray]
    cache: list[np.ndarray]
    seen: np.ndarray

    @property
    def length(self) -> int:
        return int(self.memory[0].shape[1]) if self.memory else 0

    @property
    def entries(self) -> int:
        return int(self.seen.shape[1])


def open_graph(model: str | bytes, config: T5Config, threads: int, screen: Screen | None = None) -> "Graph":
    """Takes the path or the content of a `.tflite` file. Each graph makes its own copy of the kernels."""
    source = {"model_path" if isinstance(model, str) else "model_content": model}
    size = os.path.getsize(model) if isinstance(model, str) else len(model)
    # LiteRT 2.4 has no log level.
    with dropping_lines(b"INFO: Created TensorFlow Lite"), huge_pages.for_malloc(size):
        interpreter = Interpreter(**source, num_threads=threads)
        interpreter.allocate_tensors()
    position = interpreter.get_signature_runner(DECODE).get_input_details()["position"]
    return (Graph if position["shape_signature"][0] == -1 else OnePositionGraph)(interpreter, config, screen)


class Graph:
    """`decode` reads its inputs where they lie in the interpreter, so that a step copies no cache.

    Attributes:
        cache: The names of the parts of the cache. Those of `new` and `memory` go with them.
        shares_rows: Whether a row's tokens may be drafts, or those of several inputs, at little cost.
        screen: With one, `decode` gives `rough_logits` for its `rough_rows`, and `logits` for the others.
    """

    shares_rows = True

    def __init__(self, interpreter: Interpreter, config: T5Config, screen: Screen | None) -> None:
        self.config, self._interpreter, self._reserved, self.screen = config, interpreter, 0, screen
        # No signature runner is kept: the interpreter does not run while one exists.
        decode = interpreter.get_signature_runner(DECODE)
        inputs = decode.get_input_details()
        details = inputs | decode.get_output_details()
        self._indices = {name: each["index"] for name, each in details.items()}
        self._views = {name: interpreter.tensor(index) for name, index in self._indices.items()}
        self.cache, self.new = (part_names(kind, config.num_decoder_layers) for kind in ("cache", "new"))
        self.memory = part_names("memory", config.num_decoder_layers) if config.has_encoder else []
        names = {"tokens", "position", *self.cache, "cache_mask", *self.memory}
        names |= {"memory_mask"} if self.memory else set()
        names |= set(SCREEN_INPUTS if screen else ())
        found = set(inputs), details["logits"]["shape"][1], *details["new_0_keys"]["shape"]
        if found != (names, config.vocab_size, 1, config.num_heads, 1, config.d_kv):
            raise ValueError("it and model.json do not belong together")

    def encode(self, inputs: Ids) -> list[tuple[int, Held]]:
        """Returns each input's first token to decode, and what that attends to."""
        if len(inputs) > 1 and not (self.memory and self.shares_rows):  # These read one at a time.
            return [each for ids in inputs for each in self.encode([ids])]
        if not len(inputs[0]):  # A single stack may write from nothing, after its start token.
            return [(0, Held([], [], np.ones((1, 0), bool)))]
        found = self._interpreter.get_signature_runner(ENCODE)(tokens=pad(inputs))
        if not self.memory:
            seen = np.ones((1, len(inputs[0])), bool)
            return [(found["token"][0], Held([], [found[name][0] for name in self.cache], seen))]
        memories = (
            [found[name][row, :, : len(ids)] for name in self.memory] for row, ids in enumerate(inputs)
        )
        held = (Held(memory, [], np.ones((1, 0), bool)) for memory in memories)
        return list(zip(found["token"], held, strict=True))

    def resize(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Gives the inputs of `decode` these shapes. All of them lose their content."""
        floats = sum(map(math.prod, shapes.values()))
        if floats + _WORKING_FLOATS > self._reserved:
            self._reserve(max(2 * floats, _FIRST_FLOATS) + _WORKING_FLOATS)
        for name, shape in shapes.items():
            self._interpreter.resize_tensor_input(self._indices[name], shape)
        self._interpreter.allocate_tensors()

    def _reserve(self, floats: int) -> None:
        """LiteRT 2.4 copies all of its tensors whenever they need more room, up to six times in one step.

        So it is shown a large one first. The system gives that memory only as it is written.
        """
        index, kept = self._indices["cache_mask"], self.tensor("cache_mask").shape
        self._interpreter.resize_tensor_input(index, [kept[0], min(4 * floats, 2**31 - 1) // kept[0]])
        self._interpreter.allocate_tensors()
        huge_pages.before_writing(self.tensor("cache_mask").reshape(-1))
        self._reserved = floats

    def tensor(self, name: str) -> np.ndarray:
        """Returns an input or an output of `decode` itself. Let go of it before the next call of another."""
        return self._views[name]()

    def decode(self) -> None:
        self._interpreter.invoke()

    def log_norms(self, logits: np.ndarray, tokens: np.ndarray) -> np.ndarray | None:
        """Returns what makes log-probabilities of the `logits` of some `tokens`. NumPy's `exp` is slow."""
        best = logits.argmax(axis=1)
        norms = logits[np.arange(len(best)), best] - np.log(self.tensor("probabilities")[tokens, best])
        return norms[:, None]


class OnePositionGraph(Graph):
    """An export of version 0.1. It encodes one input, and decodes one token a row, all at one position.

    So at each step every token gets a copy of what it sees, moved to the end of its row.
    """

    shares_rows = False

    def log_norms(self, logits: np.ndarray, tokens: np.ndarray) -> None:
        """It gives no probabilities."""

    def resize(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        types = {"tokens": "int32", "position": "int32", "cache_mask": "bool", "memory_mask": "bool"}
        self._tensors = {name: np.zeros(shape, types.get(name, "float32")) for name, shape in shapes.items()}

    def tensor(self, name: str) -> np.ndarray:
        return self._tensors[name]

    def decode(self) -> None:
        tokens, mask = self._tensors["tokens"], self._tensors["cache_mask"]
        width, longest = len(tokens) // len(self._tensors[self.cache[0]]), max(mask.sum(axis=1).max(), 1)
        seen = np.argsort(mask, kind="stable")[:, -longest:]
        places = np.arange(len(tokens))[:, None, None] // width, np.arange(self.config.num_heads)[:, None]
        inputs = {name: self._tensors[name][(*places, seen[:, None])] for name in self.cache}
        for name in self.memory:
            inputs[name] = self._tensors[name].repeat(width, axis=0) if width > 1 else self._tensors[name]
        inputs |= {"memory_mask": self._tensors["memory_mask"]} if self.memory else {}
        self._tensors |= self._interpreter.get_signature_runner(DECODE)(
            tokens=tokens,
            position=np.array([longest], "int32"),
            cache_mask=np.take_along_axis(mask, seen, 1),
            **inputs,
        )
