import pytest

from stepscope.curves import read_log, to_json


@pytest.fixture
def read(tmp_path):
    """Write text or bytes under a name that gives nothing away, and read it as a log."""

    def write_and_read(content, name="upload"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path)

    return write_and_read


@pytest.fixture(scope="session")
def curves():
    """A log as {name: (role, points)}."""
    return lambda log: {
        series["name"]: (series["role"], series["points"]) for series in to_json(log)["series"]
    }
