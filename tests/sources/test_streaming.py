"""Sources shard, shuffle, and resume from a saved iterator."""

import itertools
import json

import pytest
import seqio
import tensorflow as tf

from t5keras import sources
from t5keras.sources import line_file

SIZE = 200


@pytest.fixture(params=["tsv", "gzipped tsv", "parallel", "json lines", "document"])
def numbers(request, put, monkeypatch):
    """A source of the numbers below SIZE, which is large for these limits, and how to get an example's."""
    monkeypatch.setattr(line_file, "BLOCK_LINES", 7)
    monkeypatch.setattr(line_file, "BUFFER_LINES", 10)
    monkeypatch.setattr(line_file, "BATCH_LINES", 16)

    def write(name, line, head=""):
        put(name, head + "\r\n".join(map(line, range(SIZE))))

    if request.param == "parallel":
        write("wmt/train.en-de.en", str, head="\ufeff")
        write("wmt/train.en-de.de", lambda n: f"{n:05}")
        source = sources.wmt(None, "de", validation="a", test="b")
        return source, lambda e: int(e["en"]) if int(e["en"]) == int(e["de"]) else None
    if request.param == "json lines":
        write("cnn_dailymail/train.jsonl", lambda n: json.dumps({"article": "é", "highlights": str(n)}))
        return sources.cnn_dailymail(), lambda e: int(e["highlights"])
    if request.param == "document":
        write("dpr/train.c.txt", lambda n: f"{n}\nit\na,b\na\n")
        return sources.dpr(), lambda e: int(e["sentence"])
    write("glue/SST-2/train.tsv" + ".gz" * ("gz" in request.param), "{}\t0".format, "sentence\tlabel\n")
    return sources.glue("sst2"), lambda e: e["idx"] if int(e["sentence"]) == e["idx"] else None


def test_shards_with_seeds_of_their_own_hold_every_example_once(numbers):
    source, number = numbers
    shards = [source.get_dataset("train", True, i, seqio.ShardInfo(i, 2)) for i in range(2)]
    first, second = ([number(example) for example in shard.as_numpy_iterator()] for shard in shards)
    assert sorted(first + second) == list(range(SIZE))
    assert abs(len(first) - len(second)) <= 7
    assert first != sorted(first)


def test_a_restored_iterator_goes_on_alike_into_the_next_epoch(numbers, tmp_path):
    source, number = numbers

    def take(iterator, count):
        examples = itertools.islice(iterator, count)
        return [number({name: value.numpy() for name, value in example.items()}) for example in examples]

    saved, restored = (iter(source.get_dataset("train", seed=1).repeat()) for _ in range(2))
    start = take(saved, 150)
    path = tf.train.Checkpoint(data=saved).write(str(tmp_path / "iterator"))
    tf.train.Checkpoint(data=restored).read(path)
    rest = take(saved, 100)
    assert take(restored, 100) == rest
    assert sorted(start + rest[:50]) == list(range(SIZE))


@pytest.mark.parametrize("numbers", ["parallel"], indirect=True)
def test_shuffling_reaches_far_beyond_the_buffer(numbers):
    source, number = numbers
    assert max(map(number, source.get_dataset("train", seed=0).take(40).as_numpy_iterator())) > SIZE / 2
