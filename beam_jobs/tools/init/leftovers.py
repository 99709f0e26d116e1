"""Finds the files that a proposal leaves out although they may matter. `init` then asks."""

import re
from collections import Counter

from beam_jobs.tools.init.layout import Layout
from shardwright.errors import listed
from transforms.checks.file_kinds import LOGS, is_note, is_one_sample, is_table, suffix_of
from transforms.checks.names import common_folder, names_a_target, split_in

_ABOUT_SAMPLES = re.compile(r"label|annot|meta|split|coco", re.IGNORECASE)
_FEW = 3


def unexplained_files(layout: Layout, *, has_label: bool) -> list[str]:
    """Return a question for each kind of file that a layout does not account for.

    `has_label` says that the label was found in the content of files, and not only in their names.
    """
    paths, questions = layout.paths, []
    start = len(common_folder(layout.offered or paths)[0])
    samples = layout.used if layout.loaded else [file.location for file in layout.listing.files]
    are_single = bool(layout.loaded) or is_one_sample(samples[0]) or layout.listing.files[0].is_folder
    # A competition's test files have no labels to go with.
    others = [
        path
        for path in layout.unmatched
        if suffix_of(path).lower() not in LOGS
        and not (split_in(path[start:]) or "").lower().startswith("test")
    ]
    if (
        not are_single
    ):  # Beside arrays, notes and pictures are logs and plots. Beside a table they may be samples.
        has_plots = len(samples) > _FEW or not (
            is_table(samples[0]) or _ABOUT_SAMPLES.search(samples[0][start:])
        )
        others = [path for path in others if not (is_note(path) or (has_plots and is_one_sample(path)))]
    if len(others) >= max(_FEW, len(samples) / 2) and (are_single or not all(map(is_table, others))):
        questions.append(
            f"{len(others):,} files, such as {listed(others, 2)}, are left out, and it is not clear how they "
            "go with the others. Add them to source.files, load them from a column, or read them in a loader."
        )
    elif are_single:
        has_splits = any(file.split for file in layout.listing.files)
        lists = [
            path
            for path in others
            if (split_in(name := path[start:]) and not has_splits and (is_note(path) or is_table(path)))
            or (not has_label and (names_a_target(name) or _ABOUT_SAMPLES.search(name)))
        ]
        if lists:
            questions.append(
                f"{listed(lists, 3)} may hold labels or splits, but no column was found to name the files. "
                "Add it under source.join, or read it in a loader."
            )
    stems = Counter(path.removesuffix(suffix_of(path)) for path in samples if is_one_sample(path))
    if 4 * (len(stems) + 1) <= 3 * stems.total():
        questions.append(
            f"Files such as {stems.most_common(1)[0][0]} are there under several suffixes, and each would be "
            "a sample. Give the path one suffix, or make them partners in source.files."
        )
    return questions
