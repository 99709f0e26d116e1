"""Serves the arrays of a file that a library decodes whole, and guards such a decoding."""

import functools
import threading
from collections.abc import Callable, Mapping

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.sources.api import ArraySource, Field, Slices, check_claimed_size, decoding, import_extra
from transforms.sources.common.memory import cut

__all__ = ["DecodedSource", "check_claimed_size", "decoding", "import_extra"]

# A file up to this size is decoded again where it is needed. A larger one is spilled, and read in parts.
DECODED_AGAIN_BYTES = 4 << 20


class DecodedSource(ArraySource):
    """Holds one sample, whose arrays `decode` makes when they are first needed."""

    one_sample = True

    def __init__(
        self,
        fields: Mapping[str, Field],
        decode: Callable[[], Mapping[str, np.ndarray]],
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.fields = fields
        self._decode = decode
        self._arrays = arrays
        self._lock = threading.Lock()

    def read(self, dtypes: Mapping[str, str], box: Slices) -> dict[str, Column]:
        arrays = self._decoded()
        return {name: cut(arrays[name], box, name) for name in dtypes}

    def opener(self) -> Callable[[], ArraySource] | None:
        if sum(field.nbytes for field in self.fields.values()) > DECODED_AGAIN_BYTES:
            return None
        return functools.partial(DecodedSource, self.fields, self._decode)

    def verify(self, names: list[str]) -> None:
        self._decoded()

    def _decoded(self) -> Mapping[str, np.ndarray]:
        with self._lock:
            if self._arrays is None:
                arrays = self._decode()
                for name, array in arrays.items():
                    field = self.fields[name]
                    if (array.shape, array.dtype.name) != (field.shape, field.dtype):
                        raise SourceError(
                            f"its header promises {field.dtype} {field.shape}, and it holds "
                            f"{array.dtype.name} {array.shape}. Fetch it again."
                        )
                self._arrays = arrays
            return self._arrays
