import numpy as np
import pytest
import tensorflow as tf

from t5keras.data import packing
from t5keras.data.rows import packed_rows
from tests import tiny


def rows_of(config, inputs, targets, *lengths):
    examples = tf.data.Dataset.from_generator(
        lambda: ({"inputs": x, "targets": y} for x, y in zip(inputs, targets, strict=True)),
        output_signature=dict.fromkeys(("inputs", "targets"), tf.TensorSpec([None], tf.int32)),
    )
    return list(packed_rows(examples, config, *lengths))


@pytest.mark.parametrize("architecture", ["encoder_decoder", "prefix_lm"])
def test_rows_are_full_and_hold_every_example_once(architecture):
    random = np.random.default_rng(0)
    inputs, targets = tiny.sequences(random.integers(1, 65, 600)), tiny.sequences(random.integers(1, 5, 600))
    rows = rows_of(tiny.config(architecture=architecture), inputs, targets, 64, 32)
    name, expected = "encoder_input_tokens", inputs
    if architecture == "prefix_lm":
        name, expected = "decoder_target_tokens", [x + y for x, y in zip(inputs, targets, strict=True)]
    found = [ids[ids > 0].tolist() for row in rows for ids in packing.unpack(row)[name].numpy()]
    assert sorted(found) == sorted(expected)
    tokens = np.stack([row[name] for row in rows])
    assert tokens.shape[1] == (96 if architecture == "prefix_lm" else 64)
    assert (tokens > 0).mean() > 0.9


def test_examples_that_fill_a_row_keep_their_order():
    inputs = tiny.sequences([8] * 5)
    rows = rows_of(tiny.config(), inputs, tiny.sequences([2] * 5), 8, 4)
    assert [row["encoder_input_tokens"].numpy().tolist() for row in rows] == inputs
