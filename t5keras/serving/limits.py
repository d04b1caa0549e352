"""What a server takes at most."""

import dataclasses
from typing import Any

MAX_ITEMS, MAX_ITEM_CHARACTERS = 256, 200  # Of `labels`, `choices` and `bad_words`.
MAX_CHARACTER_CLASSES = 64  # In a request's patterns. Each takes a pass over all of Unicode.
ARRIVAL_SECONDS = 30  # For a request's headers, and again for its body.
SHUTDOWN_SECONDS = 300


def _limit(default: int, meaning: str) -> Any:
    return dataclasses.field(default=default, metadata={"meaning": meaning})


@dataclasses.dataclass(frozen=True)
class Limits:
    """Each is a flag of `t5keras serve`."""

    max_body_bytes: int = _limit(2**20, "the size of a request")
    max_inputs: int = _limit(64, "the inputs in a request, times their samples")
    max_output_tokens: int = _limit(512, "a request's max_tokens")
    max_beams: int = _limit(8, "a request's num_beams")
    max_pattern_characters: int = _limit(4096, "the size of a regex, a JSON Schema or an output_prefix")
    max_queue: int = _limit(256, "the inputs of all requests that wait or run")
    batch_size: int = _limit(32, "the inputs that are decoded at once")
