"""The Beam plumbing that the four steps share."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from isal import isal_zlib

from transforms.core.context import Job, RecipeLike
from transforms.core.errors import BadFile, BadFileError, mark_user_errors
from transforms.core.results import report_bad_file

_BAD_FILES = "bad_files"
_USUAL_BYTES = 2 << 10


class Step(beam.PTransform):
    """A PTransform that is configured by a recipe."""

    def __init__(self, recipe: RecipeLike | Job) -> None:
        super().__init__()
        self._job = Job.of(recipe).for_workers()


class Apply(beam.PTransform):
    """Applies `function(element, job, *side_inputs)`, which yields elements of one type.

    Bad files that it yields or raises leave by a tagged output, to the launcher, so no later stage sees them.
    """

    def __init__(self, function: Callable[..., Iterable[Any]], gives: type, job: Job, *sides: Any) -> None:
        super().__init__()
        beam.coders.registry.register_coder(gives, _ReferenceCoder)
        self._apply = beam.FlatMap(_tag_bad_files, function, job, *sides).with_output_types(gives)
        self._job = job

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        outputs = elements | "Apply" >> self._apply.with_outputs(_BAD_FILES, main="good")
        if self._job.collects_bad_files:
            _ = outputs[_BAD_FILES] | "Report" >> beam.Map(report_bad_file, self._job)
        return outputs.good


class _ReferenceCoder(beam.coders.Coder):
    """Pickles and deflates an element. Runners hold several copies of each, and its arrays are regular."""

    def encode(self, element: Any) -> bytes:
        return isal_zlib.compress(pickle.dumps(element, pickle.HIGHEST_PROTOCOL), 1)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(isal_zlib.decompress(encoded))

    def estimate_size(self, element: Any) -> int:
        return _USUAL_BYTES  # Else Beam would encode elements even between fused steps, for its metrics.


def _tag_bad_files(element: Any, function: Callable[..., Any], job: Job, *sides: Any) -> Iterator[Any]:
    with mark_user_errors(job):
        try:
            for result in function(element, job, *sides):
                yield _tagged(result, job) if isinstance(result, BadFile) else result
        except BadFileError as error:
            yield _tagged(error.bad_file, job)


def _tagged(bad_file: BadFile, job: Job) -> beam.pvalue.TaggedOutput:
    if not job.collects_bad_files:
        raise BadFileError(bad_file)
    return beam.pvalue.TaggedOutput(_BAD_FILES, bad_file)
