"""Reading CSV text the way the job does, for the tests."""

import pickle

from transforms.recipe.csv import CsvOptions
from transforms.sources.api import ReadOptions
from transforms.sources.csv.source import open_source


class Reader:
    def __init__(self, folder):
        self.path = folder / "table.csv"

    def open(self, content, *, earlier=None, scratch=None, cores=1, wanted=(), keys=(), **settings):
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = ReadOptions(
            csv=CsvOptions(**settings),
            earlier_guesses=earlier or {},
            scratch=scratch,
            cores=cores,
            wanted_names=wanted,
            key_names=keys,
        )
        return open_source(str(self.path), options)

    def __call__(self, content, dtype=None, **settings):
        """The visible columns as lists, read as a worker would."""
        with (
            self.open(content, **settings) as source,
            pickle.loads(pickle.dumps(source.opener()))() as worker,
        ):
            shown = {name: field for name, field in source.fields.items() if not field.hidden}
            return {name: values(worker, name, dtype or field.dtype) for name, field in shown.items()}


def values(source, name, dtype, start=0, stop=None):
    rows = slice(start, source.fields[name].shape[0] if stop is None else stop)
    column = source.read({name: dtype}, (rows,))[name]
    samples = [column.sample(row, dtype) for row in range(len(column))]
    plain = [sample if isinstance(sample, str) else sample.item() for sample in samples]
    return [value if present else None for value, present in zip(plain, column.presence, strict=True)]
