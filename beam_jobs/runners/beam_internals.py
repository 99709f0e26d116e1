"""Holds the runners' uses of names that are private to Beam. A test fails when one of them moves."""

import argparse
import bz2
import itertools
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, Protocol

from apache_beam import Pipeline
from apache_beam.internal import cloudpickle_pickler, pickler
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.runners.portability.fn_api_runner import execution, worker_handlers
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.runners.worker import statesampler
from apache_beam.transforms import core, ptransform, userstate
from apache_beam.transforms.userstate import get_dofn_specs
from apache_beam.typehints import decorators
from apache_beam.typehints.decorators import get_signature
from isal import isal_zlib

from transforms.core.parallel import release_freed_memory
from transforms.user_code.one_thread import host

_stateless_dofns: set[tuple[Any, ...]] = set()
_signatures: dict[tuple[FunctionType, bool], Any] = {}

ReadState = Callable[[bytes, bytes | None], tuple[bytes, bytes | None]]


def declare_beam_flags(parser: argparse.ArgumentParser) -> set[str]:
    """Add every flag of Beam's Python SDK to `parser`, and return their names."""
    for group in {str(group): group for group in PipelineOptions.__subclasses__()}.values():
        if "_add_argparse_args" in vars(group):
            group._add_argparse_args(parser)
    return set(parser._option_string_actions)


class Options(PipelineOptions):
    """Remembers its views of the options. Beam builds an argument parser for each, hundreds per job."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_views"}


def start_pipeline(build: Callable[[Pipeline], None], runner: Any, flags: Sequence[str]) -> Any:
    """Build a pipeline and hand it to Beam's `runner`."""
    pipeline = Pipeline(runner, Options(list(flags)))
    try:
        build(pipeline)
        return pipeline.run()
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)
        release_freed_memory()  # The commit comes next, and builds many Python objects.


def patch_beam() -> None:
    """Speed Beam up for the rest of this process. Only a process that exists for the job may call this."""
    userstate.get_dofn_specs = cached_dofn_specs
    core.get_signature = decorators.get_signature = _cached_signature
    # Beam copies each step's function and arguments through a pickle, in case they are changed later.
    ptransform.pickler = SimpleNamespace(**vars(pickler) | {"roundtrip": lambda value: value})
    # The pickle of the file list can be large, and bzip2 packs 10 MB in a second.
    cloudpickle_pickler.bz2 = SimpleNamespace(compress=_deflate, decompress=_unpack)
    # These two read source files, and serve only Beam's messages to the author of a pipeline.
    core._check_fn_use_yield_and_return = lambda function: False
    decorators.IOTypeHints._make_origin = staticmethod(lambda bases, tb=True, msg=(): [])


def _deflate(data: bytes, compresslevel: int) -> bytes:
    return isal_zlib.compress(data, 1)


def _unpack(data: bytes) -> bytes:
    """Also take bzip2, which the workers of a library call get from their launcher's unchanged Beam."""
    return bz2.decompress(data) if data.startswith(b"BZh") else isal_zlib.decompress(data)


def _cached_signature(function: Any) -> Any:
    """Inspect each function once. Beam does so a thousand times for one pipeline, mostly for methods."""
    is_method = isinstance(function, MethodType)
    if not isinstance(plain := function.__func__ if is_method else function, FunctionType):
        return get_signature(function)
    if (plain, is_method) not in _signatures:
        _signatures[plain, is_method] = get_signature(function)
    return _signatures[plain, is_method]


def cached_dofn_specs(dofn: Any) -> tuple[set[Any], set[Any]]:
    """Find a DoFn's state and timers. Beam searches each of its thirty methods for them, ten times over."""
    methods = [value.__func__ for value in vars(dofn).values() if isinstance(value, MethodType)]
    if (kind := (type(dofn), *methods)) in _stateless_dofns:
        return set(), set()
    states, timers = get_dofn_specs(dofn)
    if not states and not timers:
        _stateless_dofns.add(kind)
    return states, timers


def _run_bundle(handler: Any, request: Any) -> Any:
    """Run a bundle on one of our own handlers, without Beam's cache of side inputs and its profiler."""
    processors = handler.bundle_processor_cache
    # The cache walks every object to weigh it, though each of our side inputs is read once by a worker.
    processors.state_handler_factory.create_state_handler(None)._state_cache._max_weight = 0
    processors.get = partial(_unprofiled_processor, processors)
    return handler.worker.do_instruction(request)


def _unprofiled_processor(processors: Any, *ids: str) -> Any:
    """Get a bundle processor that starts no sampling thread, for which it would wait up to 200 ms."""
    processor = type(processors).get(processors, *ids)
    sampler = processor.state_sampler
    sampler.start = partial(statesampler.set_current_tracker, sampler)  # Metrics find their step by this.
    sampler.stop_if_still_running = partial(statesampler.set_current_tracker, None)
    return processor


class PackedBundle(NamedTuple):
    """Holds a bundle as bytes, for another process."""

    stage: bytes
    request: bytes
    elements: bytes


