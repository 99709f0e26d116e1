"""Finds the patterns that names show: splits, classes and partners in paths, and repeated groups in a file.

Paths are relative to one folder. A pattern is found from some of them, so a million cost little.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from transforms.checks.file_kinds import SPLIT_HINTS, SPLIT_WORDS, is_one_sample
from transforms.recipe.placeholders import SPLIT, compile_pattern, filled, placeholders_in

# Names of what a model predicts, the likeliest first.
_TARGET_NAMES = ("label", "labels", "y", "target", "targets")
MASK_NOUNS = ("mask", "masks", "seg", "segmentation")  # Of nothing but a mask.
MASK_NAMES = (*MASK_NOUNS, "annotation", "gt", "truth")
# Of a target that holds no classes.
PICTURE_TARGETS = ("output", "clean", "sharp", "hr", "highres", "hires", "denoised", "deblurred", "restored")
# These count only in a path.
_OUTPUT_NAMES = ("groundtruth", "annot", "manual", "trimap", "lbl", "msk", "contour", *PICTURE_TARGETS)
# In a path, the further ones stand beside a class's own name, as in class_0.
LABEL_NAMES = (*_TARGET_NAMES, "class", "classes", "cell_type", "celltype")
LABEL_COLUMNS = ("anomaly", "diagnosis", "outcome", "category", "category_id")  # Where no field has those.
ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|ids|uid|uuid|key|barcode|file_?name))$|[a-z]I[dD]$")

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"
_AFTER_SPLIT = "annot|(?:image|label|mask|set|data|dataset|split|file|list)s?"
# A word of its own, or joined as in Xtrain, trainY, trainset and MnistTrain, or numbered as in train01.
# nnU-Net has its test set in imagesTs, beside imagesTr.
_SPLIT_WORD = re.compile(
    rf"(?:{_START}|(?<={_START}[xy])|(?-i:(?<=[a-z])(?=[A-Z])))"
    rf"({'|'.join(SPLIT_WORDS)}|(?<=images|labels)(?-i:Ts))"
    rf"(?=(?:[xy]|{_AFTER_SPLIT})?(?![^\W\d_])|(?-i:[A-Z][a-z]))",
    re.IGNORECASE,
)
_MAY_NAME_A_SPLIT = re.compile("|".join(SPLIT_HINTS))  # Much faster to search for.
_TARGET_WORDS = "|".join(_TARGET_NAMES + MASK_NAMES + _OUTPUT_NAMES)
# The capital may start another word, as in labelsTr.
_TARGET_WORD = re.compile(rf"(?<![A-Za-z])(?i:({_TARGET_WORDS})s?)(?:(?![A-Za-z])|(?=[A-Z][a-z]))")
_TOKEN = re.compile(r"\{split\}|[^\W\d_]+|\d+|.", re.DOTALL)
_SUFFIX = re.compile(r"(\.[A-Za-z]\w{0,8})?(\.(gz|bz2|xz))?$")
_NUMBERS_AT_END = re.compile(r"([-_. ]?\d+)*$")
_NUMBER = re.compile(r"\d+")
_ROLE_WORD = re.compile(r"[A-Z]\d\d(?!\d)|[Tt]\d(?!\d)\w*|[^\W\d_]+")  # Also a band or scan, as B04 or t1.
_KEY_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+(?:\d+[a-z]*)?|\d+")
_PLURAL = re.compile(r"(image|img|label|mask|seg|annotation|target|input|output|frame|depth|map|photo)s$")
_MOST_PARTNERS, _MOST_LONE_PARTNERS = 40, 6  # The latter where there is no case, or only names to go by.
_MOST_FAMILIES, _MOST_TRIED = 12, 200
_MOST_LONE_CLASSES = 20  # Where each class is a single file. More are likelier to be names of samples.
_MOSTLY = 0.75
_PLACES, _NEIGHBOURS = 64, 8

_Item = TypeVar("_Item")


class SplitPattern(NamedTuple):
    pattern: str
    names: list[str]


class GroupPattern(NamedTuple):
    pattern: str
    groups: list[str]
    numbered: bool


def common_folder(paths: Sequence[str]) -> tuple[str, list[str]]:
    """Divide paths into the folder that holds them all, with its last slash, and the rest of each."""
    start = _shared_start([min(paths), max(paths)]).rfind("/") + 1
    return paths[0][:start], [path[start:] for path in paths]


def split_in(path: str) -> str | None:
    found = _MAY_NAME_A_SPLIT.search(path.lower()) and _SPLIT_WORD.search(path)
    return found[1] if found else None


def names_a_target(path: str) -> bool:
    return _TARGET_WORD.search(_SPLIT_WORD.sub("/", path)) is not None


def spread(paths: Sequence[_Item]) -> list[_Item]:
    """Pick runs of neighbours from all over the paths, or all of them if they are few."""
    step = max(_NEIGHBOURS, len(paths) // _PLACES)
    firsts = [*range(0, len(paths), step), max(0, len(paths) - _NEIGHBOURS)]
    places = dict.fromkeys(n for first in firsts for n in range(first, min(first + _NEIGHBOURS, len(paths))))
    return [paths[n] for n in places]


def by_split(paths: Sequence[str]) -> dict[str | None, list[str]]:
    """Group paths by their first split word or, if all have the same, as in dev1/test.csv, by their last."""
    groups = defaultdict(list)
    for path in paths:
        groups[split_in(path)].append(path)
    for shared in filter(None, list(groups)) if len(groups) == 1 else ():
        for path in groups.pop(shared):
            groups[_SPLIT_WORD.findall(path)[-1]].append(path)
    return dict(groups)


def split_pattern(groups: Mapping[str | None, Sequence[str]]) -> SplitPattern | None:
    """Find the pattern whose {split} sorts paths as `by_split` has. The rest may be one, as `data`."""
    if len(groups) < 2:
        return None
    names = [name for name in groups if name]
    marked = [found for name in names for found in map(_SPLIT_WORD.search, spread(groups[name])) if found]
    before = _alike([found.string[: found.start()] for found in marked], keep_end=True)
    after = _alike([found.string[found.end() :] for found in marked], keep_end=False)
    for end in (after, "".join(_TOKEN.findall(after)[:2]).rstrip("*") + "*"):
        pattern = f"{before}{{split}}{end}"
        splits = {name: groups[name] for name in names}
        if None in groups:
            found = _compiled(pattern).fullmatch(groups[None][0])
            if not found or not found[SPLIT].isalpha():
                continue
            splits[found[SPLIT]] = groups[None]
        spelt = {name: compile_pattern(pattern.replace("{split}", name), ()).fullmatch for name in splits}
        some = [path for paths in splits.values() for path in spread(paths)]
        are_apart = all(sum(bool(matches(path)) for matches in spelt.values()) == 1 for path in some)
        if are_apart and all(all(map(spelt[name], paths)) for name, paths in splits.items()):
            return SplitPattern(pattern, sorted(splits))
    return None


def partner_patterns(paths: Sequence[str]) -> dict[str, str]:
    """Find `source.files` where some files are named like the targets of others. The target comes last."""
    return next(filter(has_target, pairings(paths, targets_only=True)), {})


def has_target(patterns: Mapping[str, str]) -> bool:
    """Tell whether the names alone show partners: an input first, and its target last."""
    first, *_, last = patterns.values()
    return len(patterns) <= _MOST_LONE_PARTNERS and names_a_target(last) and not names_a_target(first)


def pairings(paths: Sequence[str], *, targets_only: bool = False) -> list[dict[str, str]]:
    """List each `source.files` under which most files match others one to one, the most complete first.

    Names alone do not make partners: cat/0.png and dog/0.png match too.
    """
    some, known = spread(paths), set(paths)
    has_splits = _with_split_placeholder(some) != some
    found: dict[tuple[str, ...], int] = {}
    for family in _families(some, targets_only=targets_only):
        # One split may be the only one with targets.
        forms = [_SPLIT_WORD.sub("{split}", path) for path in family] if has_splits else family
        for anchor in dict.fromkeys(case_patterns(list(dict.fromkeys(forms)))):
            cases = [match.groupdict() for match in map(_compiled(anchor).fullmatch, family) if match]
            # A case such as 0 may also stand for something else in a name, so a second one is tried.
            for values in cases[-1:] + cases[len(cases) // 2 :][:1]:
                like = itertools.islice(_like(paths, values), _MOST_TRIED)
                patterns = {
                    each
                    for each in like
                    if sum(filled(each, c) in known for c in cases) >= _MOSTLY * len(cases)
                }
                most = _MOST_PARTNERS if values.keys() - {SPLIT} else _MOST_LONE_PARTNERS
                if 2 <= len(ordered := tuple(sorted(patterns | {anchor}, key=_role))) <= most:
                    found[ordered] = found.get(ordered) or _paired(ordered, some, known)
    best = sorted(found, key=lambda patterns: (-found[patterns], len(patterns)))
    return [dict(zip(_keys(each), each, strict=True)) for each in best if 2 * found[each] >= len(some)]


def case_patterns(paths: Sequence[str]) -> list[str]:
    """Write paths of one depth as a pattern: with all of a name as {case}, and with only what differs."""
    forms = _with_split_placeholder(paths)
    is_even = len({form.count("/") for form in forms}) == 1
    return [_with_cases(forms, widest=widest) for widest in (True, False) if is_even]


def _families(paths: Sequence[str], *, targets_only: bool) -> Iterator[list[str]]:
    """Yield sets of paths that may have one role: alike in suffix, and in a word or a folder."""
    families = defaultdict(list)
    for path in paths:
        *folders, name = _SPLIT_WORD.sub("", path).split("/")
        words = _ROLE_WORD.findall(name.removesuffix(suffix := _name_suffix(name))) or [""]
        if (is_target := names_a_target(path)) or not targets_only:
            for trait in (None, ("first", words[0]), ("last", words[-1]), *enumerate(folders)):
                families[is_target, suffix, len(folders), trait].append(path)
    distinct = sorted(dict.fromkeys(map(tuple, families.values())), key=len, reverse=True)
    return (list(family) for family in distinct[:_MOST_FAMILIES] if len(family) < len(paths))


def _role(pattern: str) -> tuple[int, bool, bool, str]:
    """Return a key that sorts inputs before targets, and pictures before what describes them."""
    suffix = _name_suffix(pattern).lower()
    is_picture = is_one_sample(pattern) and suffix != ".cls"
    return len(_TARGET_WORD.findall(_SPLIT_WORD.sub("/", pattern))), not is_picture, suffix == ".png", pattern


def _paired(patterns: Sequence[str], some: Sequence[str], known: Collection[str]) -> int:
    """Count the paths whose partners all exist. A test split may lack its targets."""
    count, matchers = 0, [_compiled(pattern).fullmatch for pattern in patterns]
    for path in some:
        for values in (found.groupdict() for matches in matchers if (found := matches(path))):
            is_test = values.get(SPLIT, "").lower().startswith("test")
            if all(filled(each, values) in known for each in patterns[: -1 if is_test else None]):
                count += 1
                break
    return count


def class_patterns(paths: Sequence[str], name: str, *, files_are_samples: bool) -> list[str]:
    """Find patterns that give the placeholder `name` each file's class: its folder, or its name's start."""
    forms = [form.split("/") for form in _with_split_placeholder(paths)]
    if len(set(map(len, forms))) > 1 or any("=" in folder for form in forms for folder in form[:-1]):
        return []
    *folders, files = columns = [list(column) for column in zip(*forms, strict=True)]
    general = [_alike(column, keep_end=False) for column in columns]
    for level in reversed(range(len(folders))):
        classes = set(folders[level])
        are_numbered = len({_NUMBER.sub("", each) for each in classes}) == 1
        if len(classes) > 1 and (len(classes) < len(paths) if files_are_samples else not are_numbered):
            last = general[-1] if "{split}" in general[-1] else "*"
            return ["/".join([*general[:level], f"{{{name}}}", *general[level + 1 : -1], last])]
    ends = {file: _after_class(file) for file in files}
    classes = {file.removesuffix(end) for file, end in ends.items()}
    are_lone = len(classes) == len(paths)
    if len(classes) < 2 or not all(re.fullmatch(r"[^\W\d_][^{}]+", each) for each in classes):
        return []
    if are_lone and (files_are_samples or len(classes) > _MOST_LONE_CLASSES):
        return []
    by_end = {end: f"{{{name}}}{_any_numbers(end)}" for end in set(ends.values())}
    compiled = [compile_pattern(pattern, [name]) for pattern in set(by_end.values())]
    for file, end in ends.items():
        if {found[name] for each in compiled if (found := each.fullmatch(file))} != {file.removesuffix(end)}:
            return []
    return sorted({"/".join([*general[:-1], pattern]) for pattern in by_end.values()})


def group_pattern(names: Collection[str]) -> GroupPattern | None:
    """Find sibling groups that hold the same arrays, such as demo_0 and demo_1, among the arrays' names."""
    parts = [name.split("/") for name in names if "/" in name]
    for depth in range(1, max(map(len, parts), default=0)):
        members = defaultdict(set)
        for part in (part for part in parts if len(part) > depth):
            members["/".join(part[: depth - 1]), part[depth - 1]].add("/".join(part[depth:]))
        families = defaultdict(list)
        for (parent, group), arrays in members.items():
            families[parent, frozenset(arrays)].append(group)
        (parent, _), groups = max(families.items(), key=lambda family: len(family[1]))
        if len(groups) < 2 or all(_SPLIT_WORD.fullmatch(group) for group in groups):
            continue
        siblings = [group for other, group in members if other == parent]
        stems = {_NUMBER.sub("", group) for group in groups}
        stem = re.split(r"\d", groups[0])[0] if len(stems) == 1 else ""
        name = word if (word := stem.strip("-_. ").lower()).isidentifier() else "group"
        name = f"{name}_id" if name == SPLIT or any(name in part[depth:] for part in parts) else name
        groups = [group for group in siblings if _NUMBER.sub("", group) in stems]
        last = f"{{{name}}}" if len(groups) == len(siblings) else f"{stem}{{{name}}}"
        splits = {other for other, _ in members if _SPLIT_WORD.fullmatch(other)}
        if parent in splits and len(splits) > 1:
            alike = (f"{a}/{b}" for a, b in members if a in splits and _NUMBER.sub("", b) in stems)
            return GroupPattern(f"{{split}}/{last}", list(alike), len(stems) == 1)
        above = f"{parent}/" if parent else ""
        return GroupPattern(above + last, [above + group for group in groups], len(stems) == 1)
    return None


