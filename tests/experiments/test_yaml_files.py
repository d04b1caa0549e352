import pytest
from hypothesis import given
from hypothesis import strategies as st

from t5keras.errors import InputError
from t5keras.experiments.parsing import parse
from t5keras.experiments.yaml_files import dump, load_experiment

SIMPLE = "model: {preset: t5-small}\ndata: {train: a.csv}\n"


@pytest.fixture
def load(tmp_path):
    def read(text, *overrides, encoding="utf-8"):
        (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
        return load_experiment(tmp_path / "run.yaml", overrides)

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_numbers_are_read_as_people_write_them_in_any_encoding(load, encoding):
    text = SIMPLE + "trainer: {learning_rate: 1e-3, steps: 1e6, z_loss: 0}\n"
    trainer = load(text.replace("\n", "\r\n"), encoding=encoding).trainer
    assert (trainer.learning_rate, trainer.steps, trainer.z_loss) == (0.001, 1_000_000, 0.0)


def test_a_file_from_an_old_windows_editor_is_refused(load):
    with pytest.raises(InputError, match="not UTF-8"):
        load(SIMPLE.replace("a.csv", "café.csv"), encoding="cp1252")


def test_set_takes_a_column_as_typed(load):
    data = load(SIMPLE, "data.input_column=007", "data.target_column=no").data
    assert (data.input_column, data.target_column) == ("007", "no")


def test_a_file_extends_another_and_set_has_the_last_word(load, tmp_path):
    (tmp_path / "parent.yaml").write_text(SIMPLE + "trainer: {epochs: 2, seed: 5, log_every: 7}")
    text = "extends: parent\nmodel: {d_model: 64}\ntrainer: {seed: 6}"
    experiment = load(text, "trainer.steps=9", "trainer.log_every=null", "data.template=say: {a}")
    assert (experiment.model.preset, experiment.model.shape) == ("t5-small", {"d_model": 64})
    assert (experiment.trainer.steps, experiment.trainer.epochs) == (9, None)
    assert (experiment.trainer.seed, experiment.trainer.log_every) == (6, 100)
    assert experiment.data.template == "say: {a}"


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (SIMPLE + "trainer: {stepz: 1}", [], "trainer.stepz is no key. Did you mean 'steps'"),
        (SIMPLE + "trainer: {batch_size: 1}", [], "Did you mean 'data.batch_size'"),
        (SIMPLE + "trainer:\n\xa0\xa0steps: 1", [], "no-break space"),
        (SIMPLE, ["model.d_modle=8"], "Did you mean 'd_model'"),
        (SIMPLE, ["trainer.steps=many"], "trainer.steps must be a whole number, at least 1, not 'many'"),
        (SIMPLE, ["trainer.steps=true"], "trainer.steps must be a whole number"),
        (SIMPLE, ["trainer.dtype=half"], "one of float32, mixed_bfloat16"),
        (SIMPLE, ["trainer.steps"], "must read KEY=VALUE"),
        (SIMPLE, ["data.task=glue"], "not task and train"),
        (SIMPLE, ["evaluation.metric=bleu"], "needs data.validation"),
        (SIMPLE, ["data.data_dir=data"], "is for tasks"),
        (SIMPLE, ["data.objective=mass"], "goes with data.text"),
        (SIMPLE, ["data.tokens_per_batch=512"], "Give trainer.steps"),
        (SIMPLE + "trainer: {steps: 1, epochs: 1}", [], "not both"),
        (SIMPLE + "imports: !!python/name:os.getcwd", [], "run.yaml, line 3: tags"),
        (SIMPLE, ["model.add_tokens=[no, 007]"], "Put quotes around a text"),
        (SIMPLE, ["data.validation=2024"], "must be text, not 2024. Put quotes"),
        (SIMPLE, ["trainer.steps=50,000"], "not '50,000'. Write a number without quotes, commas or units"),
        (SIMPLE, ["trainer.z_loss=" + "9" * 400], "trainer.z_loss must be a number"),
        (SIMPLE, ["a." * 2000 + "a=1"] * 2, "must read KEY=VALUE"),
        (SIMPLE + "format_version: 2", [], "newer t5keras"),
        ("extends: run.yaml", [], "circle"),
        ("extends: pretrain/tny", [], "Did you mean 'pretrain/tiny'"),
        ("", [], "must hold a mapping"),
    ],
)
def test_a_fault_is_named(load, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load(text, *overrides)


@given(prefix=st.text(min_size=1) | st.sampled_from(["1e3", "null", "007"]), rate=st.floats(1e-12, 10))
def test_what_a_run_writes_down_reads_back_the_same(tmp_path_factory, prefix, rate):
    values = {"model": {"preset": "m", "num_layers": 2}, "data": {"train": "t", "prefix": prefix}}
    experiment, path = (
        parse({**values, "trainer": {"learning_rate": rate}}),
        tmp_path_factory.getbasetemp() / "p",
    )
    path.write_bytes(dump(experiment))
    assert load_experiment(path) == experiment
