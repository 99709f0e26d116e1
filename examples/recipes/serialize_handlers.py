"""Handlers for serialize_handlers.yaml. Each gets the whole row, and returns one or more features."""

import posixpath
from typing import Any


def name_and_folder(row: dict[str, Any]) -> dict[str, Any]:
    folder, name = posixpath.split(row["path"])
    return {"name": name, "folder": folder}


def label_and_confidence(row: dict[str, Any]) -> dict[str, Any]:
    return {"label": row["label"], "is_confident": row["score"] > 0.5}
