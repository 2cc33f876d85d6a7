"""Learns how the path of a sample's file follows from a text that is known before the file is opened.

The text is the path of the sample's earlier file, or an entry in one of the dataset's lists. With a rule for
each remaining file, a scout needs to run the sample no further, and so doesn't decode an image to reach its
label.
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .path_lists import Column, PathLists

LAST_NUMBER = re.compile(rb"(.*?)([0-9]+)([^0-9/]*(?:\.[a-zA-Z0-9]+)?)", re.DOTALL)

# Returns None for a text to which it doesn't apply.
Transform = Callable[[bytes], bytes | None]


class Example(NamedTuple):
    sample_index: object
    earlier_path: bytes  # Empty before the sample's first file.
    paths: list[bytes]  # Of the files that the sample opens from here on.


class PathRules:
    """One rule for each of the files that samples open from some point on."""

    def __init__(self, lists: PathLists, rules: list[tuple[Column | None, Transform]]) -> None:
        self._lists = lists
        self._rules = rules

    @classmethod
    def learn(cls, lists: PathLists, examples: Sequence[Example]) -> "PathRules | None":
        """None unless the rules explain every file of every example."""
        if len({len(example.paths) for example in examples}) != 1:
            return None
        columns: list[Column | None] = [None, *lists.columns_of(examples[0].sample_index)]
        texts = [[_text(lists, column, *example[:2]) for example in examples] for column in columns]
        rules = []
        for paths in zip(*(example.paths for example in examples), strict=True):
            candidates = (
                (column, _learn_transform(known, paths))
                for column, known in zip(columns, texts, strict=True)
                if all(known)
            )
            rule = next(((column, transform) for column, transform in candidates if transform), None)
            if rule is None:
                return None
            rules.append(rule)
        return cls(lists, rules)

    def paths_of(self, index: object, earlier_path: bytes) -> list[bytes] | None:
        paths = []
        for column, transform in self._rules:
            text = _text(self._lists, column, index, earlier_path)
            if not (path := text and transform(text)):
                return None
            paths.append(path)
        return paths


def _text(lists: PathLists, column: Column | None, index: object, earlier_path: bytes) -> bytes:
    return earlier_path if column is None else os.fsencode(lists.text_of(index, column) or "")


def _learn_transform(texts: Sequence[bytes], paths: Sequence[bytes]) -> Transform | None:
    # Images of one dataset may have several extensions, and their labels all the same.
    by_stem = _replace_ends([os.path.splitext(text)[0] for text in texts], paths)
    candidates: list[Transform] = [
        _replace_ends(texts, paths),
        lambda text: by_stem(os.path.splitext(text)[0]),
        _add_to_number(texts[0], paths[0]),
    ]
    return next((transform for transform in candidates if list(map(transform, texts)) == list(paths)), None)


def _replace_ends(texts: Sequence[bytes], paths: Sequence[bytes]) -> Transform:
    """As from "images/cat/7.jpg" to "labels/cat/7.txt". It replaces as little as it can."""
    (old_start, old_end), (new_start, new_end) = _common_ends(texts), _common_ends(paths)
    # A few examples may share the start of their names by chance.
    kept = len(_common_end([old_start, new_start]))
    old_start, new_start = old_start[: len(old_start) - kept], new_start[: len(new_start) - kept]
    kept = len(os.path.commonprefix([old_end, new_end]))
    old_end, new_end = old_end[kept:], new_end[kept:]

    def transform(text: bytes) -> bytes | None:
        if not (text.startswith(old_start) and text.endswith(old_end)):
            return None
        return new_start + text[len(old_start) : len(text) - len(old_end)] + new_end

    return transform


def _add_to_number(text: bytes, path: bytes) -> Transform:
    """As from "frame_0098.jpg" to "frame_0100.jpg"."""
    old, new = LAST_NUMBER.fullmatch(text), LAST_NUMBER.fullmatch(path)
    step = int(new[2]) - int(old[2]) if old and new else 0

    def transform(text: bytes) -> bytes | None:
        parts = LAST_NUMBER.fullmatch(text)
        return b"%s%0*d%s" % (parts[1], len(parts[2]), int(parts[2]) + step, parts[3]) if parts else None

    return transform


def _common_ends(texts: Sequence[bytes]) -> tuple[bytes, bytes]:
    start = bytes(os.path.commonprefix(texts) or b"")
    return start, _common_end([text[len(start) :] for text in texts])


def _common_end(texts: Sequence[bytes]) -> bytes:
    return bytes(os.path.commonprefix([text[::-1] for text in texts]) or b"")[::-1]
