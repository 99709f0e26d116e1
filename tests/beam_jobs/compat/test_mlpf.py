import bz2
import json
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from beam_jobs.compat.mlpf_events import load
from tests.beam_jobs.compat.judge import RECIPES, names, records, shards

ELEMENT = [
    "typ",
    "pt",
    "eta",
    "phi",
    "e",
    "layer",
    "depth",
    "charge",
    "trajpoint",
    "eta_ecal",
    "phi_ecal",
    "eta_hcal",
    "phi_hcal",
    "muon_dt_hits",
    "muon_csc_hits",
]
PARTICLE = ["typ", "pt", "eta", "phi", "e", "px", "py", "pz", "charge"]
IDS = [0, 1, 2, 11, 13, 22, 130, 211]
MLPF = "compat mlpf --datapath . --num-files-per-tfr 2"


def event(rows, seed=0, dtype="f4", order=1):
    rng = np.random.default_rng(seed)
    odd = [np.nan, np.inf, -np.inf, 1e4, -1e4, 10000.001, -3e7, -0.0]

    def table(fields, types):
        values = np.where(rng.random((len(fields), rows)) < 0.05, rng.choice(odd, rows), rng.random(rows))
        values += np.arange(len(fields))[:, None] * (np.abs(values) < 1)
        values[0] = rng.choice(types, rows)
        return np.rec.fromarrays(values[::order].astype(dtype), names=fields[::order])

    signed = [*IDS, -11, -13, -211]
    return {"Xelem": table(ELEMENT, 12), "ycand": table(PARTICLE, signed), "ygen": table(PARTICLE, signed)}


def row_by_row(one, target="cand"):
    """The rules of the original, one value at a time."""
    x, y = [], []
    for element, particle in zip(one["Xelem"].tolist(), one[f"y{target}"].tolist(), strict=True):
        element = dict(zip(one["Xelem"].dtype.names, element, strict=True))
        particle = dict(zip(one["ycand"].dtype.names, particle, strict=True))
        if element["typ"] not in (2, 3):
            x.append([element[name] for name in ELEMENT])
            y.append([IDS.index(abs(particle["typ"])), *(particle[n] for n in ("eta", "phi", "e", "charge"))])
    x, y = (
        np.float32([[v if abs(v) <= 1e4 else 0 for v in row] for row in rows[:5000]]).reshape(-1, width)
        for rows, width in ((x, 15), (y, 5))
    )
    return x, y


def expected(events, target="cand", counted=None):
    classes = np.concatenate([row_by_row(one, target)[1][:, 0] for one in counted or events]).astype(int)
    counts = np.bincount(classes, minlength=len(IDS)).astype(np.float32)
    return [
        {
            name: ("bytes_list", [tf.io.serialize_tensor(value).numpy()])
            for name, value in {"X": x, "y": y, "w": counts[y[:, 0].astype(int)]}.items()
        }
        for x, y in (row_by_row(one, target) for one in events)
    ]


@pytest.fixture
def save(tmp_path):
    def write(name, events):
        (tmp_path / "raw").mkdir(exist_ok=True)
        data = pickle.dumps(events)
        (tmp_path / "raw" / name).write_bytes(bz2.compress(data) if name.endswith(".bz2") else data)
        return events

    return write


def test_command_and_recipe_give_the_originals_records(cli, reference):
    original = {"chunk_0.tfrecords": records(reference / "mlpf/chunk_2.tfrecords")}
    out = cli("compat mlpf --datapath mlpf").out
    assert shards(reference / "mlpf/tfr/cand") == original
    weights = [tf.io.parse_tensor(record["w"][1][0], tf.float32) for record in original["chunk_0.tfrecords"]]
    assert f"{len(weights)} events, {sum(map(len, weights))} particles" in out
    cli("convert mlpf/raw -o by_recipe --recipe", RECIPES / "mlpf.yaml")
    assert shards(reference / "by_recipe") == original


@given(
    rows=st.integers(0, 40),
    seed=st.integers(0, 999),
    dtype=st.sampled_from(["f4", "f8", ">f4"]),
    order=st.sampled_from([1, -1]),
)
def test_loader_follows_the_rules(save, tmp_path, rows, seed, dtype, order):
    (one,) = save("a.pkl", [event(rows, seed, dtype, order)])
    (sample,) = load(str(tmp_path / "raw/a.pkl"), "gen")
    x, y = row_by_row(one, "gen")
    assert (sample["X"].tobytes(), sample["y"].tobytes()) == (x.tobytes(), y.tobytes())


