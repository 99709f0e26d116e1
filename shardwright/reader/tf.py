"""Wraps a `Loader` as a tf.data.Dataset. The graph only counts, so an iterator's checkpoint is its place."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.reader.batches import OWN_SHARDING, keras_shards
from shardwright.reader.loader import Loader, ReadAhead
from shardwright.reader.projection import Arrays

_COUNTED_PASSES = 1024
_DIGITS = 15 ** np.arange(15)  # Their product with a draw makes one int64 of it.
_MOST_APART = 16  # Steps in one call of Python, if each has tensors of its own.
_MOST_READERS = 4  # That read ahead, for as many iterators of one dataset.


def build(loader: Loader, epoch: int | None, *, batched: bool) -> tf.data.Dataset:
    """Make the dataset. Unless `batched`, the loader's batches have one sample, and lose their first axis."""
    is_shared = loader.steps.workers > 1
    is_static = loader.steps.drop_remainder
    if keras_shards() and batched:
        if is_shared:
            raise UsageError(
                f"Keras would divide this worker's share once more. Leave `worker` out. Or: {OWN_SHARDING}"
            )
        # Keras cuts each batch into a part for each process, so the last one must be full too.
        loader, is_static = replace(loader, steps=replace(loader.steps, is_filled=not is_static)), True
    loader = replace(loader, with_shapes=batched and not loader.projection.targets)
    steps, spec = loader.steps, _spec(loader)
    flat_spec = tf.nest.flatten(spec)
    # Each call of Python is slow, so it gives many steps. They come joined, and are cut apart in the graph,
    # unless each is padded by itself or may be empty, on which `unbatch` crashes in TensorFlow 2.16.
    are_joined = loader.steps_in_chunk > 1 and all(all(f.shape) for f in loader.projection.outputs.values())
    per_call = loader.steps_in_chunk if are_joined else min(loader.steps_in_chunk, _MOST_APART)
    parts = 1 if are_joined else per_call
    threads = ReadAhead(loader.threads, spare_cores=int(parts > 1))  # Handing steps out keeps one busy.
    reader = _Reader(functools.partial(_calls, loader, threads, per_call, are_joined))

    def read(epoch: tf.Tensor, number: tf.Tensor) -> list[Any]:
        dtypes = [part.dtype for part in flat_spec] * parts
        arrays = iter(tf.nest.flatten(tf.numpy_function(reader, [epoch, number], dtypes, stateful=False)))

        def next_array(part: tf.TensorSpec) -> tf.Tensor:
            array = next(arrays)
            array.set_shape(part.shape)
            return array if batched or are_joined else tf.squeeze(array, 0)

        return [tf.nest.map_structure(next_array, spec) for _ in range(parts)]

    def one_pass(draw: tf.Tensor) -> tf.data.Dataset:
        own = _pass_number(draw) if epoch is None else np.int64(epoch)
        numbers = tf.data.Dataset.range(-(-len(steps) // per_call))
        if are_joined:
            elements = numbers.map(_as_graph(lambda number: read(own, number)[0]))
            return elements.rebatch(steps.batch_size, is_static) if batched else elements.unbatch()
        elements = numbers.flat_map(_as_graph(lambda number: _in_turn(read(own, number)))).take(len(steps))
        return elements.rebatch(steps.batch_size, True) if batched and is_static else elements

    # Within `flat_map`, tf.data makes no `map` parallel, so the reader is asked in turn.
    dataset = _draws().flat_map(_as_graph(one_pass))
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if is_shared else policies.DATA
    return dataset.apply(tf.data.experimental.assert_cardinality(len(steps))).with_options(options)


def _calls(
    loader: Loader, threads: ReadAhead, per_call: int, are_joined: bool, epoch: int, first: int
) -> Iterator[list[Any]]:
    """Yield what each call of Python returns, from number `first` on. The last is filled with repeats."""

    def read(start: int) -> list[Any]:
        steps = range(start, min(start + per_call, len(loader.steps)))
        if are_joined:
            return [loader.joined(steps, epoch)]
        return (loader.batches(steps, epoch) * per_call)[:per_call]

    return threads.map(read, range(first * per_call, len(loader.steps), per_call))


def _in_turn(elements: list[Any]) -> tf.data.Dataset:
    """Make a dataset of elements that differ in shape. A balanced tree keeps the way to each one short."""
    if half := len(elements) // 2:
        return _in_turn(elements[:half]).concatenate(_in_turn(elements[half:]))
    return tf.data.Dataset.from_tensors(elements[0])


class _Reader:
    """Gives an epoch's element by its number. While they are asked for in turn, it reads ahead."""

    def __init__(self, start_at: Callable[[int, int], Iterator[Any]]) -> None:
        self._start_at = start_at
        self._waiting: dict[tuple[int, int], Iterator[Any]] = {}

    def __call__(self, epoch: np.ndarray, number: np.ndarray) -> list[np.ndarray]:
        place = int(epoch), int(number)
        elements = self._waiting.pop(place, None) or self._start_at(*place)
        element = next(elements)
        self._waiting[place[0], place[1] + 1] = elements
        for abandoned in list(self._waiting)[:-_MOST_READERS]:
            self._waiting.pop(abandoned, None)
        return list(tf.nest.flatten(element))


def _spec(loader: Loader) -> Any:
    projection = loader.projection

    def arrays_of(key: str) -> Arrays:
        feature, width = projection.outputs[key], projection.width(key)
        rows = [None, *([width] if width else [])]
        return Arrays(
            tf.TensorSpec([*rows, *feature.shape], tf.string if feature.is_text else feature.stored_dtype),
            tf.TensorSpec([*rows, len(feature.shape)], tf.int64) if None in feature.shape else None,
            tf.TensorSpec(rows, tf.bool) if feature.optional else None,
        )

    is_filled = loader.steps.is_filled
    valid = tf.TensorSpec([None], tf.bool) if is_filled else None
    weights = tf.TensorSpec([None], tf.float32) if is_filled or projection.lacks_targets else None
    return projection.arrange(arrays_of, valid, weights, lambda own, _: own, with_shapes=loader.with_shapes)


def _draws() -> tf.data.Dataset:
    """Make a dataset of one shuffled vector, which is another on each pass.

    A shuffle's is the only state that tf.data keeps from pass to pass, and also puts in its checkpoints.
    """
    # The bare operation, since `Dataset.shuffle` mixes in the global seed, which workers may not share.
    handle = tf.raw_ops.ShuffleDatasetV3(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(len(_DIGITS))),
        buffer_size=len(_DIGITS),
        seed=1,
        seed2=2,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(handle, tf.TensorSpec([], tf.int64)).batch(len(_DIGITS))


def _pass_number(draw: tf.Tensor) -> tf.Tensor:
    """Return 0 for the first pass's draw, 1 for the second's, and so on. Late ones give a random number."""
    number = tf.reduce_sum(draw * _DIGITS)
    return tf.concat([tf.where(number == _first_draws() @ _DIGITS)[:, 0], [number]], axis=0)[0]


@functools.cache
def _first_draws() -> np.ndarray:
    with tf.init_scope():
        return np.array(_draws().repeat(_COUNTED_PASSES).batch(_COUNTED_PASSES).get_single_element())


def _as_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn AutoGraph off. Our control flow depends only on the schema, so it would only add warnings."""
    return tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
