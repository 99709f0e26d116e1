"""Joining the samples of consecutive small files, so that one block spans many files."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from shardwright.example.schema import Missing
from transforms.core.context import Job
from transforms.core.errors import BadFile, BadFileError, catch_file_errors
from transforms.core.identity import Identities
from transforms.core.pickling import Stored
from transforms.explode.equal_files import identity_of
from transforms.explode.file_reader import FileSamples, SampleBatch
from transforms.explode.grid import Grid, fits_a_block
from transforms.explode.label import Evidence, evidence_of
from transforms.explode.layout import SampleLayout, layout_of, note_edges
from transforms.explode.meanings import FilesByMeaning, check_decoding
from transforms.read.batch import SourceBatch
from transforms.read.features import ChosenFields
from transforms.read.open_file import Notes, SourceRef

_Layouts = list[tuple[SampleLayout, Hashable]]  # Each with its `_kind`.
_known_layouts: WeakKeyDictionary[ChosenFields, tuple[Job, _Layouts]] = WeakKeyDictionary()


@dataclass
class LaidOutFiles:
    """Consecutive files in brief: all that the stage which sees every file needs of them."""

    numbers: list[int] = field(default_factory=list)  # Of the files that are not bad.
    batches: list[SampleBatch] = field(default_factory=list)
    one_hot: Counter[Evidence] = field(default_factory=Counter)
    notes: Notes = field(default_factory=Notes)
    identities: Identities | None = None
    meanings: FilesByMeaning = field(default_factory=dict)
    nodata: set[tuple[str, Missing]] = field(default_factory=set)  # Each with its feature's name.


def lay_out(sources: SourceBatch, job: Job) -> Iterator[LaidOutFiles | BadFile]:
    """Lay samples over each file, and join neighbours that are small and alike."""
    result = LaidOutFiles()
    pending = _PendingBatch(job, result.batches)
    identities = []
    for source in sources:
        try:
            with catch_file_errors(source.file, job):
                layouts = _layouts_of(source, job)
                for layout, _ in layouts:
                    if evidence := evidence_of(FileSamples(source.file, source.opener, layout), job.recipe):
                        result.one_hot[evidence] += 1
        except BadFileError as error:
            if not job.collects_bad_files:
                raise
            yield error.bad_file
            continue
        result.numbers.append(source.file.number)
        samples = sum(layout.grid.count for layout, _ in layouts)
        identities.append(identity_of(source.entry, source.file, job.recipe, source.file.number, samples))
        if source.notes:
            result.notes.add(source.notes)
        for layout, kind in layouts:
            note_edges(result.notes, layout, source.file)
            for named in layout.meanings.items() if layout.grid.count else ():
                result.meanings.setdefault(named, (source.file.path, []))[1].append(source.file.number)
            if layout.nodata.own:
                result.nodata.update(layout.nodata.stored)
            pending.add(source, layout, kind)
    pending.finish()
    if identities:
        result.identities = Identities.of(identities, job.scratch, str(result.numbers[0]))
    yield result


def _layouts_of(source: SourceRef, job: Job) -> _Layouts:
    """Lay out each split of a file, or take the layouts of an earlier file with equal fields."""
    chosen = source.chosen
    if (known := _known_layouts.get(chosen)) and known[0] is job:
        return known[1]
    check_decoding(chosen.fields, job)
    layouts = [layout_of(each, source, job.recipe) for each in chosen.selections]
    found = [(layout, _kind(layout, len(layouts))) for layout in layouts]
    if not any(each.within for each in chosen.selections):
        _known_layouts[chosen] = job, found
    return found


def _kind(layout: SampleLayout, splits_in_file: int) -> Hashable:
    """Return what files must share for their columns to be joined, or None if this one stays alone."""
    selection, grid = layout.selection, layout.grid
    if splits_in_file > 1 or not 0 < grid.count <= grid.block_end(0):
        return None
    fields = [
        (name, f.dtype, f.candidate_dtypes, len(f.shape), bool(grid.tile) and f.optional)
        for name, f in layout.fields.items()
    ]
    return repr((replace(selection, lengths=()), layout.types, fields, layout.tiled))


class _PendingBatch:
    """Collects files for as long as they are alike and fit one block, and then adds them to `batches`."""

    def __init__(self, job: Job, batches: list[SampleBatch]) -> None:
        self._job, self._batches = job, batches
        self._kind: Hashable = None
        self._files: list[FileSamples] = []
        self._contents: list[str] = []
        self._samples = self._bytes = 0

    def add(self, source: SourceRef, layout: SampleLayout, kind: Hashable) -> None:
        count, size = layout.grid.count, _bytes_of(source, layout)
        if kind is None or kind != self._kind or not fits_a_block(self._samples + count, self._bytes + size):
            self.finish()
        self._kind = kind
        self._files.append(FileSamples(source.file, source.opener, layout))
        self._contents.append(source.content)
        self._samples += count
        self._bytes += size

    def finish(self) -> None:
        files, contents, samples, size = self._files, self._contents, self._samples, self._bytes
        self._files, self._contents, self._samples, self._bytes = [], [], 0, 0
        if not files:
            return
        numbers = np.array([each.file.number for each in files])
        bounds = np.array([0, *itertools.accumulate(each.layout.grid.count for each in files)], object)
        layout = files[0].layout
        if files[1:]:
            grid = Grid((samples,), (samples,), step=samples, period=samples)
            layout = replace(layout, grid=grid, sample_bytes=max(1, size // samples))
        content = xxhash.xxh3_128_hexdigest(repr(contents).encode())
        stored = Stored.of(files, self._job.scratch, f"{numbers[0]}.samples")
        bounds = bounds.clip(max=2**62).astype(np.int64)  # A count past that is refused later, by its size.
        path = files[0].file.path
        self._batches.append(SampleBatch(stored, numbers, numbers, bounds, layout, path, content))


def _bytes_of(source: SourceRef, layout: SampleLayout) -> int:
    """Size a file's samples. A file of one sample shares its layout with others of any size."""
    if layout.grid.count > 1 or layout.grid.tile:
        return layout.grid.count * layout.sample_bytes
    if not layout.selection.derivation:
        return source.nbytes
    return source.nbytes + max(0, layout.sample_bytes - sum(field.nbytes for field in layout.fields.values()))
