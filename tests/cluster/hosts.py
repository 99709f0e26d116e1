"""A stock Flink on several hosts, each made of network, mount and host name namespaces. Needs root.

The hosts reach only each other, and the machine's own network is left as it is. Each has its own /tmp.
"""

import os
import shlex
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from beam_jobs.cluster.cache import cache_folder
from beam_jobs.cluster.daemons import Daemons
from beam_jobs.cluster.programs import flink_class_path, flink_home

TASK_MANAGERS = ["taskmanager-1", "taskmanager-2"]
ADDRESSES = {name: f"10.77.0.{n}" for n, name in enumerate(["launcher", "jobmanager", *TASK_MANAGERS], 1)}
KEY_STORE_PASSWORD = "key-store-password-5c1e"


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"


class Hosts:
    """`folder` takes their files. `data` is the one folder that they all may write to."""

    def __init__(self, folder, data):
        self.folder, self.data = folder, data
        self.daemons = Daemons(folder)
        self._prefix = f"shardwright-{uuid.uuid4().hex[:6]}"

    def connect(self, cleanup):
        assert os.geteuid() == 0, "Network namespaces need root. Leave this test out with -k 'not stock'."
        for name in ["switch", *ADDRESSES]:
            run("ip", "netns", "add", f"{self._prefix}-{name}")
            cleanup.callback(run, "ip", "netns", "delete", f"{self._prefix}-{name}")
        self._ip("switch", "link add bridge0 up type bridge")
        for number, (name, address) in enumerate(ADDRESSES.items()):
            self._ip("switch", f"link add port{number} type veth peer eth0 netns {self._prefix}-{name}")
            self._ip("switch", f"link set port{number} master bridge0 up")
            for step in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                self._ip(name, step)
            (self.folder / name).mkdir(parents=True)
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        (self.folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))

    def _ip(self, host, command):
        run("ip", "-n", f"{self._prefix}-{host}", *command.split())

    def on(self, host, *command):
        """Return the command line that runs `command` on `host`."""
        own = self.folder / host
        steps = [["hostname", host], ["mount", "--bind", self.folder / "hosts", "/etc/hosts"]]
        shared = [
            self.data,
            self.folder / "conf",
            cache_folder(),
            Path(sys.prefix),
            Path(__file__).parents[2],
        ]
        for path in shared:
            if path.is_relative_to("/tmp"):
                inside = own / path.relative_to("/tmp")
                steps += [["mkdir", "-p", inside], ["mount", "--bind", path, inside]]
        steps += [["mount", "--rbind", own, "/tmp"], ["cd", "/tmp"], ["exec", *command]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return [
            "ip",
            "netns",
            "exec",
            f"{self._prefix}-{host}",
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            script,
        ]


def make_certificate(folder, host):
    """Write a self-signed certificate for `host`, and return its file and that of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    subject = ["-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}"]
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        *subject,
    )
    return certificate, key


@contextmanager
def stock_flink(version, folder, data, settings=(), tls=False):
    """Run Flink as it is shipped, with its addresses changed and `settings` added. Gives the Hosts."""
    home = flink_home(version)
    flink_class_path(version, only_submits=True)  # The launcher's host cannot download.
    hosts, conf = Hosts(folder, data), folder / "conf"
    shutil.copytree(home / "conf", conf)
    hosts.daemons.scratch.mkdir()
    config = yaml.safe_load((conf / "config.yaml").read_text())
    config["jobmanager"]["rpc"]["address"] = config["rest"]["address"] = "jobmanager"
    config["jobmanager"]["bind-host"] = config["taskmanager"]["bind-host"] = "0.0.0.0"
    config["rest"]["bind-address"] = "0.0.0.0"
    del config["taskmanager"]["host"]
    config.update(settings)
    hosts.flags = ["--runner=FlinkRunner", f"--flink_master={'https' if tls else 'http'}://jobmanager:8081"]
    hosts.environment = {**os.environ}
    if tls:
        certificate, key = make_certificate(conf, "jobmanager")
        store = ["-out", conf / "keys.p12", "-passout", f"pass:{KEY_STORE_PASSWORD}"]
        run("openssl", "pkcs12", "-export", "-in", certificate, "-inkey", key, *store)
        config["security.ssl.rest"] = {
            "enabled": True,
            "keystore": str(conf / "keys.p12"),
            **dict.fromkeys(["keystore-password", "key-password"], KEY_STORE_PASSWORD),
        }
        # The launcher reads the cluster's own settings, as on a machine where Flink is installed.
        hosts.environment |= {"SSL_CERT_FILE": str(certificate), "FLINK_CONF_DIR": str(conf)}
    (conf / "config.yaml").write_text(yaml.safe_dump(config, width=2**31))

    with ExitStack() as cleanup:
        hosts.connect(cleanup)
        cleanup.callback(hosts.daemons.stop)
        environment = {"FLINK_CONF_DIR": str(conf), "FLINK_LOG_DIR": "/tmp", "FLINK_PID_DIR": "/tmp"}
        for host in ["jobmanager", *TASK_MANAGERS]:
            script = home / f"bin/{host.partition('-')[0]}.sh"
            hosts.daemons.start(host, hosts.on(host, script, "start-foreground"), environment)
        log = folder / "jobmanager.log"
        hosts.daemons.wait_until(lambda: log.read_text().count("Registering TaskManager with") >= 2)
        yield hosts
