"""The conversion job, its runners and its commands."""

import sys
from importlib import util
from pathlib import Path


def _claim_transforms() -> None:
    """Import our `transforms` even if a user's script has one beside it, which that script still gets."""
    ours = Path(__file__).parents[1] / "transforms" / "__init__.py"
    found = util.find_spec("transforms")
    if not found or (found.origin and Path(found.origin).resolve() == ours.resolve()):
        return
    theirs = sys.modules.get("transforms")
    spec = util.spec_from_file_location("transforms", ours)
    assert spec and spec.loader
    sys.modules["transforms"] = module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if found.origin:
        from transforms.user_code.shadowing import prefer_users_module

        prefer_users_module(str(Path(found.origin).parents[bool(found.submodule_search_locations)]), theirs)


_claim_transforms()
