"""Speeds up a whole process, and so acts only in one that exists for a single command."""

import gc
import os
import sys
import threading

from beam_jobs.runners.local.deferred import defer_dataclass_methods, deferring

# Beam imports these if it can, for connectors and types that the local job never uses.
# They take half of its time to load.
_OPTIONAL_TO_BEAM = (
    *("pandas", "pyarrow.parquet", "pymongo", "bson", "requests"),
    *("boto3", "google.cloud", "google.api_core", "azure", "hdfs", "absl"),
    "apache_beam.io.gcp.bigquery",
)
# Beam insists on these, for type hints, encryption, dates, files and networks. They load on first use.
_SELDOM_USED_BY_BEAM = {
    *("beartype", "cryptography", "dateutil", "fastavro", "yaml", "pstats"),
    *("grpc", "httplib2", "urllib.request"),
}

_is_ours = False


def claim() -> None:
    global _is_ours
    if _is_ours:  # A forked worker has inherited all this.
        return
    _is_ours = True
    defer_dataclass_methods(("beam_jobs", "transforms", "shardwright"))
    # Imports and a listing make millions of objects that stay, and each collection would walk them again.
    gc.set_threshold(1_000_000, 20, 20)
    # To find its plugins, pydantic would read the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Arrow's own allocator would return each block's pages to the system, and fault them in again.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # As NumPy loads, each of OpenBLAS's threads would spin for a tenth of a second, waiting for work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def can_fork() -> bool:
    """Tell whether a fork is safe: we know all that this process has loaded, and no thread holds a lock."""
    # The HDFS client has threads of its own, which Python does not count.
    has_threads = threading.active_count() > 1 or "hdfs_native" in sys.modules
    return _is_ours and sys.platform == "linux" and not has_threads


def prepare_for_local_job() -> None:
    """In a claimed process, import Beam without its optional parts (they can come later), and patch it."""
    if not _is_ours:
        return
    from transforms.core.parallel import reuse_freed_memory

    reuse_freed_memory()
    hidden = [name for name in _OPTIONAL_TO_BEAM if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        with deferring(_SELDOM_USED_BY_BEAM, "apache_beam", compiled="fastavro"):
            from beam_jobs.runners.beam_internals import patch_beam
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
    patch_beam()
