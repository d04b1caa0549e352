import json
import shutil

import huggingface_hub
import pytest

from t5keras.config import T5Config
from t5keras.errors import InputError

PUBLISHED_PARAMETERS = {
    "t5-small": 60_506_624,
    "t5-base": 222_903_552,
    "t5-large": 737_668_096,
    "t5-3b": 2_851_598_336,
    "t5-11b": 11_307_321_344,
    "flan-t5-small": 76_961_152,
    "flan-t5-base": 247_577_856,
    "flan-t5-large": 783_150_080,
    "flan-t5-xl": 2_849_757_184,
    "flan-t5-xxl": 11_135_332_352,
}


def from_json(folder, **values):
    (folder / "config.json").write_text(json.dumps({"model_type": "t5"} | values))
    return T5Config.from_preset(folder)


@pytest.mark.parametrize(("name", "parameters"), PUBLISHED_PARAMETERS.items())
def test_released_sizes_have_their_parameter_counts_without_a_download(monkeypatch, name, parameters):
    for function in ("hf_hub_download", "try_to_load_from_cache", "list_repo_files"):
        monkeypatch.setattr(huggingface_hub, function, None)
    assert T5Config.from_preset(name).num_parameters == parameters


@pytest.mark.parametrize("repository", ["google-t5/t5-small", "google-t5/t5-base", "google/flan-t5-small"])
def test_a_released_size_equals_its_published_config(tmp_path, repository):
    shutil.copy(huggingface_hub.hf_hub_download(repository, "config.json"), tmp_path / "config.json")
    assert T5Config.from_preset(tmp_path) == T5Config.from_preset(repository.split("/")[1])


@pytest.mark.parametrize(
    ("values", "tied"),
    [
        ({}, True),
        ({"tie_word_embeddings": False}, False),
        ({"tie_word_embeddings": True, "scale_decoder_outputs": False}, False),
        ({"tie_word_embeddings": True, "scale_decoder_outputs": True}, True),
    ],
)
def test_tying_is_read_as_transformers_4_and_5_write_it(tmp_path, values, tied):
    assert from_json(tmp_path, **values).tie_embeddings is tied


@pytest.mark.parametrize(
    "values",
    [
        {"model_type": "bert"},
        {"feed_forward_proj": "gated-silu"},
        {"dense_act_fn": "gelu"},
        {"eos_token_id": 2},
        {"d_model": "512"},
        {"scale_decoder_outputs": True, "tie_word_embeddings": False},
    ],
)
def test_a_model_that_would_be_misread_is_refused_by_key(tmp_path, values):
    with pytest.raises(InputError, match=rf"config\.json: {next(iter(values))}"):
        from_json(tmp_path, **values)


def test_a_folder_without_a_readable_config_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no config\.json"):
        T5Config.from_preset(tmp_path)
    for content in (b'{"model_type": ', b"[]", b"\xff\x00\x80"):
        (tmp_path / "config.json").write_bytes(content)
        with pytest.raises(InputError, match=r"config\.json .*JSON"):
            T5Config.from_preset(tmp_path)


@pytest.mark.parametrize(
    "fields",
    [
        {"d_model": 0},
        {"num_heads": True},
        {"dropout_rate": 1.0},
        {"tie_embeddings": "no"},
        {"architecture": "decoder"},
        {"num_buckets": 2},
        {"num_decoder_layers": 3, "architecture": "shared"},
    ],
)
def test_an_impossible_field_is_named(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        T5Config(**fields)


def test_stacks_of_equal_depth_stay_equal():
    assert T5Config().replace(num_layers=3).num_decoder_layers == 3
    assert T5Config(num_decoder_layers=2).replace(num_layers=3).num_decoder_layers == 2
