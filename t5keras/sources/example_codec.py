"""Carries examples that Python has parsed into `tf.data`, as serialised `tf.train.Example`s."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from t5keras.errors import InputError

Features = Mapping[str, Any]  # A `tf.TensorSpec` of rank 0 or 1 for each name, or a mapping of those.

TEXT = tf.TensorSpec([], tf.string)
TEXTS = tf.TensorSpec([None], tf.string)
INDEX = tf.TensorSpec([], tf.int32)
LABEL = tf.TensorSpec([], tf.int64)


def encode(example: Mapping[str, Any], features: Features) -> bytes:
    """Serialises an example. A value of the wrong type raises a `ValueError` that names it."""
    message = tf.train.Example()
    for name, spec, value in _leaves(example, features):
        feature = message.features.feature[name]
        values = value if spec.shape.rank else [value]
        kind = str if spec.dtype == tf.string else float if spec.dtype.is_floating else int
        if not all(type(item) is kind or (kind, type(item)) == (float, int) for item in values):
            wanted = {str: "text", int: "a whole number", float: "a number"}[kind]
            raise ValueError(f"{name!r} must be {wanted}, not {json.dumps(value)[:60]}")
        if kind is str:
            feature.bytes_list.value.extend(item.encode() for item in values)
        else:
            (feature.int64_list if kind is int else feature.float_list).value.extend(values)
    return message.SerializeToString()


def decode(serialized: tf.Tensor, features: Features) -> dict[str, Any]:
    """Parses one example, or a vector of them. In a vector, sequences are padded to one length."""
    specs = {name: spec for name, spec, _ in _leaves(features, features)}
    parsed = tf.io.parse_example(serialized, {name: _stored(spec) for name, spec in specs.items()})
    example: dict[str, Any] = {}
    for name, spec in specs.items():
        *groups, key = name.split("/")
        group = example
        for part in groups:
            group = group.setdefault(part, {})
        group[key] = tf.ensure_shape(tf.cast(parsed[name], spec.dtype), serialized.shape + spec.shape)
    return example


@contextlib.contextmanager
def faults_at(place: str) -> Iterator[None]:
    """Turns what a parser raises on a malformed record into an `InputError` that names the place."""
    remedy = "Mend the record, or download the file again."
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{place}: no key {error}. {remedy}") from error
    except ValueError as error:
        raise InputError(f"{place}: {error}. {remedy}") from error
    except (AttributeError, IndexError, RecursionError, TypeError) as error:
        raise InputError(f"{place}: not laid out like the official file ({error}). {remedy}") from error


def _leaves(example: Mapping[str, Any], features: Features, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    for name, spec in features.items():
        if isinstance(spec, Mapping):
            yield from _leaves(example[name], spec, f"{path}{name}/")
        else:
            yield path + name, spec, example[name]


def _stored(spec: tf.TensorSpec) -> Any:
    dtype = tf.int64 if spec.dtype.is_integer else tf.float32 if spec.dtype.is_floating else tf.string
    if spec.shape.rank:
        return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
    return tf.io.FixedLenFeature([], dtype)
