"""From input files to a finished folder."""

import contextlib
import dataclasses
import hashlib
import importlib.util
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from t5keras.c4 import urls
from t5keras.c4.cleaner import Cleaner
from t5keras.c4.corpus_folder import CorpusFolder
from t5keras.c4.inputs import find_inputs
from t5keras.c4.job import Job
from t5keras.c4.progress import watching
from t5keras.c4.report import Report, gather
from t5keras.c4.settings import OPTIONAL_RULES, Settings
from t5keras.errors import DataWarning, InputError
from t5keras.io import storage

_INPUT_BYTES_PER_BUCKET = 64 << 20
_MIN_BUCKETS, _MAX_BUCKETS = 16, 4096
_NAMED_IN_WARNINGS = 10


def build(
    inputs: storage.Path | Sequence[storage.Path],
    output: storage.Path,
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
    overwrite: bool = False,
    progress: Callable[[str], None] = lambda message: None,
    verbose: bool = False,
) -> Report:
    """Writes the shards of a corpus into `output`, and returns its report. A second call resumes.

    Args:
        inputs: Files, folders or globs of WET or JSON Lines.
        workers: Local processes. By default there is one for each core.
        beam_options: Flags for Beam, such as `["--runner=DaskRunner"]`.
        overwrite: Whether to replace a corpus that was made from other inputs or settings.
        progress: Is given a line for each file that has been cleaned.
        verbose: Whether a terminal gets a progress bar in place of those lines.
    """
    if importlib.util.find_spec("apache_beam") is None:
        raise InputError("Building a corpus needs Apache Beam. Install it with: pip install 't5keras[c4]'")
    settings = settings or Settings()
    files = find_inputs(inputs, CorpusFolder(output).path)
    named_lists = filter(None, (settings.badwords, settings.domains, settings.urls))
    folder = CorpusFolder(output, [*(file.path for file in files), *named_lists])
    lists = {
        rule: urls.read_list(getattr(settings, rule), rule, settings.encoding).tobytes()
        for rule in ("domains", "urls")
        if settings._applies(rule)
    }
    cleaner = Cleaner(settings)
    buckets = sum(file.size for file in files) // _INPUT_BYTES_PER_BUCKET
    job = Job(
        folder.work,
        cleaner,
        _recipe(cleaner, lists),
        shards=min(settings.shards, len(files)),
        buckets=min(max(buckets, _MIN_BUCKETS), _MAX_BUCKETS),
    )
    with _without_log_warnings():
        from t5keras.c4.runner import Runner
    runner = Runner(files, workers, beam_options)
    with folder.locked():
        if report := folder.begin(job.recipe, files, overwrite):
            progress(f"{folder.name} already holds this corpus.")
        else:
            for rule, hashes in lists.items():
                storage.write_bytes(job.staged(job.recipe[rule]), hashes)
            job.forget_damaged(files)
            cleaned = job.cleaned_keys()
            pending = {file for file in files if job.key(file) not in cleaned}
            # The local runner deals the files out in turn, so this order evens out the work.
            order = sorted(enumerate(files), key=lambda pair: (pair[1] not in pending, -pair[1].size))
            with watching(job, list(pending), len(files), progress, verbose):
                runner.run(order, job)
            report = gather(job, files)
            folder.publish(report)
    _warn(report)
    return report


@contextlib.contextmanager
def _without_log_warnings() -> Iterator[None]:
    """While it is imported, Beam 2.78 warns that it has no BigQuery client."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(level)


def _recipe(cleaner: Cleaner, lists: dict[str, bytes]) -> dict[str, Any]:
    """The settings as they take effect. A list counts by its content, however its file was saved."""
    settings = cleaner.settings
    contents = {**lists, "badwords": "\n".join(cleaner.bad_words.entries).encode()}
    recipe = dataclasses.asdict(settings)
    del recipe["encoding"]
    for name in ("badwords", "domains", "urls"):
        recipe[name] = hashlib.sha256(contents[name]).hexdigest()[:16] if contents.get(name) else None
    skip = [rule for rule in OPTIONAL_RULES if not settings._applies(rule)]
    return {**recipe, "skip": skip, "end_marks": settings._marks}


def _warn(report: Report) -> None:
    damaged = [file for file in report["files"] if file["faults"]]
    messages = [
        f"{file['path']} is damaged: {file['damage'][0]}. Its {file['pages']:,} good pages were read."
        for file in damaged[:_NAMED_IN_WARNINGS]
    ]
    if len(damaged) > _NAMED_IN_WARNINGS:
        messages.append(f"{len(damaged):,} files are damaged in all. report.json names them.")
    if damaged:
        messages[-1] += " If a download broke off, repeat it, and run again with --overwrite."
    if count := sum(file["not_utf8"] for file in report["files"]):
        messages.append(f"Pages with bytes that are not UTF-8: {count:,}. Those bytes became U+FFFD.")
    if not report["kept"]["pages"]:
        messages.append("No page was kept. The report tells which rules removed them.")
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=3)
