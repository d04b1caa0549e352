"""What a run reads of its files."""

import json

import pytest

from t5keras.cli.main import main
from t5keras.data.files import AmbiguityError
from t5keras.experiments.schema import Data
from t5keras.experiments.splits import read_splits
from t5keras.text.template import Template


def test_the_encoding_and_the_header_apply_to_both_files(tmp_path):
    (tmp_path / "a.csv").write_text("снег,зима\n", "cp1251")
    path = str(tmp_path / "a.csv")
    splits = read_splits(Data(train=path, validation=path, encoding="cp1251", header=False), None, 0)
    # A run's folder keeps a digest of this JSON.
    assert json.loads(json.dumps(splits)) == [[["снег"], ["зима"]]] * 2


def test_training_takes_the_first_right_answer_and_validation_all(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"input": "a", "target": ["b", "c"]}\n{"input": "d", "target": ["e"]}')
    path = str(tmp_path / "a.jsonl")
    train, validation = read_splits(Data(train=path, validation=path), None, 0)
    assert train.targets == validation.first_targets == ["b", "e"]
    assert validation.targets == [["b", "c"], "e"]


def test_a_prefix_does_not_choose_between_two_inputs(tmp_path):
    (tmp_path / "a.csv").write_text("question,text,answer\na,b,c\n")
    with pytest.raises(AmbiguityError, match="'question' or 'text'"):
        read_splits(Data(train=str(tmp_path / "a.csv"), prefix="qa:"), Template("qa: {text}"), 0)


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (b"en\tfr\ncat\tchat\n", "data.header=true or data.header=false"),
        (b"question\tcontext\tanswer\na\tb\tc\n", "data.input_column"),
        (b"input\ttarget\ncaf\xe9\tb\n", "data.encoding"),
    ],
)
def test_train_asks_with_its_keys_and_not_with_flags_that_it_lacks(
    tmp_path, monkeypatch, capsys, content, key
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.tsv").write_bytes(content)
    (tmp_path / "a.yaml").write_text("model: {preset: t5-small}\ndata: {train: a.tsv}\n")
    assert main(["train", "a.yaml", "--model-dir", "out"]) == 2
    error = capsys.readouterr().err
    assert key in error
    assert " --" not in error
