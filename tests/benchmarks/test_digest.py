import pytest
import tensorflow as tf

from benchmarks.digest import digest


def samples():
    return [
        {"x": [bytes([n]) * 9], "y": [n % 3], "f": [n / 8, 1.5], **({"note": [b"odd"]} if n % 2 else {})}
        for n in range(100)
    ]


def write(folder, *shards, suffix=""):
    folder.mkdir()
    kinds = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
    for number, shard in enumerate(shards):
        with tf.io.TFRecordWriter(f"{folder}/{number}.tfrecord{suffix}", "GZIP" if suffix else "") as writer:
            for sample in shard:
                example = tf.train.Example()
                for name, values in sample.items():
                    getattr(example.features.feature[name], kinds[type(values[0])]).value.extend(values)
                writer.write(example.SerializeToString())
    return folder


def test_order_sharding_and_compression_do_not_matter(tmp_path):
    backwards = [dict(reversed(sample.items())) for sample in reversed(samples())]
    found = digest(write(tmp_path / "a", samples()))
    assert found[0] == 100
    assert digest(write(tmp_path / "b", backwards[:7], [], backwards[7:], suffix=".gz")) == found


def swap_labels(found):
    found[90]["y"], found[91]["y"] = found[91]["y"], found[90]["y"]


CHANGES = {
    "lost": lambda found: found.pop(),
    "doubled in place of another": lambda found: found.__setitem__(90, found[91]),
    "one byte": lambda found: found[90].update(x=[bytes([90]) * 8 + b"?"]),
    "an integer": lambda found: found[90].update(y=[2**40]),
    "the last bit of a float": lambda found: found[90].update(f=[90 / 8, 1.5 + 2**-23]),
    "the order within a list": lambda found: found[90]["f"].reverse(),
    "an absent feature": lambda found: found[91].pop("note"),
    "labels swapped between samples": swap_labels,
    "a renamed feature": lambda found: [sample.update(z=sample.pop("y")) for sample in found],
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_shows(tmp_path, change):
    changed = samples()
    CHANGES[change](changed)
    assert digest(write(tmp_path / "a", samples()))[1] != digest(write(tmp_path / "b", changed))[1]


def test_an_ignored_feature_does_not_count(tmp_path):
    plain = digest(write(tmp_path / "a", samples()))
    weighted = write(tmp_path / "b", [sample | {"w": [0.5]} for sample in samples()])
    assert digest(weighted, ["w"]) == plain != digest(weighted)
