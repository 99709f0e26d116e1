"""Lets a run over very many files see that nothing has changed, at little more than a listing's cost.

A commit that leaves nothing open records a signature: a digest of the recipe, and of the name, size and time
of every file. A later run with the same signature would come to the same plan, and so skips the comparison.
"""

from importlib.metadata import version
from itertools import chain

import xxhash

from beam_jobs.job.plan.run_plan import RunPlan
from beam_jobs.job.request import Request
from shardwright.format import source_lists
from shardwright.format.manifest import Commit
from shardwright.format.snapshot import Snapshot
from transforms.read.matching import Matcher


def signature_of(matcher: Matcher) -> str | None:
    if (files := matcher.signature()) is None:
        return None
    return xxhash.xxh3_128_hexdigest(ascii((files, matcher.recipe.model_dump(mode="json"))).encode())


def is_idle(request: Request, dataset: Snapshot) -> bool:
    if not (dataset.commits and dataset.head.signature) or request.options.rebuild or request.options.part:
        return False
    # Another release may read the same files otherwise.
    if (dataset.head.signature, dataset.head.writer) != (
        request.signature,
        f"shardwright {version('shardwright')}",
    ):
        return False
    for commit in dataset.commits:
        for key in commit.lists:
            getattr(commit, key).checked_bytes()  # Damage is best found while there is a backup.
    sizes = {shard.name: shard.bytes for commit in dataset.commits for shard in commit.shards}
    return dataset.folder.sizes(sizes.keys()) == sizes


def signature_to_record(request: Request, plan: RunPlan, draft: Commit) -> str | None:
    """Return the run's signature, unless the next run has more to look at, or few files to compare."""
    after = Snapshot(request.folder, [*plan.kept, draft])
    if not request.signature or sum(len(c.sources) for c in after.commits) <= source_lists.MOST_INLINE:
        return None
    if draft.part or draft.skipped or plan.waiting or plan.gone or (plan.deleted and plan.deleted.edited):
        return None
    # A source's partners are listed, and the other files that it names are not.
    partners = max(0, len(request.recipe.source.files) - 1)
    is_listed = all(len(s.linked) <= partners for s in chain(after.each_source(), draft.copies))
    return request.signature if is_listed else None
