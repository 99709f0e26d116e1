"""Reads TFRecord files of tf.train.Example, whoever wrote them."""

from transforms.sources.api import Format


def _holds_records(path: str, head: bytes) -> bool:
    from shardwright.tfrecord.reader import holds_records

    return holds_records(path)


FORMAT = Format(
    open="transforms.sources.tfrecord.source:open_source",
    suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
    name_pattern=r"\.tfrec(ords?)?(-\d+(-of-\d+)?)?(\.(gz|gzip|zlib|zz|z))?$",
    recognises=_holds_records,
    secondary=True,
    sorts_fields=True,
    appendable=True,
    may_be_empty=True,  # A writer that got no record leaves an empty shard.
)
