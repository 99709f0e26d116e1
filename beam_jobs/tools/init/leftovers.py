"""Finds what a proposal leaves open: files that may matter and are left out, or names that it may misread."""

import re
from collections.abc import Iterator, Sequence

from beam_jobs.tools.init.layout import Layout
from beam_jobs.tools.init.partners import is_test
from shardwright.errors import listed
from shardwright.io import storage
from transforms.checks.file_kinds import LOGS, is_note, is_one_sample, is_table, suffix_of
from transforms.checks.names import common_folder, names_a_target, split_in, spread

_ABOUT_SAMPLES = re.compile(r"label|annot|meta|split|coco", re.IGNORECASE)
_LIKE_A_SPLIT = re.compile(r"(?<![a-z])(train|test|val)")
_VIEW = re.compile(r"(?i)left|right|rgb|depth|thermal|visible|infrared|n?ir|before|after|pre|post|t[12]")
_DIGIT = re.compile(r"\d")
_FEW, _MOST_OPENED = 3, 20


def open_questions(layout: Layout, label: str | None) -> Iterator[str]:
    """Yield a question for each thing that a layout does not account for."""
    start = len(common_folder(layout.offered or layout.paths)[0])
    yield from _about_other_files(layout, label, start)
    if not (layout.loaded or "files" in layout.keys["source"]):
        yield from _about_names(layout, label, start)


def _about_other_files(layout: Layout, label: str | None, start: int) -> Iterator[str]:
    files = layout.listing.files
    has_splits = any(file.split for file in files)
    samples = layout.used if layout.loaded else [file.location for file in files]
    are_single = bool(layout.loaded) or is_one_sample(samples[0]) or files[0].is_folder
    others = [path for path in layout.unmatched if _may_matter(path[start:])]
    # Beside arrays, notes and pictures are logs and plots. Beside a table they may be samples.
    if not are_single:
        are_labels = len(samples) <= _FEW and (
            is_table(samples[0]) or _ABOUT_SAMPLES.search(samples[0], start)
        )
        others = [path for path in others if not is_note(path) and (are_labels or not is_one_sample(path))]

    def may_describe_samples(path: str) -> bool:
        name = path[start:]
        if split_in(name) and not has_splits and (is_note(name) or is_table(name)):
            return True
        if label and (layout.used or label not in layout.placeholders):
            return False
        is_named_so = names_a_target(name) or _ABOUT_SAMPLES.search(name) or (is_table(name) and not label)
        return bool(is_named_so) or (path in others[:_MOST_OPENED] and _names_a_sample(path, samples))

    if len(others) >= max(_FEW, len(samples) / 2) and (are_single or not all(map(is_table, others))):
        yield (
            f"{len(others):,} files, such as {listed(others, 2)}, are left out, and it is not clear how they "
            "go with the others. Add them to source.files, load them from a column, or read them in a loader."
        )
    elif are_single and (lists := list(filter(may_describe_samples, others))):
        yield (
            f"{listed(lists, 3)} may hold labels or splits, but no column was found to name the files. "
            "Add it under source.join, or read it in a loader."
        )


def _about_names(layout: Layout, label: str | None, start: int) -> Iterator[str]:
    """Ask where files are named as if they were something other than further samples."""
    files = layout.listing.files
    some = [file.location for file in spread(files)]
    splits = {found and found[1] for found in (_LIKE_A_SPLIT.search(path[start:].lower()) for path in some)}
    if not any(file.split for file in files) and all(splits) and len(splits) > 1:
        yield (
            f"{some[0]} and {some[-1]} are named like splits, and would both be in train. "
            "Put {split} in the path, and list its values in splits.names."
        )
    classes = {value.text or "" for file in files for value in file.values if value.name == label}
    names = {file.key.rpartition("/")[2] for file in files}
    if classes and all(map(_VIEW.fullmatch, classes)) and len(names) * len(classes) == len(files):
        yield (
            f"{listed(sorted(classes))} hold files of the same names, which may be views of one sample and "
            "no classes. If so, give each a pattern in source.files, in place of the path."
        )
    above = {path[start:].partition("/")[0] for path in some if path.count("/", start) > 1}
    words = sorted(name for name in above - classes if not (_DIGIT.search(name) or split_in(name)))
    if classes and all(map(_DIGIT.search, classes)) and words[1:]:
        yield (
            f"The classes may be {listed(sorted(classes), 3)}, or else the folders {listed(words, 3)} above "
            f"them. Put {{{label}}} in the right place of the path."
        )
    masks = [path for path in some if is_one_sample(path) and names_a_target(path[start:])]
    if len(some) / 10 <= len(masks) < len(some) and not any(map(names_a_target, classes)):
        yield (
            f"Files such as {masks[0]} are named like the targets of others, but would be samples of "
            "their own. Make them partners in source.files, or put them in source.leave_out."
        )


def _may_matter(name: str) -> bool:
    """Rule out logs, and a competition's test files and form for the answers, which hold no labels."""
    is_for_test = is_test(split_in(name)) or "imagesTs/" in name or "submission." in name.lower()
    return suffix_of(name).lower() not in LOGS and not is_for_test


def _names_a_sample(path: str, samples: Sequence[str]) -> bool:
    """Tell whether a text starts with the name of a sample, as a file of transcripts does."""
    if not path.endswith(".txt"):
        return False
    with storage.open_ranged(path) as file:
        first = file.read_at(0, 256).decode(errors="replace").split()[:1]
    return any(not word.isdigit() and f"/{word}." in f"{sample}." for word in first for sample in samples)
