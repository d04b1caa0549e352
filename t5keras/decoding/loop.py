"""Runs a search over a model's decoding step."""

import functools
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
        compile_stretch: Compiles a stretch for each shape. If given, the cache grows in few, large steps.
    """

    def stretch(step: Tensor, end: Tensor, state: State, memory: Any, cache: Any) -> tuple:
        def goes_on(step: Tensor, state: State, _: Any) -> Tensor:
            return ops.logical_and(step < end, _mostly_open(state))

        one_step = functools.partial(_one_step, model, search, num_tokens, memory)
        return ops.while_loop(goes_on, one_step, (step, state, cache))

    run_stretch = stretch if compile_stretch is None else compile_stretch(stretch)

    def has_work(step: Tensor, _: Tensor, rows: Tensor, *rest: Any) -> Tensor:
        return ops.logical_and(step < max_length, ops.shape(rows)[0] > 0)

    def one_stretch(
        step: Tensor, room: Tensor, rows: Tensor, state: State, memory: Any, cache: Any, results: tuple
    ) -> tuple:
        more = 8 + room // 8 if compile_stretch is None else ops.maximum(room, 64)
        room, cache = ops.cond(
            step < room, lambda: (room, cache), lambda: (room + more, model.grow_cache(cache, more))
        )
        step, state, cache = run_stretch(step, ops.minimum(room, max_length), state, memory, cache)
        places = ops.expand_dims(rows, 1)
        results = tuple(
            ops.scatter_update(old, places, state[name]) for old, name in zip(results, _RESULTS, strict=True)
        )

        def open_rows() -> tuple:
            keep = ops.cast(ops.nonzero(ops.logical_not(state["done"]))[0], "int32")
            hypotheses = ops.reshape(
                ops.expand_dims(keep, 1) * search.width + ops.arange(search.width), (-1,)
            )
            return *_take((rows, state, memory), keep), _take(cache, hypotheses)

        return (
            step,
            room,
            *ops.cond(_mostly_open(state), lambda: (rows, state, memory, cache), open_rows),
            results,
        )

    tokens, memory, cache = model.start_decoding(inputs, packed)
    rows = ops.arange(ops.shape(inputs)[0], dtype="int32")
    state = search.start(tokens, max_length)
    zero = ops.minimum(max_length, 0)  # Unknown to a graph, which leaves the cache's length open.
    cache = model.grow_cache(_take(cache, ops.repeat(rows, search.width)), zero)
    results = tuple(state[name] for name in _RESULTS)
    return ops.while_loop(has_work, one_stretch, (zero, zero, rows, state, memory, cache, results))[-1]


def decode_in_one_shape(
    model: Decoder, search: Search, inputs: Tensor, max_length: int, num_tokens: int
) -> tuple[Tensor, Tensor]:
    """`decode` for a compiler that takes the whole loop: every row stays, and the cache has all its room."""

    def goes_on(step: Tensor, state: State, _: Any) -> Tensor:
        return ops.logical_and(step < max_length, ops.logical_not(ops.all(state["done"])))

    tokens, memory, cache = model.start_decoding(inputs)
    cache = model.grow_cache(_take(cache, ops.repeat(ops.arange(len(inputs)), search.width)), max_length)
    one_step = functools.partial(_one_step, model, search, num_tokens, memory)
    _, state, _ = ops.while_loop(goes_on, one_step, (0, search.start(tokens, max_length), cache))
    return state["output"], state["score"]


def _one_step(
    model: Decoder, search: Search, num_tokens: int, memory: Any, step: Tensor, state: State, cache: Any
) -> tuple:
    logits, cache = model.decode_step(ops.reshape(state["tokens"], (-1,)), step, memory, cache)
    ids = ops.arange(ops.shape(logits)[1], dtype="int32")
    banned = ops.where(ops.logical_and(ids > 0, ids < num_tokens), 0.0, IMPOSSIBLE)
    state, parents = search.advance(state, ops.log_softmax(logits) + banned, step)
    return step + 1, state, cache if parents is None else _take(cache, parents)


_RESULTS = ("output", "score")


def _mostly_open(state: State) -> Tensor:
    """Dropping rows copies the memory and the cache, so it waits until a sixth of them are done."""
    return ops.sum(ops.cast(state["done"], "int32")) * 6 < ops.shape(state["done"])[0]


def _take(tree: Any, rows: Tensor) -> Any:
    return keras.tree.map_structure(lambda part: ops.take(part, rows, axis=0), tree)
