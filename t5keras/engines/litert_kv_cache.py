"""What the inputs that LiteRT is decoding have read and written."""

from typing import NamedTuple

import numpy as np

from t5keras.engines.litert_files import DIVERGED, SCREEN_INPUTS
from t5keras.engines.litert_graph import Graph, Held
from t5keras.errors import InputError


class Shape(NamedTuple):
    rows: int
    per_row: int  # Places for inputs in a row.
    queries: int  # Tokens that an input feeds at a step: its beams, or one token and a draft of the next.
    capacity: int  # Entries in a row's cache.
    length: int  # Entries in a row's memory.
    takes_turns: bool = False  # Whether one place of each row rests at each step.

    @property
    def places(self) -> int:
        return self.rows * self.per_row

    @property
    def tokens(self) -> int:
        """Those that a step is fed."""
        return self.rows * (self.per_row - self.takes_turns) * self.queries

    @property
    def size(self) -> int:
        """All entries of the cache and the memory, padding included."""
        return self.rows * (self.capacity + self.length)


class Cache:
    """Keeps keys and values in rows, and tells each token by a mask which entries are its own.

    Attention takes as long for one token in a row as for several. So an input's beams share its entries, and
    fork without a copy: `a b c` and `a b d` are held as `a b c d`. And a few inputs share a row, where their
    lengths even out and leave little padding. The mask's order gives the positions, so the oldest come first.

    Attributes:
        used: The entries of each row's cache that some token still descends from.
        likeliest_among: That of the search that it was sized for.
    """

    _seen: np.ndarray  # [places, queries, capacity]: the entries of its row's cache that each token sees.
    _read: np.ndarray  # [places, 1, length]: the same for the memory.
    _end: np.ndarray  # [rows]: the first entry after all that were written.
    _fed: np.ndarray  # The places that do not rest.
    _among: np.ndarray  # Which of a row's tokens saw each other at the last step.

    def __init__(self, graph: Graph) -> None:
        self._graph, self.likeliest_among, self._screens = graph, 0, False
        self._empty(Shape(0, 1, 1, 0, 0))

    def resize(self, shape: Shape, likeliest_among: int = 0) -> None:
        """Empties every place."""
        graph, config, tokens = self._graph, self._graph.config, shape.tokens
        shapes: dict[str, tuple[int, ...]] = {"tokens": (tokens,), "position": (tokens,)}
        for names, mask, length in (
            (graph.cache, "cache_mask", shape.capacity),
            (graph.memory, "memory_mask", shape.length),
        ):
            shapes |= dict.fromkeys(names, (shape.rows, config.num_heads, length, config.d_kv))
            shapes |= {mask: (tokens, length)} if names else {}
        self.likeliest_among = likeliest_among
        self._screens = bool(likeliest_among and graph.screen and graph.screen.is_faster(tokens))
        used, unused = SCREEN_INPUTS[:: -1 if self._screens else 1]
        graph.resize(shapes | ({used: (tokens,), unused: (0,)} if graph.screen else {}))
        for name in shapes:  # A mask does not hide NaN.
            graph.tensor(name).fill(0)
        if graph.screen:
            graph.tensor(used)[:] = np.arange(tokens)
        self._empty(shape)

    def entries(self, places: np.ndarray) -> np.ndarray:
        """Returns how many entries of the cache each of these places holds."""
        return self._seen[places].any(axis=1).sum(axis=1)

    @property
    def is_full(self) -> bool:
        """Whether a row might not hold the entries of another step."""
        return bool(self.used.max(initial=0) + self.shape.per_row * self.shape.queries > self.shape.capacity)

    def fits(self, place: int, held: Held) -> bool:
        shape, row = self.shape, place // self.shape.per_row
        spare = shape.capacity - self.used[row] - shape.per_row * shape.queries
        return held.entries <= spare and held.length <= len(self._free(self._read, row))

    def put(self, place: int, held: Held) -> None:
        """Gives an empty place to an input."""
        graph, row, queries = self._graph, place // self.shape.per_row, self.shape.queries
        if held.entries:
            entries = self._free(self._seen, row)[: held.entries]
            self._seen[place][:, entries] = held.seen[np.minimum(np.arange(queries), len(held.seen) - 1)]
            self.used[row] += held.entries
            self._end[row] = max(self._end[row], entries[-1] + 1)
            for name, part in zip(graph.cache, held.cache, strict=True):
                graph.tensor(name)[row][:, _as_slice(entries)] = part
        if held.length:
            entries = self._free(self._read, row)[: held.length]
            self._read[place][:, entries] = True
            for name, part in zip(graph.memory, held.memory, strict=True):
                graph.tensor(name)[row][:, _as_slice(entries)] = part

    def get(self, place: int) -> Held:
        """Returns a copy of what a place holds."""
        graph, row = self._graph, place // self.shape.per_row
        written, read = (np.flatnonzero(mask[place].any(axis=0)) for mask in (self._seen, self._read))
        memory = [graph.tensor(name)[row].take(read, axis=1) for name in graph.memory]
        cache = [graph.tensor(name)[row].take(written, axis=1) for name in graph.cache]
        return Held(memory, cache, self._seen[place][:, written])

    def take_turns(self, places: np.ndarray, streaks: np.ndarray) -> np.ndarray:
        """Leaves the longest streak of each full row out of the next step. Returns which places rest."""
        if not self.shape.takes_turns:
            return np.zeros(len(places), bool)
        rows, per_row = self.shape[:2]
        of_all = np.full(rows * per_row, np.inf)
        of_all[places] = streaks
        rests = (np.arange(per_row) == of_all.reshape(rows, per_row).argmax(axis=1, keepdims=True)).ravel()
        self._fed = np.flatnonzero(~rests)
        return rests[places]

    def slots(self, places: np.ndarray) -> np.ndarray:
        """Returns where these places' tokens and logits lie among those of a step."""
        return np.searchsorted(self._fed, places)

    def step(self, tokens: np.ndarray, are_drafts: bool) -> np.ndarray:
        """Returns the logits `[slots, queries, vocab]` that follow `tokens` `[slots, queries]`.

        They are the interpreter's own, and must be let go of before it runs again. Drafts need a row each.
        """
        graph, (slots, queries) = self._graph, tokens.shape
        graph.tensor("tokens")[:] = tokens.ravel()
        graph.tensor("position").reshape(slots, queries)[:] = np.arange(queries) * are_drafts
        graph.tensor("cache_mask")[:] = self._seen[self._fed].reshape(tokens.size, -1)
        if graph.memory:
            graph.tensor("memory_mask").reshape(slots, queries, -1)[:] = self._read[self._fed]
        graph.decode()
        self._among = (np.tri if are_drafts else np.eye)(tokens.size // self.shape.rows, dtype=bool)
        logits = graph.tensor("rough_logits" if self._screens else "logits")
        # Past the masks, NaN would spread to a row's other inputs.
        if not np.isfinite(logits[:, 0]).all() or (self._screens and np.isnan(graph.tensor("states")).any()):
            raise InputError(DIVERGED)
        if self._screens and graph.screen:
            graph.screen.settle(logits, graph.tensor("states"), self.likeliest_among)
        return logits.reshape(slots, queries, -1)

    def advance(self, places: np.ndarray, parents: np.ndarray, resting: np.ndarray) -> None:
        """The next tokens of `places` follow the last step's `parents` `[places, queries]`.

        The `resting` stay as they are, and all others empty.
        """
        graph, (rows, per_row, queries, capacity, *_), written = self._graph, self.shape, len(self._among)
        seen = np.zeros((rows * per_row, queries, capacity + written), bool)
        seen[places, :, :capacity] = self._seen[places[:, None], parents]
        seen[places, :, capacity:] = self._among[self.slots(places)[:, None] * queries % written + parents]
        seen[resting, :, :capacity] = self._seen[resting]
        is_empty = np.ones(len(seen), bool)
        is_empty[places] = is_empty[resting] = False
        self._read[is_empty] = False
        seen = seen.reshape(rows, per_row * queries, -1)
        is_live = seen.max(axis=1)
        self.used, added = is_live.sum(axis=1), is_live[:, capacity:].sum(axis=1)

        # New entries go to a row's end. Only when that is full do the others close up.
        stays, is_kept = (self._end + added <= capacity) & (self.used > added), is_live.copy()
        is_kept[stays, :capacity] = np.arange(capacity) < self._end[stays, None]
        row, source = np.nonzero(is_live)
        target, self._end = is_kept.cumsum(axis=1)[row, source] - 1, is_kept.sum(axis=1)
        self._seen[:] = False
        self._seen.reshape(rows, -1, capacity)[row, :, target] = seen[row, :, source]

        new = np.flatnonzero(source >= capacity)
        moved = np.flatnonzero((source < capacity) & (source != target))
        moved_from, moved_to = np.s_[row[moved], :, source[moved]], np.s_[row[moved], :, target[moved]]
        new_from = row[new] * written + source[new] - capacity
        new_to = np.s_[row[new], :, target[new]]
        for name, new_name in zip(graph.cache, graph.new, strict=True):
            part = graph.tensor(name)
            if len(moved):
                part[moved_to] = part[moved_from]
            part[new_to] = graph.tensor(new_name)[new_from, :, 0]

    def _empty(self, shape: Shape) -> None:
        self.shape, (self.used, self._end) = shape, np.zeros((2, shape.rows), int)
        self._seen = np.zeros((shape.places, shape.queries, shape.capacity), bool)
        self._read, self._fed = np.zeros((shape.places, 1, shape.length), bool), np.arange(shape.places)

    def _free(self, mask: np.ndarray, row: int) -> np.ndarray:
        per_row = self.shape.per_row
        return np.flatnonzero(~mask[row * per_row : (row + 1) * per_row].any(axis=(0, 1)))


def _as_slice(entries: np.ndarray) -> np.ndarray | slice:
    """Neighbours are copied several times as fast as a list of them."""
    is_unbroken = len(entries) and entries[-1] - entries[0] + 1 == len(entries)
    return slice(entries[0], entries[-1] + 1) if is_unbroken else entries
