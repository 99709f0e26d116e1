"""Holds the uses of Beam's private names that only a cluster needs. A test fails when one of them moves."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import grpc
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.worker import bundle_processor, sdk_worker, sdk_worker_main
from google.protobuf import json_format, text_format


class JobServerClient(PortableRunner):
    """Submits to a job server that may still be starting while the pipeline is built."""

    def __init__(self, wait_for_server: Callable[[], None], jars_to_send: Sequence[str]) -> None:
        super().__init__()
        self._wait_for_server, self._jars_to_send = wait_for_server, jars_to_send
        self.job_id: str | None = None

    def run_portable_pipeline(self, pipeline: Any, options: PipelineOptions) -> Any:
        # Java and Python share this option's name. Set earlier, it would make the jars Python's files too.
        if self._jars_to_send:
            options.view_as(SetupOptions).files_to_stage = list(self._jars_to_send)
        self._wait_for_server()
        result = super().run_portable_pipeline(pipeline, options)
        self.job_id = result._job_id
        result._message_stream = _until_server_stops(result._message_stream)
        return result


def _until_server_stops(messages: Iterator[Any]) -> Iterator[Any]:
    """Yield the messages, and end quietly when we stop the server. Beam's thread would print a traceback."""
    with suppress(grpc.RpcError):
        yield from messages


def serve_cluster(worker_id: str, provision_endpoint: str) -> None:
    """Be a worker of a cluster's job until it ends, as the boot program in Beam's image does."""
    with grpc.insecure_channel(provision_endpoint) as channel:
        ask = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel).GetProvisionInfo
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        info = ask(request, metadata=[("worker_id", worker_id)], timeout=120, wait_for_ready=True).info
    os.environ.update(
        WORKER_ID=worker_id,
        PIPELINE_OPTIONS=json_format.MessageToJson(info.pipeline_options),
        RUNNER_CAPABILITIES=" ".join(info.runner_capabilities),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.logging_endpoint),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.control_endpoint),
    )
    sdk_worker_main.main([])


def worker_experiments() -> list[str]:
    """Return the job's --experiments, while a cluster's worker is starting."""
    return list((RuntimeValueProvider.runtime_options or {}).get("experiments") or [])


def report_early_failures(refusal: str | None) -> None:
    """Have the cluster hear at once of a bundle that cannot start. With a `refusal`, none can.

    Java listens for an answer only once the worker has opened its data channel, and gives up after
    three minutes. Beam's worker opens it only after it has unpickled the stage.
    """
    process_bundle = sdk_worker.SdkWorker.process_bundle

    def connect_first(worker: Any, request: Any, instruction: str) -> Any:
        cache = worker.bundle_processor_cache
        for step in cache.fns[request.process_bundle_descriptor_id].transforms.values():
            if step.spec.urn == bundle_processor.DATA_INPUT_URN:
                port = fn_api.RemoteGrpcPort.FromString(step.spec.payload)
                cache.data_channel_factory.create_data_channel(port, request.data_stream_id)
        if refusal:
            raise RuntimeError(refusal)
        return process_bundle(worker, request, instruction)

    sdk_worker.SdkWorker.process_bundle = connect_first
