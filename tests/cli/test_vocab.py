import gzip
import os
import subprocess
import sys

import pytest

from t5keras.cli.main import main
from t5keras.io import storage
from t5keras.text.tokenizer import Tokenizer
from t5keras.text.vocabulary_training import train_vocabulary
from tests import tiny
from tests.kills import visible

ENGLISH = "".join(f"ferry {number:03} leaves the harbour at seven.\n" for number in range(100))
KOREAN = "".join(f"{number:03}번 배는 일곱 시에 항구를 떠납니다.\n" for number in range(100))


@pytest.fixture
def vocab(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "en.txt").write_text(ENGLISH, "utf-8")
    (tmp_path / "ko.txt").write_text(KOREAN, "utf-8")

    def run(line):
        return main(["vocab", *line.split()]), *capfd.readouterr()

    return run


def test_it_writes_a_vocabulary_and_reports_what_each_corpus_gave(vocab):
    status, out, err = vocab("en.txt ko.txt:3 --size 60 --output runs/vocab")
    assert status == 0
    assert err.startswith("Training 60 pieces") and err.count("\n") == 1
    _, english, korean, _ = (line.split() for line in out.splitlines())
    assert english[:3] == ["en.txt", "1", f"{len(ENGLISH):,}"]
    assert korean[:3] == ["ko.txt", "1", f"{len(KOREAN):,}"]
    assert [float(row[4].rstrip("%")) for row in (english, korean)] == pytest.approx([25, 75], abs=0.2)
    assert list(visible("runs/vocab")) == ["spiece.model"]
    tokenizer = Tokenizer.from_file("runs/vocab/spiece.model")
    assert tokenizer.vocab_size == 160
    assert tokenizer.decode(tokenizer.encode("the 배는 떠납니다.")) == "the 배는 떠납니다."


def test_the_seed_decides_the_model_in_any_process_and_tensorflow_stays_out(vocab):
    line = "en.txt ko.txt --size 55 --sample-size 2000 --seed {} --output {}"
    script = "import sys; from t5keras.cli.main import main; sys.exit(main() or 'tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "vocab", *line.format(1, "a").split()], check=True)
    assert vocab(line.format(1, "b"))[0] == vocab(line.format(2, "c"))[0] == 0
    a, b, c = (storage.read_bytes(f"{folder}/spiece.model") for folder in "abc")
    assert a == b != c


def test_corpora_and_output_need_no_local_file(vocab, tmp_path):
    bucket = f"ram://{tmp_path.name}"
    storage.make_folder(f"{bucket}/ko")
    storage.write_bytes(f"{bucket}/ko/a.txt.gz", gzip.compress(KOREAN.encode()))
    status, _, err = vocab(f"{bucket}/ko:2 {bucket}/ko/*.gz --size 290 --byte-fallback --output {bucket}/out")
    assert status == 0, err
    assert 2 not in Tokenizer.from_file(f"{bucket}/out/spiece.model").encode("honey")


def test_a_named_encoding_and_column_give_the_clean_texts_vocabulary(vocab, tmp_path):
    rows = "".join(f"{number}\t{line}\n" for number, line in enumerate(KOREAN.splitlines()))
    (tmp_path / "ko.tsv").write_text(f"번호\t문장\n{rows}", "euc-kr")
    line = "ko.tsv --size 40 --output b"
    assert "--encoding" in vocab(line)[2]
    assert "--text-column" in vocab(f"{line} --encoding euc-kr")[2]
    assert vocab(f"{line} --encoding euc-kr --text-column 문장")[0] == 0
    assert vocab("ko.txt --size 40 --output a")[0] == 0
    assert storage.read_bytes("a/spiece.model") == storage.read_bytes("b/spiece.model")


def test_a_corpus_that_is_repeated_often_is_warned_of(vocab, tmp_path):
    (tmp_path / "note.txt").write_text("read me\n")
    status, _, err = vocab("en.txt note.txt --size 35 --output out")
    assert status == 0
    assert f"warning: note.txt is repeated {(len(ENGLISH) + 8) // 2 // 8} times" in err


@pytest.mark.parametrize("name", ["config.json", "params.yaml", "t5keras_export.json"])
def test_a_models_vocabulary_is_never_replaced(vocab, tmp_path, name):
    (tmp_path / name).write_text("{}")
    (tmp_path / "spiece.model").write_text("old")
    status, _, err = vocab("en.txt --size 35 --output . --overwrite")
    assert (status, (tmp_path / "spiece.model").read_text()) == (2, "old")
    assert "holds a model" in err and "Training" not in err


def test_a_vocabulary_alone_is_replaced_only_on_request_and_on_success(vocab, tmp_path):
    old = train_vocabulary(ENGLISH.splitlines(), 36)
    (tmp_path / "spiece.model").write_bytes(old)  # Alone, as the first release left it.
    assert "--overwrite" in vocab("en.txt --size 35 --output .")[2]
    assert "Give a size of" in vocab("en.txt --size 32000 --output . --overwrite")[2]
    assert (tmp_path / "spiece.model").read_bytes() == old
    assert vocab("en.txt --size 35 --output . --overwrite")[0] == 0
    assert Tokenizer.from_file("spiece.model").vocab_size == 135


@pytest.mark.parametrize("kind", ["corpus", "vocabulary"])
def test_a_file_that_we_did_not_train_is_never_replaced(vocab, tmp_path, kind):
    assert vocab("en.txt --size 35 --output .")[0] == 0
    theirs = ENGLISH.encode() if kind == "corpus" else tiny.tokenizer().model
    (tmp_path / "spiece.model").write_bytes(theirs)
    status, _, err = vocab(
        f"{'spiece.model' if kind == 'corpus' else 'en.txt'} --size 35 --output . --overwrite"
    )
    assert (status, (tmp_path / "spiece.model").read_bytes()) == (2, theirs)
    assert "spiece.model is not from" in err and "Training" not in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output ko.txt/out", "is not a folder"),
        ("--output out --sample-size 0", "sample size must be"),
        ("--output out --character-coverage 0.5", "from 0.98 to 1"),
    ],
)
def test_a_bad_flag_is_refused_before_training(vocab, flags, message):
    status, out, err = vocab(f"en.txt --size 35 {flags}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not os.path.exists("out")
