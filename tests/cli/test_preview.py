import json
import subprocess
import sys

import pytest

from t5keras.cli.main import main


@pytest.fixture
def preview(tmp_path, capsys):
    def run(name, content, *flags):
        (tmp_path / name).write_text(content, "utf-8")
        status = main(["preview", "--file", str(tmp_path / name), *flags])
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err

    return run


def test_the_template_is_applied(preview):
    result = preview(
        "a.csv", "Subject,Body,team\nHi,Hélp,007\n", "--template={subject}: {body}", "--target-column=team"
    )
    assert result == (0, [{"inputs": "Hi: Hélp", "targets": "007"}], "")


def test_the_limit_takes_the_first_examples(preview):
    _, rows, _ = preview("a.tsv", "a\t1\nb\t2\nc\t3\n", "--prefix", "count:", "--limit", "2")
    assert rows == [{"inputs": "count: a", "targets": "1"}, {"inputs": "count: b", "targets": "2"}]


@pytest.mark.parametrize(("name", "content"), [("a.txt", '"A," b\n'), ("a.csv", 'id,text\n1,"""A,"" b"\n')])
def test_a_file_with_no_targets_shows_its_inputs_and_says_so(preview, name, content):
    status, rows, err = preview(name, content)
    assert (status, rows) == (0, [{"inputs": '"A," b', "targets": None}])
    assert "no target" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input-column", "txt"], "Did you mean 'text'?"),
        (["--target-column", "lable"], "Did you mean 'label'?"),
        (["--limit", "-1"], "--limit must be"),
        (["--template", "summarize:"], "--prefix"),
        (["--prefix", "a", "--template", "{text}"], "not allowed with"),
    ],
)
def test_bad_input_ends_with_one_message(preview, flags, message):
    status, rows, err = preview("a.csv", "text,label\na,b\n", *flags)
    assert (status, rows, err.count("\n")) == (2, [], 1)
    assert message in err


def test_a_closed_pipe_ends_it_quietly_and_tensorflow_stays_out(tmp_path):
    (tmp_path / "a.tsv").write_text("some input\tits target\n" * 50_000)
    code = "import sys; from t5keras.cli.main import main; main(); assert 'tensorflow' not in sys.modules"
    command = [sys.executable, "-c", code, "preview", "--file", str(tmp_path / "a.tsv")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline()) == {"inputs": "some input", "targets": "its target"}
        process.stdout.close()
        assert process.stderr.read() == b""
