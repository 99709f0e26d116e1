"""Makes events/*.parquet as MLPF's postprocessing does: one awkward Record, with a list of events in each."""

from pathlib import Path

import awkward as ak
import numpy as np

random = np.random.default_rng(0)


def particles(count):
    rows = random.random((count, 14), np.float32)
    rows[:, 0] = random.choice([0, 211, 130, 22, 11, 13], count)  # The particle's type.
    return rows


def event():
    tracks, clusters, jets = random.integers(0, 4, 3)
    return {
        "X_track": random.random((tracks, 16), np.float32),
        "X_cluster": random.random((clusters, 17), np.float32),
        "ytarget_track": particles(tracks),
        "ytarget_cluster": particles(clusters),
        "ycand_track": particles(tracks),
        "ycand_cluster": particles(clusters),
        "genmet": random.random(1),
        "genjet": random.random((jets, 4)),
        "targetjet": random.random((jets, 4)),
    }


Path("events").mkdir()
for number in range(5):
    events = [event() for _ in range(20)]
    record = ak.Record({name: ak.from_iter([each[name] for each in events]) for name in events[0]})
    ak.to_parquet(record, f"events/reco_{number}.parquet")
