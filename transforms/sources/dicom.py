"""Reads a DICOM file, or a folder with one series, as one sample. No tag is read out unless it is named."""

import logging
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import SourceError, listed
from shardwright.format.meaning import Axis, Meaning, Missing, Placement
from shardwright.io import storage
from transforms.sources.api import (
    ArraySource,
    Format,
    ReadOptions,
    check_claimed_size,
    decoding,
    import_extra,
)
from transforms.sources.common.streams import open_inflated

IMAGE, UNEVEN = "image", "image/uneven"
_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_FIRST_GROUPS = (b"\x02\0", b"\x08\0", b"\0\x08")  # Old files have no preamble, and start with a tag.
_SLICE_NAME = re.compile(r"(\.dcm|\.dicom|\.ima|\d)(\.gz)?$", re.IGNORECASE)
_GAP_TOLERANCE = 0.1  # Of the usual gap. Scanners round positions, and a lost slice doubles a gap.
_APART = "make each file a sample: end the path in `/{name}`, and write `source: {format: dicom}`"
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # NIfTI's directions, so that a mask can be compared.


class _Frame:
    """One slice: a file's image, or one frame of a file that has several."""

    def __init__(self, name: str, dataset: Any, number: int, pixels: np.ndarray) -> None:
        self.name, self.dataset, self.pixels = name, dataset, pixels
        own = dataset.get("PerFrameFunctionalGroupsSequence", [])[number : number + 1]
        groups = [*own, *dataset.get("SharedFunctionalGroupsSequence", [])]
        self._holders = [tag.value[0] for group in groups for tag in group if tag.VR == "SQ" and tag.value]

    def get(self, keyword: str, default: Any = None) -> Any:
        values = (holder.get(keyword) for holder in (*self._holders, self.dataset))
        return next((value for value in values if value not in (None, "")), default)

    @property
    def scaling(self) -> tuple[float, float]:
        slope = self.get("RescaleSlope", self.get("DoseGridScaling", 1))
        return float(slope), float(self.get("RescaleIntercept", 0))


def open_source(path: str, options: ReadOptions) -> ArraySource:
    from transforms.sources.common.memory import MemorySource

    is_folder = storage.is_folder(path)
    frames = _series(path) if is_folder else _frames(path)
    if not frames:
        raise SourceError("it holds no image. Put it in `source.leave_out`.")
    with decoding("DICOM image"):
        is_volume = is_folder or len(frames) > 1
        frames, doubt, placement = _ordered(frames) if is_volume else (frames, None, None)
        image, meaning = _image(frames, options.decode is not False)
        tags = {name: tag for name in options.wanted_names if (tag := _tag(frames, name)) is not None}
    axes = (Axis("slice"), Axis("row"), Axis("column"), Axis("channel", is_channels=True))[: image.ndim]
    image, axes = (image, axes) if is_volume else (image[0], axes[1:])
    source = MemorySource({IMAGE: image, UNEVEN: image, **tags})
    field = replace(source.fields[IMAGE], variable_shape=True, meaning=replace(meaning, axes=axes))
    source.fields = {
        name: replace(each, hidden=True, variable_shape=True) for name, each in source.fields.items()
    }
    source.fields[UNEVEN] = replace(field, hidden=True)
    source.fields[IMAGE] = replace(
        field,
        meaning=replace(field.meaning, placement=placement),
        ambiguity=doubt and f"{doubt}. To take its slices as they are, write `{IMAGE}: {{from: {UNEVEN}}}`.",
    )
    if meaning.decoding == "inverted":
        source.notices = ["it is MONOCHROME1, and was inverted, so that higher values are brighter."]
    return source


def _dataset(path: str, *, pixels: bool = True) -> Any:
    pydicom = import_extra("pydicom", "dicom")
    with open_inflated(path) as file:
        head = bytes(file.read_at(0, 132))
        if not head.endswith(b"DICM") and not head.startswith(_FIRST_GROUPS):
            raise ValueError("it does not start like one")
        dataset = pydicom.dcmread(
            pydicom.filebase.DicomBytesIO(file.readall()), stop_before_pixels=not pixels, force=True
        )
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little_endian = dataset.original_encoding
        variant = "" if is_implicit else ".1" if is_little_endian else ".2"
        dataset.file_meta.TransferSyntaxUID = f"1.2.840.10008.1.2{variant}"
    dataset.stored_size = file.size
    return dataset


