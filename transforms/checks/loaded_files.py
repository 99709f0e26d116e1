"""Checks the masks that a table names under `load` against the images in their rows."""

import contextlib
from collections.abc import Mapping

from shardwright.errors import SourceError
from transforms.checks.arrays import LOSSY_LABEL, is_lossy_label
from transforms.checks.doubt import BY_ELEMENT
from transforms.checks.file_kinds import is_one_sample
from transforms.checks.partners import Partner, doubt_about_partners, may_name_a_mask
from transforms.recipe.model import Recipe
from transforms.sources.path_columns import PathColumn, PathColumns


def check_loaded_masks(recipe: Recipe, table: PathColumns, columns: Mapping[str, PathColumn]) -> None:
    """Compare the files of each row as partners, if one is a mask. `columns` are by feature name."""
    has_mask = len(columns) > 1 and any(
        column.load == "indices" or may_name_a_mask(name) for name, column in columns.items()
    )
    if not has_mask and not any(map(recipe.is_label, columns)):
        return
    every_row = slice(0, table.fields[next(iter(columns.values())).column].shape[0])
    for cells in zip(*(table.paths(column, every_row) for column in columns.values()), strict=True):
        with contextlib.ExitStack() as stack:
            partners = []
            for (name, column), (_, path) in zip(columns.items(), cells, strict=True):
                is_opaque = column.load == "bytes"
                if path and not is_opaque and is_lossy_label(recipe, name, path):
                    raise SourceError(f"{path}: {LOSSY_LABEL} Save the masks as PNG. {BY_ELEMENT}")
                if not (path and has_mask) or (is_opaque and not is_one_sample(path)):
                    continue
                with contextlib.suppress(SourceError):  # Bytes are stored as they are, whatever they hold.
                    source = stack.enter_context(table.open_undecoded(path))
                    shown = [own for own, field in source.fields.items() if not field.hidden]
                    partners.append(Partner(name, path, source, dict.fromkeys(shown, column.column)))
            if doubt := doubt_about_partners(recipe, partners, by_rows=False):
                raise SourceError(f"{table.locate(cells[0][0])}: {doubt}")
