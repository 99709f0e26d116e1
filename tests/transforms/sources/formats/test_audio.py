import numpy as np
import pytest
import soundfile

from shardwright.errors import ShardwrightError, SourceError
from tests.helpers import values
from tests.transforms.sources.formats.writers import cut, read, save_sound

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (20000, 2))
KINDS = [
    ("WAV", "PCM_16", "wav"),
    ("WAV", "PCM_32", "wav"),
    ("WAV", "FLOAT", "wav"),
    ("WAV", "DOUBLE", "wav"),
    ("RF64", "PCM_24", "wav"),
    ("AIFF", "PCM_16", "aiff"),
    ("AU", "PCM_16", "au"),
    ("NIST", "PCM_16", "WAV"),
    ("FLAC", "PCM_24", "flac"),
    ("OGG", "VORBIS", "ogg"),
    ("OGG", "OPUS", "opus"),
    ("MP3", "MPEG_LAYER_III", "mp3"),
]


@pytest.mark.parametrize(("format", "subtype", "suffix"), KINDS)
def test_no_bit_is_lost_and_no_cut_is_missed(tmp_path, format, subtype, suffix):
    path = save_sound(tmp_path / f"a.{suffix}", NOISE, 8000, subtype, format=format)
    fields, found = read(path)
    assert fields["audio"].dtype == ("float64" if subtype in ("PCM_32", "DOUBLE") else "float32")
    is_lossy = format in ("OGG", "MP3")
    np.testing.assert_allclose(found["audio"], soundfile.read(path)[0], rtol=0, atol=1e-6 * is_lossy)
    with pytest.raises(SourceError, match="not a sound audio file"):
        read(cut(path, path.stat().st_size * 3 // 4))


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    data = save_sound(tmp_path / "a.wav", NOISE, subtype="PCM_16").read_bytes()
    (tmp_path / "a.wav").write_bytes(data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:])
    assert len(read(tmp_path / "a.wav")[1]["audio"]) == len(NOISE)


@pytest.mark.parametrize("step", [1, -1])
def test_an_mp3_whose_length_is_only_estimated_is_read_to_its_end(tmp_path, step):
    sound = np.concatenate([NOISE[:, 0], np.zeros(50000)])[::step]
    data = save_sound(path := tmp_path / "a.mp3", sound, 44100, None).read_bytes()
    path.write_bytes(data[data.index(data[:2], 200) :])  # Without the frame that states the length.
    assert abs(soundfile.info(path).frames - len(sound)) > 10000
    assert 0 <= len(read(path)[1]["audio"]) - len(sound) < 3 * 1152  # The encoder's padding stays.


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_joined_files_are_refused(tmp_path, name):
    path = save_sound(tmp_path / name, NOISE, subtype=None)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(SourceError, match="several"):
        read(path)


def test_rates_that_differ_stop_the_run_unless_they_are_stored(tmp_path, run):
    for rate in (8000, 16000):
        save_sound(tmp_path / f"{rate}.wav", NOISE[: rate // 1000], rate)
    with pytest.raises(ShardwrightError, match="16000 Hz"):
        run(f"{tmp_path}/*.wav")
    dataset = run(f"{tmp_path}/*.wav", features={"audio": {}, "rate": {"from": "@sample_rate"}})
    assert sorted(zip(values(dataset, "rate"), map(len, values(dataset, "audio")), strict=True)) == [
        (8000, 8),
        (16000, 16),
    ]


def test_an_rf64_file_with_a_wrong_count_of_frames_is_whole(tmp_path):
    path = save_sound(tmp_path / "a.wav", NOISE, subtype="DOUBLE", format="RF64")
    path.write_bytes(
        path.read_bytes().replace((20000).to_bytes(8, "little"), (30000).to_bytes(8, "little"), 1)
    )
    assert read(path)[1]["audio"] == NOISE.tolist()
