"""Beam imports this as each worker of a cluster starts (--beam_plugin). Nothing else should."""

from beam_jobs.runners.expectations import unmet_expectation
from beam_jobs.runners.failures import mark
from beam_jobs.runners.internals import fail_every_bundle, worker_experiments
from transforms.parallel import reuse_freed_memory

reuse_freed_memory()
if problem := unmet_expectation(worker_experiments()):
    fail_every_bundle(mark(problem))
