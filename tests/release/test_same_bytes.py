"""Every supported version of every library writes the same shards. .ci/run tests the oldest and the newest.

The inputs are made by arithmetic alone, since NumPy's random streams may change between versions.
"""

import hashlib
import pickle

import numpy as np
import pandas as pd
import pytest

from tests.helpers import save_h5, save_npz, save_text, shard_bytes

ROWS = np.arange(300)
NOISE = (ROWS * 2654435761 % 1009).astype(np.int64)
FRACTIONS = {"train": 0.7, "validation": 0.2, "test": 0.1}


def arrays(folder):
    save_npz(
        folder / "a.npz",
        image=(NOISE[:, None] * np.arange(1, 49) % 256).astype(np.uint8).reshape(-1, 6, 8),
        energy=NOISE / 7,
        small=(NOISE / 9).astype(np.float32),
        serial=NOISE.astype(np.uint64) << np.uint64(54),
        patient=NOISE % 40,
        y=(NOISE % 7 // 3).astype(np.int8),
    )


def volumes(folder):
    for number in range(4):
        cube = (np.arange(990) * (number + 3) % 251).astype(">i2").reshape(9, 10, 11)
        save_h5(folder / f"{number}.h5", cube=cube, mask=(cube % 5 == 0).astype(np.uint8))


def csv(folder):
    lines = [
        f"{n},{n / 7},{n:04},{n if n % 5 else ''},{n % 2 == 0},2024-02-{n % 28 + 1:02},"
        f'"é, {n}",{["cat", "dog", "émeu"][n % 3]}'
        for n in NOISE.tolist()
    ]
    save_text(folder / "a.csv", "\n".join(["count,ratio,code,gaps,flag,day,note,y", *lines]))


def frame():
    return pd.DataFrame(
        {
            "ratio": NOISE / 7,
            "gaps": pd.array([n if n % 5 else None for n in NOISE], "Int32"),
            "note": [f"é {n}" if n % 4 else None for n in NOISE],
            "time": NOISE.astype("datetime64[D]").astype("datetime64[us]"),
            "hits": [np.arange(n % 4, dtype=np.float32) for n in NOISE],
            "y": pd.Categorical.from_codes(NOISE % 3, ["cat", "dog", "émeu"]),
        }
    )


def parquet(folder):
    frame().to_parquet(folder / "a.parquet", row_group_size=64)


def pickled_frame(folder):
    (folder / "a.pkl").write_bytes(pickle.dumps(frame()))


CASTS = {
    "image": {"dtype": "float16"},
    "energy": {"dtype": "float32"},
    "serial": {"dtype": "float64"},
    "patient": {"dtype": "uint8", "encoding": "tensor"},
    "y": {"dtype": "string"},
}
# Each mixes a narrow dtype with a literal or a single value, where NumPy 1 and 2 have different rules.
EXPRESSIONS = [
    *("image / 300", "image * 0.1", "image > 300", "y + 100", "small * 1e39", "small + 100000"),
    *("small == 0.1", "floor(y)", "serial // 3", "serial > -1", "mean(float16(image))", "sum(image, axis=0)"),
    *("where(y > 0, small, 1e-50)", "float16(small) * 70000", "pad(image[0], 10, 255)", "clip(y, -200, 1)"),
]
CASES = {
    "hash_splits": (arrays, {"splits": {"fractions": FRACTIONS, "seed": 2**63 + 1}}),
    "group_splits": (arrays, {"splits": {"fractions": FRACTIONS, "by": "patient"}}),
    "shuffle": (arrays, {"output": {"shuffle": {"seed": 5}, "num_shards": 3}}),
    "casts": (arrays, {"features": CASTS}),
    "weights": (arrays, {"weights": {"label": "y", "feature": "w"}}),
    "gzip": (arrays, {"output": {"compression": "gzip"}}),
    "fastest_zlib": (arrays, {"output": {"compression": "zlib", "compression_level": 1}}),
    "tiles": (
        volumes,
        {"explode": {"tiles": [4, 4, 4], "edge": "pad"}, "weights": {"label": "mask", "feature": "w"}},
    ),
    "csv": (csv, {"weights": {"label": "y"}, "output": {"shard_size": "16KiB"}}),
    "parquet": (parquet, {}),
    "pickled_frame": (pickled_frame, {}),
    "stratify": (arrays, {"weights": {"label": "y"}, "splits": {"fractions": FRACTIONS, "stratify": True}}),
    "folds": (arrays, {"splits": {"folds": 3}}),
    "expressions": (
        arrays,
        {"where": "small > 20.1", "features": {f"e{n}": {"expr": e} for n, e in enumerate(EXPRESSIONS)}},
    ),
}
# Those before "stratify" are also what the first release writes.
DIGESTS = {
    "hash_splits": "ec8aca2589f09050",
    "group_splits": "8dd8f562b13f5951",
    "shuffle": "42f1a27e5a49f43f",
    "casts": "e6cd65f7b592cecc",
    "weights": "2a61d8c3f8c77983",
    "gzip": "387f033672ad3beb",
    "fastest_zlib": "0804e51467f4bd22",
    "tiles": "00e24cae10429885",
    "csv": "24bf8c29a62c306d",
    "parquet": "4f90cc606f5d02b3",
    "pickled_frame": "4f90cc606f5d02b3",
    "stratify": "97e65200bba48116",
    "folds": "3937a3daed3fb3e5",
    "expressions": "31df68d3a2a7ef4f",
}


def digest(folder):
    shards = shard_bytes(folder)
    assert shards
    return hashlib.sha256(b"".join(name.encode() + data for name, data in shards.items())).hexdigest()[:16]


@pytest.mark.parametrize("name", CASES)
def test_the_shards_have_their_known_digest(name, run, tmp_path):
    save, recipe = CASES[name]
    (tmp_path / "raw").mkdir()
    save(tmp_path / "raw")
    run(tmp_path / "raw", **recipe)
    assert digest(tmp_path / "out0") == DIGESTS[name]
