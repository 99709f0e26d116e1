"""Boxes of a C-order array that lies uncompressed in a file."""

import math

import numpy as np

from shardwright.ranged_file import RangedFile
from transforms.sources.base import Box

# Runs shorter than this cost more in calls than the bytes between them cost in copying.
_SHORT_RUN = 16 << 10
_WINDOW = 4 << 20


def read_box(file: RangedFile, offset: int, dtype: np.dtype, shape: tuple[int, ...], box: Box) -> np.ndarray:
    """`array[box]`, read straight into the result where the runs of adjacent bytes are long enough."""
    box = (*box, *(slice(0, length) for length in shape[len(box) :]))
    result = np.empty([axis.stop - axis.start for axis in box], dtype)
    if result.nbytes:
        _fill(file, offset, shape, box, result)
    return result


def _fill(file: RangedFile, offset: int, shape: tuple[int, ...], box: Box, result: np.ndarray) -> None:
    strides = [math.prod(shape[axis + 1 :]) * result.itemsize for axis in range(len(shape))]
    last_cut = max((axis for axis in range(len(shape)) if result.shape[axis] != shape[axis]), default=0)
    runs = result.reshape(-1).view(np.uint8).reshape(math.prod(result.shape[:last_cut]), -1)
    if runs.shape[1] >= _SHORT_RUN or len(runs) == 1:
        starts = np.array(offset + (box[last_cut].start * strides[last_cut] if box else 0))
        for axis, stride in zip(box[:last_cut], strides, strict=False):
            starts = starts[..., None] + np.arange(axis.start, axis.stop) * stride
        file.gather(list(zip(starts.reshape(-1).tolist(), runs, strict=True)))
    elif strides[0] > _WINDOW or result[0].nbytes * 4 < strides[0] > _SHORT_RUN:
        for row, target in enumerate(result, box[0].start):
            _fill(file, offset + row * strides[0], shape[1:], box[1:], target)
    else:
        step = _WINDOW // strides[0]
        for first in range(0, len(result), step):
            target = result[first : first + step]
            rows = slice(box[0].start + first, box[0].start + first + len(target))
            target[...] = read_box(file, offset, result.dtype, shape, (rows,))[(slice(None), *box[1:])]
