"""Accounts for the files that a folder or pattern does not take. Those that may be samples are a doubt."""

import bisect
import contextlib
import posixpath
import re
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from shardwright.errors import SourceError, listed
from shardwright.io import storage
from shardwright.io.storage import is_archive_name
from transforms.checks.doubt import Doubt, Reading, in_section, leaving_out
from transforms.checks.file_kinds import (
    LOGS,
    are_named_in,
    format_by_content,
    is_note,
    is_secondary,
    is_table,
    named_format,
    suffix_of,
    suffix_set,
)
from transforms.checks.names import names_a_target, spread
from transforms.recipe.model import Recipe

_ARCHIVES = suffix_set("zip tar tgz 7z rar")
_FIGURES = suffix_set("svg eps ps fig mp4 avi mov avif heic")
_FIGURE_NAME = re.compile(
    r"(?<![a-z])(plot|fig|figure|chart|graph|preview|overview|thumb|thumbnail|quicklook|viz|doc)s?(?![a-z])"
)
_ABOUT_THE_DATA = re.compile(r"readme|licen[cs]e|citation|dictionary|codebook|description|metadata|notes")
_NO_SUFFIX = re.compile(r"(\.[oe]?\d+)?")  # As in a version, or the output of a batch job.
_DIGITS = re.compile(r"\d+")
_MOST_PLOTS = 50  # For each source.
_MOST_OPENED = 20  # For each suffix.
_TAR_START = 4 << 20


class Strays(NamedTuple):
    """The files that one pattern comes upon."""

    pattern: str  # As in the recipe.
    root: str
    taken: Sequence[str]  # Sorted.
    other_kinds: Sequence[str]  # They match, but have other suffixes than those that are taken.
    misplaced: Sequence[str]  # They would match at another depth.


def doubts_about_strays(
    recipe: Recipe, found: Sequence[Strays], taken: Callable[[], Collection[str]]
) -> list[Doubt]:
    """Find the files that may be samples and that no pattern takes. `taken` gives those of all patterns."""
    doubts = []
    # A table may name the files beside it.
    reads_others = recipe.source.handlers or any(spec.load for spec in (recipe.features or {}).values())
    for strays in found:
        sources = _Sources(strays, recipe)
        others = sources.may_be_samples(() if reads_others else strays.other_kinds)
        others = [path for path in others if not any(storage.is_within(p, path) for p in recipe.source.path)]
        if unexplained := _without(others, taken):
            doubts.append(_about_other_kinds(recipe, strays, unexplained))
        if misplaced := sources.of_the_same_kind(_without(strays.misplaced, taken)):
            doubts.append(_about_misplaced(recipe, strays, misplaced))
    return doubts


def _without(paths: Sequence[str], taken: Callable[[], Collection[str]]) -> list[str]:
    return [path for path in paths if path not in taken()]


