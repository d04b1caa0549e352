import json
import pathlib
import warnings

import huggingface_hub.constants
import pytest

import t5keras
from t5keras import hub, memory
from t5keras.cli.main import main
from t5keras.errors import InputError
from t5keras.presets.load import open_preset
from t5keras.text.tokenizer import Tokenizer

COMMIT = "c0ffee00" * 5


class FakeHub:
    """Stands in for the network, and fills a real cache layout."""

    def __init__(self, cache):
        self.cache, self.online, self.requests = cache, True, []
        self.files = {"config.json": b'{"model_type": "t5", "d_ff": 7}', "model.safetensors": b"weights"}

    def list_repo_files(self, repository, revision=None):
        self._request("list")
        return list(self.files)

    def hf_hub_download(self, repository, file, revision=None):
        self._request(file)
        root = self.cache / f"models--{repository.replace('/', '--')}"
        for path, content in (
            (root / "refs" / (revision if revision not in (None, COMMIT) else "main"), COMMIT.encode()),
            (root / "snapshots" / COMMIT / file, self.files[file]),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return str(path)

    def _request(self, what):
        self.requests.append(what)
        if not self.online:
            raise ConnectionError("no route")


@pytest.fixture
def server(tmp_path, monkeypatch):
    fake = FakeHub(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(fake.cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", fake.list_repo_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fake.hf_hub_download)
    return fake


def test_only_the_files_asked_for_are_downloaded(server):
    preset = open_preset("hf://team/model")
    assert (preset.config.d_ff, preset.tokenizer, preset.settings.template) == (7, None, None)
    assert server.requests == ["config.json", "list"]


@pytest.mark.parametrize("name", ["t5-small", "hf://team/model", "hf://team/model@v2"])
def test_a_cached_preset_asks_nothing_of_the_network_even_for_absent_files(server, name):
    def load():
        preset = open_preset(name)
        weights = pathlib.Path(hub.locate(name).find("model.safetensors")).read_bytes()
        return preset.config, preset.tokenizer, preset.settings, weights

    first = load()
    server.online, server.requests = False, []
    assert load() == first
    assert server.requests == []


def test_a_released_preset_that_transformers_cached_needs_no_network(server):
    server.files["model.safetensors.index.json"] = b"{}"
    for file in ("config.json", "model.safetensors.index.json"):
        server.hf_hub_download("google/flan-t5-xl", file)
    server.online, server.requests = False, []
    assert open_preset("flan-t5-xl").settings.template is None
    assert hub.locate("flan-t5-xl").find("model.safetensors", "model.safetensors.index.json")
    assert server.requests == []


def test_another_programs_cache_loads_offline_with_a_warning(server):
    server.hf_hub_download("team/model", "config.json")
    server.online = False
    with pytest.warns(UserWarning, match="only cached files"):
        assert open_preset("hf://team/model").config.d_ff == 7
    server.online = True
    server.files["t5keras.json"] = json.dumps({"format_version": 1, "settings": {"template": "{a}"}}).encode()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert open_preset("hf://team/model").settings.template == "{a}"


def test_a_download_of_weights_is_announced_on_standard_error(server, capsys):
    for _ in range(2):
        hub.locate("t5-base").find("model.safetensors")
    assert capsys.readouterr() == ("", "Downloading model.safetensors from google-t5/t5-base.\n")


@pytest.fixture
def laptop(monkeypatch):
    monkeypatch.delenv(memory.VARIABLE, raising=False)
    monkeypatch.setattr(memory, "host_bytes", lambda: 16e9)
    monkeypatch.setattr(memory, "_accelerator_bytes", lambda: 0)


@pytest.mark.parametrize(
    ("load", "needs"),
    [
        (lambda: t5keras.T5.from_preset("t5-11b"), "45.2"),
        (lambda: t5keras.T5.from_preset("t5-11b", dtype="bfloat16"), "22.6"),
        (lambda: t5keras.T5.from_preset("t5-11b", load_weights=False), "45.2"),
        (lambda: t5keras.T5(t5keras.T5Config.from_preset("t5-11b")), "45.2"),
        (lambda: t5keras.T5Encoder.from_preset("t5-11b"), "19.5"),
        (lambda: t5keras.Ensemble.from_presets(["t5-3b", "t5-3b"]), "22.8"),
    ],
)
def test_a_model_too_large_for_the_machine_is_refused_before_any_download(server, laptop, load, needs):
    with pytest.raises(InputError, match=rf"{needs} GB .* there is 16\.0 GB.*smaller.*T5KERAS_MEMORY_GB=inf"):
        load()
    assert server.requests == []


def test_a_command_refuses_a_large_model_of_the_hub_by_its_config(server, laptop, capsys):
    server.files["config.json"] = b'{"model_type": "t5", "d_ff": 1000000}'
    assert main(["predict", "--model", "hf://team/large", "text"]) == 2
    assert "hf://team/large, with its 12,323,340,800 parameters, needs" in capsys.readouterr().err
    assert server.requests == ["config.json", "list"]


def test_a_user_who_insists_gets_the_download(server, laptop, monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, "inf")
    with pytest.raises(InputError, match="no safetensors header"):
        t5keras.T5.from_preset("t5-11b")
    assert server.requests[-1] == "model.safetensors"


def test_a_failed_download_names_the_file_and_the_cause(server):
    server.online = False
    with pytest.raises(InputError, match=r"t5-base: could not download .* google-t5/t5-base .*no route"):
        Tokenizer.from_preset("t5-base")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t5-smal", "Did you mean 't5-small'"),
        ("team/model", "write hf://team/model"),
        ("hf://model", "hf://owner/name"),
        ("weights.bin", "is a file"),
        (None, "a name or a folder"),
    ],
)
def test_a_wrong_name_gets_its_remedy(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.bin").touch()
    with pytest.raises(InputError, match=message):
        hub.locate(name)


def test_a_preset_saved_under_a_released_name_is_the_one_loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t5-small").mkdir()
    assert open_preset("t5-small").config.d_ff == 2048
    (tmp_path / "t5-small" / "config.json").write_text('{"model_type": "t5", "d_ff": 7}')
    assert open_preset("t5-small").config.d_ff == 7
