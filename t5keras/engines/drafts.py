"""Guesses an output's next tokens from its input, which summaries, answers and corrections mostly copy."""

from collections.abc import Sequence

import numpy as np

_DRAFTS_IN_ALL = 12  # The most tokens in a step with drafts.
# Drafting starts and stops at these shares of recent tokens that drafts would have had.
_START, _STOP, _RECENT_TOKENS = 0.3, 0.2, 24
# A longer input is more likely to be copied from than translated, and starts with drafts.
_PASSAGE_TOKENS = 128


class Drafter:
    """Continues the longest stretch of the input that the output ends with.

    ```python
    drafter = Drafter([4, 5, 6, 7, 5, 8, 9, 1])
    drafter.follow(7), drafter.follow(5)
    drafter.draft(2)   # [8, 9]
    ```
    """

    def __init__(self, ids: Sequence[int]) -> None:
        self._ids, self._next = np.array(ids), 0
        self._matched = np.zeros(len(ids) + 1, int)  # The length of the stretch that ends before each token.

    def draft(self, count: int) -> np.ndarray:
        """Returns up to `count` tokens."""
        return self._ids[self._next : self._next + count]

    def follow(self, token: int) -> bool:
        """Takes the output's next token, and returns whether a draft would have had it."""
        was_drafted = self._next < len(self._ids) and self._ids[self._next] == token
        self._matched[1:] = (self._matched[:-1] + 1) * (self._ids == token)
        # Of equal stretches, the next one from here is the likeliest. With none, a word was replaced.
        ends = np.flatnonzero(self._matched == self._matched.max())
        self._next = ends[np.searchsorted(ends, self._next, "right") % len(ends)]
        return bool(was_drafted)


class Drafting:
    """Holds a batch's drafters, and tells from their recent guesses whether a step should be fed drafts.

    Args:
        size: The tokens of one input in a step with drafts. They cost little more than one does.
    """

    def __init__(self, size: int) -> None:
        self.drafters: dict[int, Drafter] = {}  # By the index of an input under way.
        self._size, self._share = size, _STOP

    def expect(self, length: int) -> None:
        """Forgets all guesses, and goes by the length of the input that comes first."""
        self._share = 2 * _STOP if length > _PASSAGE_TOKENS else _STOP

    def suits(self, inputs: int) -> bool:
        return 3 * inputs <= _DRAFTS_IN_ALL

    def queries(self, inputs: int, is_drafting: bool) -> int:
        """Returns the tokens to feed for each of so many inputs."""
        pays = self._share > (_STOP if is_drafting else _START)
        return min(self._size, _DRAFTS_IN_ALL // inputs) if pays else 1

    def follow(self, indices: np.ndarray, tokens: np.ndarray) -> None:
        for index, token in zip(indices.tolist(), tokens.tolist(), strict=True):
            self._share += (self.drafters[index].follow(token) - self._share) / _RECENT_TOKENS
