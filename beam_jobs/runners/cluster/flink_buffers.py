"""Works out how many slots a Flink cluster has the network buffers for.

Each output of a batch task reserves a fixed number of its TaskManager's buffers, however little it
sends, and a task that finds too few fails. Only the cluster's configuration can change that number.
"""

import re

from beam_jobs.cluster.flink import MIN_BUFFERS, SEGMENT_SIZE
from beam_jobs.cluster.rest import request_json

# The most outputs that one slot has open at once, in a job that stratifies and shuffles.
_OUTPUTS_IN_A_SLOT = 8
_FLINK_DEFAULTS = {MIN_BUFFERS: "512", SEGMENT_SIZE: "32kb"}


def most_slots(master: str) -> int | None:
    """Return how many slots a job can safely use, or None for all, or if the master does not tell.

    Flink may put all of a job's slots on one TaskManager, so the tightest one limits the whole job.
    """
    try:
        given = {item["key"]: item["value"] for item in request_json(f"{master}/jobmanager/config")}
        settings = _FLINK_DEFAULTS | given
        slot_bytes = _OUTPUTS_IN_A_SLOT * int(settings[MIN_BUFFERS]) * _bytes_of(settings[SEGMENT_SIZE])
        room = [
            (max(1, manager["memoryConfiguration"]["networkMemory"] // slot_bytes), manager["slotsNumber"])
            for manager in request_json(f"{master}/taskmanagers")["taskmanagers"]
        ]
    except (OSError, LookupError, TypeError, ValueError):
        return None
    return min((fitting for fitting, slots in room if fitting < slots), default=None)


def _bytes_of(size: str) -> int:
    """Read one of Flink's sizes, in which `kb` is 1024 bytes."""
    ((number, unit),) = re.findall(r"(\d+)\s*([km]?)", size.lower())
    return int(number) << {"": 0, "k": 10, "m": 20}[unit]
