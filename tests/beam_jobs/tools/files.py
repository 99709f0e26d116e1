"""Record files for the tests, written by TensorFlow."""

import struct

import google_crc32c
import tensorflow as tf


def feature(values):
    if not values:
        return tf.train.Feature()
    if isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def example(values):
    features = tf.train.Features(feature={name: feature(value) for name, value in values.items()})
    return tf.train.Example(features=features).SerializeToString(deterministic=True)


def sequence_example(context, steps):
    message = tf.train.SequenceExample.FromString(example(context))
    for name, lists in steps.items():
        message.feature_lists.feature_list[name].feature.extend(map(feature, lists))
    return message.SerializeToString()


def numbered(count, start=0):
    return [example({"id": [number]}) for number in range(start, start + count)]


def write(path, records, compression=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def read(path, compression=""):
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


def header(length):
    encoded = struct.pack("<Q", length)
    crc = google_crc32c.value(encoded)
    return encoded + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def flip(path, *offsets):
    data = bytearray(path.read_bytes())
    for offset in offsets:
        data[offset] ^= 0x10
    path.write_bytes(data)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])
