"""Lists the flags that only a runner's Java half knows. A cluster test compares them with a job server's."""

_PORTABLE = "enable_heap_dumps environment_expiration_millis load_balance_bundles retain_docker_containers"
_FLINK = """
    allow_non_restored_state attached_mode auto_balance_write_files_sharding_enabled auto_watermark_interval
    checkpoint_timeout_millis checkpointing_interval checkpointing_mode disable_metrics
    enable_stable_input_drain execution_mode_for_batch execution_retry_delay externalized_checkpoints_enabled
    fail_on_checkpointing_errors faster_copy file_input_split_max_size_m_b finish_bundle_before_checkpointing
    flink_conf_dir force_slot_sharing_group force_unaligned_checkpoint_enabled job_check_interval_in_secs
    latency_tracking_interval max_bundle_size max_bundle_time_mills min_pause_between_checkpoints
    num_concurrent_checkpoints number_of_execution_retries object_reuse operator_chaining
    re_iterable_group_by_key_result report_checkpoint_duration retain_externalized_checkpoints_on_cancellation
    savepoint_path shutdown_sources_after_idle_ms source_static_split_threshold_mb state_backend
    state_backend_factory state_backend_storage_path unaligned_checkpoint_enabled use_data_stream_for_batch
"""
_SPARK = """
    batch_interval_millis bundle_size cache_disabled checkpoint_dir checkpoint_duration_millis
    enable_spark_metric_sinks max_records_per_batch min_read_time_millis
    prefer_group_by_key_to_handle_huge_values read_time_percentage storage_level uses_provided_spark_context
"""

JAVA_FLAGS = {
    runner: [f"--{name}" for name in f"{_PORTABLE} {names}".split()]
    for runner, names in {"flink": _FLINK, "spark": _SPARK, "portable": _FLINK + _SPARK}.items()
}
