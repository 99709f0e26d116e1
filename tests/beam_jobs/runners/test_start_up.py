"""What the command's own process leaves unloaded, and that it still loads on use."""

import subprocess
import sys

import pytest

LIBRARIES = """
import sys
from beam_jobs.runners.local import own_process

own_process.claim()
own_process.prepare_for_local_job()
import apache_beam as beam
from apache_beam.internal.http_client import get_new_http
from apache_beam.typehints import typehints

libraries = ["dateutil", "beartype", "cryptography", "httplib2", "pandas", "grpc", "yaml", "fastavro"]
assert not set(libraries) & set(sys.modules)

assert typehints.is_consistent_with(bool, int) and not typehints.is_consistent_with(str, int)
assert issubclass(typehints.BeartypeDoorException, Exception)
assert type(get_new_http()).__module__ == "httplib2"
assert beam.runners.worker.data_plane.grpc.StatusCode.OK.name == "OK"
assert beam.transforms.external.yaml.safe_load("[7]") == [7]
avro = beam.coders.coders.AvroGenericCoder('{"type": "array", "items": "int"}')
assert avro.decode(avro.encode(beam.coders.avro_record.AvroRecord([7]))).record == [7]
assert len(beam.transforms.util.Fernet.generate_key()) == 44
assert beam.utils.timestamp.Timestamp.from_rfc3339("1970-01-01T00:00:07Z") == 7
"""
DATACLASSES = """
import dataclasses, pickle
from beam_jobs.runners.local import own_process

own_process.claim()
from shardwright.example.schema import Feature

x, y = Feature("x", "int8", (), "list"), Feature("y", "int8", (), "list")
assert x != y and len({x, y, pickle.loads(pickle.dumps(x))}) == 2
assert repr(x).startswith("Feature(name='x'")
try:
    x.name = "z"
except dataclasses.FrozenInstanceError:
    pass
assert x.name == "x"
"""


@pytest.mark.parametrize("script", [LIBRARIES, DATACLASSES], ids=["libraries", "dataclasses"])
def test_what_is_deferred_works_on_first_use(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
