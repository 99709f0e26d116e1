"""The tools need neither TensorFlow nor Beam, and take URLs."""

import subprocess
import sys

import fsspec
import numpy as np

from tests.beam_jobs.tools.files import example, numbered, write

SCRIPT = """
import sys
import numpy as np
from beam_jobs.cli.main import main
from shardwright import numpytf

with numpytf.NumpyTFWriter("a.tfrec") as writer:
    writer.write({"x": np.ones(3)})
numpytf.sample_tfrec("a.tfrec", 1, "b.tfrec")
assert numpytf.numpytf_count("b.tfrec") == 1
for command in [
    "inspect dataset --code",
    "inspect a.tfrec --label x",
    "verify dataset a.tfrec",
    "dump dataset --field id --duplicates",
    "sample dataset -n 5 --by label -o small",
    "compat examine --data_dir .",
]:
    assert main(command.split()) == 0, command
sys.exit(", ".join({"tensorflow", "apache_beam", "h5py"} & set(sys.modules)) or 0)
"""


def test_neither_tensorflow_nor_beam_is_imported(dataset, tmp_path):
    write(tmp_path / "mnv_data_0_train.tfrecord", [example({"eventids": [np.int64(1).tobytes()]})])
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_urls(cli, dataset, tmp_path):
    write(tmp_path / "plain/a.tfrecord", numbered(6), "GZIP")
    store, url = fsspec.filesystem("memory"), "memory://tools"
    store.put(f"{tmp_path}/", "/tools", recursive=True)
    try:
        assert cli("verify", url).lines == ["ok: 106 records in 5 files"]
        assert cli("inspect", f"{url}/dataset/test-*", "--json").json["features"]["image"]["dtype"] == "int16"
        for source in ("plain", "dataset"):
            assert cli("sample", f"{url}/{source}", "-n", 4, "-o", f"{url}/{source}-small").code == 0
            assert len(cli("dump", f"{url}/{source}-small", "--field", "id").lines) == 4
    finally:
        store.rm("/tools", recursive=True)
