"""Runs a search over a model's decoding step."""

from collections.abc import Callable
from typing import Any, Protocol

import keras
from keras import ops

from t5keras.decoding.search import IMPOSSIBLE, Search, State
from t5keras.layers.base import Tensor


class Decoder(Protocol):
    """What the loop needs of a model; `Backbone` says what each does."""

    def start_decoding(self, inputs: Tensor, packed: Any = None) -> tuple[Tensor, Any, Any]: ...

    def grow_cache(self, cache: Any, tokens: Tensor) -> Any: ...

    def decode_step(self, tokens: Tensor, step: Tensor, memory: Any, cache: Any) -> tuple[Tensor, Any]: ...


def decode(
    model: Decoder,
    search: Search,
    inputs: Tensor,
    max_length: Tensor,
    num_tokens: int,
    packed: Any = None,
    compile_stretch: Callable[[Callable], Callable] | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns outputs `[rows, max_length]`, padded with 0, and their scores `[rows]`.

    Decoding runs in stretches. Within one, no shape changes. Between them, rows that are done leave
    the batch and the cache grows, so that work follows the tokens still wanted.

    Args:
        model: The step from tokens to logits.
        search: Chooses tokens.
        inputs: Token ids `[rows, length]`. In a graph, the number of rows must be unknown.
        max_length: The most tokens to generate. In a graph, it must not be a constant.
        num_tokens: The tokenizer's size. The embedding's spare rows, and padding, are never chosen.
        packed: The same inputs without their padding, for `start_decoding`.
        compile_stretch: Compiles a stretch for each shape. If given, shapes are kept few: rows leave
            half a batch at a time, and the cache doubles.
    """
    few_shapes = compile_stretch is not None

    def stretch(step: Tensor, end: Tensor, state: State, memory: Any, cache: Any) -> tuple:
        rows = ops.shape(state["done"])[0]
        enough = rows // 2 if few_shapes else rows * 7 // 8

        def goes_on(step: Tensor, state: State, _: Any) -> Tensor:
            return ops.logical_and(step < end, _count_open(state) > enough)

        def one_step(step: Tensor, state: State, cache: Any) -> tuple:
            logits, cache = model.decode_step(ops.reshape(state["tokens"], (-1,)), step, memory, cache)
            ids = ops.arange(ops.shape(logits)[1], dtype="int32")
            banned = ops.where(ops.logical_and(ids > 0, ids < num_tokens), 0.0, IMPOSSIBLE)
            state, parents = search.advance(state, ops.log_softmax(logits) + banned, step)
            return step + 1, state, cache if parents is None else _take(cache, parents)

        return ops.while_loop(goes_on, one_step, (step, state, cache))

    run_stretch = stretch if compile_stretch is None else compile_stretch(stretch)

    def has_work(step: Tensor, _: Tensor, state: State, *rest: Any) -> Tensor:
        return ops.logical_and(step < max_length, _count_open(state) > 0)

    def one_stretch(
        step: Tensor, room: Tensor, state: State, memory: Any, cache: Any, results: tuple
    ) -> tuple:
        more = ops.where(step < room, 0, ops.maximum(room, 64) if few_shapes else 8 + room // 8)
        room += more
        row = state.pop("row")
        step, state, cache = run_stretch(
            step, ops.minimum(room, max_length), state, memory, model.grow_cache(cache, more)
        )
        results = tuple(
            ops.scatter_update(result, ops.expand_dims(row, 1), state[name])
            for result, name in zip(results, ("output", "score"), strict=True)
        )
        keep = _rows_to_keep(state, few_shapes)
        hypotheses = ops.reshape(ops.expand_dims(keep, 1) * search.width + ops.arange(search.width), (-1,))
        return (
            step,
            room,
            _take({**state, "row": row}, keep),
            _take(memory, keep),
            _take(cache, hypotheses),
            results,
        )

    tokens, memory, cache = model.start_decoding(inputs, packed)
    rows = ops.arange(ops.shape(inputs)[0], dtype="int32")
    state = search.start(tokens, max_length)
    zero = ops.minimum(max_length, 0)  # Unknown to a graph, which leaves the cache's length open.
    cache = model.grow_cache(_take(cache, ops.repeat(rows, search.width)), zero)
    start = (zero, zero, {**state, "row": rows}, memory, cache, (state["output"], state["score"]))
    return ops.while_loop(has_work, one_stretch, start)[-1]


def _count_open(state: State) -> Tensor:
    return ops.sum(ops.cast(ops.logical_not(state["done"]), "int32"))


def _rows_to_keep(state: State, few_shapes: bool) -> Tensor:
    """Returns the open rows; for few shapes, with enough done ones to make a power of two."""
    count = _count_open(state)
    if few_shapes:
        sizes = ops.convert_to_tensor([0] + [2**power for power in range(20)], "int32")
        count = ops.min(ops.where(sizes >= count, sizes, 2**20))
    return ops.cast(ops.argsort(ops.cast(state["done"], "int32")), "int32")[:count]


def _take(tree: Any, rows: Tensor) -> Any:
    return keras.tree.map_structure(lambda part: ops.take(part, rows, axis=0), tree)
