"""Beam imports this as each worker of a cluster starts (--beam_plugin). Nothing else should."""

from beam_jobs.runners.cluster.beam_internals import report_early_failures, worker_experiments
from beam_jobs.runners.cluster.expectations import unmet_expectation
from beam_jobs.runners.failures import mark
from transforms.core.parallel import reuse_freed_memory

reuse_freed_memory()
# A worker that exits is only started again, so one that cannot work stays to say why.
problem = unmet_expectation(worker_experiments())
report_early_failures(problem and mark(problem))
