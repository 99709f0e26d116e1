"""Defines the manifest: an immutable, numbered JSON file for each commit, holding what it added."""

import base64
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Annotated, Any, Literal, get_args

import xxhash
from pydantic import GetPydanticSchema, TypeAdapter, ValidationError

from shardwright.errors import DamageError, ShardwrightError
from shardwright.example.schema import ClassLabel, Compression, Feature, Label
from shardwright.format.meaning import Meaning

FORMAT_VERSION = 3  # The newest. A manifest has the oldest format whose readers understand it.
# Goes up when a correction changes what some source file gives. It tells an append who began its dataset.
READING_RULES = 3


@dataclass(frozen=True, slots=True)
class Shard:
    name: str  # Its path below the dataset's folder.
    split: str
    id: str  # Names its staged copy and its index.
    records: int
    bytes: int
    checksum: str  # XXH3, 64 bits, of the file, in hex.
    sources: tuple[int, int]  # The first and last source that its index names.
    index: str | None = None  # The record index in base64, if it is too small for a file of its own.

    def __post_init__(self) -> None:
        if not is_safe_name(self.name) or not self.id.isalnum():
            raise ValueError(f"the shard name {self.name!r} leads out of the dataset's folder")


# This and SourceFile are made for every file in every run. Frozen, that would take four times as long.
@dataclass(slots=True, unsafe_hash=True)
class Stamp:
    """A file's signature. It tells whether the file has changed: by size and time first, then by content."""

    size: int
    mtime_ns: int
    etag: str | None = None
    fingerprint: str | None = None
    decompressed: tuple[int, str] | None = None  # The size and fingerprint of a compressed file's content.

    def __reduce__(self) -> tuple[Any, ...]:
        # Far quicker than the default.
        return Stamp, (self.size, self.mtime_ns, self.etag, self.fingerprint, self.decompressed)


@dataclass(slots=True)
class SourceFile:
    """An input file as a manifest records it: converted, set aside, withheld or left out as a copy."""

    root: str
    key: str  # Its path below the root. Unique in the dataset, and what splits are hashed by.
    stamp: Stamp
    linked: dict[str, Stamp] = field(default_factory=dict)  # Files that it names, by path from its folder.
    reason: str | None = None  # Why it was set aside, if it was.
    moved_to: str | None = None  # Where it was last seen, if that is not where it was converted from.
    copy_of: str | None = None  # The path of the source with the same content, if it is a copy.
    output_digest: str | None = None  # Of what a loader or handlers made of it.
    row_digests: str | None = None  # In base64: 64 bits for each row, of the files that the row loads.
    # Where `row_digests` does not tell which files a row loads: `name_digests` of each column of paths.
    row_names: list[str] | None = None

    @property
    def cause(self) -> str:
        """Return why it was set aside, without the text of any exception that a user's code raised."""
        return re.sub(r"( raised \w+): .*", r"\1.", self.reason or "", flags=re.DOTALL)

    @property
    def path(self) -> str:
        return self.moved_to or (
            self.root + self.key if self.root.endswith("/") else f"{self.root}/{self.key}"
        )


@dataclass(frozen=True, slots=True)
class Moments:
    """Summarises one channel's finite values. `m2` is the sum of squared distances from the mean."""

    count: int
    nan: int
    infinite: int
    min: int | float | None
    max: int | float | None
    mean: float
    m2: float


@dataclass(frozen=True, slots=True)
class FeatureStatistics:
    missing: int  # Samples without the feature.
    channels: list[Moments]  # One for each position on a small last axis, or one for all; none for text.


@dataclass(frozen=True, slots=True)
class AllowedWidening:
    """Says how far a rebuild could widen a feature, going by all files so far."""

    dtypes: list[str]  # Each holds all of its values.
    elastic: bool  # Its shape may vary without a word in the recipe.
    counted: str | None = None  # The date or duration dtype whose counts an int64 feature holds.


@dataclass(frozen=True, slots=True)
class Part:
    """Names one of several numbered tasks that fill a dataset together."""

    task: int
    of: int


@dataclass(frozen=True, slots=True)
class ListFile:
    """Points to a list of sources that is too long for its manifest."""

    name: str
    count: int
    checksum: str  # XXH3, 64 bits, of the file, in hex.

    def __post_init__(self) -> None:
        if not is_safe_name(self.name):
            raise ValueError(f"the list's name {self.name!r} leads out of the dataset's folder")


