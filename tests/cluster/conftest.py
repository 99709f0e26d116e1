import logging
import os
import threading
import uuid
from collections import Counter
from pathlib import Path

import pytest

from tests.cluster.support import SECRET, Cluster, Spy


class S3:
    """moto's S3 server on loopback, counting the bytes that it sends of each object."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.sent = Counter()
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def _answer(self, request, start_response):
        for part in self._moto(request, start_response):
            self.sent[f"s3:/{request['PATH_INFO']}"] += len(part)
            yield part


class Bucket:
    """Reached through boto3, which shares no code with the storage layer."""

    def __init__(self, endpoint):
        import boto3

        self._bucket = boto3.resource("s3", endpoint_url=endpoint).create_bucket(Bucket=uuid.uuid4().hex)
        self.url = f"s3://{self._bucket.name}"

    def upload(self, files, folder):
        for file in files:
            self._bucket.put_object(Key=f"{folder}/{file.name}", Body=file.read_bytes())
        return f"{self.url}/{folder}"

    def contents(self, folder):
        found = self._bucket.objects.filter(Prefix=f"{folder}/")
        return {item.key.removeprefix(f"{folder}/"): item.get()["Body"].read() for item in found}

    def shards(self, folder):
        return {name: data for name, data in self.contents(folder).items() if ".tfrecord" in name}


@pytest.fixture(scope="session")
def s3():
    """Also the environment that clusters inherit, in which no process can reach the real AWS."""
    server = S3()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name == "SPARK_HOME"]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        patch.setenv("no_proxy", "127.0.0.1", prepend=",")
        patch.setenv("PYTHONPATH", str(Path(__file__).parent / "plugins"), prepend=os.pathsep)
        yield server
    server.server.shutdown()


@pytest.fixture
def bucket(s3):
    return Bucket(s3.url)


@pytest.fixture(scope="session")
def running_clusters(s3):
    running = {}
    yield running
    for cluster in running.values():
        cluster.stop()


@pytest.fixture(params=["flink", "spark"])
def cluster(request, running_clusters, tmp_path_factory):
    """Started by the documented command, and shared until a test takes it from `running_clusters`."""
    engine = request.param
    if engine not in running_clusters:
        running_clusters[engine] = Cluster.start(engine, tmp_path_factory.mktemp(engine))
    return running_clusters[engine]


@pytest.fixture
def spy(tmp_path):
    spy = Spy(tmp_path / "spy")
    yield spy
    spy.release()
