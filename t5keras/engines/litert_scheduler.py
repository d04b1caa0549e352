"""Decodes the calls of many threads together. A new one joins the running batch at its next step."""

import collections
import contextlib
import dataclasses
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from queue import SimpleQueue

import numpy as np

from t5keras.decoding.search import Search
from t5keras.engines.engine import Finished, Ids
from t5keras.engines.litert_batch import RunningBatch
from t5keras.engines.litert_engine import LiteRTEngine, score_by_decoding
from t5keras.engines.mixed_search import Job, MixedSearch

_JOINING_TOKENS = 512  # Encoded between two steps, for which all others wait.
_LABELS_AT_ONCE = 16


class Cancelled(Exception):
    """Nobody waits for the answer any more."""


@dataclasses.dataclass(eq=False)
class _Call:
    """One `generate`. Its thread waits on `events`."""

    waiting: collections.deque[tuple[int, Job]]
    session: "Session"
    events: SimpleQueue[Finished | Exception] = dataclasses.field(default_factory=SimpleQueue)
    running: int = 0


class _Lane:
    """A running batch on a graph of its own, and the calls that wait for its `places`.

    Attributes:
        seconds: How long its steps have taken.
    """

    def __init__(self, engine: LiteRTEngine, number: int, places: int) -> None:
        self._engine, self._number, self._places = engine, number, places
        self.calls: list[_Call] = []
        self.seconds = 0.0
        self.owners: dict[int, tuple[_Call, int]] = {}  # By a job's index in the batch, its call and its row.
        self._search = MixedSearch({})
        self._batch: RunningBatch | None = None

    def admit(self) -> list[int]:
        """Returns the jobs that start. The call with the fewest goes first. A few places await new calls."""
        for call in (call for call in self.calls if call.session.is_cancelled):
            while call.waiting:
                call.waiting.pop()
                call.events.put(Cancelled())
        started, tokens, jobs = [], 0, self._search.jobs
        while calls := [call for call in self.calls if call.waiting]:
            call, free = min(calls, key=lambda each: each.running), self._places - len(jobs)
            if not free or tokens >= _JOINING_TOKENS:
                break
            width = max(job.search.width for job in (call.waiting[0][1], *jobs.values()))
            if call.running and (free <= self._places // 4 or (len(jobs) + 1) * width > 4 * self._places):
                break
            index = next(each for each in itertools.count() if each not in jobs)
            row, jobs[index] = call.waiting.popleft()
            self.owners[index], call.running = (call, row), call.running + 1
            started.append(index)
            tokens += len(jobs[index].ids)
        self.calls = calls
        return started

    def step(self, started: list[int]) -> None:
        jobs, start = self._search.jobs, time.perf_counter()
        try:
            if self._batch is None:
                self._batch = self._engine.open_batch(self._number, self._search, self._places)
            for index in sorted(started, key=lambda each: -len(jobs[each].ids)):
                self._batch.add(index, jobs[index].ids)
            ended = [finished.row for finished in self._batch.step()]
        except BaseException as error:  # No input causes one, but the next should not suffer from it.
            traceback.clear_frames(error.__traceback__)
            self._batch, ended = None, list(jobs)
            for job in jobs.values():
                job.error = RuntimeError(f"The batch failed with {type(error).__name__}.")
                job.error.__cause__ = error
        self.seconds += time.perf_counter() - start
        for index in ended:
            job, (call, row) = jobs.pop(index), self.owners.pop(index)
            call.running -= 1
            call.events.put(job.error or Finished(row, job.state["outputs"][0], job.state["scores"][0]))


class Scheduler:
    """Owns a `LiteRTEngine`, and steps it in a thread of its own. Each caller takes a `Session`.

    Every place of a batch is as wide as its widest input. So beams and labels have a batch of their own, and
    the two share the time evenly.

    Args:
        places: The most inputs in a batch.
    """

    def __init__(self, engine: LiteRTEngine, places: int) -> None:
        self.scoring_limits = dataclasses.replace(engine.scoring_limits, hypotheses=_LABELS_AT_ONCE)
        self._lanes = _Lane(engine, 0, places), _Lane(engine, 1, max(places // 2, 1))
        self._changed, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._run, name="t5keras-scheduler", daemon=True)
        self._thread.start()

    @property
    def running(self) -> int:
        return sum(len(lane.owners) for lane in self._lanes)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Waits for the work that it has."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def submit(self, call: _Call, width: int) -> None:
        with self._changed:
            self._lanes[width > 1].calls.append(call)
            self._changed.notify()

    def _run(self) -> None:
        def busy() -> list[_Lane]:
            return [lane for lane in self._lanes if lane.calls or lane.owners]

        while True:
            with self._changed:
                self._changed.wait_for(lambda: busy() or self._is_closed)
                if not busy():
                    return
                lane = min(busy(), key=lambda each: each.seconds)
                for other in self._lanes:  # One that is idle saves no time up.
                    other.seconds = max(other.seconds, lane.seconds)
                started = lane.admit()
            if lane.owners:
                lane.step(started)


class Session:
    """The `Engine` of one caller. Its calls wait while the scheduler's thread does the work.

    Attributes:
        goes_on: That thread gives it each unfinished output of a search without beams. False ends it there.
        is_cancelled: Any thread may set it. The places are then free after their next step.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self.scoring_limits = scheduler, scheduler.scoring_limits
        self.goes_on: Callable[[list[int]], bool] | None = None
        self.is_cancelled = False

    def running(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()

    def generate(self, inputs: Ids, search: Search, batch_size: int | None) -> Iterator[Finished]:
        goes_on = self.goes_on if search.width == 1 else None

        def is_wanted(output: np.ndarray) -> bool:
            return not self.is_cancelled and (goes_on is None or goes_on(output[output > 0].tolist()))

        jobs = ((row, Job(ids, search.for_rows([row]), is_wanted)) for row, ids in enumerate(inputs))
        self._scheduler.submit(call := _Call(collections.deque(jobs), self), search.width)
        errors = []
        for _ in inputs:  # All jobs end first, as what their search calls lasts only for this call.
            if isinstance(event := call.events.get(), Exception):
                self.is_cancelled = True
                errors.append(event)
            elif not self.is_cancelled:
                yield event
        if self.is_cancelled:
            raise errors[0] if errors else Cancelled()

    def score(self, inputs: Ids, targets: Ids) -> np.ndarray:
        return score_by_decoding(self, inputs, targets)
