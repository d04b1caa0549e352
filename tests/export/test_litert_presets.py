"""Presets in LiteRT: `LiteT5.from_preset`, its cache of graphs, and the commands' choice of an engine."""

import concurrent.futures
import io
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
import types

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch

import t5keras
from t5keras import T5, InputError, LiteT5, Tokenizer
from t5keras.cli import options
from t5keras.cli.main import main
from t5keras.export import int8, litert_cache
from t5keras.export.litert_template import GraphTemplate, Slot
from t5keras.presets.load import open_preset
from t5keras.runtime import devices, memory
from t5keras.runtime.large_bytes import filled_bytes
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::t5keras.errors.DataWarning")

CONFIG = tiny.config(vocab_size=256, d_ff=24, adapter_size=2)
TEXTS, TARGETS = ["the cat sat", "The dog on the roof"], ["top", "the bird"]
ON_LITERT, ON_KERAS = "Running on the CPU, with LiteRT.\n", "Running on the CPU.\n"
COMMANDS = """
import sys
from t5keras.cli.main import main
assert main(["predict", "--model", "m", "the cat sat"]) == 0
assert main(["evaluate", "--model", "m", "--file", "pairs.jsonl", "--json"]) == 0
slow = {"tensorflow", "keras", "jax", "seqio", "ml_dtypes", "pydantic", "flatbuffers"}
assert not slow & sys.modules.keys(), slow & sys.modules.keys()
"""


def randomized(model, seed=0):
    random = np.random.default_rng(seed)
    for weight in model.trainable_weights:
        weight.assign_add(random.normal(0, 0.3, weight.shape))
    return model


def assert_scores_alike(lite, model, rtol=1e-4):
    with tiny.untraced():
        np.testing.assert_allclose(lite.score(TEXTS, TARGETS), model.score(TEXTS, TARGETS), rtol=rtol)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, small_vocabulary):
    model = randomized(T5(CONFIG, Tokenizer.from_preset(small_vocabulary)))
    model.template, model.decoding = "count {text}", model.decoding.replace(max_length=3)
    model.save_to_preset(folder := tmp_path_factory.mktemp("preset") / "m")
    with tiny.untraced():
        return types.SimpleNamespace(model=model, folder=folder, answer=model.generate(TEXTS[0]))


