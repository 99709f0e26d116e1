"""`shardwright cluster` starts or stops a real Flink or Spark cluster on this machine's loopback."""

import argparse
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import ByteSize, TypeAdapter

from beam_jobs.cluster import flink, spark
from beam_jobs.cluster.cache import cache_folder
from beam_jobs.cluster.daemons import Daemons, free_port
from beam_jobs.cluster.programs import check_beam
from shardwright.errors import ShardwrightError, UsageError
from transforms.core.parallel import usable_cores

_log = logging.getLogger("shardwright")
_ENGINES = {"flink": flink, "spark": spark}
_LEAST_MEMORY = 1 << 30  # Flink does not start with less.


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`start` prints the flags that send `shardwright convert` to the cluster."
    parser.add_argument("action", choices=["start", "stop"], help="what to do")
    parser.add_argument("engine", choices=_ENGINES, help="the kind of cluster")
    parser.add_argument("--workers", type=int, default=2, metavar="N", help="worker processes (default: 2)")
    parser.add_argument(
        "--slots",
        type=int,
        metavar="N",
        help="tasks at once in each worker (default: its share of the cores)",
    )
    parser.add_argument(
        "--memory",
        type=_mebibytes,
        metavar="SIZE",
        help="for each worker's JVM, such as 4GiB (default: 1728MiB for Flink, 1GiB for Spark)",
    )
    parser.add_argument(
        "--port", type=int, help="the master's port, 0 for any (default: 8081 for Flink, 7077 for Spark)"
    )
    parser.add_argument(
        "--dir",
        type=Path,
        metavar="FOLDER",
        help="where its folder of logs and state goes (default: the cache)",
    )


def run_cluster(arguments: argparse.Namespace) -> int:
    name = arguments.engine
    daemons = Daemons((arguments.dir or cache_folder()).absolute() / f"{name}-cluster")
    if arguments.action == "stop":
        _log.info("stopped the %s cluster" if daemons.stop() else "no %s cluster was running", name)
        return 0
    if arguments.workers < 1 or (arguments.slots is not None and arguments.slots < 1):
        raise UsageError("--workers and --slots must be at least 1.")
    if daemons.running():
        raise ShardwrightError(
            f"a {name} cluster is running already. Stop it: shardwright cluster stop {name}"
        )
    check_beam()
    engine = _ENGINES[name]
    port = free_port(engine.DEFAULT_PORT if arguments.port is None else arguments.port)
    slots = arguments.slots or max(1, usable_cores() // arguments.workers)
    shutil.rmtree(daemons.scratch, ignore_errors=True)
    daemons.scratch.mkdir(parents=True)
    try:
        flags, page = engine.start(daemons, port, arguments.workers, slots, arguments.memory)
    except BaseException:
        daemons.stop()
        raise
    _log.info("%s is running: see %s. Its logs are in %s", name, page, daemons.folder)
    print(*flags)
    return 0


def _mebibytes(text: str) -> int:
    with suppress(ValueError):
        if (size := TypeAdapter(ByteSize).validate_python(text)) >= _LEAST_MEMORY:
            return int(size) >> 20
    raise argparse.ArgumentTypeError(f"'{text}' is no size of at least 1GiB. Write 4GiB, for example")
