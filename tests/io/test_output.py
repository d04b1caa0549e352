import csv
import gzip
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t5keras.errors import DataWarning, InputError
from t5keras.io import storage
from t5keras.io.output import open_output


def save(path, texts):
    with open_output(path, ["text"], plain=["text"]) as write:
        for text in texts:
            write({"text": text})


@given(st.lists(st.text()))
def test_json_is_exact_and_text_has_one_line_a_row(tmp_path_factory, texts):
    folder, rows = tmp_path_factory.getbasetemp(), [{"text": text} for text in texts]
    for name in ("out.jsonl", "out.json", "out.txt"):
        save(folder / name, texts)
    assert [json.loads(line) for line in (folder / "out.jsonl").read_text("utf-8").splitlines()] == rows
    assert json.loads((folder / "out.json").read_bytes()) == rows
    assert len((folder / "out.txt").read_text("utf-8").splitlines()) == len(texts)


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_text_cannot_become_a_formula(tmp_path, name, delimiter):
    risky, safe = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"], ["-1.5", "a=b", 'é, "b"\nc']
    with pytest.warns(DataWarning, match="6 text"):
        save(tmp_path / name, risky + safe)
    with open(tmp_path / name, encoding="utf-8-sig", newline="") as file:
        cells = [row["text"] for row in csv.DictReader(file, delimiter=delimiter)]
    assert cells == ["'" + text for text in risky] + safe


def test_a_csv_with_no_rows_has_its_header(tmp_path):
    save(tmp_path / "a.csv", [])
    assert (tmp_path / "a.csv").read_bytes() == b'\xef\xbb\xbf"text"\r\n'


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_output(tmp_path / "a.txt", plain=["text"]) as write:
        write({"text": "new"})
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "old")]


def test_a_link_and_a_pipe_are_written_through(tmp_path):
    (tmp_path / "link.txt").symlink_to(tmp_path / "a.txt")
    save(tmp_path / "link.txt", ["a"])
    assert (tmp_path / "a.txt").read_text() == "a\n"

    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(tmp_path / "pipe", ["b"])
        assert reader.read() == b"b\n"


def test_a_url_is_written_like_a_path():
    save("ram://output/a.jsonl.gz", ["é"])
    assert gzip.decompress(storage.read_bytes("ram://output/a.jsonl.gz")).decode() == '{"text": "é"}\n'


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "cannot write .xlsx"), ("no/a.csv", "no folder"), ("", "is a folder")]
)
def test_a_bad_place_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        save(tmp_path / name, ["a"])
