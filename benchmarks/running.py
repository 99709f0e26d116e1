"""Runs the contenders of a case in turns, checks their outputs, and keeps the measurements."""

import json
import logging
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.case import Case, Contender, Result
from benchmarks.process import Failed, Run, measure

HERE = Path(__file__).parent
log = logging.getLogger("benchmarks")


@dataclass(frozen=True)
class Bench:
    folder: Path
    disk_folder: Path
    scale: float = 1.0
    repeat: int = 3
    only: Collection[str] = ()
    once_above: float = float("inf")

    def generate(self, case: Case, contender: Contender) -> tuple[Path, int]:
        return (contender.input or case.input).generate(self.folder / "inputs", self.scale)

    def chosen(self, case: Case) -> list[Contender]:
        return [
            contender
            for contender in case.contenders
            if not self.only
            or contender.name in self.only
            or (contender.is_ours and "shardwright" in self.only)
        ]

    def run(self, case: Case) -> dict[str, Result]:
        """In the order of the case's contenders, with stored results for those that were not chosen."""
        chosen = self.chosen(case)
        results = {contender.name: Result() for contender in chosen}
        parent = self.disk_folder if case.on_disk else self.folder
        parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=parent))
        try:
            if case.prepare:
                measure(_arguments(case.prepare, _places(self.generate(case, chosen[0])[0], scratch)))
            for _ in range(self.repeat):
                for contender in chosen:
                    self._take_turn(case, contender, results[contender.name], scratch)
        finally:
            shutil.rmtree(scratch)
        found = {c.name: results.get(c.name) or self._load(case, c) for c in case.contenders}
        results = {name: result for name, result in found.items() if result}
        _compare(case, results)
        return results

    def _take_turn(self, case: Case, contender: Contender, result: Result, scratch: Path) -> None:
        if result.failure or (result.runs and result.seconds > self.once_above):
            return
        source, samples = self.generate(case, contender)
        places = _places(source, scratch)
        output = Path(contender.output.format_map(places))
        shutil.rmtree(output, ignore_errors=True)
        if contender.appends:
            shutil.copytree(places["prepared"], output)
        try:
            run = measure(_arguments(contender.command, places), sync=output if case.on_disk else None)
            log.info("%s: %s took %.2f s", case.name, contender.name, run.seconds)
            if not result.runs:
                result.output_bytes = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
                result.digest = _check(output, samples, case) if contender.checked else None
            result.runs.append(run)
            self._save(case, contender, result)
        except Failed as failure:
            result.failure = str(failure)
        finally:
            shutil.rmtree(output, ignore_errors=True)

    def _path(self, case: Case, contender: Contender) -> Path:
        return self.folder / "results" / f"scale-{self.scale:g}" / case.name / f"{contender.name}.json"

    def _save(self, case: Case, contender: Contender, result: Result) -> None:
        path = self._path(case, contender)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(result) | {"stored_on": time.strftime("%F %H:%M")}, indent=1))

    def _load(self, case: Case, contender: Contender) -> Result | None:
        path = self._path(case, contender)
        if not path.exists():
            return None
        stored = json.loads(path.read_text())
        return Result(**stored | {"runs": [Run(**run) for run in stored["runs"]]})


def _places(source: Path, scratch: Path) -> dict[str, Path]:
    return {"in": source, "out": scratch / "out", "prepared": scratch / "prepared", "here": HERE}


def _arguments(command: str, places: dict[str, Path]) -> list[str]:
    program, *rest = (word.format_map(places) for word in shlex.split(command))
    if program == "shardwright":
        return [str(Path(sys.executable).with_name(program)), *rest]
    if program.endswith(".py"):
        return [sys.executable, str(HERE / "peers" / program), *rest]
    return [program, *rest]


def _check(output: Path, samples: int, case: Case) -> str:
    from benchmarks.digest import digest  # Loads TensorFlow, which some cases can do without.

    count, found = digest(output, case.ignored)
    if count != samples:
        raise Failed(f"wrote {count:,} samples of {samples:,}")
    return found


def _compare(case: Case, results: dict[str, Result]) -> None:
    first: dict[object, str] = {}
    for contender in case.contenders:
        if (result := results.get(contender.name)) and result.digest:
            other = first.setdefault(contender.input or case.input, contender.name)
            if result.digest != results[other].digest:
                result.failure = f"its samples differ from those of {other}"
