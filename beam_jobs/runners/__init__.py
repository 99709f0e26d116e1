"""Runs a pipeline on whichever runner the user's Beam flags name."""

from beam_jobs.runners.base import Runner
from beam_jobs.runners.choice import choose_runner

__all__ = ["Runner", "choose_runner"]
