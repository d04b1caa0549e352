"""Refilling, drafting and beams that share a row, over models that are Python functions."""

import zlib

import numpy as np
import pytest

from t5keras.decoding.options import build_search
from t5keras.decoding.search import Greedy
from t5keras.engines.drafts import Drafter
from t5keras.engines.engine import BatchLimits
from t5keras.engines.litert_batch import RunningBatch
from t5keras.engines.mixed_search import Job, MixedSearch
from t5keras.text.settings import Decoding
from tests.engines.stand_ins import FunctionGraph

VOCAB = 40


def chaotic(ids, output):
    """Any wrong token in what it reads gives other logits. It tends to copy its input."""
    logits = np.random.default_rng(zlib.crc32(repr((ids, output)).encode())).normal(size=VOCAB)
    logits[ids[min(len(output), len(ids) - 1)]] += 3.5
    return logits


def copying(ids, output):
    return np.eye(VOCAB)[ids[min(len(output), len(ids) - 1)]]


def alone(logits, ids, search):
    """The search over whole hypotheses, without a cache."""
    state, hypotheses = search.start(np.zeros(1, "int32")), [[]] * search.width
    while not state["done"][0]:
        state, parents = search.step(state, np.array([logits(ids, each) for each in hypotheses], "float32"))
        parents = [0] if parents is None else parents
        hypotheses = [
            [*hypotheses[i], int(token)] for i, token in zip(parents, state["tokens"][0], strict=True)
        ]
    return state["outputs"][0], state["scores"][0]


def random_inputs(lengths):
    random = np.random.default_rng(0)
    return [[*random.integers(2, VOCAB, length - 1).tolist(), 1] for length in lengths]


@pytest.mark.parametrize("places", [{"batch_size": 1}, {"batch_size": 3}, {"hypotheses": 7}, {"tokens": 200}])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3, "num_return_sequences": 2}, {"top_k": 2}, {"no_repeat_ngram_size": 1}],
    ids=str,
)
def test_an_input_gets_what_it_would_alone_and_without_a_cache(places, options):
    inputs, graph = random_inputs([70, 61, 30, 29, 20, 12, 9, 9, 5, 3, 2, 1]), FunctionGraph(chaotic)
    search = build_search(Decoding(max_length=64, **options), VOCAB, scored=True)
    if "top_k" in options:
        search = search.replace(draws=np.random.default_rng(0).uniform(0.01, 1, (len(inputs), 64)))
    outputs, scores = graph.run(inputs, search, **places)
    for row, ids in enumerate(inputs):
        expected = alone(chaotic, ids, search.for_rows([row]))
        assert outputs[row].tolist() == expected[0].tolist()
        assert scores[row] == pytest.approx(expected[1], abs=1e-4)
    assert max(rows for rows, _ in graph.steps) <= places.get("batch_size", 7)
    if not options and "batch_size" in places:
        assert max(queries for _, queries in graph.steps) > 1  # It drafted.


def serve(graph, inputs, search, clients, tile):
    """Each client adds an input when its last has ended. Returns the jobs, and each one's steps."""
    mixed, jobs, steps = MixedSearch({}), [], []
    batch = RunningBatch(graph, [], mixed, BatchLimits(hypotheses=84, tokens=8192), clients, tile=tile)
    while len(jobs) < len(inputs) or batch.has_work:
        for index in range(clients):
            if index not in mixed.jobs and len(jobs) < len(inputs):
                steps.append(own := [len(graph.steps)])
                job = Job(inputs[len(jobs)], search, lambda _, own=own: not own.append(len(graph.steps)))
                jobs.append(mixed.jobs.setdefault(index, job))
                batch.add(index, job.ids)
        for finished in batch.step():
            del mixed.jobs[finished.row]
    return jobs, steps


