"""Reads CSV files as people save them.

`text` gives a file as UTF-8, `rows` cuts that into rows and cells, `layout` finds the table in the first of
them, `cells` says what a column's cells can be read as, and `scan` does so for the whole file. The result is
a `table`, from which any worker reads its own rows.
"""

from transforms.sources.api import Format

FORMAT = Format(
    open="transforms.sources.csv.source:open_source",
    suffixes=(".csv", ".tsv", ".tab"),
    is_table=True,
    appendable=True,
)
