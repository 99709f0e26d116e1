"""The sink under WriteToTFRecord, which takes no argument for one."""

from apache_beam.io import WriteToTFRecord, iobase


def replace_sink(write: WriteToTFRecord, sink: iobase.Sink) -> None:
    write._sink = sink
