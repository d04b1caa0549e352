"""Counts what is read, removed and kept, and saves examples of what is removed."""

import bisect
import dataclasses
from collections.abc import Sequence
from typing import Any

from t5keras.c4.duplicates import digest

UNITS = ("pages", "lines", "characters")

_EXCERPT = 500


@dataclasses.dataclass
class Tally:
    """Tallies give the same sum in any order: the samples are those with the lowest hashes.

    Attributes:
        limit: The most samples for a rule.
        counts: Pages, lines and characters, under the name of a rule, `read`, or the name of a split.
        samples: For each rule, a sorted list of `[hash, url, text, reason]`.
    """

    limit: int = 0
    counts: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    samples: dict[str, list[list[str]]] = dataclasses.field(default_factory=dict)

    def count(self, name: str, pages: int, lines: int, characters: int) -> None:
        total = self.counts.setdefault(name, [0, 0, 0])
        total[0] += pages
        total[1] += lines
        total[2] += characters

    def count_page(self, name: str, lines: Sequence[str]) -> None:
        self.count(name, 1, len(lines), sum(map(len, lines)))

    def drop_page(self, rule: str, url: str, lines: Sequence[str], reason: str = "") -> None:
        self.count_page(rule, lines)
        self.sample(rule, url, "\n".join(lines[:_EXCERPT]), reason)

    def drop_lines(self, rule: str, url: str, lines: Sequence[str]) -> None:
        self.count(rule, 0, len(lines), sum(map(len, lines)))
        self.sample(rule, url, lines[len(lines) // 2])  # A page's first line is nearly always its title.

    def sample(self, rule: str, url: str, text: str, reason: str = "") -> None:
        if self.limit:
            text = text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…"
            self._offer(rule, [digest(rule + (url or text)).hex(), url, text, reason])

    def add(self, other: dict[str, Any]) -> None:
        """Adds a tally that `dataclasses.asdict` gave."""
        for name, counts in other["counts"].items():
            self.count(name, *counts)
        for rule, samples in other["samples"].items():
            for sample in samples:
                self._offer(rule, sample)

    def _offer(self, rule: str, sample: list[str]) -> None:
        samples = self.samples.setdefault(rule, [])
        place = bisect.bisect_left(samples, sample)
        if samples[place : place + 1] != [sample]:
            samples.insert(place, sample)
            del samples[self.limit :]