class _Sources:
    """What the files that are taken say about those beside them."""

    def __init__(self, strays: Strays, recipe: Recipe) -> None:
        self._paths, self._start = strays.taken, len(storage.join(strays.root, ""))
        self._are_secondary = is_secondary(strays.taken[0])
        self._format = recipe.source.format or named_format(strays.taken[0])
        self._are_tables = self._format == "csv" or is_table(strays.taken[0])
        folders = recipe.source.placeholders_of(strays.pattern)
        self._has_placeholders = bool(folders)
        self._are_in_classes = any(map(recipe.is_label, folders))

    @cached_property
    def _names(self) -> set[str]:
        return set(map(_name, self._paths))

    @cached_property
    def _forms(self) -> set[str]:
        return set(map(_form, spread(self._paths)))

    def of_the_same_kind(self, paths: Sequence[str]) -> list[str]:
        suffixes = set(map(suffix_of, self._paths)) if paths else set()
        formats = {named_format(f"name{suffix}") for suffix in suffixes} - {None}
        return [path for path in paths if suffix_of(path) in suffixes or named_format(path) in formats]

    def may_be_samples(self, paths: Sequence[str]) -> list[str]:
        by_suffix = defaultdict(list)
        for path in paths:
            by_suffix[suffix_of(path).lower()].append(path)
        return sorted(
            path for suffix, alike in by_suffix.items() for path in self._unexplained(suffix, alike)
        )

    def _unexplained(self, suffix: str, paths: list[str]) -> list[str]:
        """Pick, from files of one suffix, those that are not plainly something other than samples."""
        format, last = named_format(paths[0]), posixpath.splitext(f"name{suffix}")[1]
        are_notes = is_note(paths[0])
        if format == "tfrecord" or last in LOGS or (are_notes and not self._are_tables):
            return []  # TFRecords beside other sources are what an earlier conversion made of them.
        if format == "nifti":
            return paths
        # Markers start with `_`. A file with a source's own name is its original, a copy or a plot of it.
        paths = [p for p in paths if not (posixpath.basename(p).startswith("_") or self._is_companion(p))]
        if format in ("image", "tiff") or (last in _FIGURES and not self._are_secondary):
            paths = [path for path in paths if not _FIGURE_NAME.search(path[self._start :].lower())]
            are_samples = self._are_in_classes or self._are_no_plots(paths)
            return paths if are_samples and not are_named_in(self._paths, paths) else []
        is_archive = not _ARCHIVES.isdisjoint([last, suffix.removesuffix(last)]) and not self._are_in_classes
        paths = [path for path in paths if not _ABOUT_THE_DATA.search(path[self._start :].lower())]
        if are_notes or is_archive or _NO_SUFFIX.fullmatch(suffix):
            opened = set(paths[:: len(paths) // _MOST_OPENED + 1])
            holds_data = self._packs_other_sources if is_archive else self._holds_data
            return [p for p in paths if self._is_named_alike(p) or (p in opened and holds_data(p))]
        return paths

    def _are_no_plots(self, pictures: Sequence[str]) -> bool:
        """Tell whether pictures are likely the samples, and the files that are taken only their labels."""
        count = len(pictures)
        if 2 * count > len(self._paths) and 2 * sum(_name(path) in self._names for path in pictures) > count:
            return True
        if count <= 2 * len(self._paths):
            return False
        if self._has_placeholders or count > _MOST_PLOTS * len(self._paths):
            return True
        folders, forms = set(map(posixpath.dirname, pictures)), list(map(_form, pictures))
        if is_table(self._paths[0]) or names_a_target(self._paths[0][self._start :]):
            return len(folders) > 1 or 2 * len(set(forms)) <= count
        # Numbered pictures in folders of their own are classes, beside a file such as mean.npy.
        are_apart = folders.isdisjoint(map(posixpath.dirname, self._paths))
        return len(folders) > 1 and are_apart and all("#" in form for form in forms)

    def _is_companion(self, path: str) -> bool:
        start = path.removesuffix(suffix_of(path)) + "."
        at = bisect.bisect(self._paths, start)
        return at < len(self._paths) and self._paths[at].startswith(start)

    def _is_named_alike(self, path: str) -> bool:
        """Tell a further file of a numbered series, as day3.txt beside day1.csv and day2.csv."""
        return "#" in (form := _form(path)) and form in self._forms and _name(path) not in self._names

    def _packs_other_sources(self, archive: str) -> bool:
        """Tell an archive of further sources from the download that those on disk were unpacked from."""
        names = {_name(member) for member in self.of_the_same_kind(_first_members(archive))}
        return bool(names) and names.isdisjoint(self._names)

    def _holds_data(self, path: str) -> bool:
        format = format_by_content(path)
        if format == "csv":  # Any text is.
            return self._format == "csv" and _first_line(path) == _first_line(self._paths[0])
        return format not in (None, "tfrecord", "json")  # JSON beside other data holds its settings.


def _name(path: str) -> str:
    return posixpath.basename(path).removesuffix(suffix_of(path))


def _form(path: str) -> str:
    return _DIGITS.sub("#", _name(path))


def _first_members(archive: str) -> list[str]:
    """List a zip's members, or those at the start of a tar, since all of that would have to be read."""
    with contextlib.suppress(SourceError, OSError, EOFError, zipfile.BadZipFile, tarfile.TarError):
        if archive.lower().endswith(".zip"):
            with storage.open_ranged(archive) as file, zipfile.ZipFile(file) as packed:
                return packed.namelist()
        with storage.open_stream(archive) as stream, tarfile.open(fileobj=stream, mode="r|*") as tar:
            names = []
            for member in tar:
                names.append(member.name)
                if member.offset_data + member.size > _TAR_START:
                    break
            return names
    return []


def _first_line(path: str) -> bytes:
    with storage.open_stream(path) as file:
        return file.readline(1 << 16).strip()


def _about_other_kinds(recipe: Recipe, strays: Strays, paths: list[str]) -> Doubt:
    finding = (
        f"{listed(paths, 3)} would be left out, for being of another kind than {listed(strays.taken, 1)}."
    )
    readings = [_leaving_out(recipe, strays, paths, lambda key: f"*{suffix_of(key)}" if "." in key else key)]
    if formats := sorted(set(filter(None, map(named_format, paths)))):
        readings.append(in_section("If they are the samples instead", "source", format=formats[0]))
        finding += " `shardwright init` finds how such files go together."
    elif all(map(is_archive_name, paths)) and not recipe.source.placeholders_of(strays.pattern):
        readings.append(in_section("To take them too", "source", path=[*recipe.source.path, *paths]))
    else:
        finding += " To take them too, save them like the others, or read all with a `source.loader`."
    return Doubt(finding, readings)


def _about_misplaced(recipe: Recipe, strays: Strays, paths: list[str]) -> Doubt:
    folder, _, last = strays.pattern.rpartition("/")
    depth, readings = strays.taken[0].count("/"), []
    source = recipe.source
    wider = [f"{folder}/**/{last}" if any(path.count("/") > depth for path in paths) else strays.pattern]
    shallow = sorted({path.count("/") for path in paths if path.count("/") < depth})
    wider += ["/".join([*folder.split("/")[: each - depth], last]) for each in shallow]
    # Files without a class can only be a split of their own.
    has_own_split = "{split}" in wider[-1] and not any(
        path.startswith(posixpath.dirname(paths[0]) + "/") for path in strays.taken
    )
    if source.files and not shallow:
        files = {key: "/**/".join(pattern.rsplit("/", 1)) for key, pattern in source.files.items()}
        readings.append(Reading("To take them too", {"source": {"files": files}}))
    elif not source.files and (not shallow or has_own_split):
        patterns = [each for path in source.path for each in (wider if path == strays.pattern else [path])]
        readings.append(Reading("To take them too", {"source": {"path": patterns}}))

    def by_depth(key: str) -> str:
        return "*/" * key.count("/") + f"*{suffix_of(key)}"

    readings.append(_leaving_out(recipe, strays, paths, by_depth))
    return Doubt(
        f"{listed(paths, 3)} would be left out, for lying at another depth than {strays.pattern} asks for.",
        readings,
    )


def _leaving_out(recipe: Recipe, strays: Strays, paths: list[str], general: Callable[[str], str]) -> Reading:
    """Give patterns for `source.leave_out`: the paths themselves, or `general` ones where they are many."""
    keys = [path[len(storage.join(strays.root, "")) :] for path in paths]
    patterns = keys if len(keys) <= 3 else sorted(set(map(general, keys)))
    return leaving_out("If they are no samples", recipe, patterns)
