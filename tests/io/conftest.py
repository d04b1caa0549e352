import pytest

from t5keras.io import locks, storage


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.02)


@pytest.fixture(params=["disk", "bucket"])
def root(request, tmp_path, short_leases):
    """A folder that exists, as far as its file system has folders."""
    path = str(tmp_path) if request.param == "disk" else f"ram://{tmp_path.name}"
    yield path
    if storage.is_remote(path) and storage.exists(path):
        storage.remove(path)
