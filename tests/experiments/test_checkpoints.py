"""Checkpoints that were cut short, or come from elsewhere."""

import json
import pathlib

import pytest
import tensorflow as tf

from t5keras import InputError, checkpoint_folders
from t5keras.experiments.checkpoints import Checkpoints
from t5keras.experiments.stream import Stream
from t5keras.workers import Workers
from tests import tiny


@pytest.fixture(scope="module")
def model():
    return tiny.model()


def checkpoints(folder, model):
    stream = Stream(tf.data.Dataset.range(9).map(lambda number: {"number": number}))
    return Checkpoints(str(folder), model, stream, 1, Workers(model.distribute_strategy))


@pytest.fixture
def saved(tmp_path, model):
    checkpoints(tmp_path, model).save(3)
    assert checkpoints(tmp_path, model).restore() == 3
    return pathlib.Path(checkpoint_folders.path_of(str(tmp_path), 3))


@pytest.mark.parametrize(
    "name", ["model.*", "config.*", "state.index", "state.data*", "data.index", "data.data*"]
)
def test_a_file_that_is_cut_short_foreign_or_gone_gets_one_message(tmp_path, model, saved, name):
    (path,) = saved.glob(name)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"<html>" * len(whole), None):
        path.unlink() if content is None else path.write_bytes(content)
        with pytest.raises(InputError, match=r"step_00000003 is damaged.*Delete that folder"):
            checkpoints(tmp_path, model).restore()


@pytest.mark.parametrize(
    ("change", "message"), [({"step": "3"}, "its step"), ({"format_version": 2}, "Upgrade")]
)
def test_a_foreign_marker_is_refused(tmp_path, model, saved, change, message):
    marker = saved / checkpoint_folders.MARKER
    marker.write_text(json.dumps(json.loads(marker.read_text()) | change))
    with pytest.raises(InputError, match=message):
        checkpoints(tmp_path, model).restore()


def test_the_state_of_another_model_is_refused(tmp_path, model, saved):
    tiny.model(d_ff=8).save_training_state(str(saved))
    with pytest.raises(InputError, match="is damaged"):
        checkpoints(tmp_path, model).restore()
