"""Opens one source file, chooses its features, and records how any worker can read them."""

import functools
import os
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.checks.lookups import lookups_in
from transforms.core.context import Job
from transforms.core.errors import catch_file_errors, check_unchanged
from transforms.core.files import InputFile
from transforms.core.pickling import Packed
from transforms.read.features import ChosenFields, choose_features
from transforms.read.fingerprints import Hasher
from transforms.read.first_rows import first_rows_digest, is_compared
from transforms.read.open_input import InputOpener
from transforms.sources.api import ArraySource, Field
from transforms.sources.cache import SourceCache
from transforms.sources.combined import Member, with_fields
from transforms.sources.contiguous import Opener, holding_tiny_arrays, reopen
from transforms.sources.path_columns import relative_name
from transforms.user_code.functions import is_near

if TYPE_CHECKING:
    from transforms.read.load import LoadedFiles

_LEAST_BYTES_REMEMBERED, _MOST_BYTES_REMEMBERED = 32 << 10, 32 << 20
_NO_SIZE = {"nbytes": 0}
_NO_LINKS: dict[str, Stamp] = {}
_NOTHING = ChosenFields([], {}, [], [], [], {}, [])


@dataclass
class Notes:
    """The guesses, counts and warnings of any number of files."""

    guesses: dict[str, list[Any]] = field(default_factory=dict)  # Each distinct value, in the files' order.
    counters: Counter[str] = field(default_factory=Counter)
    # For each warning: its first file, and how many have it.
    warnings: dict[str, tuple[str, int]] = field(default_factory=dict)
    notices: dict[str, None] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # Why, by the array's name.

    def warn(self, warning: str, path: str, files: int = 1) -> None:
        first, count = self.warnings.get(warning, (path, 0))
        self.warnings[warning] = first, count + files

    def add(self, later: "Notes") -> None:
        for key, values in later.guesses.items():
            known = self.guesses.setdefault(key, [])
            known += [value for value in values if value not in known]
        self.counters.update(later.counters)
        for warning, (path, files) in later.warnings.items():
            self.warn(warning, path, files)
        self.notices |= later.notices
        self.left_out |= later.left_out

    def warning_lines(self) -> list[str]:
        return [
            f"{path}{f' and {files - 1} more files' if files > 1 else ''}: {warning}"
            for warning, (path, files) in self.warnings.items()
        ]


class SourceRef(NamedTuple):
    """A source file by reference: which of its arrays are features, and how to open it again."""

    file: InputFile
    opener: Opener
    chosen: ChosenFields
    nbytes: int  # Of the chosen fields.
    entry: SourceFile  # What the manifest records of it.
    content: str  # Identifies all that its samples are made from.
    notes: Notes | None

    def open(self) -> ArraySource:
        return reopen(self.opener)


