"""Generates and scores with a LiteRT model. Its searches run in NumPy, so it needs no TensorFlow."""

import contextlib
import dataclasses
import importlib.util
import os
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from t5keras.config import T5Config
from t5keras.decoding.search import Search, State, to_log_probs
from t5keras.engines import litert_workers
from t5keras.engines.engine import BatchLimits, Engine, Finished, Ids
from t5keras.engines.litert_batch import MAX_GROWTH, BatchSearch, RunningBatch
from t5keras.engines.litert_graph import Graph, open_graph
from t5keras.engines.litert_screen import Screen
from t5keras.runtime import cpu, memory
from t5keras.text.token_ids import pad

_MAX_THREADS = 8
_LONGEST_UNCHECKED = 2048  # Attention over no more tokens fits wherever the model does.
_MAX_COPIES = 16  # The hypotheses of a graph that shares no rows, and so copies the input for each.
# While one worker is in NumPy, the other's cores go on multiplying. That pays once both have full batches.
_WORKERS, _LEAST_TO_SHARE = 2, 256

_engines = weakref.WeakSet["LiteRTEngine"]()  # Those that a forked child has to set right.


class LiteRTEngine:
    """Runs a LiteRT model on the CPU. Threads may share it, and wait for each other's calls.

    Args:
        model: The content of a `.tflite` file, or the path of one that stays as it is.
        config: Its shape.
        threads: By default, one for each core that the process may use, up to 8.
        screen: That of a graph with two output matrices.
    """

    scoring_limits = BatchLimits(hypotheses=128, tokens=2**16)

    def __init__(
        self, model: str | bytes, config: T5Config, threads: int | None = None, screen: Screen | None = None
    ) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.config, self._model, self._threads = config, model, threads or min(cores or 1, _MAX_THREADS)
        self._graphs: dict[tuple[int, int], Graph] = {}  # By the worker, and the number of workers.
        self._lock, self._screen = threading.Lock(), screen
        self._size = os.path.getsize(model) if isinstance(model, str) else len(model)
        is_int8 = self._size < 2 * config.num_parameters
        self._draft_size = 4 if is_int8 else 6  # At most the tokens that LiteRT multiplies at once.
        self._tile = 0 if is_int8 else 7 if cpu.has_any("avx512f") else 6  # In int8 it varies too much.
        self._limits = BatchLimits(hypotheses=84, tokens=8192)  # Whole tiles of 4, 6 or 7 rows.
        _engines.add(self)

    def graph(self, worker: int = 0, workers: int = 1) -> Graph:
        """Opens it when it is first needed, which shows whether the model is whole."""
        if (worker, workers) not in self._graphs:
            graph = open_graph(self._model, self.config, self._threads // workers, self._screen)
            if not graph.shares_rows:
                self._limits = dataclasses.replace(self._limits, hypotheses=_MAX_COPIES)
                self.scoring_limits = dataclasses.replace(self.scoring_limits, hypotheses=_MAX_COPIES)
            self._graphs[worker, workers] = graph
        return self._graphs[worker, workers]

    def after_fork(self) -> None:
        """A call that was under way stays behind with its thread, and would hold the lock for ever."""
        if self._lock.locked():
            self._lock, self._graphs = threading.Lock(), {}

    def running(self) -> contextlib.AbstractContextManager:
        """Unlike TensorFlow, LiteRT also runs in a forked child, on the one thread that it has there."""
        return contextlib.nullcontext()

    def generate(self, inputs: Ids, search: Search, batch_size: int | None) -> Iterator[Finished]:
        if (longest := len(inputs[0])) > _LONGEST_UNCHECKED and _can_measure_memory():
            memory.require(
                attention_bytes(self.config, longest),
                f"Attention over {longest:,} tokens in LiteRT",
                "Lower input_length, split the text, or try Keras (--engine keras).",
                on_host=True,
            )
        with self._lock:
            try:
                yield from self._generate(inputs, search, batch_size)
            except BaseException as error:
                # A notebook keeps the frames after Ctrl-C, and LiteRT won't run while they hold its tensors.
                traceback.clear_frames(error.__traceback__)
                raise

    def _generate(self, inputs: Ids, search: Search, batch_size: int | None) -> Iterator[Finished]:
        is_large = batch_size is None and len(inputs) * search.width >= _LEAST_TO_SHARE
        workers = _WORKERS if is_large and len(inputs) > 1 and self._can_share(len(inputs[0])) else 1
        self._graphs = {key: graph for key, graph in self._graphs.items() if key[1] == workers}
        shares = litert_workers.shares(list(map(len, inputs)), search.width, workers)

        graphs = [self.graph(worker, workers) for worker in range(workers)]
        batches = [
            RunningBatch(
                graph,
                [inputs[row] for row in rows],
                search.for_rows(rows),
                self._limits,
                batch_size,
                self._draft_size,
            )
            for graph, rows in zip(graphs, shares, strict=True)
        ]
        if workers > 1:
            yield from litert_workers.side_by_side(batches, shares)
            return
        while batches[0].has_work:
            yield from batches[0].step()

    def _can_share(self, longest: int) -> bool:
        """A second worker takes its own kernels and cache, which must leave most of the memory free."""
        if self._threads % _WORKERS or not _can_measure_memory():
            return False
        config = self.config
        cache = self._limits.tokens * 8 * config.num_decoder_layers * config.num_heads * config.d_kv
        lacking = 0 if len(self._graphs) > 1 else self._size + MAX_GROWTH * cache
        return 2 * (lacking + attention_bytes(config, longest)) < memory.free_bytes()

    def score(self, inputs: Ids, targets: Ids) -> np.ndarray:
        return score_by_decoding(self, inputs, targets)

    def open_batch(self, number: int, search: BatchSearch, places: int) -> RunningBatch:
        """Returns an empty batch on the graph of this number, for a caller that has the engine to itself."""
        return RunningBatch(
            self.graph(number), [], search, self._limits, places, self._draft_size, self._tile
        )


def score_by_decoding(engine: Engine, inputs: Ids, targets: Ids) -> np.ndarray:
    """`Engine.score`, for an engine whose searches run in NumPy."""
    width, scores = len(targets) // len(inputs), np.zeros(len(targets), "float32")
    order = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]))
    grouped = pad(targets, 1).reshape(len(inputs), width, -1)[order]
    search = _Scoring(max_length=0, width=width, count=width, targets=grouped)
    for row, _, found in engine.generate([inputs[index] for index in order], search, None):
        scores.reshape(-1, width)[order[row]] = found
    return scores


