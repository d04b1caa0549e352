"""Small tasks, in registries that each test leaves as it found them."""

import functools
import io
import sys

import pytest
import sentencepiece
import seqio
import tensorflow as tf

from t5keras import Tokenizer, registry
from t5keras.registry.loading import load_tasks


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch):
    load_tasks()
    for kind in (seqio.TaskRegistry, seqio.MixtureRegistry):
        monkeypatch.setattr(kind, "_REGISTRY", dict(kind._REGISTRY))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(seqio.utils, "_GLOBAL_CACHE_DIRECTORIES", [])


@pytest.fixture(scope="session")
def letters():
    """A vocabulary other than T5's, and quick to load into a graph."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b c d e f g h i j k l m n o p q r s t u v w x y z 0 1 2 3 4 5 6 7 8 9 :"]),
        model_writer=model,
        vocab_size=50,
        hard_vocab_limit=False,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    return Tokenizer(model.getvalue(), extra_ids=4)


def as_pair(dataset):
    return dataset.map(lambda line: {"inputs": line, "targets": line})


@pytest.fixture
def text_task(tmp_path):
    """Registers a task of unstated size, whose inputs and targets are both the lines of files."""

    def add(name, *files, split="train", preprocessors=(as_pair,), **options):
        for index, lines in enumerate(files):
            (tmp_path / f"{name}-{index}.txt").write_text("".join(f"{line}\n" for line in lines))
        source = seqio.TextLineDataSource({split: str(tmp_path / f"{name}-*.txt")})
        return registry.add_task(name, source=source, preprocessors=preprocessors, **options)

    return add


@pytest.fixture
def id_task(letters):
    """Registers, with plain seqio, a task of `size` examples: inputs `[mark]`, targets `[10 + index]`."""

    def add(name, size, mark=5, splits=("train",), stated=True, steps=(), features=None):
        def read(split, shuffle_files):
            numbers = tf.data.Dataset.range(10, 10 + size, output_type=tf.int32)
            return numbers.map(
                tf.autograph.experimental.do_not_convert(lambda n: {"inputs": [mark], "targets": n[None]})
            )

        feature = seqio.Feature(registry.Vocabulary(letters))
        sizes = dict.fromkeys(splits, size) if stated else None
        return seqio.TaskRegistry.add(
            name,
            source=seqio.FunctionDataSource(read, splits, num_input_examples=sizes),
            preprocessors=list(steps),
            output_features=features or {"inputs": feature, "targets": feature},
        )

    return add


@pytest.fixture
def stream():
    return functools.partial(registry.training_examples, input_length=16, target_length=16, seed=0)