@dataclass(frozen=True, slots=True)
class Deletion:
    """Keeps deleted samples out of later runs, and holds neither their values nor their source's name."""

    key: str | None  # A digest of the source's key,
    path: str | None  # and of its path. None once another file has been accepted there.
    content: str | None  # A digest of its content and its partners', to know it under another name.
    stamp: Stamp
    positions: str | None = None  # The rows or tiles, as `pack_positions` writes them. None: all.
    split: str | None = None  # A digest of the split that those were in.


@dataclass(frozen=True, slots=True)
class Removal:
    """How much a commit took out of the dataset."""

    files: int  # Sources of which nothing is left.
    samples: int
    bytes: int


ListKey = Literal["sources", "restamped", "withheld"]
LIST_KEYS: tuple[ListKey, ...] = get_args(ListKey)
_UNUSED_IN_SOURCES = re.compile(rb',"(?:decompressed|copy_of|output_digest|row_digests|row_names)":null')
# A list in the manifest, or `StoredSources`.
Sources = Annotated[Sequence[SourceFile], GetPydanticSchema(lambda _, schema_of: schema_of(list[SourceFile]))]


@dataclass(frozen=True, slots=True)
class Commit:
    """What one run added to a dataset. Counts, statistics, shards and sources are its own, and no totals."""

    format: int
    version: int
    builds_on: list[tuple[int, int]]  # First and last of each run of earlier versions that it keeps.
    run: str  # A random id.
    time: str
    writer: str
    part: Part | None
    recipe: dict[str, Any]
    guesses: dict[str, Any]  # What was found from the files, by recipe key. Appends are held to it.
    features: list[Feature]
    leeway: dict[str, AllowedWidening]  # By feature, for those that have any.
    label: Label | None
    compression: Compression
    splits: list[str]  # Empty ones too.
    class_counts: dict[str, list[tuple[ClassLabel, int]]]
    statistics: dict[str, dict[str, FeatureStatistics]] | None  # By split and feature.
    counters: dict[str, int]  # Samples dropped, and whatever the loader counted.
    shards: list[Shard]
    sources: Sources
    restamped: Sources  # Earlier sources that were moved or touched.
    skipped: list[SourceFile]  # All of this part's files that are set aside now.
    reading_rules: int = 1
    # By split: each class's sum of the `times` column or, for a multi-hot label, its number of samples.
    class_totals: dict[str, list[tuple[ClassLabel, float]]] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)  # Digests of those stratified, by split.
    # By feature or operand: what all sources so far say of it, which later ones must agree with.
    meanings: dict[str, Meaning] = field(default_factory=dict)
    compacted: bool = False  # It holds the samples of the commits that it replaces.
    rolled_back_to: int | None = None
    withheld: Sources = field(default_factory=list)  # All files that rollbacks keep out, if it changes those.
    copies: list[SourceFile] = field(default_factory=list)  # All of this part's that are left out now.
    other_guesses: dict[str, list[Any]] = field(default_factory=dict)  # Where later files gave other values.
    lists: dict[ListKey, ListFile] = field(default_factory=dict)
    # Copies of the earlier commits that it keeps, in place of `builds_on`, where some had to be amended.
    carried: list["Commit"] = field(default_factory=list)
    is_carried: bool = False  # It is such a copy, and not what the manifest of its version says.
    # Sources that were taken out of `sources`, ascending, by the numbers that the record indexes still use.
    removed_sources: list[int] = field(default_factory=list)
    removal: Removal | None = None
    deleted: list[Deletion] | None = None  # All that later runs keep out, if it changes that.
    oldest_version: int | None = None  # Earlier ones have expired.
    added_features: list[str] = field(default_factory=list)  # Earlier commits lack these.
    signature: str | None = None  # Of the recipe and the listing, if a run with the same has nothing to do.
    checksum: str | None = None  # Of the manifest's bytes before this key. The first release wrote none.

    @property
    def needed_format(self) -> int:
        """Return the oldest format whose readers would not misread this commit."""
        if self.carried or self.deleted or self.oldest_version or self.added_features:
            return 3
        label = self.label or Label("")
        weighs_anew = any((label.ignore, label.classes, label.multilabel, label.bins, label.times))
        weighs_anew = weighs_anew or label.scheme in ("power", "median_frequency", "custom")
        return 2 if weighs_anew or self.rolled_back_to is not None or self.withheld or self.lists else 1

    @property
    def can_be_undone(self) -> bool:
        """Tell whether the shards that it takes out are kept for a rollback."""
        return self.rolled_back_to is not None or self.removal is not None

    @property
    def kept_versions(self) -> list[int]:
        return [version for first, last in self.builds_on for version in range(first, last + 1)]