@pytest.fixture
def folder(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(saved.folder, tmp_path / "m")


@pytest.mark.slow
def test_the_commands_convert_a_shape_once_and_never_import_tensorflow(saved, folder, tmp_path):
    """The later tests find this graph in the run's cache."""
    (tmp_path / "pairs.jsonl").write_text(json.dumps({"text": TEXTS[0], "target": f"{saved.answer}!"}))
    cache, root = tmp_path / "cache", os.path.dirname(t5keras.__path__[0])
    environment = {**os.environ, "T5KERAS_CACHE": str(cache), "PYTHONPATH": root}
    done = subprocess.run([sys.executable, "-c", COMMANDS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [saved.answer, '{"pairs.jsonl": {"exact_match": 0.0}}']
    assert (done.stderr.count("Converting"), done.stderr.count(ON_LITERT)) == (1, 2)
    (graph,) = cache.glob("*/*")
    held, weights = graph.read_bytes(), (weight.numpy().ravel() for weight in saved.model.weights)
    assert not any(values[:4].tobytes() in held for values in weights if values.std())
    shutil.copytree(cache, os.environ["T5KERAS_CACHE"], dirs_exist_ok=True)


def test_a_preset_brings_its_weights_of_the_moment_and_its_settings(saved, folder):
    lite = LiteT5.from_preset(folder)
    assert (lite.generate(TEXTS[0]), lite.settings) == (saved.answer, saved.model.settings)
    assert_scores_alike(lite, saved.model)
    other = randomized(T5(CONFIG.replace(lora_rank=2, dropout_rate=0.2), saved.model.tokenizer), seed=1)
    other.save_to_preset(folder, max_shard_size=4000)
    assert_scores_alike(LiteT5.from_preset(folder, threads=1), other)
    assert_scores_alike(lite, saved.model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_pytorchs_files_give_the_scores_of_keras(folder, file, dtype):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    tensors = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    (folder / "model.safetensors").unlink()
    (torch.save if file.endswith(".bin") else safetensors.torch.save_file)(tensors, folder / file)
    assert np.array_equal(open_preset(folder).tensor("embedding/table"), tensors["shared.weight"].float())
    assert_scores_alike(LiteT5.from_preset(folder), T5.from_preset(folder))


@pytest.mark.slow
def test_a_folder_of_peft_is_merged_and_needs_no_tokenizer(tmp_path):
    tiny.model(tie_embeddings=False).save_to_preset(tmp_path / "base")
    model = randomized(T5.from_preset(tmp_path / "base", lora_rank=2))
    model.save_adapter(tmp_path / "lora", format="peft")
    pairs = tiny.sequences([5, 3]), tiny.sequences([2, 4], seed=1)
    with tiny.untraced():
        expected = model.score_ids(*pairs)
    np.testing.assert_allclose(LiteT5.from_preset(tmp_path / "lora").score_ids(*pairs), expected, rtol=1e-4)
    assert not np.allclose(LiteT5.from_preset(tmp_path / "base").score_ids(*pairs), expected, rtol=1e-2)


@pytest.mark.slow
def test_int8_is_near_float32_and_the_same_in_memory_and_in_a_file(saved, folder, capsys):
    assert_scores_alike(LiteT5.from_preset(folder, quantize="int8"), saved.model, rtol=0.03)
    template, read = litert_cache.template_for(CONFIG, "int8"), open_preset(folder).tensor
    template.write(file := io.BytesIO(), read)
    assert file.getvalue() == template.fill(read, threads=3)
    assert main(["predict", "--model", "m", "--quantize", "int8", "a"]) == 0
    assert "LiteRT in int8" in capsys.readouterr().err


def test_a_matrix_of_many_blocks_is_balanced_and_rounded_as_a_whole():
    random = np.random.default_rng(0)
    matrix, gain = random.normal(1, 2, (5000, 64)).astype("float32"), random.uniform(1, 2, 64)
    balance, out = int8.balance(matrix, gain), np.empty(matrix.shape, "int8")
    expected = (matrix - matrix.mean(axis=0)) * np.sqrt(gain / matrix.std(axis=0))
    scales = int8.quantize(matrix, out, balance)[:, None]
    assert (np.abs(out).max(axis=1) == 127).all()
    assert np.abs(out - expected / scales).max() < 0.501


def test_a_models_bytes_are_filled_without_a_copy():
    tracemalloc.start()
    try:
        content = filled_bytes(1 << 22, lambda array: array.fill(7))
        assert tracemalloc.get_traced_memory()[1] < 1.5 * len(content)
    finally:
        tracemalloc.stop()
    assert content == b"\7" * (1 << 22)


@pytest.mark.parametrize(
    ("options", "cause"), [({"quantize": "int4"}, "int8"), ({"threads": 0}, "threads"), ({}, "memory")]
)
def test_what_cannot_work_is_refused_before_any_download(monkeypatch, options, cause):
    monkeypatch.setenv(memory.VARIABLE, "60")  # Keras would fit.
    with pytest.raises(InputError, match=cause):
        LiteT5.from_preset("t5-11b", **options)


# The cache, around a converter that only counts.


def stand_in(config, quantize, has_screen=True):
    return GraphTemplate(f"\n{config.d_ff} {quantize}".encode(), {"embedding/table": Slot(64, (2, 3), (8,))})


@pytest.fixture
def conversions(monkeypatch, tmp_path):
    made = []
    monkeypatch.setenv("T5KERAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(litert_cache, "_convert", lambda *key: made.append(key) or stand_in(*key).to_bytes())
    return made


@pytest.mark.parametrize(("quantize", "count"), [("int8", 1), (None, 2)])
def test_an_export_has_a_graph_of_its_own_only_in_float32(conversions, quantize, count):
    for is_export in (False, True):
        litert_cache.template_for(tiny.config(), quantize, is_export)
    assert len(conversions) == count


def test_a_graph_is_for_a_shape_a_precision_and_the_code_that_made_it(conversions, monkeypatch, tmp_path):
    def converts(config=CONFIG, quantize=None):
        conversions.clear()
        assert litert_cache.template_for(config, quantize) == stand_in(config, quantize)
        return bool(conversions)

    assert converts() and not converts(CONFIG.replace(dropout_rate=0.3, lora_rank=2))
    assert converts(quantize="int8") and converts(CONFIG.replace(max_distance=64))
    for part in ("layers", "export", "engines", "runtime"):
        shutil.copytree(litert_cache._PACKAGE / part, tmp_path / part)
    shutil.copy(litert_cache._PACKAGE / "config.py", tmp_path)
    monkeypatch.setattr(litert_cache, "_PACKAGE", tmp_path)
    assert not converts()
    for file in ("layers/norm.py", "export/litert_graphs.py", "runtime/products.py"):
        (tmp_path / file).write_text("edited = True")
        assert converts()
    for version in ("2.98.0", "2.99.0"):
        monkeypatch.setattr(litert_cache, "names_beside", lambda _, v=version: [f"tensorflow-{v}.dist-info"])
        assert converts()


@pytest.mark.parametrize(
    "damage",
    [lambda own, _: own[:-1], lambda own, _: b"", lambda own, _: own[:-1] + b"?", lambda _, other: other],
)
def test_a_damaged_or_foreign_graph_is_converted_again_and_replaced(conversions, tmp_path, damage):
    litert_cache.template_for(CONFIG, None)
    (own,) = tmp_path.glob("cache/*/*")
    litert_cache.template_for(CONFIG.replace(d_ff=8), None)
    (other,) = set(tmp_path.glob("cache/*/*")) - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert [litert_cache.template_for(CONFIG, None) for _ in "ab"] == [stand_in(CONFIG, None)] * 2
    assert len(conversions) == 3


def test_a_cache_that_cannot_be_written_costs_only_time(conversions, tmp_path, capsys):
    (tmp_path / "cache").write_text("A file, which stops root too.")
    assert litert_cache.template_for(CONFIG, None) == stand_in(CONFIG, None)
    assert "T5KERAS_CACHE" in capsys.readouterr().err


def test_racing_starts_leave_one_whole_graph(conversions, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: litert_cache.template_for(CONFIG, None), range(16)))
    assert found == [stand_in(CONFIG, None)] * 16
    assert len(conversions) <= 4 and len(os.listdir(tmp_path / "cache/litert")) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have no XDG_CACHE_HOME.")
def test_the_cache_is_by_default_the_users(conversions, monkeypatch, tmp_path):
    monkeypatch.delenv("T5KERAS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    litert_cache.template_for(CONFIG, None)
    assert len(os.listdir(tmp_path / "t5keras/litert")) == 1


# The choice of an engine.


@pytest.fixture
def predict(folder, capsys):
    litert_cache.template_for(CONFIG, None)

    def run(*words):
        capsys.readouterr()
        with tiny.untraced():
            return main(["predict", "--model", "m", *words, TEXTS[0]]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "machine", "line"),
    [
        ("", "plain", ON_LITERT),
        ("--dtype float32", "plain", ON_LITERT),
        ("--engine keras", "plain", ON_KERAS),
        ("--dtype float64", "plain", ON_KERAS),
        ("--model m", "plain", ON_KERAS),
        *(("", machine, ON_KERAS) for machine in ("gpu", "jax", "full")),
        *(("--engine litert", machine, ON_LITERT) for machine in ("gpu", "jax", "full")),
    ],
)
def test_litert_runs_one_float32_model_that_fits_on_a_cpu(predict, saved, monkeypatch, words, machine, line):
    monkeypatch.setattr(devices, "has_accelerator", lambda: machine == "gpu")
    monkeypatch.setattr(memory, "free_bytes", lambda: 6 * CONFIG.num_parameters if machine == "full" else 1e9)
    monkeypatch.setenv("KERAS_BACKEND", "jax" if machine == "jax" else "tensorflow")
    status, out, err = predict(*words.split())
    assert (status, out) == (0, f"{saved.answer}\n") and line in err


def test_keras_takes_inputs_whose_attention_might_not_fit_in_litert(predict, folder, monkeypatch):
    manifest = folder / "t5keras.json"
    manifest.write_text(manifest.read_text().replace('"input_length": 512', '"input_length": 8192'))
    monkeypatch.setattr(memory, "free_bytes", lambda: 2e9)  # Two heads' logits take 0.5 GB.
    assert ON_KERAS in predict()[2]


def test_keras_steps_in_where_no_graph_can_be_converted(predict, saved, monkeypatch, tmp_path):
    monkeypatch.setenv("T5KERAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(litert_cache, "_runs_tensorflow", lambda: False)
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    status, out, err = predict()
    assert (status, out) == (0, f"{saved.answer}\n") and ON_KERAS in err
    status, _, err = predict("--engine", "litert")
    assert status == 2 and "could not be converted" in err


@pytest.mark.filterwarnings("default::UserWarning")
def test_an_unusable_gpu_is_told_of_unless_the_user_chose_litert(predict, monkeypatch):
    monkeypatch.setattr(options, "unusable_gpu", lambda: "Install the driver.")
    assert "warning: Install the driver." in predict()[2]
    assert "driver" not in predict("--engine", "litert")[2]


@pytest.mark.parametrize(
    ("words", "is_export", "cause"),
    [
        ("--engine litert --model m", False, "ensemble"),
        ("--engine litert --dtype mixed_bfloat16", False, "--dtype mixed_bfloat16"),
        ("--quantize int8 --dtype float16", False, "--quantize"),
        ("--quantize int8 --engine keras", False, "--engine keras"),
        ("--engine keras", True, "--engine keras"),
        ("--quantize int8", True, "--quantize"),
    ],
)
def test_an_engine_refuses_what_it_cannot_do_by_name(predict, folder, words, is_export, cause):
    if is_export:
        (folder / "config.json").rename(folder / "t5keras_export.json")
    status, out, err = predict(*words.split())
    assert (status, out) == (2, "") and cause in err


@pytest.mark.parametrize(
    ("has_device", "visible", "kinds", "expected"),
    [
        (False, "0", None, False),
        (True, "", None, False),
        (True, "0", "CPU", False),
        (True, "0", "CPU GPU", True),
    ],
)
def test_tensorflow_is_asked_only_about_a_gpu_in_reach(
    tmp_path, monkeypatch, has_device, visible, kinds, expected
):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev" / ("nvidia0" if has_device else "null")).touch()
    found = [types.SimpleNamespace(device_type=kind) for kind in (kinds or "").split()]
    tensorflow = types.SimpleNamespace(config=types.SimpleNamespace(get_visible_devices=lambda: found))
    monkeypatch.setitem(sys.modules, "tensorflow", kinds and tensorflow)  # None makes its import fail.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.has_accelerator(str(tmp_path)) == expected


@pytest.mark.parametrize(
    ("groups", "files", "free"),
    [
        ("0::/", {"memory.max": "max"}, 900),
        ("0::/", {"memory.max": 500, "memory.stat": "anon 100\nfile 350\nanon_thp 7"}, 400),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 500, "memory/memory.stat": "total_rss 200"}, 300),
    ],
)
def test_free_memory_is_within_a_containers_limit(tmp_path, monkeypatch, groups, files, free):
    monkeypatch.delenv(memory.VARIABLE, raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=900))
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in {**files, "proc/self/cgroup": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory.free_bytes(str(tmp_path)) == free
