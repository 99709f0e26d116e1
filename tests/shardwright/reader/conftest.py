import uuid

import fsspec
import pytest


@pytest.fixture
def upload():
    """Copies a folder to a URL that fsspec can open and TensorFlow cannot."""
    store, url = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"

    def copy(folder):
        for path in folder.rglob("*"):
            if path.is_file():
                store.pipe(f"{url}/out/{path.relative_to(folder)}", path.read_bytes())
        return f"{url}/out"

    yield copy
    if store.exists(url):
        store.rm(url, recursive=True)
