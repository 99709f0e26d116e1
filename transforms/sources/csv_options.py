"""The `source.csv` section of a recipe."""

from transforms.recipe_section import Section


class CsvOptions(Section):
    """How CSV files are read. What is left out is found from each file."""

    separator: str | None = None
