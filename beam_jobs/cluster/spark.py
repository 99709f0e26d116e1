"""Starts a Spark standalone cluster on this machine: one master and some workers."""

from pathlib import Path

from beam_jobs.cluster.daemons import LOOPBACK, Daemons, free_port
from beam_jobs.cluster.programs import JAVA_OPENS, QUICK_START, find_java, spark_home
from beam_jobs.cluster.rest import request_json

DEFAULT_PORT = 7077


def start(
    daemons: Daemons, port: int, workers: int, slots: int, mebibytes: int | None
) -> tuple[list[str], str]:
    """Start it, and return the flags that send a job there and the address of its web page."""
    java, home = find_java(), spark_home()
    environment = {
        "JAVA_HOME": str(Path(java).resolve().parent.parent),
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.12",
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": LOOPBACK,
        "SPARK_LOCAL_DIRS": str(daemons.scratch),
    }

    def launch(name: str, main_class: str, *arguments: object) -> None:
        jvm = [java, "-Xmx1g", *QUICK_START, *JAVA_OPENS, "-cp", str(home / "jars/*")]
        program = [f"org.apache.spark.deploy.{main_class}", "--host", LOOPBACK, *map(str, arguments)]
        daemons.start(name, [*jvm, *program], environment)

    page_port = free_port()
    master, page = f"spark://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{page_port}"
    launch("master", "master.Master", "--port", port, "--webui-port", page_port)
    daemons.wait_until(lambda: request_json(f"{page}/json/")["status"] == "ALIVE")
    for number in range(1, workers + 1):
        work = daemons.scratch / f"worker-{number}"
        memory = ["--memory", f"{mebibytes}m"] if mebibytes else []
        places = ["--webui-port", 0, "--work-dir", work, master]
        launch(work.name, "worker.Worker", "--cores", slots, *memory, *places)
    daemons.wait_until(lambda: request_json(f"{page}/json/")["aliveworkers"] == workers)
    # Unlike Flink's master, Spark's does not tell a client how large the cluster is.
    size = [f"--parallelism={workers * slots}", f"--sdk_worker_parallelism={slots}"]
    if mebibytes:
        size.append(f"--job_server_jvm_properties=-Dspark.executor.memory={mebibytes}m")
    return ["--runner=SparkRunner", f"--spark_master_url={master}", *size], page