class Bundle:
    """Holds one worker's share of one stage of the in-process engine."""

    def __init__(self, handler: Any, stages: Any, request: Any) -> None:
        self._handler, self._stages, self._request = handler, stages, request

    def run_here(self) -> Any:
        return _run_bundle(self._handler, self._request)

    def pack(self) -> PackedBundle:
        stage = self._stages[self._request.process_bundle.process_bundle_descriptor_id]
        elements = _take(self._handler.data_conn.inverse())
        return PackedBundle(stage.SerializeToString(), self._request.SerializeToString(), elements)

    def read_state(self, key: bytes, token: bytes | None) -> tuple[bytes, bytes | None]:
        data, next_token = self._handler.state.get_raw(fn_api.StateKey.FromString(key), token)
        return data, next_token

    def unpack(self, response: bytes, elements: bytes) -> Any:
        _give(self._handler.data_conn, elements)
        return fn_api.InstructionResponse.FromString(response)


class WorkerPool(Protocol):
    def run(self, bundle: Bundle) -> Any: ...

    def close(self) -> None: ...


class _Dealt(execution.ListBuffer):
    """Holds a stage's input, already divided among its workers."""

    def __init__(self, shares: list[list[bytes]]) -> None:
        super().__init__(None)
        self._shares, self._inputs = shares, [chunk for share in shares for chunk in share]

    def partition(self, n: int) -> list[list[bytes]]:
        return self._shares + [[] for _ in range(n - len(self._shares))]


class _InTurn(list[Any]):
    """Gives each bundle its own handler. Beam picks by a counter that overlapping pipelines share."""

    def __init__(self, handlers: Sequence[Any]) -> None:
        super().__init__(handlers)
        self._turns = itertools.cycle(handlers)

    def __getitem__(self, index: Any) -> Any:
        return next(self._turns)


class LocalEngine(FnApiRunner):
    """Runs a pipeline as the engine behind DirectRunner does, but gives its bundles to a pool of ours.

    Left alone, it reports a failed bundle only once the bundles before it have ended, and leaves the
    others running.
    """

    def __init__(self, pool: WorkerPool, workers: int) -> None:
        super().__init__()
        self._pool, self._workers = pool, workers
        self._failures: list[BaseException] = []

    def run_via_runner_api(self, *arguments: Any) -> Any:
        self._num_workers = self._workers  # Given as an option, it makes Beam warn that they take turns.
        return super().run_via_runner_api(*arguments)

    def _execute_bundle(self, context: Any, stage: Any, bundle_input: Any) -> Any:
        stages = context.worker_handler_manager._process_bundle_descriptors
        if not stage.stage.is_stateful():
            bundle_input = self._narrow(stage, bundle_input)
        handlers = context.worker_handler_manager.get_worker_handlers(
            stage.stage.environment, stage.num_workers
        )
        for handler in handlers:
            handler.push = partial(self._push, handler, stages)
        stage._worker_handlers = _InTurn(handlers)
        execute = partial(super()._execute_bundle, context, stage, bundle_input)
        try:
            return host(execute) if stage.num_workers > 1 else execute()
        except BaseException as stop:
            self._failures.append(stop)
            self._pool.close()
            if isinstance(stop, KeyboardInterrupt):
                raise
        raise self._failures[0]

    def _narrow(self, stage: Any, bundle_input: Any) -> Any:
        """Give the stage only as many workers as get elements. Beam would start a bundle for each."""
        dealt = {
            name: [share for share in buffer.partition(self._workers) if any(share)]
            for name, buffer in bundle_input.data.items()
        }
        stage.num_workers = max([1, *map(len, dealt.values())])
        return bundle_input._replace(data={name: _Dealt(shares) for name, shares in dealt.items()})

    def _push(self, handler: Any, stages: Any, request: Any) -> Any:
        try:
            response = self._pool.run(Bundle(handler, stages, request))
        except BaseException as failure:
            self._failures.append(failure)
            self._pool.close()
            raise
        return worker_handlers.ControlFuture(request.instruction_id, response)


class BundleRunner:
    """Runs packed bundles in a worker process. Side inputs come through `read_state`."""

    def __init__(self, beam_args: list[str], read_state: ReadState) -> None:
        options = PipelineOptions(beam_args)
        RuntimeValueProvider.set_runtime_options({})
        FileSystems.set_options(options)
        pickler.set_library(options.view_as(SetupOptions).pickle_library)
        self._stages: dict[str, Any] = {}
        state = SimpleNamespace(
            get_raw=lambda key, token=None: read_state(key.SerializeToString(), token),
            process_instruction_id=lambda instruction: nullcontext(),
            done=lambda: None,
        )
        manager = SimpleNamespace(_process_bundle_descriptors=self._stages)
        self._handler = worker_handlers.EmbeddedWorkerHandler(None, state, None, manager)

    def run(self, bundle: PackedBundle) -> tuple[bytes, bytes]:
        """Run the bundle, and return its response and its output elements."""
        stage = fn_api.ProcessBundleDescriptor.FromString(bundle.stage)
        self._stages[stage.id] = stage
        _give(self._handler.data_conn.inverse(), bundle.elements)
        response = _run_bundle(self._handler, fn_api.InstructionRequest.FromString(bundle.request))
        return response.SerializeToString(), _take(self._handler.data_conn)


def _take(channel: Any) -> bytes:
    waiting, channel._inputs = channel._inputs, []
    return bytes(fn_api.Elements(data=waiting).SerializeToString())


def _give(channel: Any, elements: bytes) -> None:
    channel._inputs.extend(fn_api.Elements.FromString(elements).data)
