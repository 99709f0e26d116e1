"""The schedulers' examples: their shell code, and that the real command takes their flags."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from beam_jobs.cli.main import main
from tests.beam_jobs.job.nightly import ids_of

EXAMPLES = Path(__file__).parents[3] / "examples" / "scheduling"


def container():
    cron_job = yaml.safe_load((EXAMPLES / "cronjob.yaml").read_text())
    return cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]


def with_exit_codes(folder, *codes):
    """A `shardwright` that exits with each of the codes in turn, and a `sleep` that takes no time."""
    (folder / "codes").write_text("".join(f"{code}\n" for code in codes))
    scripts = {
        "shardwright": 'echo said; code=$(head -n 1 codes); sed -i 1d codes; exit "$code"',
        "sleep": "",
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {"cwd": folder, "env": {"PATH": f"{folder}:{os.environ['PATH']}", "LOG": "log"}}


@pytest.mark.parametrize("name", ["crontab", "shardwright-events.service", "cronjob.yaml", "airflow_dag.py"])
def test_the_command_converts_settled_files_only(job, name):
    if name == "cronjob.yaml":
        words = container()["args"][1:]
    else:
        words = shlex.split(re.search(r'/data/incoming[^>"\n]*', (EXAMPLES / name).read_text())[0])
    places = {"/data/incoming": str(job.raw), "/data/events": str(job.out)}
    job.add(1, 2)[1].touch()
    assert main(["convert", *(places.get(word, word) for word in words)]) == 0
    assert job.ids() == ids_of(1)


@pytest.mark.parametrize(("code", "result"), [(0, (0, b"")), (75, (0, b"")), (1, (1, b"said\n"))])
def test_cron_mails_only_failures(tmp_path, code, result):
    line = (EXAMPLES / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
    done = subprocess.run(["sh", "-c", line], capture_output=True, **with_exit_codes(tmp_path, code))
    assert (done.returncode, done.stdout) == result


def test_cron_mails_once_about_a_file_that_is_set_aside(job, tmp_path):
    line = (EXAMPLES / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
    setting = with_exit_codes(tmp_path)
    (tmp_path / "shardwright").write_text("#!/bin/sh\ncat summary\n")
    job.add(1)
    job.add_text("bad.npz", "")
    for is_first_night in (True, False):
        (tmp_path / "summary").write_text(job.attempt("--skip-bad=5")[1])
        done = subprocess.run(["sh", "-c", line], capture_output=True, **setting)
        assert (done.returncode, b"bad.npz" in done.stdout) == (is_first_night, is_first_night)


@pytest.mark.parametrize("codes", [(0,), (2,), (75, 75, 0), (75, 1)])
def test_the_pod_waits_while_the_output_is_held(tmp_path, codes):
    done = subprocess.run(container()["command"], capture_output=True, **with_exit_codes(tmp_path, *codes))
    assert (done.returncode, done.stdout.count(b"said")) == (codes[-1], len(codes))


def test_the_pod_passes_sigterm_on(tmp_path):
    setting = with_exit_codes(tmp_path)
    (tmp_path / "shardwright").write_text(
        "#!/bin/sh\ntrap 'echo stopped; exit 143' TERM\n/bin/sleep 0.2\necho began\n"
        "for i in $(seq 100); do /bin/sleep 0.1; done\n"
    )
    with subprocess.Popen(container()["command"], stdout=subprocess.PIPE, **setting) as pod:
        assert pod.stdout.readline() == b"began\n"
        pod.terminate()
        assert (pod.stdout.read(), pod.wait()) == (b"stopped\n", 143)
