"""Reads sound files with libsndfile. A file is one sample: `audio`, as frames by channels."""

import io
import re
from dataclasses import replace

import numpy as np

from shardwright.errors import SourceError
from shardwright.format.meaning import Axis, Meaning
from transforms.sources.api import (
    ArraySource,
    Format,
    ReadOptions,
    check_claimed_size,
    decoding,
    import_extra,
)
from transforms.sources.common.streams import open_inflated

SAMPLE_RATE = "@sample_rate"
_PAST_FLOAT32 = ("PCM_32", "ALAC_32", "DOUBLE")
_BLOCK_FRAMES = 1 << 18
# libsndfile reads what there is of a file that is cut short, and says so only in its log.
_SIZES = re.compile(r"^ *(?:data|SSND|riff|Riff size|Data Size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_SPHERE_FRAMES = re.compile(rb"NIST_1A.{0,1024}?sample_count -i (\d+)", re.DOTALL)  # Not even in the log.
_NO_END = re.compile(r"lacks an end-of-stream bit|ended unexpectedly")
_UNKNOWN_SIZES = range(0x7FFF0000, 2**32)  # What writers to a pipe state.
_OGG_START = b"OggS\0\x02"
_MP3_LENGTH = re.compile(rb"\xff.{3}.{0,34}?(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
_MP3_BITRATE_RANGE = 20  # The highest bit rate that a frame may have, over the lowest.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    from transforms.sources.common.memory import MemorySource

    with decoding("audio file"), open_inflated(path) as file:
        samples, rate = _decoded(file.readall(), file.size)
    source = MemorySource({"audio": samples, SAMPLE_RATE: np.array(rate, np.int64)})
    # Files of different rates then conflict, unless each sample is stored with its own.
    units = None if SAMPLE_RATE in options.wanted_names else f"amplitude at {rate} Hz"
    meaning = Meaning((Axis("time"), Axis("channel", is_channels=True)), units)
    source.fields["audio"] = replace(source.fields["audio"], variable_shape=True, meaning=meaning)
    source.fields[SAMPLE_RATE] = replace(source.fields[SAMPLE_RATE], hidden=True)
    return source


def _decoded(data: bytes, stored_size: int) -> tuple[np.ndarray, int]:
    soundfile = import_extra("soundfile", "audio")
    if data.startswith(_OGG_START) and data.count(_OGG_START) > 1:
        raise SourceError("it holds several Ogg streams, and only one can be read. Save each as a file.")
    data, states_length = _mp3(data)
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            dtype = "float64" if file.subtype in _PAST_FLOAT32 else "float32"
            blocks = [file.read(_BLOCK_FRAMES, dtype, always_2d=True)]
            while len(blocks[-1]) == _BLOCK_FRAMES:
                check_claimed_size(len(blocks) * blocks[0].nbytes, stored_size)
                blocks.append(file.read(_BLOCK_FRAMES, dtype, always_2d=True))
            log, frames, rate = file.extra_info, file.frames, file.samplerate
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string or "its sound cannot be decoded") from error
    samples = np.concatenate(blocks)
    sizes = [(int(stated), int(found)) for stated, found in _SIZES.findall(log)]
    if sphere := _SPHERE_FRAMES.match(data):
        sizes.append((int(sphere[1]), len(samples)))
    is_short = any(found < stated and stated not in _UNKNOWN_SIZES for stated, found in sizes)
    if is_short or _NO_END.search(log) or (states_length and len(samples) < frames < 2**62):
        raise ValueError(f"it is cut short after {len(samples):,} frames")
    if not len(samples):
        raise ValueError("it has no frames")
    return samples, rate


def _mp3(data: bytes) -> tuple[bytes, bool]:
    """Prepare an MP3 to be decoded to its end, and tell whether the file states its true length.

    Without a Xing header libsndfile stops at an estimate, which it makes from the first frame's bit rate
    and the file's size. An empty ID3 tag in front raises that estimate past any true length.
    """
    start = 0
    while data.startswith(b"ID3", start):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(data[start + 6 : start + 10][::-1]))
    if not re.match(rb"\0*\xff[\xe0-\xff]", data[start : start + 4096]):
        return data, True
    frames = data[start:].lstrip(b"\0")
    if header := _MP3_LENGTH.match(frames):
        rest = frames[int.from_bytes(header[1]) :]
        if re.match(rb"(TAG.{125})?(ID3|\xff[\xe0-\xff])", rest, re.DOTALL):
            raise SourceError("it is several MP3 files in one, and only one can be read. Save each apart.")
        return data, True
    size = min(len(frames) * _MP3_BITRATE_RANGE, 2**28 - 1)
    tag = b"ID3\x03\0\0" + bytes(size >> 7 * place & 127 for place in (3, 2, 1, 0))
    return tag + bytes(size) + frames, False


FORMAT = Format(
    open=open_source,
    suffixes=(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".sph"),
    signatures=(b"fLaC\0", b"OggS\0"),
    recognises=lambda path, head: head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:12] == b"WAVE",
    one_sample=True,
    secondary=True,
)
