"""Runs the contenders of a case in turns, checks their outputs, and keeps the measurements."""

import json
import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.case import Case, Contender, Result
from benchmarks.process import Failed, Run, measure

HERE = Path(__file__).parent
ENVIRONMENTS = Path.home() / ".cache" / "shardwright"
log = logging.getLogger("benchmarks")


@dataclass(frozen=True)
class Bench:
    folder: Path
    disk_folder: Path
    scale: float = 1.0
    repeat: int = 3
    only: Collection[str] = ()
    once_above: float = float("inf")
    check: bool = True

    def generate(self, case: Case, contender: Contender) -> tuple[Path, int]:
        return (contender.input or case.input).generate(self.folder / "inputs", self.scale)

    def chosen(self, case: Case) -> list[Contender]:
        return [
            contender
            for contender in case.contenders
            if not self.only
            or contender.name in self.only
            or (contender.is_ours and "shardwright" in self.only)
            or (contender.name.startswith("other-") and "other" in self.only)
        ]

    def run(self, case: Case) -> dict[str, Result]:
        """In the order of the case's contenders, with stored results for those that were not chosen."""
        chosen = self.chosen(case)
        results = {contender.name: Result() for contender in chosen}
        parent = self.disk_folder if case.on_disk else self.folder
        parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=parent))
        try:
            for command in case.prepare:
                measure(_arguments(command, _places(self.generate(case, chosen[0])[0], scratch)))
            if not case.on_disk:
                _touch_memory(scratch, self.generate(case, chosen[-1])[0])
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
        if result.failure or (result.runs and (contender.prepares or result.seconds > self.once_above)):
            return
        source, samples = self.generate(case, contender)
        places = _places(source, scratch)
        output = Path(contender.output.format_map(places))
        shutil.rmtree(output, ignore_errors=True)
        try:
            if contender.start:
                measure(["cp", "-r", contender.start.format_map(places), str(output)])
            python = _environment(contender.packages) if contender.packages else sys.executable
            command = _arguments(contender.command, places, python)
            run = measure(command, sync=output if case.on_disk else None)
            log.info("%s: %s took %.2f s", case.name, contender.name, run.seconds)
            if not result.runs:
                result.output_bytes = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
                if contender.checked and self.check:
                    result.digest = _check(output, samples, case, contender)
            result.runs.append(run)
            self._save(case, contender, result)
        except Failed as failure:
            result.failure = str(failure)
        finally:
            if not contender.prepares:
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


def _touch_memory(scratch: Path, source: Path) -> None:
    """Fill and free as much RAM as the input takes. On a VM, the first contender would wait for it."""
    size = sum(os.lstat(f"{folder}/{name}").st_size for folder, _, names in os.walk(source) for name in names)
    with tempfile.TemporaryFile(dir=scratch) as file:
        os.posix_fallocate(file.fileno(), 0, max(1, size))


def _places(source: Path, scratch: Path) -> dict[str, Path]:
    return {"in": source, "out": scratch / "out", "prepared": scratch / "prepared", "here": HERE}


def _environment(packages: Sequence[str]) -> str:
    """Give the Python of an environment with these packages, which is made on first use."""
    folder = ENVIRONMENTS / packages[0]
    python, finished = str(folder / "bin" / "python"), folder / "finished"
    if not finished.exists():
        log.info("Installing %s in %s", " and ".join(packages), folder)
        if uv := shutil.which("uv"):
            measure([uv, "venv", "--allow-existing", "--python", sys.executable, str(folder)])
            measure([uv, "pip", "install", "--python", python, *packages])
        else:
            measure([sys.executable, "-m", "venv", str(folder)])
            measure([python, "-m", "pip", "install", *packages])
        finished.touch()
    return python


def _arguments(command: str, places: dict[str, Path], python: str = sys.executable) -> list[str]:
    program, *rest = (word.format_map(places) for word in shlex.split(command))
    if program == "shardwright":
        return [str(Path(sys.executable).with_name(program)), *rest]
    if program.endswith(".py"):
        return [python, str(HERE / "peers" / program), *rest]
    return [program, *rest]


def _check(output: Path, samples: int, case: Case, contender: Contender) -> str | None:
    """Count the samples, and give their digest if another contender must write the same ones."""
    from benchmarks.digest import Unreadable, counted, digest  # Loads TensorFlow.

    alike = [c for c in case.contenders if c.checked and case.samples_of(c) == case.samples_of(contender)]
    start = time.perf_counter()
    try:
        count, found = digest(output, case.ignored) if len(alike) > 1 else (counted(output), None)
    except Unreadable as error:
        raise Failed(f"TensorFlow cannot read its output: {error}") from None
    log.info("%s: the check took %.2f s", case.name, time.perf_counter() - start)
    if not count:
        raise Failed("wrote no samples")
    if not contender.filters and count != samples:
        raise Failed(f"wrote {count:,} samples of {samples:,}")
    return found


def _compare(case: Case, results: dict[str, Result]) -> None:
    first: dict[object, str] = {}
    for contender in case.contenders:
        if (result := results.get(contender.name)) and result.digest:
            other = first.setdefault(case.samples_of(contender), contender.name)
            if result.digest != results[other].digest:
                result.failure = f"its samples differ from those of {other}"
