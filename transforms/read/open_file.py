"""Opens one source file, chooses its features, and records how any worker can read them."""

import functools
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardwright.errors import SourceError
from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.checks.lookups import lookups_in
from transforms.core.context import Job
from transforms.core.errors import catch_file_errors, check_unchanged
from transforms.core.files import SMALL_FILE, InputFile, current_stamp
from transforms.core.pickling import Packed
from transforms.core.space import check_space, shortage
from transforms.read.content import is_compressed, with_content, with_decompressed
from transforms.read.features import ChosenFields, choose_features
from transforms.read.fingerprints import RunningFingerprint, fingerprint_and_check, small_fingerprint
from transforms.read.first_rows import MOST_FILES, first_rows_digest
from transforms.read.notes import Notes
from transforms.read.open_input import InputOpener
from transforms.sources.api import ArraySource, Field
from transforms.sources.cache import SourceCache, becomes_contiguous
from transforms.sources.combined import Member, with_fields
from transforms.sources.contiguous import Opener, reopen
from transforms.sources.path_columns import relative_name
from transforms.user_code.functions import is_near

_LEAST_BYTES_REMEMBERED, _MOST_BYTES_REMEMBERED = 32 << 10, 32 << 20
_SMALL_COPY = 512 << 10  # Of one file, decoded. Past this, a copy costs more than opening the file again.
_ROOM_TO_SPARE = 3  # Times the size of all copies: for them, for the shards and for a shuffle.
_NO_SIZE = {"nbytes": 0}
_NO_LINKS: dict[str, Stamp] = {}
_NOTHING = ChosenFields([], {}, [], [], [], {}, [])


