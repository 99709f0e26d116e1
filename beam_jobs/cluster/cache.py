"""Downloads into a cache, through pip and Maven so that the user's mirrors and credentials apply."""

import fcntl
import importlib.util
import logging
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from shardwright.errors import ShardwrightError

_log = logging.getLogger("shardwright")


def cache_folder() -> Path:
    if chosen := os.environ.get("SHARDWRIGHT_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardwright"


def cached(name: str, fill: Callable[[Path, Path], None]) -> Path:
    """Return the cache's folder `name`, first made, whole or not at all, by `fill(folder, scratch)`."""
    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            _log.info("fetching %s into %s", name, folder.parent)
            scratch = folder.parent / f".{name}.partial"
            shutil.rmtree(scratch, ignore_errors=True)
            (scratch / name).mkdir(parents=True)
            try:
                fill(scratch / name, scratch)
                (scratch / name).rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def unpack_from_pypi(
    requirement: str, folders: Mapping[str, Path], scratch: Path, pip_flags: Sequence[str] = ()
) -> None:
    """Copy the files directly in each of a package's `folders` to the path given. Nothing is installed."""
    downloads = scratch / requirement
    _fetch(requirement, [*_pip(), "download", "--no-deps", "--dest", str(downloads), *pip_flags, requirement])
    for name, content in _members(next(downloads.iterdir())):
        inside, _, file = name.rpartition("/")
        if target := next((path for end, path in folders.items() if f"/{inside}".endswith(f"/{end}")), None):
            target.mkdir(parents=True, exist_ok=True)
            with open(target / file, "wb") as copy:
                shutil.copyfileobj(content, copy)


def copy_from_maven(artifacts: Sequence[str], without: Sequence[str], folder: Path, scratch: Path) -> None:
    """Copy `artifacts` (group:name:version) and their needs, less `without` (group:name), to `folder`."""
    maven = shutil.which("mvn")
    if not maven:
        raise ShardwrightError(
            f"Maven (mvn) is needed once, to fetch {artifacts[0]}, and is not on the PATH. Install it, "
            "or name a job server that you have with --flink_job_server_jar or --spark_job_server_jar."
        )
    exclusions = "".join(f"<exclusion>{_coordinates(name)}</exclusion>" for name in without)
    dependencies = "".join(
        f"<dependency>{_coordinates(name)}<exclusions>{exclusions}</exclusions></dependency>"
        for name in artifacts
    )
    pom = scratch / "pom.xml"
    pom.write_text(
        f"<project><modelVersion>4.0.0</modelVersion>{_coordinates('shardwright:job-server:1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
    _fetch(artifacts[0], [maven, "--batch-mode", "--quiet", "--strict-checksums", "--file", str(pom), *goal])


def _coordinates(name: str) -> str:
    tags = zip(("groupId", "artifactId", "version"), name.split(":"), strict=False)
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)


def _pip() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip3") or shutil.which("pip"):
        return [program]
    raise ShardwrightError(
        "pip is needed once, to fetch the cluster's programs. Install it: python -m ensurepip"
    )


def _fetch(what: str, command: list[str]) -> None:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    if done.returncode:
        lines = done.stdout.strip().splitlines()
        reason = next((line for line in lines if "ERROR" in line), lines[-1] if lines else "no reason given")
        raise ShardwrightError(
            f"could not fetch {what}. Check the network and your mirror's settings.\n{reason}"
        )


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            yield from (
                (entry.filename, wheel.open(entry)) for entry in wheel.infolist() if not entry.is_dir()
            )
    else:
        with tarfile.open(archive, "r|*") as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, content
