"""A running batch on LiteRT. Each input has its own position, so a finished one's place is free at once."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from t5keras.decoding.search import State
from t5keras.engines import litert_layout
from t5keras.engines.drafts import Drafter, Drafting
from t5keras.engines.engine import BatchLimits, Finished, Ids
from t5keras.engines.litert_graph import Graph, Held
from t5keras.engines.litert_kv_cache import Cache, Shape

_ENCODED_TOKENS = 384  # From here on, a larger batch makes the encoder no faster.
_FIRST_COUNT = 64  # About so many inputs make a batch, before their lengths are known.
MAX_GROWTH = 4  # With long outputs or much padding, the cache may reach this many times the limits' tokens.


class BatchSearch(Protocol):
    """What a batch asks of a `Search`. A `MixedSearch` has it too."""

    @property
    def width(self) -> int: ...

    @property
    def reads_log_probs(self) -> bool: ...

    @property
    def takes_drafts(self) -> bool: ...

    @property
    def likeliest_among(self) -> int: ...

    def for_rows(self, rows: Any) -> Self: ...

    def start(self, tokens: Any) -> State: ...

    def step(self, state: State, logits: Any, log_norms: Any = None) -> tuple[State, Any]: ...


class RunningBatch:
    """Decodes the inputs, which go from long to short, one `step` after the other. More may be added.

    Args:
        limits: Its `tokens` are the entries in the memory and the cache.
        batch_size: The most inputs at once. By default that follows the limits, and so their lengths.
        draft_size: That of its `Drafting`.
        tile: The tokens that LiteRT multiplies at once, if inputs may take turns to fill whole tiles.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Ids,
        search: BatchSearch,
        limits: BatchLimits,
        batch_size: int | None,
        draft_size: int = 6,
        tile: int = 0,
    ) -> None:
        self._graph, self._inputs, self._search = graph, dict(enumerate(inputs)), search
        self._limits, self._batch_size, self._cache = limits, batch_size, Cache(graph)
        self._lengths = np.array([len(ids) for ids in inputs] or [0] * (batch_size or 1))
        self._waiting = np.arange(len(inputs))
        self._encoded = collections.deque[tuple[int, Held]]()  # The first few of those that wait.
        self._max_count = len(inputs)  # Lowered where the cache would grow too large.
        # Beside the search's own entries, each input under way has its `index`, its `place` in the cache, and
        # its `streak` of steps since it joined or rested. It is -1 after a rest, so that none rests twice.
        self._state: State = {name: np.zeros(0, int) for name in ("index", "place", "streak")}
        self._tile, self._waste, self._is_live = tile, 0.0, not inputs
        self._drafting = Drafting(draft_size)
        self._drafting.expect(self._lengths[0])

    @property
    def has_work(self) -> bool:
        return bool(len(self._state["index"]) or len(self._waiting))

    def add(self, index: int, ids: Sequence[int]) -> None:
        """Has a batch that was made without inputs take one, at its next step.

        `index` is below `batch_size`, and free again when that input has finished.
        """
        self._inputs[index], self._lengths[index] = ids, len(ids)
        if not self.has_work:
            self._drafting.expect(len(ids))
        self._waiting = np.append(self._waiting, index)

    def step(self) -> list[Finished]:
        """Returns the inputs that end at this step."""
        self._fill()
        resting = self._set_aside()
        parents, finished = self._decode(), []
        if (done := self._state["done"]).any():
            ended, self._state, parents = _take(self._state, done), _take(self._state, ~done), parents[~done]
            for index in ended["index"]:
                del self._drafting.drafters[index]
            finished = list(map(Finished, ended["index"], ended["outputs"], ended["scores"]))
            if 2 * self._cache.shape.size <= MAX_GROWTH * self._limits.tokens:
                self._max_count += len(finished)
        self._cache.advance(self._state["place"], parents, resting["place"])
        self._state = _concatenate(self._state, resting)
        return finished

    def _set_aside(self) -> State:
        """Takes the inputs whose turn it is to rest out of the state."""
        state, rests = self._state, self._cache.take_turns(self._state["place"], self._state["streak"])
        state["streak"] = np.where(rests, -1, np.maximum(state["streak"], 0) + 1)
        self._state = _take(state, ~rests) if rests.any() else state
        return _take(state, rests)

    def _fill(self) -> None:
        """Gives free places to the next inputs.

        A new shape takes a copy of the cache, so one that is only wasteful stays until it has wasted as much.
        """
        count = self._wanted_count()
        if not self._fill_in_place(count):
            self._reshape(self._shrink_to_fit(count))

    def _fill_in_place(self, count: int) -> bool:
        """Returns whether the cache's shape serves for another step."""
        shape, queries = self._cache.shape, self._queries(count)
        suits = shape.queries == queries and self._cache.likeliest_among == self._search.likeliest_among
        if not shape.rows or not suits or self._cache.is_full:
            return False
        self._admit(count)
        if not (running := len(self._state["index"])) or (self._is_live and running < count):
            return False
        least = litert_layout.cost(self._estimate(count))
        self._waste = max(self._waste + litert_layout.cost(shape) - least * running / count, 0)
        return self._waste <= least

    def _reshape(self, count: int) -> None:
        cache, (lengths, entries) = self._cache, self._sizes(count)
        most = MAX_GROWTH * self._limits.tokens if cache.is_full else 0
        shape, places = litert_layout.lay_out(self._estimate(count), lengths, entries, most)
        shape = litert_layout.with_spare_memory(shape, lengths) if self._is_live else shape
        held = [cache.get(place) for place in self._state["place"]]
        cache.resize(shape, self._search.likeliest_among)
        self._state["place"], self._waste = places[: len(held)], 0.0
        for place in self._state["place"][::-1]:
            cache.put(place, held.pop())  # Each copy is freed as soon as it is back.
        self._join(places[len(self._state["place"]) :].tolist())

    def _shrink_to_fit(self, count: int) -> int:
        """Halves a batch whose cache would be too large. The latest inputs leave, and start again later."""
        most = MAX_GROWTH * self._limits.tokens
        while not self._batch_size and count > 1 and self._estimate(count).size > most:
            self._max_count = count = count // 2
            if count < len(self._state["index"]):
                oldest_first = np.argsort(-self._state["length"][:, 0], kind="stable")
                self._waiting = np.union1d(self._waiting, self._state["index"][oldest_first[count:]])
                self._state = _take(self._state, oldest_first[:count])
                self._encoded.clear()
        return count

    def _wanted_count(self) -> int:
        running, waiting = len(self._state["index"]), len(self._waiting)
        if self._batch_size or not waiting:
            return min(self._batch_size or running, running + waiting)
        index = np.concatenate([self._state["index"], self._waiting[: max(_FIRST_COUNT - running, 1)]])
        load = litert_layout.load(self._lengths[index], self._cache.used.sum() / max(running, 1))
        width = self._search.width
        fitting = litert_layout.whole_rows(self._limits.max_inputs(load, width), width)
        if 4 * fitting >= 3 * self._cache.shape.places:  # An empty place takes as long as a full one.
            fitting = max(fitting, self._cache.shape.places)
        return max(running, min(fitting, self._max_count, running + waiting))

    def _estimate(self, count: int) -> Shape:
        queries = self._queries(count)
        return litert_layout.estimate(*self._sizes(count), queries, self._may_share(queries), self._tile)

    def _sizes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns what so many inputs have in the memory and in the cache: those under way, and the next."""
        index, entries = self._state["index"], np.zeros(count, int)
        joining = self._lengths[self._waiting[: count - len(index)]]
        entries[: len(index)] = self._cache.entries(self._state["place"])
        if self._graph.memory:
            return np.concatenate([self._lengths[index], joining]), entries
        entries[len(index) :] = joining
        return np.zeros(count, int), entries

    def _admit(self, count: int) -> None:
        if (joining := count - len(self._state["index"])) > 0:
            free = np.setdiff1d(np.arange(self._cache.shape.places), self._state["place"])
            emptiest_first = np.argsort(self._cache.used[free // self._cache.shape.per_row], kind="stable")
            self._join(free[emptiest_first[:joining]].tolist())

    def _join(self, places: list[int]) -> None:
        """Gives the next inputs those of these places in whose rows they fit."""
        index, taken, tokens = [], [], []
        for place in places:
            token, held = self._next_encoded()
            if self._cache.fits(place, held):
                self._cache.put(place, held)
                self._encoded.popleft()
                index.append(self._waiting[0])
                self._waiting = self._waiting[1:]
                taken.append(place)
                tokens.append(token)
        if taken:
            self._drafting.drafters |= {each: Drafter(self._inputs[each]) for each in index}
            new = self._search.for_rows(index).start(np.array(tokens, "int32"))
            new |= {"index": np.array(index), "place": np.array(taken), "streak": np.zeros(len(taken), int)}
            self._state = _concatenate(self._state, new)

    def _next_encoded(self) -> tuple[int, Held]:
        if not self._encoded:
            longest = self._lengths[self._waiting[0]]
            count = min(max(_ENCODED_TOKENS // max(longest, 1), 1), self._batch_size or _ENCODED_TOKENS)
            batch = [self._inputs[index] for index in self._waiting[:count]]
            # Much shorter inputs wait for a batch with less padding.
            alike = itertools.takewhile(lambda ids: 7 * longest <= 8 * len(ids) <= 8 * longest, batch)
            self._encoded.extend(self._graph.encode(list(alike)))
        return self._encoded[0]

    def _decode(self) -> np.ndarray:
        """Advances the state, and returns each input's parents for the cache."""
        shape, width, slots = self._cache.shape, self._search.width, self._cache.slots(self._state["place"])
        tokens = np.zeros(shape.tokens, "int32").reshape(-1, shape.queries)
        tokens[slots, :width] = self._state["tokens"][:, :width]
        if shape.queries > width:
            return self._decode_with_drafts(tokens)
        logits, count = self._cache.step(tokens, are_drafts=False), len(slots)
        # The search gets the first `count` slots' logits. The later ones move into the gaps among those.
        source, is_late = np.arange(count), slots >= count
        if is_late.any():
            gaps = np.setdiff1d(source, slots)
            source[gaps], logits[gaps] = slots[is_late], logits[slots[is_late]]
        if (slots != source).any():
            owners = np.zeros(len(tokens), int)
            owners[slots] = np.arange(count)
            self._state = _take(self._state, owners[source])
        logits, log_norms = logits[:count].reshape(count * width, -1), None
        if self._search.reads_log_probs:
            log_norms = self._graph.log_norms(logits, (source[:, None] * width + np.arange(width)).ravel())
        self._state, parents = self._search.step(self._state, logits, log_norms)
        if self._may_draft(count):
            self._drafting.follow(self._state["index"], self._state["tokens"][:, 0])
        return (np.arange(count * width) if parents is None else parents).reshape(-1, width) % width

    def _decode_with_drafts(self, tokens: np.ndarray) -> np.ndarray:
        """The search takes an input's logits one by one, for as long as it chooses what was drafted."""
        state, queries = self._state, tokens.shape[1]
        for index, place in zip(state["index"], state["place"], strict=True):
            draft = self._drafting.drafters[index].draft(queries - 1)
            tokens[place, 1 : 1 + len(draft)] = draft
        logits = self._cache.step(tokens, are_drafts=True)
        agreeing, last = np.arange(len(state["place"])), np.zeros(len(state["place"]), int)
        for query in range(queries):
            part = self._search.step(_take(state, agreeing), logits[state["place"][agreeing], query])[0]
            for name, values in part.items():
                state[name][agreeing] = values
            last[agreeing] = query
            self._drafting.follow(part["index"], part["tokens"][:, 0])
            is_drafted = part["tokens"][:, 0] == tokens[part["place"], (query + 1) % queries]
            if not len(agreeing := agreeing[is_drafted & ~part["done"]]):
                break
        return last[:, None].repeat(queries, axis=1)

    def _queries(self, count: int) -> int:
        if self._may_draft(count):
            return self._drafting.queries(count, is_drafting=self._cache.shape.queries > 1)
        return self._search.width

    def _may_share(self, queries: int) -> bool:
        return self._graph.shares_rows and queries == self._search.width

    def _may_draft(self, count: int) -> bool:
        return self._graph.shares_rows and self._search.takes_drafts and self._drafting.suits(count)


def _take(state: State, rows: np.ndarray) -> State:
    return {name: values[rows] for name, values in state.items()}


def _concatenate(first: State, second: State) -> State:
    """A state without rows may lack the search's entries."""
    if not (len(first["index"]) and len(second["index"])):
        return first if len(first["index"]) else second
    return {name: np.concatenate([first[name], values]) for name, values in second.items()}
