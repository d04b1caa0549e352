"""The slow step: cleans one input file into work files, which outlast a run that is killed."""

import contextlib
import dataclasses
import datetime
import functools
import gzip
import json

import numpy as np

from t5keras.c4 import duplicates, urls
from t5keras.c4.cleaner import lines_of
from t5keras.c4.inputs import InputFile
from t5keras.c4.job import Job, write_json
from t5keras.c4.page import Notes, Page
from t5keras.c4.tally import Tally
from t5keras.io import storage


def clean_file(file: InputFile, job: Job) -> None:
    key, settings = job.key(file), job.cleaner.settings
    if storage.is_file(job.cleaned(key, "json")):
        return
    tally, notes, kept = Tally(settings.samples), Notes(), 0
    url_claims, span_claims = bytearray(), bytearray()
    with (
        storage.replace_file(job.cleaned(key, "pages")) as raw,
        gzip.GzipFile("", "wb", 1, raw, mtime=0) as pages,
    ):
        for page in file.pages(notes):
            if not (lines := _clean(page, job, tally)):
                continue
            text = "\n".join(lines)
            pages.write(json_line(page._replace(text=text)))
            if page.url and settings._applies("repeated_url"):
                url_hash = duplicates.digest(urls.normalize_url(page.url))
                url_claims += duplicates.make_claims(url_hash, _age(page.timestamp), kept).tobytes()
            if settings._applies("duplicates"):
                units = duplicates.split_units(lines, settings.dedupe == "lines")
                # As in TFDS, the lowest hash of a URL wins, which favours no site and no file.
                rank = int.from_bytes(duplicates.digest(page.url or text)[:8], "big")
                hashes = duplicates.span_hashes(units, settings._span_units)
                span_claims += duplicates.make_claims(hashes, rank, kept).tobytes()
            kept += 1
    with storage.replace_file(job.cleaned(key, "claims")) as claims:
        claims.writelines([len(url_claims).to_bytes(8, "little"), url_claims, span_claims])
    summary = {"tally": dataclasses.asdict(tally), "notes": dataclasses.asdict(notes), "clean_pages": kept}
    write_json(job.cleaned(key, "json"), {**summary, "sizes": job.sizes(key)})


def read_claims(job: Job, key: str, of_urls: bool) -> np.ndarray:
    with storage.open_file(job.cleaned(key, "claims")) as file:
        for_urls = file.read(int.from_bytes(file.read(8), "little"))
        return np.frombuffer(for_urls if of_urls else file.read(), duplicates.CLAIM)


def json_line(page: Page) -> bytes:
    return json.dumps(page._asdict(), ensure_ascii=False).encode() + b"\n"


def _clean(page: Page, job: Job, tally: Tally) -> list[str]:
    lines = lines_of(page.text or "")
    tally.count_page("read", lines)
    if page.text is None:
        tally.drop_page("giant_record", page.url, lines)
        return []
    for rule in ("domains", "urls"):
        if job.recipe[rule] and not urls.is_listed(page.url, rule, _list(job.staged(job.recipe[rule]))):
            tally.drop_page(rule, page.url, lines)
            return []
    return job.cleaner._clean_lines(lines, page.url, tally)


@functools.lru_cache(maxsize=2)
def _list(path: str) -> np.ndarray:
    """A list's file is named after its content, so what is cached stays right."""
    return np.frombuffer(storage.read_bytes(path), np.uint64)


def _age(timestamp: str) -> int:
    """A rank that is lower for a newer page, and highest for a page without a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if timestamp.replace(".", "", 1).isdigit():
            return max(0, 2**62 - round(float(timestamp) * 1000))
        time = datetime.datetime.fromisoformat(timestamp)
        return 2**62 - round(time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp() * 1000)
    return 2**63
