"""Reads `TF_CONFIG`, which names the processes of a job. It needs no TensorFlow."""

import json
import os
from typing import Any

from t5keras.errors import InputError

EXAMPLE = '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'


def size() -> int:
    """Returns the number of processes that TF_CONFIG names, once it is seen to be whole."""
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        config: Any = json.loads(text or "{}")
        if not config.get("cluster"):
            return 0
        jobs, task = config["cluster"], config["task"]
        addresses = [address for job in jobs.values() for address in job]
        is_whole = 0 <= task["index"] < len(jobs[task["type"]]) and all(":" in each for each in addresses)
    except (ValueError, LookupError, TypeError, AttributeError):
        is_whole = False
    if not is_whole or jobs.keys() - {"chief", "worker"}:
        raise InputError(
            f"TF_CONFIG must name the workers, any chief, and this process among them, as in {EXAMPLE}. "
            f"It is {text:.200}"
        )
    return len(addresses)
