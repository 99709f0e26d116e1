"""What a scheduler learns of a run: --metrics, --json on failure, and the log."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from beam_jobs.job.commit import locks
from shardwright.format.folder import Folder
from tests.beam_jobs.job.nightly import Nightly, command


def figures(path):
    samples = [
        sample for family in text_string_to_metric_families(path.read_text()) for sample in family.samples
    ]
    return {(s.name.removeprefix("shardwright_"), *s.labels.values()): s.value for s in samples}


def test_metrics_tell_success_from_failure(tmp_path):
    job, path = Nightly(tmp_path), tmp_path / "run.prom"
    job.out = tmp_path / 'a "quoted" \\ name'
    out = str(job.out)
    job.add(1, 2)
    job.add_text("bad.npz", "")
    job.refused("--metrics", path)
    assert (figures(path)["run_success", out], figures(path)["run_exit_code", out]) == (0, 1)
    summary = job.run("--metrics", path, "--skip-bad=1")
    expected = {
        ("run_success", out): 1,
        ("run_samples_added", out): 12,
        ("run_files_set_aside", out): 1,
        ("dataset_bytes", out, "train"): summary["bytes"],
    }
    assert figures(path).items() >= expected.items()


@pytest.mark.parametrize(("flags", "code"), [(["--label=none"], 1), (["--recipe=none.yaml"], 2), ([], 75)])
def test_a_failure_prints_json(job, flags, code):
    job.add(1)
    with locks.hold(Folder.at(str(job.out)), "run" if code == 75 else "other"):
        found, stdout, stderr = job.attempt(*flags)
    report = json.loads(stdout)
    assert (found, report["action"], report["exit_code"]) == (code, "failed", code)
    assert report["error"].splitlines()[0] in stderr


def test_the_log_of_a_crash_is_kept_in_the_output(job, with_beam, monkeypatch):
    job.add(1, 2)
    job.run()
    monkeypatch.setattr("beam_jobs.job.rewrite.filter_shard.only", None)
    code, stdout, _ = command("delete", job.out, "--where=id == 100", "--json")
    (log,) = job.out.glob("_shardwright/logs/*.log")
    assert code == 1 and str(log) in json.loads(stdout)["error"] and "Traceback" in log.read_text()
