"""Lets each input of one running batch have a search of its own."""

import dataclasses
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from t5keras.decoding.search import Search, State

MAX_WIDTH = 32


@dataclasses.dataclass(eq=False)
class Job:
    """One input, with its search.

    Attributes:
        is_wanted: Is asked after each step, given the best output so far. False ends the job.
        state: The search's own, of one row.
        error: What the search raised. It ends this job alone.
    """

    ids: Sequence[int]
    search: Search
    is_wanted: Callable[[np.ndarray], bool]
    state: State = dataclasses.field(default_factory=dict)
    error: Exception | None = None


@dataclasses.dataclass(frozen=True)
class MixedSearch:
    """A `BatchSearch` over the `jobs` by their index in the batch. It is as wide as the widest of them."""

    jobs: dict[int, Job]
    rows: Sequence[int] = ()

    @property
    def width(self) -> int:
        return max(job.search.width for job in self.jobs.values())

    @property
    def reads_log_probs(self) -> bool:
        return any(job.search.reads_log_probs for job in self.jobs.values())

    @property
    def takes_drafts(self) -> bool:
        return all(job.search.takes_drafts for job in self.jobs.values())

    @property
    def likeliest_among(self) -> int:
        return min(job.search.likeliest_among for job in self.jobs.values())

    def for_rows(self, rows: Any) -> Self:
        return dataclasses.replace(self, rows=rows)

    def start(self, tokens: np.ndarray) -> State:
        """The outputs and the scores stay with the jobs, as their shapes differ."""
        for index, token in zip(self.rows, tokens, strict=True):
            self.jobs[index].state = self.jobs[index].search.start(token[None])
        nothing = np.zeros((len(tokens), 0))
        first = tokens[:, None].repeat(MAX_WIDTH, axis=1)
        return {"tokens": first, "outputs": nothing, "scores": nothing, "done": np.zeros(len(tokens), bool)}

    def step(self, state: State, logits: np.ndarray, log_norms: Any = None) -> tuple[State, np.ndarray]:
        """A job that is narrower than the batch takes its place's first tokens. The rest are idle copies."""
        width = len(logits) // len(state["index"])
        tokens, done = np.zeros_like(state["tokens"]), np.ones_like(state["done"])
        columns, parents = np.arange(width), np.arange(0, len(logits), width)[:, None].repeat(width, axis=1)
        for row, index in enumerate(state["index"].tolist()):
            job = self.jobs[index]
            own = slice(row * width, row * width + (used := job.search.width))
            try:
                norms = None if log_norms is None else log_norms[own]
                job.state, found = job.search.step(job.state, logits[own], norms)
                done[row] = job.state["done"][0] or not job.is_wanted(job.state["outputs"][0, 0])
            except Exception as error:
                # LiteRT won't run while a traceback's frames hold its logits.
                error.add_note("".join(traceback.format_tb(error.__traceback__)))
                job.error, error.__traceback__, error.__context__, error.__cause__ = error, None, None, None
                continue
            tokens[row, :used] = job.state["tokens"][0]
            parents[row] += (columns if found is None else found)[columns % used]
        return {**state, "tokens": tokens, "done": done}, parents.ravel()
