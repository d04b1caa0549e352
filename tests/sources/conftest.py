import gzip

import pytest

import t5keras


@pytest.fixture(autouse=True)
def put(tmp_path):
    """Makes a new folder the data folder, and writes files into it."""

    def write(name, content):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)

    t5keras.set_data_dir(tmp_path)
    yield write
    t5keras.set_data_dir(None)
