"""Serves the arrays of a file that a library decodes whole, and guards such a decoding."""

import contextlib
import errno
import functools
import importlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from transforms import limits
from transforms.sources.base import Box, Field, Source
from transforms.sources.common.memory import cut

# A file up to this size is decoded again where it is needed. A larger one is spilled, and read in parts.
DECODED_AGAIN_BYTES = 4 << 20


class DecodedSource(Source):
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

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        arrays = self._decoded()
        return {name: cut(arrays[name], box, name) for name in dtypes}

    def opener(self) -> Callable[[], Source] | None:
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


def check_claimed_size(nbytes: int, file_size: int) -> None:
    """Refuse, before anything is decoded, a file that claims to hold far more than its size suggests."""
    if nbytes > (most := limits.most_expanded(file_size)):
        raise SourceError(
            f"it claims to hold {nbytes:,} bytes, and the limit for a file of its size is {most:,}. "
            "If it is not damaged, save it uncompressed or in several files."
        )


def import_extra(module: str, extra: str) -> Any:
    """Import an optional library. Its absence fails the run, since no file is at fault."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ShardwrightError(
            f"the format {extra} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'Install it with `pip install ".[{extra}]"`.'
        ) from error


@contextlib.contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Report whatever a library raises about a file's content. Each has many types of error for damage."""
    try:
        yield
    except (ShardwrightError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # The storage failed, not the file.
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise SourceError(f"it is not a sound {kind} ({cause}). Fetch it again, or remove it.") from error
