"""Installs the example of a format package, and writes files for it."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "format_plugin"


def install(folder):
    """Install the package with pip, and return the folder to put on Python's path."""
    source = shutil.copytree(EXAMPLE, folder / "source")  # Building leaves files behind.
    flags = ["--quiet", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *flags, "-t", folder / "site", source], check=True
    )
    return folder / "site"


def save_mrc(path, sections):
    mode = {"uint8": 0, "int16": 1, "float32": 2}[sections.dtype.name]
    header = struct.pack("<4I76xI112x4s", *sections.shape[::-1], mode, 16, b"MAP ")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.ljust(1024 + 16, b"\0") + sections.tobytes())
    return path
