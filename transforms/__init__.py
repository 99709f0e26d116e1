"""The PTransforms of the job. `__all__` is what is public; docs/pipelines.md shows how they compose."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transforms.read.transform import AssignSplits, CountClasses, ExplodeSamples, PlanShards, ReadSources
    from transforms.write.examples import EncodeExamples, LoadSamples
    from transforms.write.transform import WriteShards

__all__ = [
    "AssignSplits",
    "CountClasses",
    "EncodeExamples",
    "ExplodeSamples",
    "LoadSamples",
    "PlanShards",
    "ReadSources",
    "WriteShards",
]

_MODULES = {
    "EncodeExamples": "write.examples",
    "LoadSamples": "write.examples",
    "WriteShards": "write.transform",
}


def __getattr__(name: str) -> Any:
    """Imported on demand, since Beam takes a second to load and most of this package does without it."""
    if name not in __all__:
        raise AttributeError(f"module 'transforms' has no attribute '{name}'")
    return getattr(importlib.import_module(f"transforms.{_MODULES.get(name, 'read.transform')}"), name)
