"""Decides whether files whose names match one to one are parts of the same samples, by looking into some."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from transforms.checks.file_kinds import is_note, is_one_sample, is_table, named_format, suffix_of
from transforms.checks.names import has_target, names_a_target, split_in
from transforms.core.files import InputFile
from transforms.sources.api import ReadOptions
from transforms.sources.registry import open_source

_CASES = 4
_MOST_BYTES = 64 << 20
_MOST_MASK_VALUES = 32
_THUMBNAIL = 16
_SUFFIXES_OF_ONE_ARRAY = (".npy", ".mat")
# A number or a hash, unless it numbers a band.
_INDEX = re.compile(r"(?<![A-Za-z\d])(?<!band[-_])(?<!ch[-_])(?<!channel[-_])([0-9a-f]{8,}|\d+)")
_TARGETS_OR_CLASSES = ("clean", "sharp")
_IRREGULAR_ID = re.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f-]{12,}")  # A hash, which no two classes would share.


class Content(NamedTuple):
    """What a file holds."""

    kinds: Mapping[str, tuple[str, tuple[int | None, ...]]]  # The dtype and shape of each field.
    pixels: np.ndarray | None  # Of a picture that is small enough.

    @property
    def size(self) -> tuple[int | None, ...]:
        return next(iter(self.kinds.values()), ("", ()))[1][:2]

    @property
    def depth(self) -> tuple[str, int]:
        """Return the dtype and the rank, which tell colours from grey."""
        dtype, shape = next(iter(self.kinds.values()), ("", ()))
        return dtype, len(shape)

    @property
    def is_mask(self) -> bool:
        if self.pixels is None or self.pixels.ndim < 2:
            return False
        has_colours = self.pixels.ndim == 3 and self.pixels.shape[2] <= 4
        values = self.pixels.reshape(-1, self.pixels.shape[2] if has_colours else 1)
        return len(np.unique(values[:: len(values) // 65536 + 1], axis=0)) <= _MOST_MASK_VALUES


def is_test(split: str | None) -> bool:
    return (split or "").lower().startswith("test")


def content_of(path: str) -> Content:
    """Look into a file. One that cannot be read holds nothing here, and is named when it is converted."""
    with contextlib.suppress(Exception), open_source(path, None, ReadOptions(pixels=True)) as source:
        fields = {name: each for name, each in source.fields.items() if not each.hidden}
        pixels = None
        for name, each in fields.items() if source.one_sample and len(fields) == 1 else ():
            if len(each.shape) > 1 and each.nbytes <= _MOST_BYTES:
                pixels = source.read({name: each.dtype}, (slice(0, each.shape[0]),))[name].dense()
        return Content({name: (each.dtype, each.shape) for name, each in fields.items()}, pixels)
    return Content({}, None)


def are_partners(patterns: Mapping[str, str], files: Sequence[InputFile]) -> bool:
    """Tell partners from classes, plots and further parts of one table, whose names may match as well."""
    spelt, whole = list(patterns.values()), [file for file in files if not file.problem]
    if is_one_sample(spelt[0]) and "{" not in spelt[0].replace("{split}", ""):  # A few pictures are samples.
        return len(spelt) == 2 and has_target(patterns)
    splits = {split_in(each.replace("{split}", "")) for each in spelt} - {None}
    if len(splits) > 1 or 4 * len(whole) < 3 * sum(not is_test(file.split) for file in files) or not whole:
        return False
    targets = sum(map(names_a_target, spelt))
    may_be_class = list(patterns)[-1] in _TARGETS_OR_CLASSES and named_format(spelt[-1]) == "image"
    if has_target(patterns) and 1 in (targets, len(spelt) - targets) and not may_be_class:
        return True
    pictures = [each for each in spelt if is_one_sample(each) and not each.endswith(".cls")]
    others = [each for each in spelt if each not in pictures]
    if len({_INDEX.sub("", each) for each in pictures}) < len(
        pictures
    ):  # As the photos 1 to 10 of each person.
        return False
    if pictures and not all(is_note(p) or p.endswith((".cls", *_SUFFIXES_OF_ONE_ARRAY)) for p in others):
        return False
    if len(pictures) == 1:
        return True
    if not pictures and any(is_table(each) or is_note(each) for each in spelt):
        return False
    compared = [each in (pictures or spelt) for each in spelt]
    some = whole[:: len(whole) // _CASES + 1]
    cases = [list(itertools.compress((file.path, *file.partners), compared)) for file in some]
    contents = [list(map(content_of, case)) for case in cases]
    if not all(content.kinds for case in contents for content in case):
        return False
    return _show_one_scene(pictures, cases, contents) if pictures else _complement(contents)


def _complement(contents: Sequence[Sequence[Content]]) -> bool:
    """Tell whether files hold different arrays about the same rows, as a file for each variable does."""
    for case in contents:
        rows = {shape[:1] for content in case for _, shape in content.kinds.values() if shape}
        names = [name for content in case for name in content.kinds]
        kinds = {(name, dtype, shape[1:]) for each in case for name, (dtype, shape) in each.kinds.items()}
        are_unnamed = len(names) == len(case) == len(kinds) and len(contents) > 1
        if len(rows) != 1 or not (len(set(names)) == len(names) or are_unnamed):
            return False
    return True


def _show_one_scene(
    patterns: Sequence[str], cases: Sequence[Sequence[str]], contents: Sequence[Sequence[Content]]
) -> bool:
    """Tell whether pictures or sounds are views of the same things."""
    are_of_one_size = all(len({content.size for content in case}) == 1 for case in contents)
    if len({pattern.removesuffix(suffix_of(pattern)) for pattern in patterns}) == 1:  # Else they are copies.
        is_other_kind = len(set(map(named_format, patterns))) > 1 and not are_of_one_size
        return is_other_kind or (are_of_one_size and all(case[-1].is_mask for case in contents))
    if named_format(patterns[0]) == "audio" and not are_of_one_size:  # As two speakers of the same words.
        return False
    depths = {tuple(content.depth for content in case) for case in contents}
    if len(depths) == 1 < len(set(*depths)) and are_of_one_size:  # As a photo and its map of distances.
        return True
    differ_at_end = len({pattern.rpartition("}")[0] for pattern in patterns}) == 1
    if differ_at_end or all(_IRREGULAR_ID.search(posixpath.basename(case[0])) for case in cases):
        return True
    if len(contents) > 2 and are_of_one_size and len({case[0].size for case in contents}) > 2:
        return True
    thumbnails = [[_thumbnail(content.pixels) for content in case[:2]] for case in contents]
    own = [abs(first @ second) for first, second in thumbnails]
    others = [abs(first[0] @ second[1]) for first, second in itertools.permutations(thumbnails, 2)]
    return bool(others) and min(own) > 0.5 and min(own) > max(others) + 0.1


def _thumbnail(pixels: np.ndarray | None) -> np.ndarray:
    """Sample a picture's brightness as a unit vector, so that a dot product is a correlation."""
    if pixels is None or not pixels.size:
        return np.zeros(_THUMBNAIL**2)
    rows, columns = (np.linspace(0, length - 1, _THUMBNAIL).astype(int) for length in pixels.shape[:2])
    values = np.nan_to_num(pixels[np.ix_(rows, columns)].reshape(_THUMBNAIL**2, -1).real.astype(float)).mean(
        axis=1
    )
    values -= values.mean()
    return values / (np.linalg.norm(values) or 1)