def _compiled(pattern: str) -> re.Pattern[str]:
    return compile_pattern(pattern, placeholders_in(pattern))


def _name_suffix(name: str) -> str:
    found = _SUFFIX.search(name)
    return found[0] if found else ""


def _shared_start(texts: Collection[str], step: int = 1) -> str:
    """Return the words, numbers and marks with which all texts start or, with a step of -1, end."""
    shared: list[str] | None = None
    for text in texts:
        tokens = _TOKEN.findall(text)[::step]
        if shared is None or tokens[: len(shared)] != shared:
            pairs = list(zip(tokens if shared is None else shared, tokens, strict=False))
            shared = tokens[: next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))]
        if not shared:
            break
    return "".join((shared or [])[::step])


def _alike(texts: Sequence[str], *, keep_end: bool) -> str:
    """Write a glob for pieces of paths. With `keep_end`, their last name is followed by a placeholder."""
    rows = [text.split("/") for text in set(texts)]
    if len(set(map(len, rows))) > 1:
        return "**/*" if keep_end else _alike([row[0] for row in rows], keep_end=False) + "/**"
    globs = []
    for column in map(set, zip(*rows, strict=True)):
        if len(column) == 1:
            globs.append(min(column))
            continue
        start = _shared_start(column)
        end = _shared_start([text[len(start) :] for text in column], -1)
        globs.append(f"{start.rstrip('0123456789')}*{end.lstrip('0123456789')}")
    return "/".join(globs)


