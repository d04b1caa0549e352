"""The last step: applies the verdicts to the clean pages of some files, and writes them as one shard."""

import contextlib
import dataclasses
import gzip
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from t5keras.c4 import duplicates, rules
from t5keras.c4.clean_file import json_line
from t5keras.c4.job import Job, write_json
from t5keras.c4.layout import SHARD_NAMES
from t5keras.c4.page import Page
from t5keras.c4.settings import Settings
from t5keras.c4.tally import Tally
from t5keras.c4.urls import split_of
from t5keras.io import storage


class Judged(NamedTuple):
    """A clean file, with the verdicts on its URLs and on its spans."""

    key: str
    urls: np.ndarray
    spans: np.ndarray


def write_shard(shard: int, files: Sequence[Judged], job: Job) -> None:
    """A split that gets no page gets no file. The same pages give the same bytes."""
    settings = job.cleaner.settings
    tally, writers = Tally(settings.samples), {}
    with contextlib.ExitStack() as stack:
        for file in files:
            for split, page in _final_pages(file, job, tally):
                name = SHARD_NAMES[split].replace("*", f"{shard:05d}")
                if name not in writers:
                    raw = stack.enter_context(storage.replace_file(job.staged(name)))
                    writers[name] = stack.enter_context(gzip.GzipFile("", "wb", 6, raw, mtime=0))
                writers[name].write(json_line(page))
    write_json(job.staged(f"{shard}.json"), {"tally": dataclasses.asdict(tally), "shards": sorted(writers)})


def _final_pages(file: Judged, job: Job, tally: Tally) -> Iterator[tuple[str, Page]]:
    settings = job.cleaner.settings
    outdated = set(file.urls["page"][~file.urls["won"]].tolist())
    verdicts = duplicates.by_page(file.spans)
    with storage.open_file(job.cleaned(file.key, "pages")) as raw, gzip.GzipFile(fileobj=raw) as pages:
        for number, line in enumerate(pages):
            record = json.loads(line)
            url, lines = record["url"], record["text"].split("\n")
            lost, won = verdicts.get(number, ([], []))
            if number in outdated:
                tally.drop_page("repeated_url", url, lines)
                continue
            if lost and not (lines := _without_duplicates(lines, lost, won, url, tally, settings)):
                continue
            split = split_of(url or record["text"], settings.validation_fraction)
            tally.count_page(split, lines)
            yield split, Page(url, record["timestamp"], "\n".join(lines))


def _without_duplicates(
    lines: list[str], lost: list[int], won: list[int], url: str, tally: Tally, settings: Settings
) -> list[str]:
    units = duplicates.split_units(lines, settings.dedupe == "lines")
    left, cut = duplicates.cut_spans(units, lost, won, settings._span_units)
    minimum = settings.min_sentences if settings._applies("few_sentences") else 0
    if not rules.has_enough_sentences("\n".join(left), minimum):
        left = []
    tally.count("duplicates", not left, len(lines) - len(left), sum(map(len, lines)) - sum(map(len, left)))
    tally.sample("duplicates", url, cut, "" if left else "too little was left of the page")
    return left
