"""Joins many jars into one."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

_MANIFEST = "META-INF/MANIFEST.MF"
_SERVICES = "META-INF/services/"
# These describe or sign one jar, and would be false for the whole.
_ABOUT_ONE_JAR = re.compile(r"META-INF/[^/]*\.(MF|LIST|SF|RSA|DSA|EC)|.*module-info\.class")


def join_jars(jars: Iterable[Path], target: Path, without: tuple[str, ...] = ()) -> None:
    """Replace `jars` by `target`, less the members whose names start with one of `without`.

    As on a class path, the first of a name counts, and all services do. Flink takes a tenth of a second to
    receive each jar of a job, however small.
    """
    services: defaultdict[str, list[bytes]] = defaultdict(list)
    written = set()
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as joined:
        joined.writestr(_MANIFEST, "Manifest-Version: 1.0\r\nMulti-Release: true\r\n")
        for path in jars:
            with zipfile.ZipFile(path) as jar:
                for name in jar.namelist():
                    if name.startswith(_SERVICES) and not name.endswith("/"):
                        services[name].append(jar.read(name))
                    elif not (name in written or name.startswith(without) or _ABOUT_ONE_JAR.fullmatch(name)):
                        joined.writestr(name, jar.read(name))
                        written.add(name)
            path.unlink()
        for name, lists in services.items():
            joined.writestr(name, b"\n".join(lists))
