"""`t5keras plan`."""

import json
import math
import types

import pytest

from t5keras import T5
from t5keras.cli.main import main
from t5keras.errors import InputError
from t5keras.experiments import hardware
from t5keras.experiments.footprint import check_machine, footprint
from t5keras.experiments.input_rate import forward_flops
from t5keras.experiments.models import make_optimizer
from t5keras.experiments.plan import outline
from t5keras.experiments.yaml_files import load_experiment
from t5keras.layers import attention
from t5keras.runtime import products
from tests import tiny


@pytest.fixture
def plan(capsys):
    def run(*arguments):
        assert main(["plan", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    "change", ["trainer.optimizer=adafactor", "trainer.optimizer=adam", "model.lora_rank=4"]
)
def test_weights_and_optimizer_state_are_those_of_the_real_model(plan, change):
    sets = [change, "model.vocab_size=256", "model.num_layers=1"]
    experiment = load_experiment("pretrain/tiny", sets)
    model, optimizer = T5(outline(experiment)[0]), make_optimizer(experiment.trainer)
    optimizer.build(model.trainable_weights)

    def size(variables):
        return sum(4 * math.prod(variable.shape) for variable in variables if len(variable.shape))

    sizes = plan("pretrain/tiny", "--set", *sets)["bytes_per_core"]
    expected = size(model.weights), size(optimizer.variables), size(model.trainable_weights)
    assert (sizes["weights"], sizes["optimizer"], sizes["gradients"]) == expected


@pytest.mark.parametrize("name", ["pretrain/3b", "pretrain/11b", "finetune/3b", "finetune/11b"])
def test_the_large_jobs_fit_their_slices_and_not_one_core(plan, name):
    result = plan(name)
    assert result["fits"]
    assert result["parameters"] == (11_307_321_344 if "11b" in name else 2_851_598_336)
    ways = 32 if "11b" in name else 8
    assert result["bytes_per_core"]["weights"] == pytest.approx(4 * result["parameters"] / ways, rel=0.001)
    assert plan(name, "--set", "runtime.mesh=null", "--accelerator", "v3")["fits"] is False


def test_activations_follow_the_rows_on_a_core(plan):
    def activations(*arguments):
        return plan("pretrain/baseline", *arguments)["bytes_per_core"]["activations"]

    assert activations() == 8 * activations("--accelerator", "h100-8")
    assert activations() == 4 * activations("--set", "runtime.micro_batches=4")
    assert activations() > 3 * activations("--set", "runtime.recompute=true")


def test_one_driver_feeds_the_largest_model_and_not_a_small_one_on_a_fast_pod(plan):
    large = plan("pretrain/11b")["input"]
    # Each parameter meets 512 tokens of a row, in four passes of two operations. A v3 chip has two cores.
    rough = 0.4 * 512 * 123e12 / (8 * 11.3e9)
    assert 0.85 * rough < large["tokens_per_second"] < rough  # Attention adds a tenth.
    assert (large["one_driver_feeds"], large["processes"]) == (True, 1)

    small = plan("pretrain/baseline", "--accelerator", "v6e-128")["input"]
    assert not small["one_driver_feeds"] and small["host_cores"] > 50 * large["host_cores"]
    fed = small["devices_per_process"]
    assert plan("pretrain/baseline", "--accelerator", f"v6e-{fed}")["input"]["one_driver_feeds"]
    assert not plan("pretrain/baseline", "--accelerator", f"v6e-{fed + 1}")["input"]["one_driver_feeds"]


@pytest.mark.parametrize("kind", hardware._KINDS)
def test_every_kind_of_accelerator_has_an_input_rate(plan, kind):
    one, two = (plan("pretrain/baseline", "--accelerator", f"{kind}-{count}")["input"] for count in (2, 4))
    assert two["tokens_per_second"] == pytest.approx(2 * one["tokens_per_second"], abs=1)


def test_rows_of_unknown_length_have_no_input_rate(plan):
    settings = ["data.tokens_per_batch=null", "data.batch_size=8"]
    assert plan("pretrain/baseline", "--accelerator", "h100", "--set", *settings)["input"] is None


@pytest.mark.parametrize("architecture", ["encoder_decoder", "shared", "prefix_lm"])
def test_the_arithmetic_of_a_row_is_that_of_the_models_products(monkeypatch, architecture):
    counted = []

    def counting(product, width):
        def count(*arguments):
            result = product(*arguments)
            counted.append(2 * math.prod(result.shape) * width(*arguments))
            return result

        return count

    monkeypatch.setattr(products, "linear", counting(products.linear, lambda x, kernel: kernel.shape[1]))
    matmul = counting(attention.ops.matmul, lambda x, _: x.shape[-1])
    monkeypatch.setattr(attention, "ops", types.SimpleNamespace(**{**vars(attention.ops), "matmul": matmul}))
    config = tiny.config(architecture=architecture)
    model, batch = T5(config), tiny.batch(config, tiny.sequences([7]), tiny.sequences([4]))
    model(batch)
    assert forward_flops(config, input_length=7, target_length=4) == sum(counted)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["pretrain/11b", "--accelerator", "v4-1024"], 2, "v4-1024 has 512"),
        (["pretrain/base", "--accelerator", "v3-256"], 2, "at most 8"),
        (["pretrain/base", "--accelerator", "a100-80"], 2, "a100-80gb"),
        (["pretrain/11b", "--accelerator", "v9"], 2, "v2, v3"),
        (["pretrain/11b", "--set", "runtime.mesh.model=48"], 2, "num_heads=128"),
        (["pretrain/11b", "--set", "model.lora_rank=8"], 2, "runtime.mesh"),
        (
            ["pretrain/11b", "--set", "runtime.mesh=null", "--accelerator", "v3-8"],
            0,
            "runtime.mesh.model",
        ),
        (["pretrain/baseline", "--accelerator", "t4"], 0, "runtime.micro_batches"),
        (["pretrain/baseline", "--accelerator", "v6e-128"], 0, "devices or fewer"),
        (["pretrain/baseline", "--accelerator", "h100-128"], 0, "runtime.shard_sources"),
    ],
)
def test_what_does_not_fit_comes_with_a_remedy(capsys, arguments, status, message):
    assert main(["plan", *arguments]) == status
    assert message in "".join(capsys.readouterr())


