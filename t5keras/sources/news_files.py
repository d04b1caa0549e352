"""The layouts of CNN/Daily Mail and WMT."""

from t5keras.sources.example_codec import TEXT
from t5keras.sources.json_lines import JsonLines
from t5keras.sources.parallel_text import ParallelText
from t5keras.sources.release_source import ReleaseSource


def cnn_dailymail() -> ReleaseSource:
    """Returns the articles with their highlights, cased and not anonymised."""
    files = {split: f"cnn_dailymail/{split}.jsonl" for split in ("train", "validation", "test")}
    return ReleaseSource("cnn_dailymail:3.4.0", files, JsonLines({"article": TEXT, "highlights": TEXT}))


def wmt(tfds_name: str | None, language: str, *, validation: str, test: str) -> ReleaseSource:
    """Returns English beside `language`, a code such as `de`. `validation` and `test` name WMT's sets."""
    sets = {"train": "train", "validation": validation, "test": test}
    languages = ("en", language)
    files = {
        split: [f"wmt/{name}.en-{language}.{side}" for side in languages] for split, name in sets.items()
    }
    return ReleaseSource(tfds_name, files, ParallelText(languages))