class SourceRef(NamedTuple):
    """A source file by reference: which of its arrays are features, and how to open it again."""

    file: InputFile
    opener: Opener
    chosen: ChosenFields
    nbytes: int  # Of the chosen fields.
    linked: dict[str, Stamp]  # The files that it names, by their paths from its folder.
    content: str  # Identifies all that its samples are made from.
    notes: Notes | None
    output_digest: str | None = None
    row_digests: str | None = None

    def entry(self) -> SourceFile:
        """Return what the manifest records of it."""
        root, key, stamp = self.file[:3]
        return SourceFile(
            root, key, stamp, self.linked, None, None, None, self.output_digest, self.row_digests
        )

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

    def read(self, file: InputFile, cache: SourceCache | None, is_in_batch: bool = False) -> SourceRef:
        """Open a file and choose its features. A small one is read once, for all of this and its hash."""
        with catch_file_errors(file, self._job):
            is_file = file.group is None and not (file.problem or file.is_folder)
            data = storage.read_source(file.path) if is_file and 0 < file.stamp.size <= SMALL_FILE else None
            partners, stamps = _read_small(file.partners) if is_file and file.partners else ({}, _NO_LINKS)
            with storage.served_from_memory(file.path, data, partners):
                if data or not is_file:
                    source, read_by_user = self._open(file)
                    hashed = small_fingerprint(data) if data else None
                else:
                    source, read_by_user, hashed = self._open_and_hash(file)
                with source:
                    reference = self._describe(file, source, read_by_user, hashed, stamps, cache, is_in_batch)
            check_unchanged(file)
            return reference

    def open_again(self, file: InputFile) -> ArraySource:
        """Repeat the work of `read` up to the copy, for a pipeline with no scratch folder to keep one in."""
        source = self._inputs.open(file)
        chosen = self._choose(source, file)
        if self._loads_files:
            from transforms.read.load import load_files

            source, chosen = load_files(source, chosen, file, self._job)[:2]
        return with_fields(
            Member(source), Member(self._cached(source, chosen.names, file, SourceCache(None)))
        )

    def _open(self, file: InputFile) -> tuple[ArraySource, list[str]]:
        """Open an input, and list the other files that a user's code has read for it."""
        if not self._has_user_code:
            return self._inputs.open(file), []
        from transforms.sources.user_code import files_opened_by_user_code

        with files_opened_by_user_code() as opened:
            source = self._inputs.open(file)
        return source, _beside(file, opened, self._job)

    def _open_and_hash(self, file: InputFile) -> tuple[ArraySource, list[str], str | None]:
        """Open a large file. If its format reads it whole, as for CSV, it is fingerprinted on the way."""
        if storage.is_in_archive(file.path) or file.stamp.etag:  # These may have a checksum of their own.
            return *self._open(file), None
        with storage.watching_reads(file.path, (running := RunningFingerprint()).add):
            opened = self._open(file)
        return *opened, running.hexdigest() if 0 < running.size == file.stamp.size else None

    def _describe(
        self,
        file: InputFile,
        source: ArraySource,
        read_by_user: list[str],
        hashed: str | None,
        known: Mapping[str, Stamp],
        cache: SourceCache | None,
        is_in_batch: bool,
    ) -> SourceRef:
        job, chosen = self._job, self._choose(source, file)
        warnings = source.warnings_about(chosen.unsettled) + chosen.warnings
        linked = source.linked_files(chosen.names) + read_by_user
        stamp = _with_fingerprint(file, source, chosen.names, hashed, job.cores)
        source.verify(chosen.names)
        whole, stamp_of, first_rows, row_digests = source, _linked_stamp, None, None
        if self._loads_files:
            from transforms.read.load import load_files

            whole, chosen, loaded = load_files(source, chosen, file, job)
            stamp_of = functools.cache(_linked_stamp)
            linked, warnings = linked + loaded.linked, warnings + loaded.warnings
            row_digests = loaded.row_digests(stamp_of)
        if file.number < MOST_FILES and whole is source and not self._has_user_code:
            first_rows = first_rows_digest(source, chosen.selections, chosen.fields)
        opener, digest = self._opener(whole, chosen, file, cache or SourceCache(None), is_in_batch)
        stamps = _stamps_by_name(file, source, linked, known, stamp_of) if linked else _NO_LINKS
        return SourceRef(
            file.with_stamp(stamp),
            opener,
            chosen,
            sum([whole.fields[name].nbytes for name in chosen.names]),
            stamps,
            _content(file, digest, stamp, *stamps.values()),
            _notes(file, source, warnings, chosen.left_out),
            digest if self._has_user_code else first_rows,
            row_digests,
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

    def _opener(
        self,
        source: ArraySource,
        chosen: ChosenFields,
        file: InputFile,
        cache: SourceCache,
        is_in_batch: bool,
    ) -> tuple[Opener, str | None]:
        """Say how later stages get the chosen fields: from the file, or from a copy in the cache.

        The second result is the digest of the copy, if there is one.
        """
        if found := source.contiguous(chosen.names):
            return found, source.digest
        if is_in_batch and self._is_worth_a_copy(source, chosen, cache):
            cached: ArraySource = cache.copy(source, chosen.fields)
        else:
            cached = self._cached(source, chosen.names, file, cache)
        with cached:
            if cached is not source and (found := cached.contiguous(chosen.names)):
                return found, cached.digest
            opener = cached.opener() or functools.partial(_open_again, file, self._job)
            return Packed(opener), cached.digest

    def _is_worth_a_copy(self, source: ArraySource, chosen: ChosenFields, cache: SourceCache) -> bool:
        """True for a small file whose copy would be contiguous. No later stage then needs its format."""
        size = sum(source.fields[name].nbytes for name in chosen.names)
        return (
            size <= _SMALL_COPY
            and all(map(becomes_contiguous, chosen.fields.values()))
            and source.locate(0) == ArraySource.locate(source, 0)  # Else errors would no longer name a line.
            and not shortage(cache.path or "", _ROOM_TO_SPARE * size * self._job.file_count, "the cache")
        )

    def _cached(
        self, source: ArraySource, names: list[str], file: InputFile, cache: SourceCache
    ) -> ArraySource:
        """Return a source of these fields that can be read in part: this one, or one that uses the cache."""

        def copy(member: ArraySource, own: list[str]) -> ArraySource:
            size = sum(member.fields[name].nbytes for name in own)
            fix = "Make room, or save it in a form that can be read in part, such as HDF5."
            check_space(
                self._job.scratch or tempfile.gettempdir(), size, f"the decoded copy of {file.path}", fix
            )
            return cache.copy(member, set(own))

        return source.with_cache(names, copy)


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


def _with_fingerprint(
    file: InputFile, source: ArraySource, names: list[str], hashed: str | None, cores: int
) -> Stamp:
    """Add the fingerprint. If the file is not `hashed` yet, that read also compares its own checksums."""
    stamp = file.stamp
    if hashed:
        return with_decompressed(file.path, Stamp(stamp.size, stamp.mtime_ns, stamp.etag, hashed))
    if not (is_compressed(file.key) or file.group) and (spans := source.checksummed(names)):
        return replace(stamp, fingerprint=fingerprint_and_check(file.path, spans, cores))
    return with_content(file.path, stamp, cores)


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


def _read_small(paths: Sequence[str]) -> tuple[dict[str, bytes], dict[str, Stamp]]:
    """Read and hash those of the files that are small. Any failure is left to whoever opens them."""
    contents, stamps = {}, {}
    for path in paths:
        try:
            _, size, mtime_ns, etag = storage.stat(path)
            if 0 < size <= SMALL_FILE and not is_compressed(path):
                data = contents[path] = storage.read_source(path)
                stamps[path] = Stamp(size, mtime_ns, etag, small_fingerprint(data))
        except (OSError, SourceError):
            continue
    return contents, stamps


def _stamps_by_name(
    file: InputFile,
    source: ArraySource,
    linked: list[str],
    known: Mapping[str, Stamp],
    stamp_of: Callable[[str], Stamp],
) -> dict[str, Stamp]:
    known = {**known, **getattr(source, "link_stamps", {})}  # Of a joined table, only the rows taken count.
    folder = storage.parent(file.path)
    return {relative_name(path, folder): known.get(path) or stamp_of(path) for path in dict.fromkeys(linked)}


def _linked_stamp(path: str) -> Stamp:
    return _with_content(path, current_stamp(path))


_with_content = functools.lru_cache(maxsize=16)(with_content)  # All sources may read one large table.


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