def _frames(path: str) -> list[_Frame]:
    """Decode a file. One that is no image, such as a report or a DICOMDIR, has no frames."""
    with decoding("DICOM file"):
        dataset = _dataset(path)
        if not any(tag in dataset for tag in _PIXEL_TAGS):
            kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
            if "Rows" in dataset or not kind or not len(dataset) or "Image Storage" in kind.name:
                raise ValueError("it is cut short before its pixels")
            return []
        count = int(dataset.get("NumberOfFrames") or 1)
        bits = count * dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * dataset.BitsAllocated
        check_claimed_size(bits // 8, dataset.stored_size)
        pixels = _decoded(dataset)
        stack = pixels if pixels.ndim > 2 + (dataset.SamplesPerPixel > 1) else [pixels]
        for tag in _PIXEL_TAGS:
            dataset.pop(tag, None)
        return [_Frame(posixpath.basename(path), dataset, number, each) for number, each in enumerate(stack)]


def _decoded(dataset: Any) -> Any:
    logger = logging.getLogger("pydicom.pixels.decoders.base")  # It logs a traceback for each decoder tried.
    logger.addFilter(quiet := lambda record: False)
    try:
        return import_extra("pydicom.pixels", "dicom").pixel_array(dataset)
    except RuntimeError as error:  # Of compressed pixels. It does not tell damage from a missing decoder.
        raise SourceError(
            f"no installed decoder reads its pixels, which are {dataset.file_meta.TransferSyntaxUID.name}. "
            'Fetch it again or, if it is sound, add decoders with `pip install "pylibjpeg[all]"` (GPL).'
        ) from error
    finally:
        logger.removeFilter(quiet)


def _series(folder: str) -> list[_Frame]:
    frames: list[_Frame] = []
    for path in (file.path for file in storage.list_files(folder)):
        name = posixpath.basename(path)
        if not name.startswith(".") and (_SLICE_NAME.search(name) or _has_signature(path)):
            try:
                frames += _frames(path)
            except SourceError as error:
                raise SourceError(f"{name}: {error}") from error
            if frames and frames[0].get("SeriesInstanceUID") != frames[-1].get("SeriesInstanceUID"):
                raise SourceError(
                    f"{frames[0].name} and {name} belong to two series. Give each a folder, or {_APART}."
                )
    return frames


def _has_signature(path: str) -> bool:
    with storage.open_ranged(path) as file:
        return bytes(file.read_at(128, 4)) == b"DICM"


def _ordered(frames: list[_Frame]) -> tuple[list[_Frame], str | None, Placement | None]:
    """Sort slices along their normal. Also return why they may not be one volume, or where that lies."""
    positions, directions = (
        [f.get(f"Image{key}Patient") for f in frames] for key in ("Position", "Orientation")
    )
    is_one_file = all(frame.dataset is frames[0].dataset for frame in frames)
    if None in positions or None in directions or (is_one_file and frames[1:] and not frames[0]._holders):
        if is_one_file:  # A film's frames, or a dose grid's, are in order.
            return frames, None, None
        raise SourceError(f"its images have no positions. Give it slices that have one, or {_APART}.")
    places, planes = np.array(positions, float), np.array(directions, float)
    if (turned := np.abs(planes - planes[0]).max(axis=1) > 1e-3).any():
        raise SourceError(
            f"{frames[0].name} and {frames[turned.argmax()].name} are not parallel, as a scout view is not "
            f"to its scan. Move the odd one out, or {_APART}."
        )
    normal = np.cross(planes[0, :3], planes[0, 3:])
    order = np.lexsort(([int(frame.get("InstanceNumber", 0)) for frame in frames], places @ normal))
    frames, places = [frames[number] for number in order], places[order]
    gaps = np.diff(places @ normal)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) else 1.0
    if (odd := (gaps < 1e-4) | (np.abs(gaps - usual) > _GAP_TOLERANCE * usual)).any():
        at = int(odd.argmax())
        pair = f"the slices {frames[at].name} and {frames[at + 1].name}"
        if gaps[at] < 1e-4:
            return frames, f"{pair} lie in one place, so it holds a copy or several volumes", None
        return frames, f"{pair} are {gaps[at]:g} mm apart, and others {usual:g} mm, so one may be lost", None
    if not (spacing := frames[0].get("PixelSpacing")):
        return frames, None, None
    affine = np.eye(4)
    step = (places[-1] - places[0]) / len(gaps) if len(gaps) else normal
    affine[:3] = np.transpose(
        [step, planes[0, 3:] * float(spacing[0]), planes[0, :3] * float(spacing[1]), places[0]]
    )
    return frames, None, Placement(tuple(map(tuple, (_LPS_TO_RAS @ affine).tolist())))


