"""Chooses the shape of LiteRT's cache, and each input's place in it, by what a step would cost."""

import math

import numpy as np

from t5keras.engines.litert_kv_cache import Shape

# In a step of t5-small, reading the weights takes as long as multiplying this many tokens by them, and
# attention over this many keys as long as one.
WEIGHTS_COST, _KEYS_PER_TOKEN = 18, 220
_ROW_TOKENS = 12  # Attention takes hardly longer for so many tokens in a row than for one.
_LONGEST_SHARED = 128  # Longer inputs have like lengths, and sharing a row would only add to their work.
_COPY_COST = 3  # Copying an entry into a new shape takes as long as attending to it so many times.


def cost(shape: Shape) -> float:
    """Returns the time of a step, in units of one token's products."""
    return WEIGHTS_COST + shape.tokens + shape.size / _KEYS_PER_TOKEN


def load(lengths: np.ndarray, entries: float) -> int:
    """Returns what each of these inputs counts for in a batch: its memory, and the cache that it will fill.

    Those that share rows even out, but count double: their batches are as fast at half the memory.
    """
    is_shared = lengths.max() <= _LONGEST_SHARED
    length = lengths.mean() if is_shared else lengths.max()
    return int((length + max(entries, min(length, 32))) * (1 + is_shared))


def with_spare_memory(shape: Shape, lengths: np.ndarray) -> Shape:
    """For inputs that come in any order. A newcomer then mostly fits, which halves the cache's copies."""
    return shape._replace(length=shape.length + int(lengths.mean()) * (shape.per_row > 2))


def whole_rows(count: int, width: int) -> int:
    """Returns about so many inputs that fill their rows, and with those the tiles of LiteRT's products."""
    per_row = max(_ROW_TOKENS // width, 1)
    return count if count < 2 * per_row else round(count / per_row) * per_row


def estimate(lengths: np.ndarray, entries: np.ndarray, queries: int, may_share: bool, tile: int) -> Shape:
    """Returns about what `lay_out` would, given what each input has in the memory and in the cache.

    LiteRT multiplies a whole `tile` of tokens at once: with tiles of 7, 16 tokens cost what 21 do. So where
    one or two inputs would begin another, each row feeds one tile and its inputs take turns. With 0, none do.
    """
    count = len(lengths)
    most = _ROW_TOKENS // queries
    shares = may_share and lengths.max() <= _LONGEST_SHARED
    takes_turns = bool(shares and tile and queries == 1 and 0 < count % tile <= min(count // tile, 2))
    rows = count // tile if takes_turns else -(-count // max(most, 1)) if shares else count
    per_row = -(-count // rows)
    length, used = (int(each.max() + (per_row - 1) * each.mean()) for each in (lengths, entries))
    spare = max(5 * per_row * (1 + queries // 2), 48 // rows)
    return Shape(rows, per_row, queries, used + spare, length, takes_turns)


def lay_out(
    shape: Shape, lengths: np.ndarray, entries: np.ndarray, may_grow_to: int
) -> tuple[Shape, np.ndarray]:
    """Returns the `estimate` made exact, with some spare cache, and each input's place. The rows fill evenly.

    `may_grow_to` is the most entries for a cache that has run full, and 0 for any other.
    """
    # From the largest to the smallest, the inputs go to the rows back and forth.
    turn, row = np.divmod(np.argsort(np.argsort(-lengths - entries)), shape.rows)
    row = np.where(turn % 2, shape.rows - 1 - row, row)
    length, used = (int(np.bincount(row, each).max()) for each in (lengths, entries))
    added = shape.per_row * shape.queries  # At each step.
    # With this much to spare, a growing cache loses as much to its padding as to its next copy.
    spare = math.isqrt(2 * _COPY_COST * added * (used + length))
    spare = min(spare, may_grow_to // shape.rows - used - length)
    capacity = max(shape.capacity, used + max(added, spare))
    return shape._replace(capacity=capacity, length=length), row * shape.per_row + turn