class FileOpener:
    """Opens files, and chooses features only once for all that have equal fields."""

    _latest: "FileOpener | None" = None

    def __init__(self, job: Job) -> None:
        self._job = job
        self._bytes_opened = 0  # Of the files whose fields it remembers.
        self._choices: dict[Hashable, ChosenFields] = {}
        self._inputs = InputOpener(job)
        self._loads_files = any(spec.load for spec in (job.recipe.features or {}).values())
        self._has_user_code = job.recipe.source.has_user_code

    @classmethod
    def of(cls, job: Job) -> "FileOpener":
        """Return the opener of this worker's last batch, which knows its layouts, or else a new one."""
        opener = cls._latest
        if opener is None or opener._job is not job or opener._bytes_opened > _MOST_BYTES_REMEMBERED:
            opener = cls._latest = cls(job)
        return opener

    def read(self, file: InputFile, cache: SourceCache | None) -> SourceRef:
        """Open a file, choose its features and hash it. What cannot be read in part goes into `cache`."""
        with catch_file_errors(file, self._job):
            hasher = Hasher(file, self._job.cores)
            with hasher.from_memory():
                with hasher.watching():
                    source, read_by_user = self._open(file)
                with source:
                    reference = self._describe(file, source, read_by_user, hasher, cache or SourceCache(None))
            check_unchanged(file)
            return reference

    def open_again(self, file: InputFile) -> ArraySource:
        """Repeat the work of `read` up to the copy, for a pipeline with no scratch folder to keep one in."""
        source = self._inputs.open(file)
        source, chosen, _ = self._with_loaded(source, self._choose(source, file), file)
        return with_fields(Member(source), Member(SourceCache(None).readable(source, chosen.names)))

    def _open(self, file: InputFile) -> tuple[ArraySource, list[str]]:
        """Open an input, and list the other files that a user's code has read for it."""
        if not self._has_user_code:
            return self._inputs.open(file), []
        from transforms.sources.user_code import files_opened_by_user_code

        with files_opened_by_user_code() as opened:
            source = self._inputs.open(file)
        return source, _beside(file, opened, self._job)

    def _describe(
        self,
        file: InputFile,
        source: ArraySource,
        read_by_user: list[str],
        hasher: Hasher,
        cache: SourceCache,
    ) -> SourceRef:
        chosen = self._choose(source, file)
        warnings = source.warnings_about(chosen.unsettled) + chosen.warnings
        linked = source.linked_files(chosen.names) + read_by_user
        entry = SourceFile(file.root, file.key, hasher.stamp(source, chosen.names), _NO_LINKS)
        source.verify(chosen.names)
        whole, chosen, loaded = self._with_loaded(source, chosen, file)
        if loaded:
            linked, warnings = linked + loaded.linked, warnings + loaded.warnings
            entry.row_digests = loaded.row_digests(hasher.linked_stamp)
            entry.row_names = loaded.row_names(storage.parent(file.path))
        elif is_compared(file.number, self._job.file_count) and not self._has_user_code:
            entry.output_digest = first_rows_digest(source, chosen.selections, chosen.fields)
        opener, digest = self._opener(whole, chosen.names, file, cache)
        if self._has_user_code:
            entry.output_digest = digest
        if linked:
            entry.linked = _stamps_by_name(file, source, linked, hasher)
        return SourceRef(
            file.with_stamp(entry.stamp),
            opener,
            chosen,
            sum([whole.fields[name].nbytes for name in chosen.names]),
            entry,
            _content(file, digest, entry.stamp, *entry.linked.values()),
            _notes(file, source, warnings, chosen.left_out),
        )

    def _choose(self, source: ArraySource, file: InputFile) -> ChosenFields:
        if source.is_blank:
            return _NOTHING
        fields = source.fields
        key = file.split, *fields, *_as_key(fields)
        if (chosen := self._choices.get(key)) is None:
            chosen = self._choices[key] = choose_features(fields, self._job.recipe, file.split, file.location)
            self._bytes_opened += max(file.stamp.size, _LEAST_BYTES_REMEMBERED)
        if chosen.lookups and (lookups := lookups_in(source, chosen.lookups, chosen.fields)):
            return _with_context(chosen, lookups)
        return chosen

    def _with_loaded(
        self, source: ArraySource, chosen: ChosenFields, file: InputFile
    ) -> tuple[ArraySource, ChosenFields, "LoadedFiles | None"]:
        if not self._loads_files:
            return source, chosen, None
        from transforms.read.load import load_files

        return load_files(source, chosen, file, self._job)

    def _opener(
        self, source: ArraySource, names: list[str], file: InputFile, cache: SourceCache
    ) -> tuple[Opener, str | None]:
        """Say how later stages get these fields. The second result is the digest of any copy of them."""
        if found := source.contiguous(names):
            data = storage.in_memory(found.path) if cache.is_for_small_files else None
            return holding_tiny_arrays(found, data) if data else found, source.digest
        with cache.readable(source, names) as readable:
            if found := readable.contiguous(names):
                return found, readable.digest
            opener = readable.opener() or functools.partial(_open_again, file, self._job)
            return Packed(opener), readable.digest


def _open_again(file: InputFile, job: Job) -> ArraySource:
    return FileOpener(job).open_again(file)


def _as_key(fields: Mapping[str, Field]) -> list[Hashable]:
    """Describe fields by all that a choice depends on. That leaves out the size of a lone value."""
    for each in fields.values():
        if each.shape not in ((), (1,)):
            return [(*vars(each).values(),) for each in fields.values()]
    return [(*(vars(each) | _NO_SIZE).values(),) for each in fields.values()]


@functools.lru_cache(maxsize=16)  # Files that agree go on sharing their choice.
def _with_context(chosen: ChosenFields, lookups: tuple[tuple[str, str], ...]) -> ChosenFields:
    fields = {
        name: replace(each, meaning=replace(each.meaning, context=each.meaning.context + lookups))
        for name, each in chosen.fields.items()
    }
    return replace(chosen, fields=fields)


def _beside(file: InputFile, opened: list[str], job: Job) -> list[str]:
    """Of the files that a user's code read, pick those near the sources or named by an option."""
    if not opened:
        return []
    spec = job.recipe.source
    folders = [storage.parent(file.location), *job.input_folders, *spec.allow]
    named = {os.path.abspath(v) for v in spec.loader_options.values() if isinstance(v, str | os.PathLike)}
    own = [folder for folder in (job.output, job.scratch) if folder]
    return [
        path
        for path in opened
        if (is_near(path, folders) or path in named) and path != file.location
        if not any(storage.is_within(path, folder) for folder in own)
    ]


def _stamps_by_name(
    file: InputFile, source: ArraySource, linked: list[str], hasher: Hasher
) -> dict[str, Stamp]:
    joined = getattr(source, "link_stamps", {})  # Of a joined table, only the rows that it takes count.
    folder = storage.parent(file.path)
    return {relative_name(path, folder): joined.get(path) or hasher.linked_stamp(path) for path in linked}


def _content(file: InputFile, digest: str | None, *stamps: Stamp) -> str:
    return "\0".join([file.key, digest or "", *(f"{s.size} {s.fingerprint or s.etag}" for s in stamps)])


def _notes(
    file: InputFile, source: ArraySource, warnings: list[str], left_out: dict[str, str]
) -> Notes | None:
    if not (source.guesses or source.counters or warnings or source.notices or left_out):
        return None
    return Notes(
        {key: [value] for key, value in source.guesses.items()},
        Counter(source.counters),
        dict.fromkeys(warnings, (file.path, 1)),
        dict.fromkeys(source.notices),
        left_out,
    )
