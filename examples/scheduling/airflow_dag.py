"""An Airflow 3 DAG that adds new files every night, trains on new samples, and alerts on bad files.

Shardwright stays in an environment of its own, since Beam and Airflow pin different libraries.
"""

import json
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task

SHARDWRIGHT = "/opt/shardwright/bin/shardwright"
ARGUMENTS = "/data/incoming -o /data/events --label y --settle 10m --skip-bad 5"

with DAG(
    "shardwright_events",
    schedule="30 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,  # One run takes all that has arrived.
    max_active_runs=1,
):
    convert = BashOperator(
        task_id="convert",
        # The last line of output, which is the JSON summary, becomes the task's result.
        bash_command=f"exec {SHARDWRIGHT} convert {ARGUMENTS} --json",
        output_processor=json.loads,
        skip_on_exit_code=75,  # Another run holds the output.
        retries=2,  # A retry redoes only the unfinished shards.
        retry_delay=timedelta(minutes=5),  # Longer than the lease of a dead run.
    )

    @task.short_circuit
    def has_new_samples(summary: dict) -> bool:
        return summary["action"] in ("created", "appended", "rebuilt", "deleted")

    @task
    def alert_on_bad_files(summary: dict) -> None:
        """Fail once for each file that is set aside, so that your failure alerts fire. Training goes on."""
        if bad := summary["newly_skipped"]:
            raise ValueError("\n".join(f"set aside {path}: {summary['skipped'][path]}" for path in bad))

    @task
    def train(summary: dict) -> None:
        """Put your own step here. With the version, it reads the same samples however late it runs."""
        print(f"shardwright.open_dataset({summary['output']!r}, version={summary['version']})")

    alert_on_bad_files(convert.output)
    has_new_samples(convert.output) >> train(convert.output)
