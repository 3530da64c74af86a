import json

import httpx
import openai
import pytest


@pytest.fixture(scope="module")
def sdk(demo_app):
    with openai.OpenAI(base_url=f"{demo_app.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def http(demo_app):
    with httpx.Client(base_url=demo_app.url, timeout=120) as client:
        yield client


@pytest.fixture(scope="session")
def events():
    """The JSON of each event in a finished stream."""

    def parse(response):
        assert response.headers["content-type"].startswith("text/event-stream")
        return [json.loads(line[6:]) for line in response.text.split("\n\n") if line.startswith("data: {")]

    return parse
