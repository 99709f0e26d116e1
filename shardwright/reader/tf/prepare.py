"""Does to a decoded batch what `Preparation.apply` does to one sample."""

import functools

import tensorflow as tf

from shardwright.reader.preparation import Preparation, Scale
from shardwright.reader.tf.decode import Decoded, inside


def prepare(decoded: dict[str, Decoded], preparation: Preparation) -> dict[str, Decoded]:
    prepared = dict(decoded)
    for name in preparation.images:
        prepared[name] = _decode_images(prepared[name], name, preparation.size)
    for name, scale in preparation.scales.items():
        prepared[name] = _normalise(prepared[name], scale)
    return prepared


def _decode_images(files: Decoded, name: str, size: tuple[int, int] | None) -> Decoded:
    """Decode with Pillow, since TensorFlow's decoders know neither EXIF nor all the formats that we store."""
    from shardwright.reader.images import decode_images

    decode = functools.partial(decode_images, name=name, size=size)
    pixels, sizes = tf.numpy_function(decode, [files.values, _real(files)], [tf.uint8, tf.int64], False)
    pixels = tf.ensure_shape(pixels, [*files.values.shape, *(size or (None, None)), 3])
    if size and files.shapes is None:
        return files._replace(values=pixels)
    sizes = tf.ensure_shape(sizes, [*files.values.shape, 2])
    sizes = tf.maximum(tf.reduce_max(sizes, list(range(1, files.values.shape.rank))), 0)
    ones = tf.ones_like(sizes[:, :1])
    outer = ones * tf.shape(files.values, tf.int64)[1:] if files.shapes is None else files.shapes
    return Decoded(pixels, tf.concat([outer, sizes, 3 * ones], axis=1), files.present)


def _normalise(feature: Decoded, scale: Scale) -> Decoded:
    values = tf.cast(feature.values, scale.mean.dtype)
    normalised = (values - scale.mean) / scale.deviation
    if feature.shapes is not None or feature.present is not None:
        normalised = tf.where(_real(feature), normalised, values)
    return feature._replace(values=tf.ensure_shape(tf.cast(normalised, tf.float32), feature.values.shape))


def _real(feature: Decoded) -> tf.Tensor:
    """Return a mask that is False on a batch's padding and on missing values, to be broadcast."""
    if feature.shapes is not None:
        return inside(feature.values, feature.shapes)
    if feature.present is not None:
        return tf.reshape(feature.present, [-1, *[1] * (feature.values.shape.rank - 1)])
    return tf.constant(True)
