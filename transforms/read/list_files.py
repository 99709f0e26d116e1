"""From the paths in a recipe to a sorted list of source files, each once and with a key of its own."""

import itertools
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from shardwright.errors import ShardwrightError, listed
from shardwright.format.folder import BOOKKEEPING
from shardwright.format.manifest import Stamp
from shardwright.format.tfds import NAMES as TFDS_NAMES
from shardwright.io import storage
from transforms.core.files import InputFile
from transforms.read.globbing import Matches, expand
from transforms.recipe.model import Recipe
from transforms.sources.formats import format_by_name

_NEVER_DATA = re.compile(
    r"(^|/)(\.|~\$|__MACOSX/|__pycache__/)"
    r"|(^|/)(readme|licen[cs]e|thumbs\.db|desktop\.ini|_success)(\.(txt|rst|pdf|html))?$"
    r"|(\.(part|partial|tmp|temp|crdownload|filepart|lock|bak|swp|md|md5|sha256|crc)|~)$",
    re.IGNORECASE,
)
_RECIPE_OR_CODE = (".py", ".yaml", ".yml")


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    left_out: list[str]  # In a folder or glob, but not data, or inside the output.
    folders: tuple[str, ...]  # The roots of the folders and globs.
    unmatched: dict[str, str]  # Why, by the file or the root of the folder or glob.

    def require_matches(self, emptied: Sequence[str] = ()) -> None:
        """Refuse an input that matches nothing, unless files converted from it, `emptied`, have gone."""
        unexplained = [why for place, why in self.unmatched.items() if not _was_emptied(place, emptied)]
        if unexplained:
            raise ShardwrightError("\n".join(unexplained))


def list_sources(recipe: Recipe, output: str | None = None) -> Listing:
    """List the recipe's files. Their keys may still clash: see `with_distinct_keys`."""
    found: dict[str, InputFile] = {}
    left_out: set[str] = set()
    folders: set[str] = set()
    unmatched = {}
    for pattern, split in _patterns(recipe):
        matches = expand(pattern)
        if matches.kind != "file":
            folders.add(matches.root)
        files, others = _data_files(pattern, matches, recipe, output)
        left_out.update(others)
        if not files and not (matches.kind == "file" and others):
            unmatched[pattern if matches.kind == "file" else matches.root] = _no_match(
                pattern, matches, others
            )
        for file in files:
            _add_once(found, replace(file, split=split))
    if not found and not unmatched:
        raise ShardwrightError(f"none of the inputs is a source file: {listed(sorted(left_out), 5)}.")
    files = _first_of_each_split(sorted(found.values(), key=lambda file: file.path), recipe.source.max_files)
    return Listing(files, sorted(left_out - {file.path for file in files}), tuple(sorted(folders)), unmatched)


def with_distinct_keys(files: Sequence[InputFile], taken: Collection[str] = ()) -> list[InputFile]:
    """Where keys clash, with each other or with `taken`, put parent folders in front until they do not."""
    result = list(files)
    while True:
        uses = Counter(file.key for file in result)
        longer = [
            file.with_longer_key() if uses[file.key] > 1 or file.key in taken else file for file in result
        ]
        if longer == result:
            return result
        result = longer


def numbered(files: Sequence[InputFile]) -> list[InputFile]:
    return [replace(file, number=number) for number, file in enumerate(files)]


def _first_of_each_split(files: list[InputFile], most: int | None) -> list[InputFile]:
    places: defaultdict[str | None, Iterator[int]] = defaultdict(itertools.count)
    return [file for file in files if most is None or next(places[file.split]) < most]


def _was_emptied(place: str, gone: Sequence[str]) -> bool:
    """Tell whether converted files left this place. A missing folder is more likely not mounted."""
    still_there = storage.is_remote(place) or storage.is_folder(place)
    return any(path == place or (still_there and storage.is_within(path, place)) for path in gone)


def _patterns(recipe: Recipe) -> list[tuple[str, str | None]]:
    names = (recipe.splits and recipe.splits.names) or []
    return [
        (path if split is None else path.replace("{split}", split), split)
        for path in recipe.source.path
        for split in (names if "{split}" in path else [None])
    ]


def _data_files(
    pattern: str, matches: Matches, recipe: Recipe, output: str | None
) -> tuple[list[InputFile], list[str]]:
    takes_anything = matches.kind == "folder" or posixpath.basename(pattern) in ("*", "**", "*.*")
    files, others = [], []
    for info in matches.files:
        key = info.path[len(matches.root) :].lstrip("/")
        if matches.kind != "file" and _is_output(info.path, key, matches.root, output):
            if format_by_name(key) and BOOKKEEPING not in key.split("/"):
                others.append(info.path)
            continue
        if matches.kind == "file" and len(recipe.source.path) == 1:
            is_data = True
        elif _NEVER_DATA.search(key) or key.endswith(_RECIPE_OR_CODE):
            is_data = False
        else:
            is_data = not takes_anything or _has_data_name(key, recipe)
        if is_data:
            files.append(InputFile(matches.root, key, Stamp(info.size, info.mtime_ns, info.etag)))
        else:
            others.append(info.path)
    return files, others


def _has_data_name(key: str, recipe: Recipe) -> bool:
    by_name = format_by_name(key)
    if recipe.source.format:
        return by_name in (None, recipe.source.format)
    return by_name is not None or recipe.source.loader is not None


def _is_output(path: str, key: str, root: str, output: str | None) -> bool:
    if BOOKKEEPING in key.split("/"):
        return True
    if output is None or not storage.is_within(path, output):
        return False
    if not storage.is_within(root, output):
        return True
    # The sources lie in the output folder, so only names tell them from what was written there.
    return ".tfrec" in key or (root == output and (key in TFDS_NAMES or key.startswith("dali/")))


def _add_once(found: dict[str, InputFile], file: InputFile) -> None:
    try:
        file.path.encode()
    except UnicodeEncodeError:
        raise ShardwrightError(f"{file.path!a}: the name is not valid UTF-8. Rename the file.") from None
    identity = file.path if storage.is_remote(file.path) else os.path.realpath(file.path)
    other = found.setdefault(identity, file)
    if other.split != file.split:
        raise ShardwrightError(
            f"{file.path}: it is matched for two splits, {other.split} and {file.split}. "
            "Make source.path tell them apart."
        )
    # Whatever the order of the inputs, the same spelling wins: the real path, below the highest root.
    found[identity] = min(other, file, key=lambda f: (f.path != identity, f.path, len(f.root)))


def _no_match(pattern: str, matches: Matches, others: list[str]) -> str:
    if matches.kind == "file":
        return f"{pattern}: there is no such file or folder."
    if not others:
        return f"{pattern}: " + (
            "the folder has no files." if matches.kind == "folder" else "no file matches."
        )
    return (
        f"{pattern}: none of its files has the name of a source file "
        f"({listed(map(posixpath.basename, others), 5)}). Name them with a glob, or set source.format."
    )
