"""Reads --flink_master, and asks that master what it is."""

import re
import ssl
from typing import Any
from urllib.parse import urlsplit

from beam_jobs.cluster.flink import MIN_BUFFERS, SEGMENT_SIZE
from beam_jobs.cluster.rest import Refused, request_json
from shardwright.errors import ShardwrightError, UsageError

_DEFAULT_PORT = 8081
# The most outputs that one slot has open at once, in a job that stratifies and shuffles.
_OUTPUTS_IN_A_SLOT = 8
_FLINK_DEFAULTS = {MIN_BUFFERS: "512", SEGMENT_SIZE: "32kb"}
_LOGIN = "Give an https:// address, and put the login in ~/.netrc: machine HOST login NAME password PASSWORD"
_ADVICE = {
    401: _LOGIN,
    403: _LOGIN,
    413: "Let the gateway in front of Flink take requests of 200 MB: the job's jars pass through it.",
    **dict.fromkeys((301, 302, 303, 307, 308), "Give the address that it leads to, most often https://..."),
}


def master_url(flag: str) -> str | None:
    """Return the master's URL, or None where Beam runs a small Flink inside the job server."""
    given = flag.strip().partition("#")[0].rstrip("/")  # A browser's address ends in #/overview.
    if given in ("[auto]", "[local]"):
        return None
    url = given if "://" in given else f"http://{given}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not re.search(r"[?\s]", url):
            is_whole = parts.port or "://" in given
            return url if is_whole else f"http://{parts.netloc}:{_DEFAULT_PORT}{parts.path}"
    except ValueError:
        pass
    raise UsageError("--flink_master takes HOST:PORT, or http[s]://HOST[:PORT][/PATH].")


def host_and_port(url: str) -> str:
    parts = urlsplit(url)
    return parts.netloc if parts.port else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"


def needs_relay(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or bool(parts.path)


def overview(url: str) -> dict[str, Any]:
    """Ask the master for its version and size."""
    try:
        answer = request_json(f"{url}/overview")
        return {key: answer[key] for key in ("flink-version", "slots-total", "taskmanagers")}
    except ssl.SSLCertVerificationError as error:
        raise ShardwrightError(
            f"the certificate of {url} is not trusted ({error.verify_message.rstrip('.')}). Use the host "
            "name that it is for, and set SSL_CERT_FILE to a PEM file that holds it or its issuer."
        ) from None
    except (OSError, LookupError, TypeError) as error:
        if isinstance(error, Refused) and error.status in _ADVICE:
            raise ShardwrightError(refusal_text(url, error)) from None
        raise ShardwrightError(
            f"no Flink master answers at {url} ({error}). --flink_master takes the address of Flink's web "
            "page. To start a cluster here: shardwright cluster start flink"
        ) from None


def refusal_text(url: str, refusal: Refused) -> str:
    return f"{url} answers with {refusal}. {_ADVICE[refusal.status]}"


def most_slots(master: str) -> int | None:
    """Return how many slots a job can safely use, or None for all, or if the master does not tell.

    Each output of a batch task reserves a fixed number of its TaskManager's network buffers, however little
    it sends, and a task that finds too few fails. Only the cluster's configuration can change that number.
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
