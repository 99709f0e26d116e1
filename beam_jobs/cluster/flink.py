"""Starts a Flink session cluster on this machine: one JobManager and some TaskManagers."""

import shutil
from pathlib import Path

import yaml

from beam_jobs.cluster.daemons import LOOPBACK, Daemons, free_port
from beam_jobs.cluster.programs import FLINK_VERSION, QUICK_START, find_java, flink_class_path, flink_home
from beam_jobs.cluster.rest import request_json

DEFAULT_PORT = 8081
# One lost TaskManager takes several tries: each result that was stored on it is missed in turn.
RESTARTS = {
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 20,
    "restart-strategy.fixed-delay.delay": "3 s",
}
MIN_BUFFERS, SEGMENT_SIZE = "taskmanager.network.sort-shuffle.min-buffers", "taskmanager.memory.segment-size"
# Our tasks exchange only references. Flink's default of 16 MiB for each output leaves room for one slot.
SMALL_BUFFERS = {MIN_BUFFERS: 32, SEGMENT_SIZE: "8kb"}
ON_LOOPBACK = dict.fromkeys(
    (
        *("jobmanager.bind-host", "jobmanager.rpc.address", "rest.address", "rest.bind-address"),
        *("taskmanager.bind-host", "taskmanager.host"),
    ),
    LOOPBACK,
)


def start(
    daemons: Daemons, port: int, workers: int, slots: int, mebibytes: int | None
) -> tuple[list[str], str]:
    """Start it, and return the flags that send a job there and the address of its web page."""
    java, home = find_java(), flink_home()
    shipped = yaml.safe_load((home / "conf/config.yaml").read_text())
    settings = {
        **ON_LOOPBACK,
        **RESTARTS,
        **SMALL_BUFFERS,
        "env.java.opts.all": " ".join([shipped["env"]["java"]["opts"]["all"], *QUICK_START]),
        "classloader.resolve-order": "parent-first",
        "jobmanager.memory.process.size": shipped["jobmanager"]["memory"]["process"]["size"],
        "taskmanager.memory.process.size": f"{mebibytes}m"
        if mebibytes
        else shipped["taskmanager"]["memory"]["process"]["size"],
        "taskmanager.numberOfTaskSlots": slots,
        "rest.port": port,
        "jobmanager.rpc.port": free_port(),
        "io.tmp.dirs": str(daemons.scratch),
        "web.tmpdir": str(daemons.scratch),
        # Two heartbeats that find the door closed show that a TaskManager is dead.
        "heartbeat.interval": "2 s",
    }
    conf = daemons.scratch / "conf"
    shutil.copytree(home / "conf", conf)
    (conf / "config.yaml").write_text(yaml.safe_dump(settings, width=2**31))
    environment = {
        "JAVA_HOME": str(Path(java).resolve().parent.parent),
        "FLINK_CONF_DIR": str(conf),
        "FLINK_LIB_DIR": str(_library(daemons.scratch / "lib", home)),
        "FLINK_LOG_DIR": str(daemons.scratch),
        "FLINK_PID_DIR": str(daemons.scratch),
    }
    daemons.start("jobmanager", [str(home / "bin/jobmanager.sh"), "start-foreground"], environment)
    for number in range(1, workers + 1):
        # By default a TaskManager that came too early waits 10 s before it asks again.
        retry = ["-D", "cluster.registration.error-delay=500ms"]
        command = [str(home / "bin/taskmanager.sh"), "start-foreground", *retry]
        daemons.start(f"taskmanager-{number}", command, environment)
    page = f"http://{LOOPBACK}:{port}"
    daemons.wait_until(lambda: request_json(f"{page}/overview")["taskmanagers"] == workers)
    return ["--runner=FlinkRunner", f"--flink_master={LOOPBACK}:{port}"], page


def _library(folder: Path, home: Path) -> Path:
    """Link Flink's jars and Beam's into `folder`. Only from there may Beam keep a worker between stages."""
    folder.mkdir()
    for jar in [*home.glob("lib/*.jar"), flink_class_path(FLINK_VERSION, only_submits=True)[0]]:
        (folder / jar.name).symlink_to(jar)
    return folder
