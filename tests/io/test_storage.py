import gzip
import os

import pytest

from t5keras.io import storage


@pytest.fixture(params=["local", "remote"])
def folder(request, tmp_path):
    path = str(tmp_path) if request.param == "local" else f"ram://{tmp_path.name}"
    storage.make_folder(path)
    return path


def test_bytes_come_back(folder):
    for name, content in (("a.bin", bytes(range(256))), ("empty", b"")):
        path = os.path.join(folder, name)
        storage.write_bytes(path, content)
        assert (storage.read_bytes(path), storage.size(path)) == (content, len(content))
    assert storage.list_folder(folder) == ["a.bin", "empty"]
    assert storage.glob(os.path.join(folder, "*.bin")) == [os.path.join(folder, "a.bin")]


def test_files_seek_and_work_under_gzip(folder):
    path = os.path.join(folder, "lines.gz")
    storage.write_bytes(path, gzip.compress(b"one\ntwo\n"))
    with storage.open_file(path) as file:
        assert gzip.GzipFile(fileobj=file).readlines() == [b"one\n", b"two\n"]
        file.seek(1)
        assert (file.read(1), file.tell()) == (b"\x8b", 2)


def test_a_failed_write_leaves_the_old_content_and_no_litter(folder):
    path = os.path.join(folder, "a")
    storage.write_bytes(path, b"old")
    with pytest.raises(KeyboardInterrupt), storage.replace_file(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (storage.read_bytes(path), storage.list_folder(folder)) == (b"old", ["a"])


def test_a_missing_file_is_a_standard_error(folder):
    path = os.path.join(folder, "absent")
    assert not storage.exists(path) and not storage.is_folder(path)
    for operation in (storage.read_bytes, storage.size, storage.remove):
        with pytest.raises(FileNotFoundError):
            operation(path)


def test_the_start_of_a_files_name_is_not_a_file(folder):
    storage.write_bytes(os.path.join(folder, "model.index"), b"a")
    assert storage.is_file(os.path.join(folder, "model.index"))
    assert not storage.is_file(os.path.join(folder, "model")) and not storage.is_file(folder)


def test_a_folder_is_removed_with_its_content(folder):
    inner = os.path.join(folder, "inner")
    storage.make_folder(inner)
    storage.write_bytes(os.path.join(inner, "a"), b"a")
    assert storage.is_folder(inner)
    storage.remove(inner)
    assert storage.list_folder(folder) == []
