"""What the command's own process leaves unloaded, and that it still loads on use."""

import subprocess
import sys

SCRIPT = """
import sys
from beam_jobs.runners.local import own_process

own_process.claim()
own_process.prepare_for_local_job()
import apache_beam as beam
from apache_beam.internal.http_client import get_new_http
from apache_beam.typehints import typehints

libraries = ["beartype", "cryptography", "fastavro", "httplib2", "pandas"]
assert not set(libraries) & set(sys.modules)

assert typehints.is_consistent_with(bool, int) and not typehints.is_consistent_with(str, int)
assert issubclass(typehints.BeartypeDoorException, Exception)
assert type(get_new_http()).__module__ == "httplib2"
schema = '{"type": "record", "name": "r", "fields": [{"name": "x", "type": "int"}]}'
coder = beam.coders.AvroGenericCoder(schema)
record = beam.coders.avro_record.AvroRecord({"x": 3})
assert coder.decode(coder.encode(record)) == record
assert len(beam.transforms.util.Fernet.generate_key()) == 44
"""


def test_beams_seldom_used_libraries_load_only_on_use():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
