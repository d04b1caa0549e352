"""Draws texts from all that a vocabulary drops or rewrites."""

import unicodedata

from hypothesis import strategies as st

AWKWARD = [
    " ",
    "  ",
    " " * 40,
    "\n",
    "\n    ",
    "\t",
    "\r\n",
    "\xa0",
    "\0",
    "▁",
    "{",
    "²",
    "…",
    "ﬁ",
    "⁇",
    "the",
]
AWKWARD += [unicodedata.normalize("NFD", text) for text in ("é", "ệ", "한", "が")]

any_text = st.lists(
    st.sampled_from(AWKWARD) | st.characters(codec="utf-8", exclude_characters="\ufdd0\ufdd1"), max_size=8
).map("".join)
