"""Reads the README and the pages under docs/ as a Markdown viewer does."""

import dataclasses
import functools
import pathlib
import re
import shlex

from markdown_it import MarkdownIt

ROOT = pathlib.Path(__file__).parents[2]
NAMES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("README.md", "docs/*.md", "examples/**/*.md")
    for path in sorted(ROOT.glob(pattern))
]


@dataclasses.dataclass(frozen=True)
class Page:
    text: str

    @functools.cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    def _inline(self, *kinds):
        return [child for token in self._tokens for child in token.children or () if child.type in kinds]

    def blocks(self, *languages):
        return [token.content for token in self._tokens if token.type == "fence" and token.info in languages]

    def spans(self):
        """The code within sentences and tables."""
        return [token.content for token in self._inline("code_inline")]

    def links(self):
        return [token.attrs.get("href") or token.attrs["src"] for token in self._inline("link_open", "image")]

    def anchors(self):
        """As GitHub makes them. A heading that comes again gets a number."""
        slugs = []
        for token, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if token.type == "heading_open":
                title = "".join(child.content for child in heading.children)
                slugs.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
        return [
            f"{slug}-{slugs[:index].count(slug)}" if slug in slugs[:index] else slug
            for index, slug in enumerate(slugs)
        ]

    def commands(self):
        """The arguments of each `t5keras` command in the blocks of shell code."""
        script = "\n".join(self.blocks("sh", "bash", "console", "")).replace("\\\n", " ")
        found = []
        for line in re.findall(
            r"(?:^|[&|;$] )(?:\w+=\S+ )*(?:\S*bin/|python -m )?t5keras (.*)", script, re.M
        ):
            words = shlex.split(line, comments=True)
            ends = (index for index, word in enumerate(words) if word in ("&&", "|", "<", ">", "2>"))
            found.append(words[: next(ends, None)])
        return found


@functools.cache
def read(name):
    return Page((ROOT / name).read_text(encoding="utf-8"))
