import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from t5keras.data import packing
from tests import tiny

NAMES = ["encoder_input_tokens", "decoder_target_tokens"]
pack = tf.function(packing.pack, reduce_retracing=True, autograph=False)


def examples(batch):
    return [
        tuple(tuple(batch[name][i][batch[name][i] > 0]) for name in NAMES)
        for i in range(len(batch[NAMES[0]]))
    ]


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 60)), min_size=1, max_size=20))
def test_packing_loses_nothing_and_never_adds_rows(sizes):
    batch = tiny.batch(tiny.config(), *(tiny.sequences(side) for side in zip(*sizes, strict=True)))
    packed, found = pack(batch), []
    for row in range(len(packed[NAMES[0]])):
        unpacked = packing.unpack({name: value[row] for name, value in packed.items()})
        found += examples({name: value.numpy() for name, value in unpacked.items()})
    assert sorted(found) == sorted(examples(batch))
    assert len(packed[NAMES[0]]) <= len(sizes)
    assert packed["decoder_loss_weights"].numpy().sum() == sum(size for _, size in sizes)


def test_long_examples_of_like_length_keep_a_row_each():
    batch = tiny.batch(tiny.config(), tiny.sequences(range(430, 510, 10)), tiny.sequences([3] * 8))
    assert pack(batch)[NAMES[0]].shape == (8, 500)


@pytest.mark.parametrize(("batch_size", "most"), [(8, 0.08), (32, 0.06)])
def test_little_of_a_batch_of_real_sentences_is_padding(shared, batch_size, most):
    sides = [
        (shared / f"data/wmt/newstest2012.en-de.{side}").read_text().splitlines() for side in ("en", "de")
    ]
    order = np.random.default_rng(0).permutation(len(sides[0]))[:640].reshape(-1, batch_size)
    tokens = []
    for indices in order:
        packed = pack(
            tiny.batch(
                tiny.config(), *(tiny.tokenizer().encode_batch([s[i] for i in indices]) for s in sides)
            )
        )
        tokens += [packed[name].numpy().ravel() for name in NAMES]
    assert (np.concatenate(tokens) == 0).mean() < most
