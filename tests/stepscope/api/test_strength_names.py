"""A server answers to strengths that it does not list. The demo's are blends with its step 0."""

import openai
import pytest
from gradio_client import Client

from tests.support.visiting import client as page_client

WEAKER = "demo-3000@0.5"


def test_programs_get_the_same_blend_by_either_door(sdk, demo_app):
    asked = {"prompt": "ROMEO:", "max_tokens": 12, "temperature": 0}
    client = Client(demo_app.url, verbose=False)
    weaker, whole = client.predict(models=[WEAKER, "demo-3000"], **asked, api_name="/compare")["results"]
    client.close()
    assert sdk.completions.create(model=WEAKER, **asked).choices[0].text == weaker["text"] != whole["text"]
    assert WEAKER not in [model.id for model in sdk.models.list()]
    with pytest.raises(openai.NotFoundError, match="from 0 to 2"):
        sdk.completions.create(model="demo-3000@50", **asked)


def test_links_open_on_a_strength(demo_app):
    diff = page_client(demo_app, "diff", model=["demo-3000", WEAKER], text="ROMEO: Ay, my lord.")
    diff.press("Measure")
    assert "at strength 0.5" in diff.wait()
    timeline = page_client(demo_app, "timeline", model=["demo-3000", WEAKER])
    assert "2 of " in timeline.words
    assert "not on offer here: demo-3000@9" in page_client(demo_app, "compare", model=["demo-3000@9"]).words
