import subprocess
import sys

import numpy as np

from beam_jobs.job.commit import locks
from shardwright.format.folder import Folder
from tests.beam_jobs.job.nightly import ROWS, ids_of, litter, snapshot_of, stored_ids, write_source


def task(number, of=2):
    return [f"--task={number}", f"--n-tasks={of}"]


def run_all(job, *flags, of=2, **places):
    return [job.run(*task(number, of), *flags, **places)["action"] for number in range(of)]


def test_tasks_in_any_order_equal_one_run_and_can_append(job, log):
    job.flags = ["--split=train=0.5,test=0.5"]
    roots = [write_source(job.raw / name / "same.npz", n).parent for n, name in enumerate("ab", 1)]
    job.run(*task(1), inputs=roots)
    assert job.ids() == ids_of(2) and "tasks have yet to commit: 0" in log.text
    job.run(*task(0), inputs=roots)
    job.run(inputs=roots, out=job.base / "once")
    assert stored_ids(job.out) == stored_ids(job.base / "once")

    write_source(roots[0] / "more.npz", 3)
    write_source(roots[0] / "other.npz", 4)  # Task 0's file now falls to the share of task 1.
    assert run_all(job, inputs=roots) == ["appended", "nothing"]
    assert (job.ids(), litter(job.out)) == (ids_of(1, 2, 3, 4), [])


def test_tasks_run_at_the_same_time(job):
    job.add(1, 2)
    command = [sys.executable, "-m", "beam_jobs.convert"]
    running = [subprocess.Popen([*command, *job.arguments(*task(n, 3))[1:]]) for n in range(3)]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert (job.ids(), litter(job.out)) == (ids_of(1, 2), [])
    assert snapshot_of(job.out).missing_tasks == []  # The one with no file has committed too.


def test_each_task_has_a_lock_of_its_own(job):
    job.add(1, 2)
    with locks.hold(Folder.at(str(job.out)), locks.run_lock(0)):
        job.refused(*task(0), code=75)
        job.run(*task(1))


def test_a_task_rebuilds_only_its_own_part(job):
    first, second = job.add(1, 2)
    run_all(job)
    second.touch()
    job.add(0)
    job.run(*task(0))  # Sees the other task's file with a new time.
    write_source(second, 7)
    assert "02.npz has changed" in job.refused(*task(1))
    assert run_all(job, "--overwrite") == ["nothing", "rebuilt"]
    assert run_all(job, "--overwrite") == ["nothing", "nothing"]

    job.add(3, 4)
    write_source(first, 8)
    run_all(job, "--overwrite")
    assert (job.ids(), litter(job.out)) == (ids_of(0, 3, 4, 7, 8), [])


def test_overlapping_tasks_rebuild_under_a_new_recipe(job, before_commit):
    job.add(1, 2)
    job.run()
    assert "--n-tasks: not set before, 2 now" in job.refused(*task(0))
    before_commit(lambda: job.run(*task(1), "--overwrite"))
    job.run(*task(0), "--overwrite")
    assert (stored_ids(job.out), litter(job.out)) == ({"train": ids_of(1, 2)}, [])


def test_two_tasks_that_took_the_same_file_do_not_both_commit_it(job, before_commit):
    job.add(1, 2)

    def shift_shares():
        job.add(3, 4)
        job.run(*task(0))

    before_commit(shift_shares)
    code, _, error = job.attempt(*task(1))
    assert code == 1 and "another run has added" in error
    job.run(*task(1))
    assert (job.ids(), litter(job.out)) == (ids_of(1, 2, 3, 4), [])


def test_tasks_that_find_different_schemas_do_not_both_commit(job, before_commit):
    job.add(1)
    write_source(job.raw / "02.npz", 2, x=np.zeros((ROWS, 2), np.float32))
    before_commit(lambda: job.run(*task(0)))
    code, _, error = job.attempt(*task(1))
    assert code == 1 and "another task has found other types" in error
    assert job.ids() == ids_of(1)


def test_a_task_cannot_widen_the_schema_of_the_others(job):
    job.add_text("a.csv", "id,v\n1,10\n")
    job.add_text("b.csv", "id,v\n2,0.5\n")
    job.run(*task(0))
    assert "Give the feature a `dtype`" in job.refused(*task(1), "--overwrite")


def test_a_plain_run_and_a_task_do_not_both_commit(job, before_commit):
    job.add(1, 2)
    before_commit(job.run)
    code, _, error = job.attempt(*task(0))
    assert code == 1 and "another run committed version 1 first" in error
    assert job.run()["action"] == "nothing"
    assert (job.ids(), litter(job.out)) == (ids_of(1, 2), [])
