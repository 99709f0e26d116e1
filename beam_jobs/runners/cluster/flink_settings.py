"""Reads the user's Flink settings, to which the job server's own are added."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from shardwright.errors import UsageError

# The result is written to a file, and travels with the job. TLS is the relay's business.
_LEFT_OUT = re.compile(r"^security\.|password|secret|token|credential|key$|auth|jaas|http-headers", re.I)


def read_settings(folder: str) -> dict[str, Any]:
    """Return the settings in a Flink configuration folder by dotted name, without those that hold secrets."""
    old, new = Path(folder, "flink-conf.yaml"), Path(folder, "config.yaml")
    try:
        if old.exists():  # Despite its name, it is lines of `key: value`.
            lines = (line.partition("#")[0].partition(": ") for line in old.read_text().splitlines())
            settings = {key.strip(): value.strip() for key, _, value in lines if value.strip()}
        else:
            settings = dict(_flattened(yaml.load(new.read_text(), yaml.BaseLoader) or {}))
    except FileNotFoundError:
        raise UsageError(f"Flink's configuration folder {folder} holds no config.yaml.") from None
    except (yaml.YAMLError, UnicodeError, AttributeError):  # A parser's message may quote a password.
        raise UsageError(f"Flink's configuration in {folder} is not a YAML mapping.") from None
    return {
        key: value
        for key, value in settings.items()
        if not _LEFT_OUT.search(key) and not re.search(r"(?i)(password|secret)\S*=", str(value))
    }


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
