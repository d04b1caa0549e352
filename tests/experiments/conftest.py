import pytest

from t5keras.text.vocabulary_training import train_vocabulary


@pytest.fixture(scope="session")
def small_vocabulary(tmp_path_factory):
    """The folder of one for the tests' texts. Each checkpoint would spend most of its time on T5's own."""
    words = ["the", "The", "cat", "dog", "bird", "sat", "on", "mat", "roof", "top", "count"]
    passages = [f"{word} {other}. {n}" for n, word in enumerate(words) for other in words]
    folder = tmp_path_factory.mktemp("vocabulary")
    (folder / "spiece.model").write_bytes(train_vocabulary(passages, 40))
    return folder
