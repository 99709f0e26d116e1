"""Runs the job's own PTransforms on lists, with no runner. A tiny conversion then takes milliseconds.

Composite PTransforms are expanded as Beam would expand them, so the wiring under test is the job's.
Only the primitives of Beam have stand-ins here, which run as soon as they are applied. Nothing is pickled.
"""

from collections import defaultdict
from contextlib import contextmanager

import apache_beam as beam
import pytest
from apache_beam.transforms.core import Windowing
from apache_beam.transforms.ptransform import _NamedPTransform

from beam_jobs.runners.base import Runner


@contextmanager
def without_beam():
    """Within the block, `convert` and `main` start no runner. Everything around it is real."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "run", lambda _, build, **options: _run(build))
        yield


def _run(build):
    with pytest.MonkeyPatch.context() as patch:
        # Beam's own inspect and pickle their functions, which takes longer than a tiny conversion.
        for stand_in in (FlatMap, Map, Filter, CombineGlobally):
            patch.setattr(beam, stand_in.__name__, stand_in)
        try:
            build(_Elements())
        except RuntimeError as error:
            raise error.__cause__ or error from None  # The error that was marked for the launcher.


class _Elements(list):
    """Stands in for a PCollection. An empty one stands in for the pipeline."""

    windowing = Windowing(beam.window.GlobalWindows())
    is_bounded = True

    @property
    def pipeline(self):
        return _Elements()

    def __or__(self, transform):
        match transform:
            case _NamedPTransform():
                return self | transform.transform
            case beam.Impulse():
                return _Elements([b""])
            case beam.Create():
                return _Elements(transform.values)
            case beam.Reshuffle():
                return self
            case beam.io.Write():
                return _write(self, transform.sink)
        return transform.expand(self)


class _TaggedOutputs(defaultdict):
    __getattr__ = defaultdict.__getitem__


class FlatMap(beam.PTransform):
    def __init__(self, function, *args):
        self.function, self.args, self.main_tag = function, args, None

    def with_output_types(self, _):
        return self

    def with_outputs(self, *_, main):
        self.main_tag = main
        return self

    def process(self, element, *args):
        return self.function(element, *args) or ()

    def expand(self, elements):
        args, outputs = [*map(_side_input, self.args)], _TaggedOutputs(_Elements)
        for result in (result for element in elements for result in self.process(element, *args)):
            if isinstance(result, beam.pvalue.TaggedOutput):
                outputs[result.tag].append(result.value)
            else:
                outputs[self.main_tag].append(result)
        return outputs if self.main_tag else outputs[None]


class Map(FlatMap):
    def process(self, element, *args):
        return [self.function(element, *args)]


class Filter(FlatMap):
    def process(self, element, *args):
        return [element] if self.function(element, *args) else []


class CombineGlobally(beam.PTransform):
    def __init__(self, combine_fn):
        self.combine_fn = combine_fn

    def without_defaults(self):
        return self

    def expand(self, elements):
        return _Elements([self.combine_fn.apply(elements)])


def _side_input(argument):
    if isinstance(argument, beam.pvalue.AsSingleton):
        (value,) = argument.pvalue
        return value
    return list(argument.pvalue) if isinstance(argument, beam.pvalue.AsSideInput) else argument


def _write(elements, sink):
    started = sink.initialize_write()
    writer = sink.open_writer(started, "")
    for element in elements:
        writer.write(element)
    results = [writer.close()]
    return _Elements(sink.finalize_write(started, results, sink.pre_finalize(started, results)))
