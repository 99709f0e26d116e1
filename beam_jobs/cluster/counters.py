"""Makes Flink's page show the job's counters by name.

Beam hands a batch task's counters to Flink only as the task ends, when Flink drops its metrics, and otherwise
keeps them in one accumulator, in Base64. No setting changes this. In our copy of Beam's runner we therefore
replace the class that receives them by one that also keeps each of ours in an accumulator of its own.
"""

import os
import subprocess
from pathlib import Path

from beam_jobs.cluster.cache import copy_from_maven
from beam_jobs.cluster.jars import change_class
from shardwright.errors import ShardwrightError

_COMPILER = "org.eclipse.jdt:ecj:3.33.0"  # It needs no JDK.
_CLASS = "org/apache/beam/runners/flink/metrics/FlinkMetricContainer"
_SOURCE = """
package org.apache.beam.runners.flink.metrics;

import java.util.List;
import org.apache.beam.model.pipeline.v1.MetricsApi.MonitoringInfo;
import org.apache.beam.runners.core.metrics.MonitoringInfoEncodings;
import org.apache.flink.api.common.functions.RuntimeContext;

public class FlinkMetricContainer extends FlinkMetricContainerBase {
  public static final String ACCUMULATOR_NAME = "__metricscontainers";
  private final RuntimeContext task;

  public FlinkMetricContainer(RuntimeContext task) {
    super(task.getMetricGroup());
    this.task = task;
  }

  public void registerMetricsForPipelineResult() {
    if (task.getAccumulator(ACCUMULATOR_NAME) == null) {
      task.addAccumulator(ACCUMULATOR_NAME, new MetricsAccumulator());
    }
    Object beams = task.getAccumulator(ACCUMULATOR_NAME);
    ((MetricsAccumulator) beams).add(metricsContainers);
  }

  @Override
  public void updateMetrics(String step, List<MonitoringInfo> reports) {
    super.updateMetrics(step, reports);
    for (MonitoringInfo report : reports) {
      if (report.getUrn().equals("beam:metric:user:sum_int64:v1")
          && report.getLabelsOrDefault("NAMESPACE", "").equals("shardwright")) {
        long count = MonitoringInfoEncodings.decodeInt64Counter(report.getPayload());
        task.getLongCounter("shardwright." + report.getLabelsOrThrow("NAME")).add(count);
      }
    }
  }
}
"""


def name_counters(runner_jar: Path, flink_jar: Path, java: str, scratch: Path) -> None:
    """Compile the class against these two jars, and put it into the first."""
    folder = scratch / "counters"
    source = folder / f"{_CLASS}.java"
    source.parent.mkdir(parents=True)
    source.write_text(_SOURCE)
    copy_from_maven([_COMPILER], [], folder, scratch)
    class_path = os.pathsep.join(map(str, (runner_jar, flink_jar)))
    command = [
        java,
        "-jar",
        str(next(folder.glob("ecj*.jar"))),
        "-11",
        "-nowarn",
        "-proc:none",
        "-cp",
        class_path,
    ]
    done = subprocess.run(
        [*command, str(source)], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise ShardwrightError(f"{runner_jar.name} cannot be used: {_CLASS} does not compile.\n{done.stderr}")
    change_class(runner_jar, f"{_CLASS}.class", lambda _: source.with_suffix(".class").read_bytes())