# Keys that a release added are left out while they say nothing, so that earlier ones can read the manifest.
_DEFAULTS = {
    each.name: each.default if each.default_factory is MISSING else each.default_factory()
    for each in fields(Commit)
    if (each.default, each.default_factory) != (MISSING, MISSING) and each.name != "reading_rules"
}


def name_digests(names: Iterable[str | None]) -> str:
    """Digest names in a source's `linked` to 8 bytes each, in base64. 0 stands for no file."""
    digests = (
        xxhash.xxh3_64_digest(name.encode(errors="surrogateescape")) if name else bytes(8) for name in names
    )
    return base64.b64encode(b"".join(digests)).decode()


def is_safe_name(name: str) -> bool:
    """Tell whether a relative path stays below its folder."""
    return "\0" not in name and all(step not in ("", ".", "..") for step in name.split("/"))


def to_json(value: Any, kind: Any, *, exclude_defaults: bool = False) -> bytes:
    return _adapter(kind).dump_json(value, exclude_defaults=exclude_defaults)


def from_json(data: bytes, kind: Any) -> Any:
    return _adapter(kind).validate_json(data)


def dump_commit(commit: Commit) -> bytes:
    body = _adapter(Commit).dump_json(_with_inline_lists(commit), exclude=_unused_keys(commit))[:-1]
    body = _UNUSED_IN_SOURCES.sub(b"", body)
    return body + _seal(body)


def _with_inline_lists(commit: Commit) -> Commit:
    lists: dict[str, Any] = {k: [] if k in commit.lists else list(getattr(commit, k)) for k in LIST_KEYS}
    return replace(commit, **lists, carried=list(map(_with_inline_lists, commit.carried)))


def _unused_keys(commit: Commit) -> dict[str, Any]:
    unused = [key for key, default in _DEFAULTS.items() if getattr(commit, key) == default]
    exclude: dict[str, Any] = dict.fromkeys(("checksum", "is_carried", *unused), True)
    exclude["features"] = {
        number: {key for key in ("channel_count", "missing") if getattr(feature, key) is None}
        for number, feature in enumerate(commit.features)
    }
    if commit.label and commit.label.missing is None:
        exclude["label"] = {"missing"}
    if commit.carried:
        exclude["carried"] = dict(enumerate(map(_unused_keys, commit.carried)))
    return exclude


def _seal(body: bytes | memoryview) -> bytes:
    """Make a manifest's last key. It covers bytes, so also the keys that only a later release knows."""
    return b',"checksum":"%b"}' % xxhash.xxh3_64_hexdigest(body).encode()


def parse_commit(data: bytes, path: str) -> Commit:
    try:
        commit: Commit = from_json(data, Commit)
    except ValidationError as error:
        _check_format(_format_of(data), path)
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the file"
        raise DamageError(
            f"{path}: the manifest is damaged ({place}: {problem['msg']}). Restore it from a copy."
        ) from None
    _check_format(commit.format, path)
    data, end = data.rstrip(), -len(_seal(b""))
    if commit.checksum is not None and data[end:] != _seal(memoryview(data)[:end]):
        raise DamageError(f"{path}: the manifest is damaged (its checksum is wrong). Restore it from a copy.")
    if not all(1 <= first <= last < commit.version for first, last in commit.builds_on):
        raise DamageError(f"{path}: the manifest builds on impossible versions. Restore it from a copy.")
    source = commit.recipe.get("source")
    if isinstance(source, dict) and isinstance(options := source.get("loader_options"), dict):
        # Earlier releases stored most of them in clear. No tool is to show or copy those.
        source["loader_options"] = {name: option_digest(value) for name, value in options.items()}
        for file in commit.skipped if commit.reading_rules < READING_RULES else ():
            file.reason = file.cause  # The text of an exception may quote them.
    if commit.carried:
        return replace(commit, carried=[replace(each, is_carried=True) for each in commit.carried])
    return commit


def option_digest(value: Any) -> str:
    """Digest a loader's option, given as JSON values. Any part may be its own digest already."""
    if isinstance(value, dict):
        value = {name: option_digest(value[name]) for name in sorted(value)}
    elif isinstance(value, list):
        value = list(map(option_digest, value))
    elif isinstance(value, str) and re.fullmatch("sha256:[0-9a-f]{64}", value):
        return value
    return f"sha256:{hashlib.sha256(repr(value).encode()).hexdigest()}"


def _format_of(data: bytes) -> int:
    try:
        return int(json.loads(data)["format"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return FORMAT_VERSION


def _check_format(found: int, path: str) -> None:
    if found > FORMAT_VERSION:
        raise ShardwrightError(
            f"{path}: the dataset has format {found}, and this Shardwright reads up to "
            f"{FORMAT_VERSION}. Upgrade Shardwright."
        )


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
