"""Serves the variables of a store that follows netCDF's data model, as Zarr and netCDF-3 do."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis, Labels
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import ArraySource, Field, Slices
from transforms.sources.common.members import sliced_column
from transforms.sources.common.memory import MemorySource
from transforms.sources.common.streams import InflatedFile
from transforms.sources.conventions import netcdf


@dataclass(frozen=True)
class Variable:
    """An array as it is stored."""

    field: Field
    read: Callable[[Slices], np.ndarray]
    dimensions: tuple[str | None, ...] = ()  # A name for each axis, or none at all.
    has_default_fill: bool = False  # netCDF's own fill value stands in for `_FillValue`.


class Variables(ArraySource):
    """Unpacks variables, labels their axes with the coordinates, and adds attributes as hidden fields.

    Args:
        variables: By their paths in the store.
        attributes: Those of each variable and group, by its path. The root's is "".
        decode: As `source.decode`.
        file: The one file that holds them, if there is one. It is closed with this source.
    """

    def __init__(
        self,
        variables: Mapping[str, Variable],
        attributes: Mapping[str, Mapping[str, Any]],
        decode: bool | None,
        file: RangedFile | None = None,
    ) -> None:
        self._file = file
        self.fields: dict[str, Field] = {}
        self._variables = dict(variables)
        self._unpackings: dict[str, Callable[[np.ndarray], np.ndarray] | None] = {}
        self._attributes = {owner: _flat(own) for owner, own in attributes.items()}
        self._axes: dict[tuple[str, str], Axis] = {}
        texts = [str(own.get(key, "")) for own in attributes.values() for key in netcdf.NAMING_AUXILIARIES]
        auxiliaries = set(" ".join(texts).split())
        for name, variable in variables.items():
            own, short = self._attributes.get(name, {}), posixpath.basename(name)
            field, self._unpackings[name] = netcdf.variable(
                variable.field, own, decode, variable.has_default_fill
            )
            is_coordinate = variable.dimensions == (short,)
            field = replace(field, hidden=field.hidden or is_coordinate, is_auxiliary=short in auxiliaries)
            self.fields[name] = field
            if times := netcdf.as_datetimes(field, self._unpackings[name], own):
                other = f"{name}/datetime"
                self._variables[other], (self.fields[other], self._unpackings[other]) = variable, times
        for name, field in self.fields.items():
            if dimensions := self._variables[name].dimensions:
                group = posixpath.dirname(name if name in variables else posixpath.dirname(name))
                axes = tuple(self._axis(group, each) if each else Axis() for each in dimensions)
                self.fields[name] = replace(field, meaning=replace(field.meaning, axes=axes))
        self._settings = MemorySource(
            {
                f"{owner}@{key}": value if isinstance(value, np.ndarray) else _as_array(value)
                for owner, own in attributes.items()
                for key, value in own.items()
                if value is not None and not isinstance(value, dict)
            }
        )
        for name, field in self._settings.fields.items():
            self.fields.setdefault(name, replace(field, hidden=True))

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {
            name: sliced_column(name, self._values(name, slices), slices)
            if name in self._variables
            else self._settings.read({name: dtype}, slices)[name]
            for name, dtype in dtypes.items()
        }

    def opener(self) -> Callable[[], ArraySource] | None:
        return None if isinstance(self._file, InflatedFile) else self.open_again

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _values(self, name: str, slices: Slices) -> np.ndarray:
        stored, unpack = np.asarray(self._variables[name].read(slices)), self._unpackings[name]
        if not unpack:
            return stored
        native = np.ascontiguousarray(stored, stored.dtype.newbyteorder("="))
        return unpack(native).reshape(stored.shape)

    def _axis(self, group: str, dimension: str) -> Axis:
        """Describe a dimension by its coordinate, which is in the group or in the nearest one above it."""
        if (group, dimension) not in self._axes:
            name = posixpath.join(group, dimension)
            found = name in self._variables and self._variables[name].dimensions == (dimension,)
            if group and not found:
                return self._axis(posixpath.dirname(group), dimension)
            is_channels = netcdf.is_channels(dimension) or "positive" in self._attributes.get(name, {})
            self._axes[group, dimension] = Axis(dimension, self._labels(name) if found else None, is_channels)
        return self._axes[group, dimension]

    def _labels(self, name: str) -> Labels | None:
        name = f"{name}/datetime" if f"{name}/datetime" in self.fields else name
        field = self.fields[name]
        if field.problem or not 0 < (length := field.shape[0] or 0) <= netcdf.MOST_LABELS:
            return None
        try:
            values = self._values(name, (slice(0, length),))
        except SourceError:  # Whoever uses the coordinate itself is told.
            return None
        return netcdf.coordinates(values, field)


def _flat(attributes: Mapping[str, Any]) -> netcdf.Attributes:
    """Keep the attributes that netCDF's conventions use: text as it is, and numbers as a flat array."""
    found: dict[str, str | np.ndarray] = {}
    for name in attributes.keys() & {*netcdf.ATTRIBUTES, "positive"}:
        value = attributes[name]
        if isinstance(value, str):
            found[name] = value
        elif (numbers := np.ravel(value)).dtype.kind in "biuf":
            found[name] = numbers.astype(numbers.dtype.newbyteorder("="))
    return found


def _as_array(value: Any) -> np.ndarray:
    """Wrap a Python value, so that a list becomes one array with its items' own type."""
    array = np.empty((), object)
    array[()] = value
    return array