def attention_bytes(config: T5Config, length: int) -> int:
    """Reading an input holds five tensors of the size of a layer's attention logits."""
    return 5 * 4 * config.num_heads * length**2


def _can_measure_memory() -> bool:
    """A server for exports may lack psutil."""
    return importlib.util.find_spec("psutil") is not None


def _after_fork() -> None:
    for engine in _engines:
        engine.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Scoring(Search):
    """Follows each input's `targets` `[rows, width, length]` as if they were its beams."""

    targets: np.ndarray

    def start(self, tokens: np.ndarray) -> State:
        return {**super().start(tokens), "targets": self.targets}

    def for_rows(self, rows: Any) -> Self:
        return self.replace(targets=self.targets[rows])

    def _advance(self, state: State, logits: np.ndarray, log_norms: Any) -> tuple[State, None]:
        tokens, rest = state["targets"][:, :, 0], np.pad(state["targets"][:, :, 1:], [(0, 0), (0, 0), (0, 1)])
        log_probs = to_log_probs(logits, log_norms)[np.arange(tokens.size), tokens.ravel()]
        scores = state["scores"] + log_probs.reshape(tokens.shape) * (tokens > 0)
        return {"tokens": tokens, "targets": rest, "scores": scores, "done": ~rest.any(axis=(1, 2))}, None