def test_chunks_follow_the_names_as_text_and_count_for_themselves(cli, save, tmp_path):
    last = save("2.pkl", [event(0), event(9, 1)])
    first = save("1.pkl", [event(7000, 2)]) + save("10.pkl.bz2", [event(20, 3), event(0)])
    save("2.pkl.bz2", last)
    (tmp_path / "raw/README").write_text("About these events.")
    result = cli(MLPF, "--target", "gen", "--json")
    assert shards(tmp_path / "tfr/gen") == {
        "chunk_0.tfrecords": expected(first, "gen"),
        "chunk_1.tfrecords": expected(last, "gen"),
    }
    assert "2.pkl.bz2" in result.err
    cut = np.isin(first[0]["Xelem"].typ, [2, 3], invert=True).sum() - 5000
    assert json.loads(result.out)["counters"]["rows cut beyond the first 5,000"] == cut > 0

    cli(MLPF, "--target", "gen", "--weights-scope", "dataset")
    assert records(tmp_path / "tfr/gen/chunk_1.tfrecords") == expected(last, "gen", counted=first + last)


def test_zeroed_values_are_counted(cli, save):
    one = {name: np.zeros(4, array.dtype) for name, array in event(1).items()}
    one["Xelem"]["typ"], one["Xelem"]["e"] = [1, 2, 4, 5], [np.nan, np.nan, 1e4, -1e5]
    one["ycand"]["eta"][0] = one["ycand"]["px"][0] = np.inf
    save("a.pkl", [one])
    assert "NaN or beyond 10,000: 3\n" in cli(MLPF).out


def test_a_rerun_gives_what_a_first_run_would(cli, save, tmp_path):
    out = tmp_path / "tfr/cand"
    out.mkdir(parents=True)
    for name in ("chunk_0.tfrecords", "chunk_7.tfrecords", "notes.txt"):
        (out / name).write_text("of the original")
    b, c = save("b.pkl", [event(5, 1)]), save("c.pkl", [event(6, 2)])
    cli(MLPF, "--dry-run")
    assert names(out) == ["chunk_0.tfrecords", "chunk_7.tfrecords", "notes.txt"]
    assert "chunk_7.tfrecords" in cli(MLPF).err
    assert names(out) == ["chunk_0.tfrecords", "notes.txt"]
    assert "Nothing new" in cli(MLPF).out

    a = save("a.pkl", [event(7, 3)])
    cli(MLPF)
    assert shards(out) == {"chunk_0.tfrecords": expected(a + b), "chunk_1.tfrecords": expected(c)}
    (tmp_path / "raw/b.pkl").unlink()
    cli(MLPF)
    assert shards(out) == {"chunk_0.tfrecords": expected(a + c)}
    (tmp_path / "raw/a.pkl").rename(tmp_path / "raw/z.pkl")
    cli(MLPF)
    assert shards(out) == {"chunk_0.tfrecords": expected(c + a)}
    (out / "chunk_0.tfrecords").unlink()
    cli(MLPF)
    assert shards(out) == {"chunk_0.tfrecords": expected(c + a)}

    shutil.rmtree(tmp_path / "raw")
    assert "no *.pkl" in cli(MLPF, code=1).err
    assert shards(out) == {"chunk_0.tfrecords": expected(c + a)}


def test_every_bad_file_is_named_with_its_event(cli, save, tmp_path):
    def with_type(array, value):
        one = event(6000)
        one["Xelem"].typ[:] = 1
        one[array].typ[5500] = value
        return one

    bad_events = {
        "event 1: Xelem.typ is 12 in row 5500": with_type("Xelem", 12),
        "event 1: Xelem.typ is nan": with_type("Xelem", np.nan),
        "event 1: Xelem.typ is -1": with_type("Xelem", -1),
        "event 1: abs(ycand.typ) is 321": with_type("ycand", -321),
        "event 1: Xelem has 3 rows and ycand has 4": {**event(3), "ycand": event(4)["ycand"]},
        "event 1: Xelem lacks the fields layer": {**event(3), "Xelem": event(3)["ycand"]},
        "event 1: it has no record array 'Xelem'": None,
    }
    for number, one in enumerate(bad_events.values()):
        save(f"{number}.pkl", [event(2), one])
    err = cli(MLPF, code=1).err
    for number, text in enumerate(bad_events):
        assert f"{number}.pkl: {text}" in err
    assert not shards(tmp_path / "tfr")
