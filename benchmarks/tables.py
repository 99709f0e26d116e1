"""A case's results as Markdown."""

from collections.abc import Iterable, Mapping

from benchmarks.case import Case, Result, Target

_COLUMNS = "Contender|Seconds|Range|Runs|Ratio|CPU / wall|Peak MiB, tree|Peak MiB, one process|Output MiB"


def report(case: Case, results: Mapping[str, Result]) -> str:
    good = {name: result for name, result in results.items() if not result.failure}
    base = good.get(case.contenders[0].name)
    parts = [
        f"### {case.name}: {case.title}",
        _table(_COLUMNS.split("|"), (_result_row(name, result, base) for name, result in good.items())),
    ]
    if case.targets:
        rows = (_target_row(target, good) for target in case.targets)
        parts.append(_table(["Figure", "Measured", "Target", "Aim", "Verdict"], rows))
    parts += [f"FAILED, {name}: {result.failure}" for name, result in results.items() if result.failure]
    return "\n\n".join(parts) + "\n"


def _result_row(name: str, result: Result, base: Result | None) -> list[str]:
    times = [run.seconds for run in result.runs]
    return [
        name + (f" (stored {result.stored_on})" if result.stored_on else ""),
        f"{result.seconds:.2f}",
        f"{min(times):.2f} to {max(times):.2f}",
        str(len(times)),
        f"{result.seconds / base.seconds:.2f}" if base else "",
        f"{result.cpu_seconds / result.seconds:.2f}",
        f"{result.tree_bytes / 2**20:,.0f}",
        f"{result.process_bytes / 2**20:,.0f}",
        f"{result.output_bytes / 2**20:,.0f}",
    ]


def _target_row(target: Target, results: Mapping[str, Result]) -> list[str]:
    wanted = [f"{target.side} {target.bound:g}", "" if target.aim is None else f"{target.aim:g}"]
    try:
        value = target.figure(results)
    except KeyError as missing:
        return [target.name, "", *wanted, f"needs {missing.args[0]}"]
    return [target.name, f"{value:.2f}", *wanted, target.verdict(value)]


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
