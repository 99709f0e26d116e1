"""Tells a cluster's workers what the launcher expects of them, which each checks before it takes work."""

import base64
import json
import socket
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata

from shardwright import kernel
from shardwright.errors import printable
from shardwright.io import storage

_EXPERIMENT = "shardwright_expects="
_NO_KERNEL = ".no-kernel"  # After the first shared path, it names a worker's note to the launcher.


def expectation_flags(shared_paths: Sequence[str]) -> list[str]:
    """Make the Beam flags that carry the expectations to every worker, in a container or not."""
    expected = json.dumps({"versions": _versions(), "paths": list(shared_paths)})
    # Beam splits an experiment at commas and equals signs.
    packed = base64.b16encode(expected.encode()).decode()
    return [f"--experiments={_EXPERIMENT}{packed}", "--beam_plugin=beam_jobs.runners.cluster.worker_plugin"]


def unmet_expectation(experiments: Iterable[str]) -> str | None:
    """Say what is wrong with this worker, if anything. A missing kernel is only noted for the launcher."""
    packed = next(
        (item.removeprefix(_EXPERIMENT) for item in experiments if item.startswith(_EXPERIMENT)), ""
    )
    if not packed:
        return None
    expected = json.loads(base64.b16decode(packed))
    worker = f"the worker on {socket.gethostname()}"
    for name, found in _versions().items():
        if (wanted := expected["versions"].get(name, found)) != found:
            return (
                f"versions do not match: {worker} has {name} {found} (in {sys.prefix}), and the launcher "
                f"has {wanted}. Install the same on every machine."
            )
    for path in expected["paths"]:
        try:
            reason = None if storage.exists(path) else "it is not there"
        except Exception as error:
            reason = str(error).rstrip(".")
        if reason:
            fix = (
                "Give the cluster's processes the same credentials and endpoint, in their environment."
                if storage.is_remote(path)
                else "Sources and output must be on a file system that every worker has at the same path, "
                "or on object storage."
            )
            return f"{worker} cannot see {path}: {reason}. {fix}"
    if not kernel.native and expected["paths"]:
        storage.write_bytes(expected["paths"][0] + _NO_KERNEL, worker.encode(), durable=False)
    return None


def worker_without_kernel(shared_paths: Sequence[str]) -> str | None:
    """Name a worker of the finished job that lacked the native kernel, if one did."""
    if not shared_paths or not storage.exists(note := shared_paths[0] + _NO_KERNEL):
        return None
    return printable(storage.read_bytes(note).decode())


def _versions() -> dict[str, str]:
    versions = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for package in ("apache-beam", "shardwright"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # Run from a checkout: nothing to compare.
            continue
    return versions
