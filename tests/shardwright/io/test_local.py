import os
import subprocess

import pytest

from shardwright.io import storage


def test_free_space_is_that_of_the_device_where_a_new_folder_would_be(tmp_path):
    report = subprocess.run(["df", "-Pk", tmp_path], capture_output=True, text=True, check=True).stdout
    path = f"{tmp_path}/not/yet"
    assert storage.free_bytes(path) == pytest.approx(int(report.split()[-3]) * 1024, abs=1 << 30)


def test_free_space_is_unknown_in_a_bucket_and_on_a_mount_without_a_size(tmp_path, monkeypatch):
    assert storage.free_bytes("s3://bucket/out") is None
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result([0] * 10))
    assert storage.free_bytes(str(tmp_path)) is None


def test_a_link_whose_reply_nfs_lost_is_ours(tmp_path, monkeypatch):
    link, path = os.link, f"{tmp_path}/once"
    monkeypatch.setattr(os, "link", lambda *names: (link(*names), link(*names)))
    storage.write_bytes(path, b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        storage.write_bytes(path, b"second", exclusive=True)
    assert (storage.read_bytes(path), os.listdir(tmp_path)) == (b"first", ["once"])
