import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.data.experimental.ops.distribute import _AutoShardDataset

from shardwright import ShardwrightError, open_dataset
from shardwright.example.schema import Feature, Label
from tests.shardwright.example.samples import DTYPES, ENCODINGS, all_bits, for_tensorflow, random_samples
from tests.shardwright.reader.datasets import NUMBERED, numbered, numbers, write, write_numbered


def read(pipeline):
    elements = list(pipeline.as_numpy_iterator())
    assert len(pipeline) == len(elements)
    return elements


@pytest.fixture(scope="module")
def hundred(tmp_path_factory):
    root = tmp_path_factory.mktemp("hundred")
    write(root, NUMBERED, {"train": numbered(0, 100), "spare": []}, per_shard=30, label=Label("y"))
    return open_dataset(root)


@pytest.mark.parametrize(
    ("encoding", "shape", "compression"),
    [
        *((encoding, (3,), "none") for encoding in ENCODINGS),
        ("list", (None, 2), "gzip"),
        ("raw", (None, None), "zlib"),
        ("tensor", (None,), "none"),
    ],
)
def test_every_dtype_is_exact_in_a_graph(tmp_path, encoding, shape, compression):
    features = [Feature(dtype, dtype, shape, encoding) for dtype in DTYPES]
    samples = random_samples(np.random.default_rng(0), features, 10)
    write(tmp_path, features, {"train": samples}, compression=compression)
    pipeline = open_dataset(tmp_path).to_tf("train")
    assert {tuple(spec.shape) for spec in pipeline.element_spec.values()} == {shape}
    expected = [{name: for_tensorflow(value) for name, value in sample.items()} for sample in samples]
    assert all_bits(read(pipeline)) == all_bits(expected)


def test_a_missing_cell_never_passes_for_zero(tmp_path):
    features = [
        Feature("age", "float64", (), "raw", optional=True),
        Feature("cabins", "int8", (), "list", optional=True),
        Feature("hits", "int8", (None,), "list", optional=True),
        Feature("track", "int8", (None,), "tensor", optional=True),
    ]
    write(tmp_path, features, {"train": [{"age": 0, "cabins": 0, "hits": [], "track": []}, {}]})
    zeros, absent = read(open_dataset(tmp_path).to_tf("train"))
    for feature in features:
        assert zeros[f"{feature.name}/present"] and not absent[f"{feature.name}/present"]
    assert zeros["age"] == 0 and np.isnan(absent["age"])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_batches_are_padded_and_tell_the_true_shapes(tmp_path, encoding):
    rows = [[[1, 2]], np.empty((0, 2)), [[3, 4], [5, 6]], [[7, 8]]]
    write(
        tmp_path,
        [Feature("x", "uint32", (None, 2), encoding)],
        {"train": [{"x": x} for x in rows]},
        per_shard=2,
    )
    full, rest = read(open_dataset(tmp_path).to_tf("train", batch_size=3))
    assert full["x"].tolist() == [[[1, 2], [0, 0]], [[0, 0], [0, 0]], [[3, 4], [5, 6]]]
    assert full["x/shape"].tolist() == [[1, 2], [0, 2], [2, 2]]
    assert rest["x"].tolist() == [[[7, 8]]]


@pytest.mark.parametrize("options", [{}, {"drop_remainder": True}, {"worker": (1, 2)}])
def test_ragged_steps_are_those_of_batches_across_many_calls_of_python(tmp_path, options):
    samples = [{"x": np.arange(n % 7)} for n in range(107)]
    write(tmp_path, [Feature("x", "int64", (None,), "list")], {"train": samples}, per_shard=60)
    dataset, options = open_dataset(tmp_path), {"batch_size": 3, "shuffle": True, **options}
    expected = list(dataset.batches("train", **options))
    assert all_bits(read(dataset.to_tf("train", **options))) == all_bits(expected)


def test_drop_remainder_fixes_the_batch_size(hundred):
    pipeline = hundred.to_tf("train", features=["n"], batch_size=32, drop_remainder=True)
    assert pipeline.element_spec["n"].shape == [32]
    assert np.concatenate([batch["n"] for batch in read(pipeline)]).tolist() == [*range(96)]


def test_shuffling_differs_by_epoch_and_repeats_by_seed(hundred):
    pipeline = hundred.to_tf("train", shuffle=True, seed=1)
    first, second = numbers(read(pipeline)), numbers(read(pipeline))
    assert sorted(first) == sorted(second) == [*range(100)]
    assert first != second and sum(np.diff(first) == 1) < 10
    assert numbers(read(hundred.to_tf("train", shuffle=True, seed=1))) == first


def test_shuffling_repeats_by_tensorflows_own_seed(tmp_path):
    write_numbered(tmp_path, 0, 3000, per_shard=300)
    orders = []
    for _ in range(3):
        tf.random.set_seed(5)
        orders.append(numbers(read(open_dataset(tmp_path).to_tf("train", shuffle=10))))
    tf.random.set_seed(None)
    assert orders[0] == orders[1] == orders[2] != sorted(orders[0])


def test_the_passes_are_the_epochs_of_batches(hundred):
    def orders(batches):
        return [batch["n"].tolist() for batch in batches]

    epochs = [orders(hundred.batches("train", 32, shuffle=True, seed=4, epoch=epoch)) for epoch in range(3)]
    pipeline = hundred.to_tf("train", batch_size=32, shuffle=True, seed=4, parallel_reads=3)
    assert [orders(read(pipeline)), orders(read(pipeline.repeat(2)))] == [epochs[0], epochs[1] + epochs[2]]
    pinned = hundred.to_tf("train", batch_size=32, shuffle=True, seed=4, epoch=2)
    assert orders(read(pinned)) == orders(read(pinned)) == epochs[2]


