"""The safetensors format as a stream, one tensor at a time.

The `safetensors` package maps a local file to read it and takes all tensors at once to write it. Either
would hold a second copy of the weights in memory, and neither reaches `gs://`.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np

from t5keras.errors import InputError
from t5keras.io import storage

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_LONGEST_HEADER = 100_000_000  # The format's own limit.
_GIT_LFS = int.from_bytes(b"version ", "little")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One tensor in a file, from byte `start` up to `stop`."""

    path: str
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    stop: int

    def check(self) -> None:
        if self.dtype not in _DTYPES:
            raise InputError(
                f"{self.path}: {self.name} has the type {self.dtype}. Only {', '.join(_DTYPES)} can be read."
            )
        if self.stop - self.start != math.prod(self.shape) * np.dtype(_DTYPES[self.dtype]).itemsize:
            raise _damaged(self.path, f"the size of {self.name} does not fit its shape")

    def read(self, rows: slice = slice(None)) -> np.ndarray:
        """Returns the tensor, or a run of its rows, in float32."""
        first, last, _ = rows.indices(self.shape[0])
        values = np.empty((last - first, *self.shape[1:]), _DTYPES[self.dtype])
        with storage.open_file(self.path) as file:
            file.seek(self.start + first * values.strides[0])
            if file.readinto(values.data.cast("B")) != values.nbytes:  # type: ignore[attr-defined]
                raise _damaged(self.path, f"it ends inside {self.name}")
        if self.dtype == "BF16":  # The upper half of a float32.
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False)


def read_header(path: str) -> dict[str, Entry]:
    """Returns a file's tensors by name, once sure that they fill the file exactly."""
    size, header = storage.size(path), _header_bytes(path)
    length = len(header)
    try:
        described = json.loads(header).items()
        entries = [_entry(path, name, d, 8 + length) for name, d in described if name != "__metadata__"]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise _damaged(path, "its header cannot be read") from None
    end = 8 + length
    for entry in sorted(entries, key=lambda entry: (entry.start, entry.stop)):
        if entry.start != end:
            raise _damaged(path, f"{entry.name} is not where the tensor before it ends")
        end = entry.stop
    if end != size:
        raise _damaged(path, f"it has {size:,} bytes, and its header describes {end:,}")
    return {entry.name: entry for entry in entries}


def read_metadata(path: str) -> Any:
    """Returns the texts that a file holds beside its tensors. `read_header` has to have passed it."""
    return json.loads(_header_bytes(path)).get("__metadata__", {})


def _header_bytes(path: str) -> bytes:
    size = storage.size(path)
    with storage.open_file(path) as file:
        length = int.from_bytes(file.read(8), "little")
        if length == _GIT_LFS:
            raise _damaged(path, "it is a pointer, which `git lfs pull` replaces with the weights")
        if not 2 <= length <= min(size - 8, _LONGEST_HEADER):
            raise _damaged(path, "it has no safetensors header")
        return file.read(length)


def write(
    file: BinaryIO,
    shapes: Mapping[str, tuple[int, ...]],
    tensor: Callable[[str], np.ndarray],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes float32 tensors of the given shapes, asking for each only when its turn comes."""
    # Transformers wants to know the layout.
    header: dict[str, Any] = {"__metadata__": {"format": "pt", **(metadata or {})}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # Aligns the data for readers that map it.
    file.write(len(text).to_bytes(8, "little") + text)
    for name in shapes:
        file.write(np.ascontiguousarray(tensor(name), "<f4").data.cast("B"))


def _entry(path: str, name: str, described: Mapping[str, Any], offset: int) -> Entry:
    shape, (start, stop) = tuple(described["shape"]), described["data_offsets"]
    if any(type(number) is not int or number < 0 for number in (*shape, start, stop)) or stop < start:
        raise ValueError(name)
    return Entry(path, name, str(described["dtype"]), shape, offset + start, offset + stop)


def _damaged(path: str, cause: str) -> InputError:
    return InputError(
        f"{path} is cut short, damaged or not a safetensors file: {cause}. Download or copy it again."
    )
