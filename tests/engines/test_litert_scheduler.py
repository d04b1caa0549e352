import concurrent.futures
import dataclasses
from unittest import mock

import numpy as np
import pytest

from t5keras.decoding.search import BeamSearch, Greedy
from t5keras.engines.batcher import Batcher
from t5keras.engines.litert_graph import Graph
from t5keras.engines.litert_kv_cache import Cache
from t5keras.engines.litert_scheduler import Scheduler, Session
from tests import tiny

pytestmark = pytest.mark.slow

INPUTS = tiny.sequences([3, 140, 9, 5, 30, 2, 17, 6])
LONG = Greedy(max_length=40)


@pytest.fixture(scope="module")
def engines():
    """One to ask alone, and one for the scheduler. They have the shape of the server's tests."""
    model = tiny.small_text_model(tie_embeddings=False)
    return [model.to_lite(threads=1).engine for _ in range(2)]


@pytest.fixture
def scheduler(engines):
    yield (scheduler := Scheduler(engines[1], places=8))
    scheduler.close()


def ask(engine, search, ids):
    batcher = Batcher(engine, verbose=0)
    if isinstance(search, int):
        return [], batcher.score_each([ids], tiny.sequences([4] * search))[0]
    (found,) = batcher.generate([ids], search)
    return [output for output, _ in found], [score for _, score in found]


def test_searches_of_any_widths_give_together_what_they_give_alone(engines, scheduler):
    beams = [BeamSearch(max_length=5 * width, width=width, count=2) for width in (2, 3, 5)]
    calls = [(search, ids) for ids in INPUTS for search in (LONG, Greedy(max_length=3), *beams, 1, 20)]
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda call: ask(Session(scheduler), *call), calls))
    for (outputs, scores), call in zip(together, calls, strict=True):
        expected = ask(engines[0], *call)
        assert outputs == expected[0]
        np.testing.assert_allclose(scores, expected[1], rtol=1e-4)


@pytest.mark.parametrize("architecture", ["encoder_decoder", "prefix_lm"])
def test_inputs_that_take_turns_in_litert_give_what_they_give_alone(architecture):
    model = tiny.small_text_model(tie_embeddings=False, architecture=architecture)
    engine, inputs = model.to_lite(threads=1).engine, tiny.sequences([3, 40, 9, 5, 30, 2, 17, 6] * 4)
    expected = [ask(engine, LONG, ids) for ids in inputs]
    scheduler = Scheduler(engine, places=engine._tile + 1)
    with (
        mock.patch.object(Cache, "advance", autospec=True, side_effect=Cache.advance) as advance,
        concurrent.futures.ThreadPoolExecutor(16) as pool,
    ):
        found = list(pool.map(lambda ids: ask(Session(scheduler), LONG, ids), inputs))
    scheduler.close()
    assert any(len(call.args[-1]) for call in advance.call_args_list)  # Some rested.
    assert [outputs for outputs, _ in found] == [outputs for outputs, _ in expected]
    np.testing.assert_allclose([each[1] for each in found], [each[1] for each in expected], rtol=1e-4)


def test_a_call_joins_at_the_next_step(scheduler):
    first, second, steps = Session(scheduler), Session(scheduler), []
    submit, submitted = scheduler.submit, concurrent.futures.Future()

    def of_first(output):
        steps.append("first")
        if len(steps) == 5:
            scheduler.submit = lambda *call: (submit(*call), submitted.set_result(None))
            pool.submit(ask, second, Greedy(max_length=3), INPUTS[1])
            submitted.result()
        return True

    first.goes_on, second.goes_on = of_first, lambda _: steps.append("second") or True
    with mock.patch.object(Greedy, "takes_drafts", False), concurrent.futures.ThreadPoolExecutor() as pool:
        ask(first, LONG, INPUTS[0])
    assert sorted(steps[5:9]) == ["first", "first", "second", "second"] and steps.count("first") == 39


@dataclasses.dataclass(frozen=True, kw_only=True)
class Failing(Greedy):
    def _choose(self, state, logits):
        raise ZeroDivisionError


def test_a_failure_ends_only_its_own_call_or_at_worst_its_batch(engines, scheduler):
    expected = ask(engines[0], LONG, INPUTS[0])[0]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        good, bad = (
            pool.submit(ask, Session(scheduler), each, INPUTS[0]) for each in (LONG, Failing(max_length=3))
        )
    assert good.result()[0] == expected and isinstance(bad.exception(), ZeroDivisionError)
    with (
        mock.patch.object(Graph, "decode", side_effect=MemoryError),
        pytest.raises(RuntimeError, match="Memory"),
    ):
        ask(Session(scheduler), LONG, INPUTS[0])
    assert ask(Session(scheduler), LONG, INPUTS[0])[0] == expected