@pytest.mark.parametrize("shape", [(), (None,)])
def test_a_checkpoint_resumes_a_later_epoch_in_a_new_pipeline(tmp_path, shape):
    samples = [{"n": np.full([1] * len(shape), n)} for n in range(50)]
    write(tmp_path / "out", [Feature("n", "int64", shape, "list")], {"train": samples})

    def start():
        return iter(open_dataset(tmp_path / "out").to_tf("train", batch_size=8, shuffle=True).repeat(3))

    first, second = start(), start()
    for _ in range(10):
        next(first)
    saved = tf.train.Checkpoint(iterator=first).write(str(tmp_path / "saved"))
    rest = [batch["n"].numpy().tolist() for batch in first]
    tf.train.Checkpoint(iterator=second).read(saved).assert_consumed()
    assert [batch["n"].numpy().tolist() for batch in second] == rest and len(rest) == 11


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_distribution_strategy_gives_each_worker_its_own_samples(hundred, shuffle):
    shares = [_AutoShardDataset(hundred.to_tf("train", weights=True, shuffle=shuffle), 2, n) for n in (0, 1)]
    gc.collect()
    assert sorted(n for share in shares for n in numbers(share.as_numpy_iterator())) == [*range(100)]


@pytest.mark.parametrize(("workers", "batch_size", "remote"), [(3, 3, False), (6, None, False), (6, 2, True)])
def test_workers_get_equal_steps_whatever_the_shards(tmp_path, upload, workers, batch_size, remote):
    write_numbered(tmp_path, 0, 20, per_shard=13, compression="gzip" if workers == 3 else "none")
    dataset = open_dataset(upload(tmp_path) if remote else tmp_path)
    options = {"shuffle": 5, "batch_size": batch_size}
    shares = [read(dataset.to_tf("train", worker=(n, workers), **options)) for n in range(workers)]
    assert len({len(share) for share in shares}) == 1
    real = [np.extract(step["sample/valid"], step["n"]) for share in shares for step in share]
    assert sorted(np.concatenate(real)) == [*range(20)]


def test_an_empty_split_or_share(hundred):
    assert read(hundred.to_tf("spare", shuffle=True, batch_size=2, supervised=True)) == []
    [(_, _, weight)] = read(hundred.to_tf("train", worker=(100, 101), supervised=True))
    assert weight == 0


def test_an_empty_target_cell_weighs_nothing(run, tmp_path):
    (table := tmp_path / "a.csv").write_text("x,count,price\n1,5,1.5\n2,,2.5\n3,7,\n")
    y, weight = {"count": [5, 0, 7], "price": [1.5, 2.5, 0]}, {"count": [1, 0, 1], "price": [1, 1, 0]}
    for target, expected in (("count", (y["count"], weight["count"])), (["count", "price"], (y, weight))):
        dataset = run([table], target=target)
        options = {"batch_size": 3, "supervised": True, "features": ["x"]}
        for [batch] in (dataset.batches("train", **options), read(dataset.to_tf("train", **options))):
            np.testing.assert_equal(batch, ([1, 2, 3], *expected))


def test_windows_and_balance(run, tmp_path):
    np.savez(tmp_path / "a.npz", t=np.arange(40.0), y=np.arange(40) % 5 == 0)
    dataset = run([tmp_path / "a.npz"], weights={"label": "y"})
    options = {"batch_size": 8, "window": {"past": ("t", range(-3, 0))}, "balance": True, "supervised": True}
    np.testing.assert_equal(
        read(dataset.to_tf("train", **options)), list(dataset.batches("train", **options))
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"worker": (2, 2)},
        {"worker": 1},
        {"batch_size": 0},
        {"shuffle": -1},
        {"parallel_reads": 1.5},
        {"drop_remainder": True},
        {"supervised": True, "features": ["y"]},
    ],
)
def test_bad_arguments(hundred, arguments):
    with pytest.raises(ShardwrightError, match=next(iter(arguments))):
        hundred.to_tf("train", **arguments)


def test_a_mask_does_not_hide_a_feature(tmp_path):
    features = [Feature("a", "int8", (), "list", optional=True), Feature("a/present", "int8", (), "list")]
    write(tmp_path, features, {"train": [{"a/present": 1}]})
    with pytest.raises(ShardwrightError, match="needs the key 'a/present'"):
        open_dataset(tmp_path).to_tf("train")


def test_keras_learns_the_weighted_share_of_a_rare_class(tmp_path):
    """The inputs say nothing, so the model learns the rare class's share: 0.1 unweighted, 0.5 balanced."""
    features = [Feature("image", "uint8", (4, 4), "raw"), Feature("kind", "string", (), "list")]
    samples = [{"image": np.ones((4, 4)), "kind": "usual" if n % 10 else "rare"} for n in range(100)]
    write(
        tmp_path,
        features,
        {"train": samples},
        label=Label("kind"),
        counts={"train": {"usual": 90, "rare": 10}},
    )
    dataset = open_dataset(tmp_path)
    output = keras.layers.Dense(
        2, "softmax", kernel_initializer="zeros", bias_initializer=keras.initializers.Constant([-2, 2])
    )
    model = keras.Sequential([keras.Input((4, 4)), keras.layers.Flatten(), output])
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    model.fit(
        dataset.to_tf("train", supervised=True, batch_size=100, shuffle=True),
        epochs=12,
        verbose=0,
        shuffle=False,
    )
    assert model(np.ones((1, 4, 4)))[0, dataset.classes.index("rare")].numpy() == pytest.approx(0.5, abs=0.01)
