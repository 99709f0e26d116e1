"""Reads Parquet files. Start at `source`, which makes the fields from what `batches` reads."""

from transforms.sources.api import Format

FORMAT = Format(
    open="transforms.sources.parquet.source:open_source",
    suffixes=(".parquet", ".pq"),
    signatures=(b"PAR1\x15",),
    is_table=True,
)
