"""The PTransforms of the job, in four steps: read, explode, weights, write. `__all__` is what is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transforms.explode.transform import ExplodeSamples as ExplodeSamples
    from transforms.read.transform import ReadSources as ReadSources
    from transforms.weights.transform import AssignSplits as AssignSplits
    from transforms.weights.transform import CountClasses as CountClasses
    from transforms.write.examples import EncodeExamples as EncodeExamples
    from transforms.write.examples import LoadSamples as LoadSamples
    from transforms.write.transform import PlanShards as PlanShards
    from transforms.write.transform import WriteShards as WriteShards

_MODULES = {
    "ReadSources": "read.transform",
    "ExplodeSamples": "explode.transform",
    "AssignSplits": "weights.transform",
    "CountClasses": "weights.transform",
    "PlanShards": "write.transform",
    "WriteShards": "write.transform",
    "LoadSamples": "write.examples",
    "EncodeExamples": "write.examples",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Import a PTransform on demand, since Beam takes a second to load and most callers do without it."""
    if name not in _MODULES:
        raise AttributeError(f"module 'transforms' has no attribute '{name}'")
    return getattr(importlib.import_module(f"transforms.{_MODULES[name]}"), name)
