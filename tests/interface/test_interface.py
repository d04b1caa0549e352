"""A line of promised.txt is never removed, and changes only by gaining optional arguments."""

import pathlib
import re

import pytest

from tests.interface.listing import listing

HERE = pathlib.Path(__file__).parent


def by_name(lines):
    return {name: arguments for name, *arguments in map(str.split, lines)}


PROMISED = by_name((HERE / "promised.txt").read_text().splitlines())


def still_takes(now, then):
    """Whether every call that suited the arguments `then` suits those `now`."""
    ordered, ordered_then = ([*each, "*"][: [*each, "*"].index("*")] for each in (now, then))
    keeps_order = all(old in (new, new.rstrip("=")) for old, new in zip(ordered_then, ordered, strict=False))
    keeps_all = all(old == "*" or old in now or f"{old}=" in now for old in then)
    needs_no_more = all(new == "*" or new.endswith("=") or new in then for new in now)
    return keeps_order and len(ordered) >= len(ordered_then) and keeps_all and needs_no_more


@pytest.mark.parametrize(
    ("now", "suits"),
    [
        ("a b= * c=", True),
        ("a= b= d= * e= c=", True),
        ("a b=", False),
        ("a b * c=", False),
        ("a d= b= * c=", False),
        ("a * b= c=", False),
        ("a b= * c= d", False),
    ],
)
def test_only_optional_arguments_may_be_added(now, suits):
    assert still_takes(now.split(), ["a", "b=", "*", "c="]) == suits


def test_what_was_promised_is_still_there():
    now = by_name(listing())
    assert [
        name for name, then in PROMISED.items() if name not in now or not still_takes(now[name], then)
    ] == []


def test_nothing_becomes_public_by_accident():
    assert [name for name in by_name(listing()) if name not in PROMISED] == []


def test_the_reference_has_every_public_name():
    page = (HERE.parents[1] / "docs/reference.md").read_text(encoding="utf-8")
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", page))))
    python = [name for name in PROMISED if name.startswith("t5keras.")]
    assert [name for name in python if name.rpartition(".")[2] not in words] == []