def _with_split_placeholder(paths: Sequence[str]) -> list[str]:
    """Write {split} in each path, if all name a split and not all the same."""
    splits = set(map(split_in, paths))
    if None in splits or len(splits) < 2:
        return list(paths)
    return list(dict.fromkeys(_SPLIT_WORD.sub("{split}", path) for path in paths))


def _with_cases(forms: Sequence[str], *, widest: bool) -> str:
    """Put a placeholder where paths of one depth differ. The widest also takes what they start with."""
    names: dict[tuple[str, ...], str] = {}
    parts = []
    for column in reversed(list(zip(*(form.split("/") for form in forms), strict=True))):
        if len(set(column)) == 1:
            parts.append(column[0])
            continue
        start = _shared_start(column)
        start = "" if widest and not names_a_target(start) and "{split}" not in start else start
        end = _shared_start([text[len(start) :] for text in column], -1)
        values = tuple(text[len(start) : len(text) - len(end)] for text in column)
        name = names.setdefault(values, f"folder{len(names)}".removesuffix("1") if names else "case")
        parts.append(f"{start}{{{name}}}{end}")
    return "/".join(reversed(parts))


def _like(paths: Sequence[str], values: Mapping[str, str]) -> Iterator[str]:
    """Yield the pattern of each path that holds all these values, as words or numbers."""
    for text in values.values():
        paths = [path for path in paths if text in path]
    spelt = {
        name: re.compile(
            (r"(?<!\d)" if text[0].isdigit() else _START) + re.escape(text) + r"(?!\d)" * text[-1].isdigit()
        )
        for name, text in sorted(values.items(), key=lambda item: -len(item[1]))
        if name != SPLIT
    }
    for path in paths:
        pattern = _SPLIT_WORD.sub("{split}", path) if SPLIT in values else path
        for name, value in spelt.items():
            pattern = value.sub(f"{{{name}}}", pattern)
        if set(placeholders_in(pattern)) == set(values) and filled(pattern, values) == path:
            yield pattern


