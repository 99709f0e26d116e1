"""The private names that beam_internals.py overrides. Were one to move, nothing else would fail."""

import copy
import inspect

import pytest
from apache_beam.internal import cloudpickle_pickler
from apache_beam.io import WriteToTFRecord
from apache_beam.options.pipeline_options import SetupOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner.execution import BundleContextManager, ListBuffer
from apache_beam.runners.portability.fn_api_runner.fn_runner import BundleManager, FnApiRunner
from apache_beam.runners.portability.portable_runner import PipelineResult, PortableRunner
from apache_beam.runners.runner import PipelineRunner
from apache_beam.runners.worker import sdk_worker, sdk_worker_main
from apache_beam.runners.worker.bundle_processor import BundleProcessor
from apache_beam.runners.worker.statecache import StateCache
from apache_beam.transforms import core, ptransform
from apache_beam.typehints.decorators import IOTypeHints

from beam_jobs.runners.beam_internals import Options


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (core.ParDo.to_runner_api_parameter, "userstate.get_dofn_specs("),
        (core.ParDo.__init__, "if _check_fn_use_yield_and_return("),
        (ptransform.PTransformWithSideInputs.__init__, "pickler.roundtrip("),
        (cloudpickle_pickler.dumps, "bz2.compress(s, compresslevel=9)"),
        (core.get_function_args_defaults, "= get_signature("),
        (IOTypeHints.with_input_types, "origin=self._make_origin("),
        (BundleProcessor.process_bundle, "self.state_sampler.stop_if_still_running()"),
        (StateCache.is_cache_enabled, "self._max_weight > 0"),
        (FnApiRunner.run_pipeline, "self.run_via_runner_api("),
        (FnApiRunner.run_stages, "self._execute_bundle("),
        (FnApiRunner.run_stages, "self._num_workers"),
        (FnApiRunner._get_bundle_manager, "bundle_context_manager.num_workers"),
        (BundleContextManager.worker_handlers.fget, "return self._worker_handlers"),
        (ListBuffer.__iter__, "self._inputs"),
        (BundleProcessor.process_bundle, "self.state_sampler.start()"),
        (sdk_worker.SdkWorker.process_bundle, "self.bundle_processor_cache.get("),
        (WriteToTFRecord.expand, "self._sink"),
        (BundleManager.process_bundle, "control_conn.push("),
        (PipelineRunner.run_pipeline, "self.run_portable_pipeline("),
        (PipelineResult.wait_until_finish, "in self._message_stream"),
        (PortableRunner.run_portable_pipeline, "self.create_job_service("),
        (sdk_worker.SdkWorker.do_instruction, "getattr(self, request_type)"),
        (sdk_worker.SdkWorker.process_bundle, "def process_bundle("),
        (sdk_worker_main.create_harness, "_import_beam_plugins("),
        (sdk_worker_main.create_harness, "RuntimeValueProvider.set_runtime_options("),
        *(
            (sdk_worker_main.create_harness, f"'{variable}'")
            for variable in ("WORKER_ID", "PIPELINE_OPTIONS", "RUNNER_CAPABILITIES")
        ),
        (sdk_worker_main.create_harness, "'LOGGING_API_SERVICE_DESCRIPTOR'"),
        (sdk_worker_main.create_harness, "'CONTROL_API_SERVICE_DESCRIPTOR'"),
    ],
)
def test_beam_still_does_it_this_way(function, text):
    assert text in inspect.getsource(function)


def test_a_copy_of_options_has_views_of_its_own():
    options = Options(["--streaming"])
    assert options.view_as(SetupOptions) is options.view_as(SetupOptions)
    assert options.view_as(StandardOptions).streaming
    copied = copy.deepcopy(options)
    copied.view_as(StandardOptions).streaming = False
    assert options.view_as(StandardOptions).streaming
    assert copied.get_all_options()["streaming"] is False
