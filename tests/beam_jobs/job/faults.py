"""Ways to make storage fail."""

import contextlib
import errno
import os
import shutil
import threading

import pytest

from shardwright.io import storage
from tests.beam_jobs.job.nightly import contents

CHANGES = ["move", "remove", "remove_tree", "sync_folder"]
READS = ["exists", "is_folder", "list_files", "list_names", "open_ranged", "read_bytes", "stat"]
SYSTEM_CALLS = ["fsync", "link", "mkdir", "replace", "rmdir", "unlink"]


@contextlib.contextmanager
def before_each(module, names, hook):
    """Call `hook(name, *arguments)` first, but not for calls that the hook makes itself."""
    inside = threading.local()

    def wrap(name, function):
        def wrapped(*arguments, **options):
            if not getattr(inside, "hook", False):
                inside.hook = True
                try:
                    hook(name, *arguments)
                finally:
                    inside.hook = False
            return function(*arguments, **options)

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(module, name, wrap(name, getattr(module, name)))
        yield


@contextlib.contextmanager
def failing_at(number, below):
    """Fail that storage operation on the output, counting from 0. Yields the operations up to it."""
    operations, create = [], storage.create

    def count(name, path, *_):
        if storage.is_within(path, below) and len(operations) <= number:
            operations.append((name, path))
            if len(operations) > number:
                raise OSError(errno.EIO, "Input/output error", path)

    @contextlib.contextmanager
    def create_but_fail_at_the_end(path, **options):
        with create(path, **options) as file:
            yield file
            count("create", path)

    with before_each(storage, CHANGES + READS, count), pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "create", create_but_fail_at_the_end)
        yield operations


@contextlib.contextmanager
def dying_at(number, output):
    """Leave the output as it was before that sync, rename or link, as if the process had died there."""
    moments = []
    with before_each(os, ["fsync", "link", "replace"], lambda *_: moments.append(contents(output))):
        yield
    if moments:
        put_back(output, moments[number % len(moments)])


def put_back(output, files):
    shutil.rmtree(output, ignore_errors=True)
    for name, data in files.items():
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).write_bytes(data)
