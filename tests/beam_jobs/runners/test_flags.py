import pytest

from beam_jobs.runners import choose_runner
from shardwright.errors import UsageError
from transforms.core.parallel import usable_cores


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--direct_num=2"], "Did you mean '--direct_num_workers'?"),
        (["--direct_num_wrokers", "2"], "Did you mean '--direct_num_workers'?"),
        (["--overwrit"], "Did you mean '--overwrite'?"),
        (["--direct_num_workers=2", "late.h5"], "unexpected argument 'late.h5'"),
        (["--direct_num_workers=two"], "invalid int value"),
        (["--direct_num_workers=-1"], "cannot be negative"),
        (["--execution_mode_for_batch=PIPELINED"], "unknown flag --execution_mode_for_batch"),
        (["--runner=FlinkRunner", "--execution_mode=x"], "Did you mean '--execution_mode_for_batch'?"),
        (["--runner=FlinkRuner"], "Did you mean 'FlinkRunner'?"),
        (["--runner=SparkRunner", "--parallelism=0"], "at least 1"),
        (["--flink_master=localhost:8081"], "needs --runner=FlinkRunner"),
        (["--runner=FlinkRunner", "--output_executable_path=job.jar"], "Start a session cluster"),
        (["--s3_endpoint_url=http://localhost"], "AWS_ENDPOINT_URL"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(UsageError) as refusal:
        choose_runner(flags, workers=None, own_flags=["--overwrite"])
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--s3_secret_access_key=hunter2"], "AWS_SECRET_ACCESS_KEY"),
        (["--runner=FlinkRunner", "--flink_master=me:hunter2@localhost:1"], "netrc"),
        (["--runner=FlinkRunner", "--flink_master", "https://me:a/hunter2@localhost:1"], "netrc"),
        (
            ["--runner=SparkRunner", "--spark_master_url=spark://me:hunter2@localhost:1"],
            "cannot hold a login",
        ),
        (["--runner=FlinkRunner", "https://me:hunter2@localhost:1"], "unexpected argument"),
    ],
)
def test_a_secret_in_a_flag_is_refused_and_not_repeated(flags, advice):
    with pytest.raises(UsageError, match=advice) as refusal:
        choose_runner(flags, workers=None)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("flags", "workers", "is_local", "parallelism"),
    [
        ([], None, True, usable_cores()),
        (["--runner", "direct"], 3, True, 3),
        (["--runner=DirectRunner", "--direct_num_workers=5"], 3, True, 5),
        (["--direct_num_workers=0"], 3, True, usable_cores()),
        (["--runner=FlinkRunner", "--execution_mode_for_batch", "PIPELINED"], 7, False, 7),
        (["--runner=SparkRunner", "--parallelism=9"], 7, False, 9),
    ],
)
def test_the_users_flags_win(flags, workers, is_local, parallelism):
    runner = choose_runner(flags, workers=workers)
    assert (runner.is_local, runner.parallelism) == (is_local, parallelism)
