"""Finds Java, Flink, Spark and Beam's runners for them, and fetches them if need be."""

import functools
import os
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from beam_jobs.cluster.cache import cached, copy_from_maven, unpack_from_pypi
from beam_jobs.cluster.class_changes import keep_servers_on_loopback, mark_sources_bounded, name_counters
from beam_jobs.cluster.jars import join_jars
from shardwright.errors import ShardwrightError

# setup.py requires it. The changes to the job server's classes are made for this one.
BEAM_LINE = "2.77"
# Flink 1.20 is the last line for which Beam has a batch translator.
FLINK_VERSION = "1.20.3"
SPARK_VERSION = "3.5.9"
BEAM_FOR_FLINK = "beam-with-dependencies.jar"

_JAVA_VERSIONS = range(11, 22)
_INSTALL_JAVA = "Install Java 17, and put it on the PATH or set JAVA_HOME."
# Python does the work and the JVMs mostly wait, so they should start fast rather than run fast.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
# What Flink's and Spark's serializers reach into.
JAVA_OPENS = [
    f"--add-opens=java.base/{package}=ALL-UNNAMED"
    for package in (
        *("java.io", "java.lang", "java.lang.invoke", "java.lang.reflect", "java.net", "java.nio"),
        *("java.util", "java.util.concurrent", "java.util.concurrent.atomic", "sun.nio.ch"),
    )
]
# The job server sends its whole class path to the cluster with each job, and these serve only Java's own
# access to Google Cloud.
_UNUSED_JARS = ["com.google.cloud:*", "com.google.api.grpc:*", "io.grpc:*", "org.conscrypt:*"]
# Native TLS for five systems, Google Cloud's encryption, and a second copy of Byte Buddy.
_UNUSED_MEMBERS = (
    "META-INF/native/liborg_apache_beam_vendor_grpc_v1p69p0_netty_tcnative",
    "META-INF/native/org_apache_beam_vendor_grpc_v1p69p0_netty_tcnative",
    "com/google/crypto/",
    "META-INF/versions/9/net/bytebuddy/",
)
_FLINK_CLIENT = "flink-client.jar"
# These run a Flink inside the job server, or find a master through ZooKeeper.
_NOT_FOR_SUBMITTING = ("flink-rpc-akka-loader", "flink-shaded-zookeeper")


def check_beam() -> None:
    """Raise unless the installed Beam is the one that clusters need."""
    if not (found := version("apache-beam")).startswith(f"{BEAM_LINE}."):
        raise ShardwrightError(
            f"Flink and Spark need Beam {BEAM_LINE}, and this is {found}. "
            f'Install it, here and on the workers: pip install "apache-beam~={BEAM_LINE}.0"'
        )


def find_java(chosen: str | None = None) -> str:
    """Find the `java` program: `chosen`, or that of JAVA_HOME, or that on the PATH."""
    home = os.environ.get("JAVA_HOME")
    wanted = chosen or (os.path.join(home, "bin", "java") if home else "java")
    java = shutil.which(wanted)
    if not java:
        raise ShardwrightError(f"Flink and Spark need Java, and '{wanted}' was not found. {_INSTALL_JAVA}")
    answer = subprocess.run(
        [java, "-version"], capture_output=True, errors="replace", stdin=subprocess.DEVNULL
    )
    found = re.search(r'version "(?:1\.)?(\d+)', answer.stderr)
    if not found:
        raise ShardwrightError(f"Flink and Spark need Java, and {java} does not run. {_INSTALL_JAVA}")
    if int(found[1]) not in _JAVA_VERSIONS:
        raise ShardwrightError(
            f"{java} is Java {found[1]}, and Beam's job server needs Java {_JAVA_VERSIONS[0]} to "
            f"{_JAVA_VERSIONS[-1]}. {_INSTALL_JAVA}"
        )
    return java


def flink_home(flink_version: str = FLINK_VERSION) -> Path:
    """Fetch Flink from Apache's Python packages, which cannot be installed: they require an old Beam."""

    def fill(home: Path, scratch: Path) -> None:
        # Every wheel holds the same scripts, and this one exists whatever Python and system we run on.
        any_wheel = ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux2014_x86_64"]
        scripts = {"pyflink/bin": home / "bin", "pyflink/conf": home / "conf"}
        unpack_from_pypi(f"apache-flink=={flink_version}", scripts, scratch, any_wheel)
        jars = {"deps/bin": home / "bin", "deps/lib": home / "lib"}
        unpack_from_pypi(f"apache-flink-libraries=={flink_version}", jars, scratch)
        for script in home.glob("bin/*.sh"):
            script.chmod(0o755)

    return cached(f"flink-{flink_version}", fill)


def spark_home() -> Path:
    def fill(home: Path, scratch: Path) -> None:
        unpack_from_pypi(f"pyspark=={SPARK_VERSION}", {"deps/jars": home / "jars"}, scratch)

    return cached(f"spark-{SPARK_VERSION}", fill)


def flink_line(flink_version: str) -> str:
    """Return 1.20 for 1.20.3."""
    return ".".join(re.findall(r"\d+", flink_version)[:2])


def flink_class_path(flink_version: str, only_submits: bool) -> list[Path]:
    """List the job server's jars, BEAM_FOR_FLINK first. Beam sends them all to the cluster with each job."""
    line = flink_line(flink_version)

    def fill(folder: Path, scratch: Path) -> None:
        # Unlike Spark's, this runner brings no logger, and a failure would leave no trace.
        _fetch_runner(f"flink-{line}", ["org.slf4j:slf4j-simple:2.0.16"], folder, scratch)
        jars = sorted(jar for jar in folder.iterdir() if not jar.name.startswith(_NOT_FOR_SUBMITTING))
        flinks = [jar for jar in jars if jar.name.startswith(("flink-", "slf4j-"))]
        join_jars([jar for jar in jars if jar not in flinks], folder / BEAM_FOR_FLINK, _UNUSED_MEMBERS)
        join_jars(flinks, folder / _FLINK_CLIENT)
        name_counters(folder / BEAM_FOR_FLINK, folder / _FLINK_CLIENT, find_java(), scratch)
        if not line.startswith("1."):
            mark_sources_bounded(folder / _FLINK_CLIENT)

    folder = cached(f"beam-{version('apache-beam')}-on-flink-{line}", fill)
    others = (
        [] if only_submits else [jar for jar in folder.iterdir() if jar.name.startswith(_NOT_FOR_SUBMITTING)]
    )
    return [folder / BEAM_FOR_FLINK, folder / _FLINK_CLIENT, *sorted(others)]


def spark_runner_jars() -> Path:
    return cached(f"beam-{version('apache-beam')}-spark-3", functools.partial(_fetch_runner, "spark-3", []))


def _fetch_runner(runner: str, extras: list[str], folder: Path, scratch: Path) -> None:
    """Fetch one of Beam's Java runners, at the version of the Python SDK."""
    beam = version("apache-beam")
    copy_from_maven([f"org.apache.beam:beam-runners-{runner}:{beam}", *extras], _UNUSED_JARS, folder, scratch)
    keep_servers_on_loopback(folder / f"beam-sdks-java-core-{beam}.jar")
