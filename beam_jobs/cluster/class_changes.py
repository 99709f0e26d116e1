"""Changes three classes in our cached copies of Beam's and Flink's jars, where no setting does the job."""

import os
import re
import struct
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path

from beam_jobs.cluster.cache import copy_from_maven
from shardwright.errors import ShardwrightError

_SERVER_FACTORY = "org/apache/beam/sdk/fn/server/ServerFactory$InetSocketAddressServerFactory.class"
_TEXT, _LONG, _DOUBLE, _METHOD, _NAME_AND_TYPE = 1, 5, 6, 10, 12
_CONSTANT_BYTES = {_LONG: 8, _DOUBLE: 8, 7: 2, 8: 2, 15: 3, 16: 2, 19: 2, 20: 2}  # All others: 4.
_INVOKE_VIRTUAL, _INVOKE_STATIC, _NO_OPERATION = b"\xb6", b"\xb8", b"\x00"
_ENVIRONMENT = "org/apache/flink/streaming/api/environment/StreamExecutionEnvironment.class"
_COMPILER = "org.eclipse.jdt:ecj:3.33.0"  # It needs no JDK.
_METRICS = "org/apache/beam/runners/flink/metrics/FlinkMetricContainer"
_METRICS_SOURCE = """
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


def keep_servers_on_loopback(jar: Path) -> None:
    """Make Beam's Java servers listen on the address that they are given.

    They are given a loopback address, but keep only its port, and so listen on every interface. The job
    server asks for no password and runs any program that a job names, so anyone on the network could run
    programs as the user. In our copy of Beam's core jar we therefore turn the one call
    `forPort(address.getPort())` into `forAddress(address)`. The class format is in chapter 4 of the JVM
    specification.
    """
    _change_class(jar, _SERVER_FACTORY, _bind_to_address)


def mark_sources_bounded(jar: Path) -> None:
    """Let Beam's jobs run on Flink 2 as batch jobs.

    Beam starts each pipeline with `addSource`, which marks its source as endless even if it gives one
    element, and Flink's client refuses to run such a job in batch mode. In the job server's copy of that
    client we therefore have `addSource` name the other constant. A cluster's own classes are untouched, and
    the mark has no effect on a streaming job.
    """

    def bounded(class_file: bytes) -> bytes:
        before, after = class_file.split(_text_constant(b"CONTINUOUS_UNBOUNDED"))
        return before + _text_constant(b"BOUNDED") + after

    _change_class(jar, _ENVIRONMENT, bounded)


def name_counters(runner_jar: Path, flink_jar: Path, java: str, scratch: Path) -> None:
    """Make Flink's page show the job's counters by name.

    Beam hands a batch task's counters to Flink only as the task ends, when Flink drops its metrics, and
    otherwise keeps them in one accumulator, in Base64. In our copy of Beam's runner we therefore replace the
    class that receives them by one that also keeps each of ours in an accumulator of its own.
    """
    folder = scratch / "counters"
    source = folder / f"{_METRICS}.java"
    source.parent.mkdir(parents=True)
    source.write_text(_METRICS_SOURCE)
    copy_from_maven([_COMPILER], [], folder, scratch)
    compiler = [java, "-jar", str(next(folder.glob("ecj*.jar"))), "-11", "-nowarn", "-proc:none"]
    command = [*compiler, "-cp", f"{runner_jar}{os.pathsep}{flink_jar}", str(source)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        raise ShardwrightError(
            f"{runner_jar.name} cannot be used: {_METRICS} does not compile.\n{done.stderr}"
        )
    _change_class(runner_jar, f"{_METRICS}.class", lambda _: source.with_suffix(".class").read_bytes())


def _change_class(jar: Path, member: str, change: Callable[[bytes], bytes]) -> None:
    """Replace one class file by `change` of it, which raises ValueError if it is not as expected."""
    changed = jar.with_suffix(".changed")
    try:
        with zipfile.ZipFile(jar) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
            rewritten = change(old.read(member))
            for name in dict.fromkeys(old.namelist()):
                new.writestr(name, rewritten if name == member else old.read(name))
    except (LookupError, ValueError) as error:
        raise ShardwrightError(f"{jar.name} cannot be used: {member} is not as expected.") from error
    changed.replace(jar)


def _text_constant(text: bytes) -> bytes:
    """Encode a name as a class file's pool of constants holds it."""
    return b"\x01" + len(text).to_bytes(2) + text


def _bind_to_address(class_file: bytes) -> bytes:
    pool, rest = _split_constants(class_file)

    def first_part(constant: int) -> bytes:
        return pool[int.from_bytes(pool[constant][1:3])]

    def second_part(constant: int) -> int:
        return int.from_bytes(pool[constant][3:5])

    def method_called(name: bytes) -> int:
        (method,) = (
            number
            for number, constant in enumerate(pool)
            if constant[:1] == bytes([_METHOD]) and first_part(second_part(number)) == _text_constant(name)
        )
        return method

    for_port = method_called(b"forPort")
    signature = second_part(for_port)
    result_type = pool[second_part(signature)].partition(b")")[2]
    pool[signature] = struct.pack(">BHH", _NAME_AND_TYPE, len(pool), len(pool) + 1)
    pool += [_text_constant(b"forAddress"), _text_constant(b"(Ljava/net/SocketAddress;)" + result_type)]

    call = _INVOKE_STATIC + for_port.to_bytes(2)
    before, after = re.split(_INVOKE_VIRTUAL + b".." + re.escape(call), rest, flags=re.DOTALL)
    rest = before + 3 * _NO_OPERATION + call + after
    return class_file[:8] + len(pool).to_bytes(2) + b"".join(pool) + rest


def _split_constants(class_file: bytes) -> tuple[list[bytes], bytes]:
    """Split a class file into its constants by number (unused numbers are empty) and all that follows."""
    pool, at = [b""], 10
    while len(pool) < int.from_bytes(class_file[8:10]):
        tag = class_file[at]
        size = (
            2 + int.from_bytes(class_file[at + 1 : at + 3]) if tag == _TEXT else _CONSTANT_BYTES.get(tag, 4)
        )
        pool.append(class_file[at : at + 1 + size])
        if tag in (_LONG, _DOUBLE):
            pool.append(b"")
        at += 1 + size
    return pool, class_file[at:]
