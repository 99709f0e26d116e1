"""The loader for MLPF's event files."""

import functools
from collections import Counter
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from shardwright.errors import SourceError, listed
from transforms.sources.pickle.unpickler import load_pickle

_ELEMENT_FIELDS = (
    *("typ", "pt", "eta", "phi", "e", "layer", "depth", "charge", "trajpoint"),
    *("eta_ecal", "phi_ecal", "eta_hcal", "phi_hcal", "muon_dt_hits", "muon_csc_hits"),
)
_TARGET_FIELDS = ("typ", "eta", "phi", "e", "charge")
_ELEMENT_TYPES = np.arange(12)
_PARTICLE_IDS = np.array([0, 1, 2, 11, 13, 22, 130, 211])
_LARGEST_VALUE = 10_000
_MOST_ROWS = 5_000

_DROPPED = "rows dropped for typ 2 or 3"
_CUT = f"rows cut beyond the first {_MOST_ROWS:,}"
_ZEROED = f"values zeroed for being NaN or beyond {_LARGEST_VALUE:,}"


def load(path: str, target: str = "cand") -> Generator[dict[str, np.ndarray], None, Counter[str]]:
    """Yields `X` and `y` of each event, and returns counts of what was dropped, cut and zeroed."""
    events = load_pickle(path)
    if not isinstance(events, list | tuple):
        raise SourceError(f"it holds {type(events).__name__}, and a list of events is expected.")
    counts = Counter(dict.fromkeys([_DROPPED, _CUT, _ZEROED], 0))
    for number, event in enumerate(events):
        try:
            yield _sample(event, f"y{target}", counts)
        except SourceError as error:
            raise SourceError(f"event {number}: {error}") from None
    return counts


def _sample(event: Any, target: str, counts: Counter[str]) -> dict[str, np.ndarray]:
    elements, particles = _matrix(event, "Xelem", _ELEMENT_FIELDS), _matrix(event, target, _TARGET_FIELDS)
    if len(elements) != len(particles):
        raise SourceError(f"Xelem has {len(elements)} rows and {target} has {len(particles)}.")
    types = np.ascontiguousarray(elements[:, 0])
    rows = np.flatnonzero((types != 2) & (types != 3))
    kept = rows[:_MOST_ROWS]
    counts[_DROPPED] += len(elements) - len(rows)
    counts[_CUT] += len(rows) - len(kept)
    sample = {"X": elements.take(kept, axis=0), "y": particles.take(kept, axis=0)}
    sample["X"][:, 0] = _positions(types.take(rows), _ELEMENT_TYPES, "Xelem.typ", rows)[:_MOST_ROWS]
    ids = np.abs(particles[:, 0]).take(rows)
    sample["y"][:, 0] = _positions(ids, _PARTICLE_IDS, f"abs({target}.typ)", rows)[:_MOST_ROWS]
    for name, values in sample.items():
        wild = np.flatnonzero(~(np.abs(values) <= _LARGEST_VALUE))
        values.flat[wild] = 0
        counts[_ZEROED] += len(wild)
        sample[name] = values.astype(np.float32, copy=False)
    return sample


def _matrix(event: Any, name: str, fields: tuple[str, ...]) -> np.ndarray:
    """One column for each field: a view of the records where their layout allows it."""
    records = event.get(name) if isinstance(event, Mapping) else None
    if not isinstance(records, np.ndarray) or records.ndim != 1 or not records.dtype.names:
        raise SourceError(f"it has no record array '{name}'. An event is a dict with Xelem, ycand and ygen.")
    if lacking := [field for field in fields if field not in records.dtype.names]:
        raise SourceError(f"{name} lacks the fields {listed(lacking)}.")
    if records.dtype == _packed(fields):
        return np.ascontiguousarray(records).view(np.float32).reshape(len(records), len(fields))
    return np.stack([records[field] for field in fields], axis=1)


@functools.cache
def _packed(fields: tuple[str, ...]) -> np.dtype:
    return np.dtype([(field, np.float32) for field in fields])


def _positions(values: np.ndarray, known: np.ndarray, name: str, rows: np.ndarray) -> np.ndarray:
    """The place of each value in `known`, by a table, which is several times as fast as a search."""
    table = np.zeros(known[-1] + 1, np.intp)
    table[known] = np.arange(len(known))
    with np.errstate(invalid="ignore"):
        positions = table.take(values.astype(np.intp), mode="clip")
    if (unknown := known.take(positions) != values).any():
        first = unknown.argmax()
        raise SourceError(
            f"{name} is {values[first]:g} in row {rows[first]}, which is none of {listed(known)}. "
            "Correct the file, or set it aside with --skip-bad."
        )
    return positions
