"""The versions that setup.py allows are those that the tests and the docs name."""

import re
from pathlib import Path

from packaging.version import Version

from beam_jobs.cluster.programs import BEAM_LINE

ROOT = Path(__file__).parents[2]


def versions(file, pattern):
    return {name: Version(number) for name, number in re.findall(pattern, (ROOT / file).read_text())}


def test_the_oldest_environment_has_every_lower_bound():
    bounds = versions("setup.py", r'"([\w-]+)>=([\d.]+)')
    del bounds["pillow"]  # Beam chooses it.
    assert versions(".ci/oldest.txt", r"([\w-]+)==([\d.]+)") == bounds


def test_one_beam_serves_clusters_everywhere():
    assert f'"apache-beam~={BEAM_LINE}.0"' in (ROOT / "setup.py").read_text()
    for file in ("examples/docker/Dockerfile", "examples/docker/compose.yaml", "docs/clusters.md"):
        assert set(re.findall(r"(?i)beam[\w =:-]{1,10}(2\.\d+)", (ROOT / file).read_text())) == {BEAM_LINE}
