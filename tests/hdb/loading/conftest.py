import pytest

from hdb.loading.formats import base


@pytest.fixture
def write(tmp_path):
    def write(content, name="file.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small file crosses many block boundaries."""
    monkeypatch.setattr(base, "BLOCK_BYTES", 256)
