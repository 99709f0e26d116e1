"""Reads Parquet files. Start at `source`, which makes the fields from what `reader` reads."""

from collections.abc import Sequence

from transforms.sources.api import Format


def _find_uncommitted(root: str, paths: Sequence[str]) -> set[str]:
    from transforms.sources.parquet.table_logs import uncommitted_files

    return uncommitted_files(root, paths)


FORMAT = Format(
    open="transforms.sources.parquet.source:open_source",
    suffixes=(".parquet", ".pq"),
    signatures=(b"PAR1\x15",),
    is_table=True,
    find_uncommitted=_find_uncommitted,
)
