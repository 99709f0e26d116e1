"""The least that finding changes costs: the name, size and time of every file."""

import os
import sys

stamps = {entry.name: (entry.stat().st_size, entry.stat().st_mtime_ns) for entry in os.scandir(sys.argv[1])}
print(len(stamps), "files")