@pytest.mark.parametrize("runtime", ["runtime.strategy=mirrored", "runtime.tpu=local"])
def test_only_a_strategy_that_uses_tf_config_is_refused_over_it(monkeypatch, runtime):
    monkeypatch.setenv(
        "TF_CONFIG", '{"cluster": {"master": ["a:1"]}, "task": {"type": "master", "index": 0}}'
    )
    check_machine(load_experiment("pretrain/tiny", [runtime]))
    with pytest.raises(InputError, match="TF_CONFIG"):
        check_machine(load_experiment("pretrain/tiny"))


def test_a_recomputed_umt5_keeps_a_position_bias_for_each_block():
    def activations(model_type):
        sets = [f"model.model_type={model_type}", "runtime.recompute=true", "data.target_length=100"]
        return footprint(load_experiment("pretrain/baseline", sets)).bytes_per_core["activations"]

    assert activations("umt5") - activations("t5") == 12 * 12 * (512**2 + 100**2) * 4


def test_under_jax_a_mesh_takes_lora_and_splits_half_of_it(plan):
    result = plan("pretrain/11b", "--set", "runtime.backend=jax", "model.lora_rank=8")
    # A query and a value in each of 72 attention layers. `lora_b` is split 32 ways with the heads.
    assert result["bytes_per_core"]["gradients"] == 4 * 144 * (8 * 1024 + 128 * 128 * 8 // 32)
    assert result["backend"] == "jax"


def test_only_under_jax_a_mesh_keeps_its_heads_of_umt5s_position_biases():
    def activations(backend):
        sets = ["model.model_type=umt5", f"runtime.backend={backend}"]
        return footprint(load_experiment("pretrain/3b", sets)).bytes_per_core["activations"]

    assert activations("jax") - activations("tensorflow") == 48 * (32 // 8) * 512**2 * 4


@pytest.mark.parametrize(
    ("name", "changes", "gib"),
    [
        ("pretrain/11b", [], 8.97),
        (
            "pretrain/base",
            ["runtime.accelerator=v3-64", "runtime.micro_batches=2", "trainer.dtype=float32"],
            35.52,
        ),
    ],
)
def test_under_jax_the_estimate_is_within_a_third_of_what_xla_gave_in_the_benchmark(name, changes, gib):
    planned = footprint(load_experiment(name, ["runtime.backend=jax", *changes]))
    assert planned.total / 2**30 == pytest.approx(gib, rel=1 / 3)