def _image(frames: list[_Frame], decode: bool) -> tuple[np.ndarray, Meaning]:
    """Stack the slices, each rescaled by its own slope and intercept."""
    first, library = frames[0], import_extra("pydicom.pixels", "dicom")
    kinds = {(f.pixels.shape, f.get("PhotometricInterpretation")): f.name for f in frames}
    if len(kinds) > 1:
        raise SourceError(f"{listed(kinds.values())} differ in size or colours. Give each kind a folder.")
    kind, slices = first.get("PhotometricInterpretation"), [frame.pixels for frame in frames]
    if slices[0].ndim == 3:
        return np.stack(slices), Meaning(colours="RGB")
    if not decode:
        return np.stack(slices), Meaning(colours="inverted grey" if kind == "MONOCHROME1" else "L")
    if kind == "PALETTE COLOR":
        coloured = [library.apply_color_lut(frame.pixels, frame.dataset) for frame in frames]
        return np.stack(coloured), Meaning(colours="RGB", decoding="palette colours")
    units = "HU" if first.get("Modality") == "CT" else first.get("Units", first.get("DoseUnits"))
    inverts = kind == "MONOCHROME1" and not units and slices[0].dtype.kind != "f"  # Not a measured quantity.
    scalings = [frame.scaling for frame in frames]
    is_scaled = any(frame.get("RescaleSlope", frame.get("DoseGridScaling")) is not None for frame in frames)
    dtype = np.result_type(*{each.dtype for each in slices})
    if is_scaled:  # Whole numbers below 2**24 are exact in float32.
        is_small = dtype.itemsize <= 2 and all(s == 1 and i % 1 == 0 and abs(i) < 2**23 for s, i in scalings)
        dtype = np.dtype("float32" if is_small else "float64")

    def values(frame: _Frame, stored: np.ndarray) -> np.ndarray:
        if frame.dataset.get("ModalityLUTSequence"):
            stored = library.apply_modality_lut(stored, frame.dataset)
            top = 2 ** frame.dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1
            return top - stored if inverts else stored
        if inverts:
            stored = ~stored if stored.dtype.kind == "i" else 2 ** frame.get("BitsStored") - 1 - stored
        slope, intercept = frame.scaling
        return stored.astype(dtype) * slope + intercept if is_scaled else stored.astype(dtype)

    missing = None
    if isinstance(padding := first.get("PixelPaddingValue"), int) and len(set(scalings)) == 1:
        missing = Missing(tuple(values(first, np.array([padding]).astype(slices[0].dtype)).tolist()))
    colours = "inverted grey" if kind == "MONOCHROME1" and not inverts else "L"
    meaning = Meaning(units=units, missing=missing, colours=colours, decoding="inverted" if inverts else None)
    return np.stack([values(frame, frame.pixels) for frame in frames]), meaning


def _tag(frames: list[_Frame], name: str) -> Any:
    """Return the value of a tag such as `@Modality`, or a list with each slice's if they differ."""
    if (
        not name.startswith("@")
        or import_extra("pydicom.datadict", "dicom").tag_for_keyword(name[1:]) is None
    ):
        return None
    values = [_plain(frame.get(name[1:])) for frame in frames]
    if any(value != values[0] for value in values):
        return values
    return None if values[0] is None else np.array(values[0])


def _plain(value: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item) for item in value]
    if hasattr(value, "file_meta") or hasattr(value, "iterall"):
        raise SourceError("a tag that the recipe names is a sequence. Read it in `source.loader`.")
    kind = next((kind for kind in (int, float, bytes) if isinstance(value, kind)), str)
    return None if value is None else kind(value)


def _is_series(paths: Sequence[str]) -> bool:
    """True if a folder's first image is a slice with a position, and so neither a radiograph nor a film."""
    try:
        with decoding("DICOM file"):
            for path in paths:
                if "Rows" in (dataset := _dataset(path, pixels=False)):
                    return "ImagePositionPatient" in dataset and int(dataset.get("NumberOfFrames") or 1) == 1
    except SourceError:  # Opening the folder names the damaged file.
        return True
    return False


FORMAT = Format(
    open=open_source,
    suffixes=(".dcm", ".dicom", ".ima"),
    signatures=(b"DICM",),
    offsets=(128,),
    one_sample=True,
    secondary=True,
    holds_gil=True,
    has_personal_data=True,
    is_series=_is_series,
)
