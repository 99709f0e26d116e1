"""Sources and output on a real NameNode and DataNode: Hadoop's MiniDFSCluster, on loopback."""

import multiprocessing
import os
import socket
import subprocess
import uuid
from xml.etree import ElementTree

import hdfs_native
import psutil
import pytest

from beam_jobs.cluster.cache import cached, copy_from_maven
from shardwright.errors import UsageError
from shardwright.io import storage
from tests.beam_jobs.job.nightly import all_ids, ids_of, litter
from tests.cluster.any_store import AnyStore
from tests.cluster.support import COMMAND, listening, shards, wait_for

pytestmark = pytest.mark.cluster

HADOOP = "3.3.6"
ARTIFACTS = [
    *(f"org.apache.hadoop:hadoop-client-{part}:{HADOOP}" for part in ("api", "runtime", "minicluster")),
    "ch.qos.reload4j:reload4j:1.2.22",
    "junit:junit:4.13.2",
    "org.mockito:mockito-core:2.28.2",
]
SETTINGS = {"dfs.blocksize": 1 << 20, "dfs.replication": 1, "dfs.datanode.hostname": "127.0.0.1"}
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]


class Hdfs:
    """Reaches the cluster without our storage layer."""

    def __init__(self, url, java):
        self.url, self._java, self.client = url, java, hdfs_native.Client(url)

    def put(self, url, data):
        with self.client.create(url.removeprefix(self.url), hdfs_native.WriteOptions(overwrite=True)) as file:
            file.write(data)

    def get(self, url):
        return self.client.read(url.removeprefix(self.url)).read()

    def shell(self, *arguments):
        """Run `hadoop fs`, which shares no code with our client."""
        subprocess.run([*self._java, "org.apache.hadoop.fs.FsShell", *arguments], check=True)


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    jars = cached(f"hadoop-{HADOOP}-minicluster", lambda *folders: copy_from_maven(ARTIFACTS, [], *folders))
    work = tmp_path_factory.mktemp("hdfs")
    site, details = work / "core-site.xml", work / "details.json"
    command = [*JAVA, "-cp", f"{jars}/*", "org.apache.hadoop.test.MiniDFSClusterManager", "-format"]
    command += ["-writeConfig", site, "-writeDetails", details]
    command += [word for name, value in SETTINGS.items() for word in ("-D", f"{name}={value}")]
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HADOOP_")]:
            patch.delenv(name)
        patch.setenv("HADOOP_USER_NAME", "admin")
        with subprocess.Popen(command, cwd=work, stderr=subprocess.PIPE, text=True) as server:
            try:
                wait_for(details.exists, server)
                assert all(host.is_loopback for host in listening([psutil.Process(server.pid)]))
                settings = {
                    e.findtext("name"): e.findtext("value") for e in ElementTree.parse(site).getroot()
                }
                patch.setenv("HADOOP_CONF_DIR", str(work))
                yield Hdfs(settings["fs.defaultFS"], [*JAVA, "-cp", f"{work}:{jars}/*"])
            finally:
                server.kill()


@pytest.fixture
def place(outside):
    return f"{outside.url}/{uuid.uuid4().hex}"


class TestHdfs(AnyStore):
    def test_hadoops_own_client_and_the_default_name_node(self, job, outside):
        name = uuid.uuid4().hex
        job.add(1, 2)
        job.run()
        outside.shell("-put", job.raw, f"{outside.url}/{name}-raw")
        job.run(inputs=[f"hdfs:///{name}-raw"], out=f"hdfs:///{name}")
        copy = job.base / "copy"
        outside.shell("-get", f"{outside.url}/{name}", copy)
        assert (shards(copy), all_ids(copy), litter(copy)) == (shards(job.out), ids_of(1, 2), [])

    def test_a_move_is_a_rename(self, place, outside):
        outside.put(f"{place}/a", b"data")
        written = storage.stat(f"{place}/a").mtime_ns
        storage.move(f"{place}/a", f"{place}/new/b")
        assert storage.stat(f"{place}/new/b").mtime_ns == written

    def test_a_forked_child_is_refused_rather_than_left_hanging(self, place):
        storage.write_bytes(f"{place}/a", b"data")
        assert storage.read_bytes(f"{place}/a") == b"data"
        with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(UsageError, match="spawn"):
            pool.apply_async(storage.read_bytes, [f"{place}/a"]).get(60)

    def test_a_user_without_permission_gets_one_line(self, job, place, outside):
        job.add(1)
        outside.client.mkdirs(place.removeprefix(outside.url), 0o755)
        environment = os.environ | {"HADOOP_USER_NAME": "guest"}
        done = subprocess.run([*COMMAND, *job.arguments(out=place)], env=environment, capture_output=True)
        (line,) = done.stderr.decode().splitlines()
        assert done.returncode == 1 and place in line and "Permission denied: user=guest" in line

    def test_a_name_node_that_is_down_gives_one_line(self, job, tmp_path, monkeypatch):
        job.add(1)
        setting = "<name>dfs.client.failover.max.attempts</name><value>1</value>"
        (tmp_path / "hdfs-site.xml").write_text(
            f"<configuration><property>{setting}</property></configuration>"
        )
        monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            out = f"hdfs://127.0.0.1:{silent.getsockname()[1]}/out"
            code, _, error = job.attempt(out=out)
        (line,) = error.splitlines()
        assert code == 1 and out in line and "refused" in line
