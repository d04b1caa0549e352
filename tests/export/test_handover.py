"""A busy model's small batches go to LiteRT, and still get the model's answers."""

import concurrent.futures
import threading

import numpy as np
import pytest

from t5keras.export import handover, litert_graphs
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::t5keras.errors.DataWarning")

INPUTS = tiny.sequences([3, 9, 20, 1])


@pytest.fixture(scope="module")
def model():
    model = tiny.model(tie_embeddings=False, lora_rank=2)
    model.decoding = model.decoding.replace(max_length=8)
    return model


@pytest.fixture
def in_tensorflow(model, monkeypatch):
    """Makes every batch worth a handover, and returns a function for the answers without one."""
    monkeypatch.setattr(handover, "AFTER_BYTES_READ", 1)
    plain = handover.Generator(model.backbone, model.config, model.config.vocab_size)
    plain._loops = model._generator._loops
    return lambda **options: plain.generate(INPUTS, model.decoding.replace(**options))


def test_it_follows_enough_work_and_gives_the_same_answers(model, in_tensorflow, monkeypatch):
    expected = in_tensorflow()
    with monkeypatch.context() as patch:
        patch.setattr(handover, "AFTER_BYTES_READ", 2 * max(map(len, expected)) * 4 * model.count_params())
        for _ in range(2):
            assert model.generate_ids(INPUTS) == expected and model._generator._runner is None
        assert model.generate_ids(INPUTS) == expected and model._generator._runner is not None
    assert model.generate_ids(INPUTS, num_beams=3) == in_tensorflow(num_beams=3)
    assert model.generate_ids(INPUTS, top_k=5, seed=0) != expected  # LiteRT would not have sampled.


@pytest.mark.parametrize("name", ["output/kernel", "decoder/final_norm/scale", "embedding/table"])
def test_a_changed_weight_takes_effect_at_once(model, in_tensorflow, name):
    before = [model.generate_ids(INPUTS) for _ in range(2)][-1]
    assert model._generator._runner is not None
    weight = model.backbone.named_weights()[name]
    # Its rows only change places, or its signs flip.
    weight.value.assign(np.roll(weight.numpy(), 1, axis=0) if weight.ndim == 2 else -weight.numpy())
    assert model.generate_ids(INPUTS) == in_tensorflow() != before
    assert model._generator._runner is None
    assert model.generate_ids(INPUTS) == in_tensorflow() and model._generator._runner is not None


def test_other_threads_are_answered_while_one_converts_and_share_its_result(
    model, in_tensorflow, monkeypatch
):
    expected, generator = in_tensorflow(), model._generator
    convert, has_begun, may_end = generator._convert, threading.Event(), threading.Event()
    monkeypatch.setattr(generator, "_convert", lambda: (has_begun.set(), may_end.wait(20), convert())[-1])
    generator.release()
    model.generate_ids(INPUTS)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        first = pool.submit(model.generate_ids, INPUTS)
        assert has_begun.wait(20)
        assert model.generate_ids(INPUTS) == expected and not first.done()
        may_end.set()
        for _ in range(2):  # As it ends, and after.
            assert list(pool.map(lambda ids: model.generate_ids([ids])[0], INPUTS * 3)) == expected * 3
            assert first.result() == expected and generator._runner is not None


def test_training_frees_the_copies(model, in_tensorflow):
    for _ in range(2):
        model.generate_ids(INPUTS)
    assert model._generator._runner is not None
    model.train_on_batch(tiny.batch(model.config, INPUTS, INPUTS))
    assert model._generator._runner is None


def test_the_leftovers_of_large_batches_never_add_up_to_one(model, monkeypatch):
    monkeypatch.setattr(handover, "AFTER_BYTES_READ", 20 * 4 * model.count_params())
    model._generator.release()
    for _ in range(10):
        model.generate_ids(INPUTS * 21, batch_size=80)
    assert model._generator._runner is None


def test_if_converting_fails_tensorflow_goes_on(model, in_tensorflow, monkeypatch):
    def refuse(_):
        raise MemoryError

    monkeypatch.setattr(litert_graphs, "convert", refuse)
    generator = handover.Handover(model.backbone, 40)
    generator._loops = model._generator._loops
    with pytest.warns(UserWarning, match="without LiteRT.*MemoryError") as caught:
        assert [generator.generate(INPUTS, model.decoding) for _ in range(4)] == [in_tensorflow()] * 4
    assert len(caught) == 1


def test_other_precisions_and_a_user_who_declines_stay_in_tensorflow(monkeypatch):
    assert not isinstance(tiny.model(dtype="mixed_bfloat16")._generator, handover.Handover)
    monkeypatch.setenv("T5KERAS_NO_LITERT", "1")
    assert not isinstance(tiny.model()._generator, handover.Handover)