def _keys(patterns: Sequence[str]) -> list[str]:
    """Name each pattern by the word that sets it apart, in the singular, or else by its suffix."""
    stems = (re.sub(r"\{\w+\}", "/", pattern.removesuffix(_name_suffix(pattern))) for pattern in patterns)
    words = [[word.lower() for word in _KEY_WORD.findall(stem)] for stem in stems]
    targets = [_TARGET_WORD.findall(pattern) for pattern in patterns]
    keys: list[str] = []
    for pattern, own, target in zip(patterns, words, targets, strict=True):
        rivals = [other for other, t in zip(words, targets, strict=True) if not t or len(words) == 2]
        word = min(own, key=lambda word: sum(word in other for other in words), default="")
        if target and sum(map(bool, targets)) == 1:
            word = target[0].lower()
        elif not word or (not target and all(word in other for other in rivals if rivals[1:])):
            suffix = _name_suffix(pattern).lower()[1:].partition(".")[0]
            word = "image" if not keys and suffix not in ("wav", "flac") else suffix.replace("cls", "label")
        keys.append(f"image_{word}" if word.isdigit() else _PLURAL.sub(r"\1", word))
    return [key if key and keys.count(key) == 1 else f"{key or 'x'}{n}" for n, key in enumerate(keys)]


def _after_class(name: str) -> str:
    """Return the numbers and the suffix with which a file's name ends."""
    suffix = _name_suffix(name)
    numbers = _NUMBERS_AT_END.search(name.removesuffix(suffix))
    return (numbers[0] if numbers else "") + suffix


def _any_numbers(end: str) -> str:
    """Write a glob for such an ending. A placeholder would take the digits that no mark sets apart."""
    suffix = _name_suffix(end)
    numbers = re.sub(r"(?<=[-_. ])\d+", "*", end.removesuffix(suffix))
    return re.sub(r"\d", "[0-9]", numbers) + suffix
