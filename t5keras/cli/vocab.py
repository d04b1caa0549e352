"""Train a SentencePiece vocabulary on weighted corpora."""

import argparse
import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator

from t5keras.data.files.corpora import CorpusFormat
from t5keras.data.sentence_sample import SAMPLE_SIZE, Contribution, Corpus, draw_sample
from t5keras.errors import DataWarning, InputError
from t5keras.hub import CONFIG_FILE
from t5keras.io import storage
from t5keras.text.tokenizer import Tokenizer
from t5keras.text.tokenizer_files import MODEL_FILE
from t5keras.text.vocabulary_training import CHARACTER_COVERAGE, check_options, train_vocabulary

_SIGNS_OF_A_MODEL = (CONFIG_FILE, "params.yaml")
_MANY_REPEATS = 10
_MEASURED_PASSAGES = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "corpora",
        nargs="+",
        metavar="FILE[:WEIGHT]",
        help="a file, quoted glob or folder of text or tables, and its weight in the sample (default: 1)",
    )
    add("--size", type=int, required=True, metavar="N", help="pieces; the 100 sentinels come on top")
    add("--output", required=True, metavar="DIR", help=f"the folder to write {MODEL_FILE} to")
    add("--encoding", metavar="NAME", help="of every file, such as cp1252, gbk or utf-16 (default: UTF-8)")
    add("--text-column", metavar="C", help="the column that holds the text, in every file (default: text)")
    add(
        "--sample-size",
        type=int,
        default=SAMPLE_SIZE,
        metavar="N",
        help="the most characters to train on, which bounds the memory (default: %(default)s)",
    )
    add("--byte-fallback", action="store_true", help="spell unknown characters in bytes, never as <unk>")
    add(
        "--character-coverage",
        type=float,
        default=CHARACTER_COVERAGE,
        metavar="X",
        help="the part of the text whose characters get pieces, from 0.98 to 1 (default: %(default)s)",
    )
    add("--seed", type=int, default=0, metavar="N", help="chooses the sample (default: 0)")
    add("--overwrite", action="store_true", help="replace a vocabulary that has no model beside it")


def run(args: argparse.Namespace) -> None:
    check_options(args.size, args.character_coverage)
    corpora = [Corpus.parse(argument) for argument in args.corpora]
    folder = os.path.expanduser(args.output)
    _check_output(folder, args.overwrite)

    sample = draw_sample(corpora, args.sample_size, args.seed, CorpusFormat(args.encoding, args.text_column))
    for part in sample:
        if part.sampled > _MANY_REPEATS * part.characters:
            warnings.warn(
                f"{part.corpus.path} is repeated {part.sampled // part.characters:,} times to fill its "
                "share, so its rare words will get pieces. Lower its weight, or add text to it.",
                DataWarning,
                stacklevel=2,
            )
    characters = sum(part.sampled for part in sample)
    print(f"Training {args.size:,} pieces on {characters:,} characters.", file=sys.stderr)
    with _interruptible():
        model = train_vocabulary(
            (passage for part in sample for passage in part.passages),
            args.size,
            byte_fallback=args.byte_fallback,
            character_coverage=args.character_coverage,
        )

    tokenizer, path = Tokenizer(model), os.path.join(folder, MODEL_FILE)
    _check_output(folder, args.overwrite)  # Training takes long enough for a run to have started there.
    storage.make_folder(folder)
    storage.write_bytes(path, model)
    _report(sample, characters, tokenizer)
    print(f"Wrote {path}: {args.size:,} pieces, {tokenizer.vocab_size:,} tokens with the sentinels.")


def _check_output(folder: str, overwrite: bool) -> None:
    if not folder or folder.startswith("hf://"):
        raise InputError(f"--output must be a folder to save to, not {folder!r}.")
    if not storage.is_remote(folder):
        nearest = os.path.abspath(folder)
        while not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
            raise InputError(f"{nearest} is not a folder that can be written to. Give another --output.")
    for name in _SIGNS_OF_A_MODEL:
        if storage.is_file(os.path.join(folder, name)):
            raise InputError(
                f"{folder} holds a model ({name}), whose weights fit only its own vocabulary. "
                "Give another --output."
            )
    if not overwrite and storage.is_file(os.path.join(folder, MODEL_FILE)):
        raise InputError(
            f"{folder} already holds a vocabulary, which a run may depend on. "
            "Give another --output, or --overwrite to replace it."
        )


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Lets Ctrl-C end the process at once. Python's own handler would wait for SentencePiece to finish."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _report(contributions: list[Contribution], characters: int, tokenizer: Tokenizer) -> None:
    rows = [["corpus", "files", "characters", "sampled", "share", "characters/token", "<unk>"]]
    for part in contributions:
        passages = part.passages[:_MEASURED_PASSAGES]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # The last column tells of what is lost.
            text = " ".join(passages)
            ids = tokenizer.encode(text)
        counts = (f"{count:,}" for count in (part.files, part.characters, part.sampled))
        share, unknown = part.sampled / characters, ids.count(tokenizer.unk_id) / len(ids)
        figures = (f"{share:.1%}", f"{len(text) / len(ids):.2f}", f"{unknown:.3%}")
        rows.append([part.corpus.path, *counts, *figures])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
