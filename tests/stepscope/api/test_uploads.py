import pytest
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.testclient import TestClient

from stepscope.api import uploads


@pytest.fixture
def send(tmp_path, monkeypatch):
    for name, size in {"MAX_UPLOAD": 200_000, "AT_ADDRESS": 450_000, "IN_ALL": 700_000}.items():
        monkeypatch.setattr(uploads, name, size)
    app = Starlette(routes=[Route("/", uploads.Uploads(tmp_path).receive, methods=["POST"])])

    def send(size, address="10.0.0.1", count=1, **more):
        files = [("files", ("../../a.csv", bytes(size)))] * count
        return TestClient(app, client=(address, 1)).post("/", files=files, **more)

    return send


def test_uploads_cannot_fill_the_disk(send, tmp_path):
    assert [send(200_000).status_code for _ in range(3)] == [200, 200, 429]
    assert [send(200_000, "10.0.0.2").status_code for _ in range(2)] == [200, 429]
    files = list(tmp_path.rglob("a.csv"))
    assert len(files) == 3
    files[0].unlink()  # as the page does, once it has read one
    assert send(200_000, "10.0.0.2").status_code == 200


def test_what_is_too_large_or_comes_from_another_site_leaves_nothing(send, tmp_path):
    assert send(400_000).status_code == 413
    assert send(1, count=9).status_code == 400
    assert send(1, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert not list(tmp_path.iterdir())
