"""Small crawls for the tests, written by warcio."""

import gzip
import io
import json
import random

from warcio.warcwriter import WARCWriter

SPAN = [
    "The old lighthouse keeper climbed the stairs every evening.",
    "He polished the great lens until it shone like water.",
    "Then he lit the lamp and watched the ships go by.",
]
_PARTS = [
    ["The farmer", "Our teacher", "His brother", "The young doctor", "Their neighbour", "My grandmother"],
    ["walked through", "thought about", "wrote something about", "was looking for", "would often talk about"],
    ["the northern village", "the weather", "an old house", "the morning market", "that wonderful garden"],
    [
        "with the children",
        "during the winter",
        "while it was raining",
        "without any help",
        "before the night",
    ],
]


def prose(seed, count=5):
    """English sentences. Those of two seeds are never the same."""
    choose = random.Random(seed).choice
    return [f"{' '.join(map(choose, _PARTS))} on day {seed}x{index} of the year." for index in range(count)]


def record(url, text, date="2019-04-18T12:00:00Z", kind="conversion"):
    body = text if isinstance(text, bytes) else (text if isinstance(text, str) else "\n".join(text)).encode()
    writer = WARCWriter(file := io.BytesIO(), gzip=False)
    headers = {"WARC-Date": date, "WARC-Record-ID": "<urn:uuid:0>"}
    writer.write_record(
        writer.create_warc_record(
            url, kind, io.BytesIO(body), len(body), "text/plain", warc_headers_dict=headers
        )
    )
    return file.getvalue()


def pack(records, form="members"):
    if form == "members":
        return b"".join(gzip.compress(one, mtime=0) for one in records)
    return b"".join(records) if form == "plain" else gzip.compress(b"".join(records), mtime=0)


def write_wet(path, pages):
    """Each page is the arguments of `record`."""
    path.write_bytes(
        pack([record("", "software: test", kind="warcinfo"), *(record(*page) for page in pages)])
    )
    return path


def read_pages(folder, split="*"):
    shards = sorted(folder.glob(f"{split}-*.jsonl.gz"))
    return [json.loads(line) for shard in shards for line in gzip.decompress(shard.read_bytes()).splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