@pytest.mark.parametrize(("clients", "tile"), [(8, 7), (15, 7), (16, 7), (14, 6), (23, 7)])
def test_inputs_beyond_whole_tiles_take_turns_and_get_what_they_would_alone(clients, tile):
    inputs, graph = random_inputs(np.random.default_rng(1).integers(2, 30, 150)), FunctionGraph(chaotic)
    search = build_search(Decoding(max_length=24), VOCAB, scored=True)
    jobs, steps = serve(graph, inputs, search, clients, tile)
    for job in jobs:
        outputs, scores = alone(chaotic, job.ids, search)
        assert job.state["outputs"][0].tolist() == outputs.tolist()
        assert job.state["scores"][0] == pytest.approx(scores, abs=1e-4)
    assert set(graph.steps[: steps[-1][0]]) == {(clients // tile, tile)}
    assert max(np.diff(own).max(initial=0) for own in steps) == 2  # None rests twice in a row.
    assert all(own[1] == own[0] + 1 for own in steps[clients:] if own[1:])  # A newcomer does not wait.


@pytest.mark.parametrize(("clients", "tile"), [(8, 7), (16, 7), (7, 6), (14, 6)])
def test_a_long_output_has_at_least_every_other_step_though_all_others_are_always_new(clients, tile):
    graph = FunctionGraph(copying)
    inputs = [[*range(2, 22), 1], *[[1]] * 50 * clients]
    jobs, steps = serve(graph, inputs, Greedy(max_length=64), clients, tile)
    assert jobs[0].state["outputs"][0, 0, :21].tolist() == inputs[0] and np.diff(steps[0]).max() == 2


def test_a_finished_rows_place_goes_to_the_next_input_at_once():
    def lasting(ids, output):
        return np.eye(VOCAB)[1 if len(output) + 1 >= ids[0] else 39]

    graph = FunctionGraph(lasting)
    graph.run([[length, 1] for length in [30] + [3] * 50], Greedy(max_length=64), batch_size=6)
    assert len(graph.steps) == 30  # The other five places took ten inputs each meanwhile.
    assert graph.encoded[0] == 6


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_beams": 2}], ids=str)
def test_outputs_that_never_end_stay_within_the_memory_and_are_hardly_written_twice(options):
    def endless(ids, output):
        return np.eye(VOCAB)[2 + (ids[0] + sum(output)) % 38] * 20 - np.eye(VOCAB)[1] * 20

    inputs, graph = random_inputs([2] * 24), FunctionGraph(endless)
    search = build_search(Decoding(max_length=80, **options), VOCAB, scored=True)
    outputs, _ = graph.run(inputs, search, tokens=100)  # All 24 start at once, and would need 1,920.
    assert graph.most_entries <= 400
    assert outputs.tolist() == [alone(endless, ids, search)[0].tolist() for ids in inputs]
    assert sum(graph.encoded) > 24 and sum(map(np.prod, graph.steps)) < 1.5 * 24 * 80 * search.width


def test_short_inputs_are_not_all_padded_to_a_long_one_and_fill_the_batch_after_it():
    graph = FunctionGraph(lambda ids, output: np.eye(VOCAB)[1 if len(output) >= min(len(ids), 20) else 39])
    graph.run(random_inputs([300] + [2] * 600), Greedy(max_length=64), tokens=800, hypotheses=60)
    assert graph.most_entries <= 1600 and max(map(np.prod, graph.steps)) == 60


def test_drafts_spare_steps_where_the_input_is_copied_and_are_not_fed_elsewhere():
    inputs, graph = [[*range(2, VOCAB), 1]] * 4, FunctionGraph(copying)
    outputs, _ = graph.run(inputs, Greedy(max_length=64), batch_size=1)
    assert outputs[:, 0, :39].tolist() == inputs and len(graph.steps) < 4 * 39 / 4

    graph = FunctionGraph(lambda ids, output: copying([*ids[-2::-1], 1], output))
    graph.run(inputs, Greedy(max_length=64), batch_size=1)
    assert graph.steps == [(1, 1)] * 4 * 39


def test_a_draft_goes_on_from_the_longest_match_and_past_a_replaced_word():
    drafter = Drafter([4, 5, 6, 7, 5, 8, 9, 3, 1])
    assert [drafter.follow(7), drafter.follow(5), drafter.draft(2).tolist()] == [False, True, [8, 9]]
    assert [drafter.follow(30), drafter.draft(5).tolist()] == [False, [9, 3, 1]]
