import json
import os
import signal
import subprocess
import sys

import pytest

from t5keras.errors import InputError
from t5keras.io import locks, storage
from t5keras.io.output_file import OutputFile
from t5keras.io.partial_file import Chunk

CHUNKS = [["a", "é\u2028"], ["b"], ["c", "d"]]
WHOLE = "a\né \nb\nc\nd\n".encode()


def job(path, stop_at=None, reads=()):
    """Returns the chunks that it had to make."""
    made = []
    with OutputFile(str(path), "--output", map(str, reads)).open(plain=["text"], resumable=True) as output:
        for index, texts in enumerate(CHUNKS):
            if index == stop_at:
                raise KeyboardInterrupt
            if output.recall(index) is None:
                made.append(index)
                output.add(Chunk([{"text": text} for text in texts]), index)
    return made


def stop(path, at=2):
    with pytest.raises(KeyboardInterrupt):
        job(path, at)


def test_a_partial_file_torn_or_damaged_anywhere_gives_the_whole_result(tmp_path):
    output, partial = tmp_path / "a.txt", tmp_path / "a.txt.partial"
    stop(output)
    data = partial.read_bytes()
    assert [row["text"] for row in map(json.loads, data.splitlines()) if "text" in row] == [*CHUNKS[0], "b"]
    second = data.rindex(b'{"t5keras_partial"')
    for at in [*range(0, len(data), 13), second - 1, second, len(data) - 1]:
        for broken in (data[:at], data[:at] + b"7" + data[at + 1 :]) if at >= second else (data[:at],):
            partial.write_bytes(broken)
            assert job(output) == ([2] if broken == data else [1, 2] if at >= second else [0, 1, 2])
            assert (output.read_bytes(), os.listdir(tmp_path)) == (WHOLE, ["a.txt"])


def test_a_kill_keeps_the_rows_and_frees_the_lock(tmp_path):
    script = f"""
import sys, time
from t5keras.io.output_file import Chunk, OutputFile
with OutputFile(sys.argv[1], "--output").open(resumable=True) as output:
    output.add(Chunk([dict(text=text) for text in {CHUNKS[0]!a}]), 0)
    print(flush=True)
    time.sleep(60)
"""
    (tmp_path / "link.txt").symlink_to("a.txt")
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path / "a.txt"], stdout=subprocess.PIPE
    ) as other:
        try:
            other.stdout.readline()
            for name in ("a.txt", "link.txt"):
                with pytest.raises(InputError, match="Another command"):
                    job(tmp_path / name)
        finally:
            other.send_signal(signal.SIGKILL)
    assert sorted(os.listdir(tmp_path)) == ["a.txt.partial", "link.txt"]
    assert job(tmp_path / "link.txt") == [1, 2]
    assert (tmp_path / "a.txt").read_bytes() == WHOLE


def test_a_url_has_one_writer_at_a_time(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0)
    with (
        OutputFile("memory://one-writer/a.txt", "--output").open(),
        pytest.raises(InputError, match="Another"),
    ):
        job("memory://one-writer/a.txt")
    assert storage.list_files("memory://one-writer") == ["a.txt"]


def test_a_command_that_lost_its_lock_writes_nothing_more():
    with (
        pytest.raises(OSError, match="lost its lock"),
        OutputFile("ram://lost/a.txt", "--output").open() as output,
    ):
        storage.remove("ram://lost/a.txt.partial")
        output.add(Chunk([{"text": "late"}]))
    assert not storage.exists("ram://lost")


def test_a_private_file_stays_private_and_so_is_its_partial_file(tmp_path):
    output = tmp_path / "a.txt"
    output.write_text("old")
    output.chmod(0o600)
    stop(output)
    assert (output.read_text(), os.stat(f"{output}.partial").st_mode & 0o777) == ("old", 0o600)
    job(f"file://{output}")
    assert (output.read_bytes(), output.stat().st_mode & 0o777) == (WHOLE, 0o600)


def test_a_stop_before_the_first_row_leaves_nothing_and_loses_nothing(tmp_path):
    stop(tmp_path / "a.txt", at=0)
    assert not os.listdir(tmp_path)
    stop(tmp_path / "a.txt")
    stop(tmp_path / "a.txt", at=0)
    assert job(tmp_path / "a.txt") == [2]


@pytest.mark.parametrize("remote", [False, True])
def test_only_this_outputs_hidden_leftovers_are_deleted(tmp_path, remote):
    folder = "ram://leftovers" if remote else tmp_path
    stay = [".a.txt.0000beef.partial", ".a.txt.mine.partial", ".b.txt.0123abcd.partial"]
    for name in [*stay, ".a.txt.0123abcd.partial"]:
        storage.write_bytes(f"{folder}/{name}", b"rows")
    job(f"{folder}/a.txt", reads=[f"{folder}/{stay[0]}"])
    assert storage.list_folder(folder) == [*stay, "a.txt"]


@pytest.mark.parametrize(
    "plant", [lambda path: path.write_text("mine"), os.mkdir, os.mkfifo, lambda path: path.symlink_to("b")]
)
def test_anothers_file_with_the_partial_files_name_is_left_alone(tmp_path, plant):
    plant(tmp_path / "a.txt.partial")
    before = os.lstat(tmp_path / "a.txt.partial")
    with pytest.raises(InputError, match="not ours"):
        job(tmp_path / "a.txt")
    after = os.lstat(tmp_path / "a.txt.partial")
    assert (after.st_ctime_ns, os.listdir(tmp_path)) == (before.st_ctime_ns, ["a.txt.partial"])


def test_the_output_is_no_input_under_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.partial").write_text("input")
    os.link("a.partial", "hard")
    os.symlink("a.partial", "soft")
    with open("a.partial", "a+") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", file)
        patch.setattr(sys, "stdout", file)
        for output in ("hard", "soft", "a", "-", f"/dev/fd/{file.fileno()}", f"file://{tmp_path}/hard"):
            for source in ("a.partial", "-"):
                with pytest.raises(InputError, match="is the input"):
                    job(output, reads=[source])
    with pytest.raises(InputError, match="is the input"):
        job("ram://bucket/a.txt", reads=["ram://bucket/a.txt"])
    assert job("/dev/null", reads=["/dev/null"]) == [0, 1, 2]
