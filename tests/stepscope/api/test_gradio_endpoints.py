import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

from tests.support.odd_checkpoints import SPEECH

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(lab_app):
    client = Client(lab_app.url, verbose=False)
    yield client
    client.close()


def test_timeline_goes_through_a_run_in_order_and_is_then_cached(client):
    asked = {"run": "bare", "prompt": "ROMEO:", "max_tokens": 8, "seed": 41, "samples": 2, "measure": True}
    first, second = (client.predict(**asked, api_name="/timeline")["results"] for _ in range(2))
    assert [(result["model"], result["step"]) for result in first] == [
        (f"bare-{n}", n) for n in (0, 300, 3000)
    ]
    assert [result["cached"] for result in first + second] == [False] * 3 + [True] * 3
    assert [result["text"] for result in first] == [result["samples"][0]["text"] for result in second]
    assert [(sample["seed"], len(sample["token_ids"])) for sample in first[2]["samples"]] == [
        (41, 8),
        (42, 8),
    ]
    assert first[0]["measured"]["loss"] > first[2]["measured"]["loss"]


def test_score_takes_one_checkpoint_or_several(client):
    (alone,) = client.predict("bare-3000", SPEECH, api_name="/score")["results"]
    after, before = client.predict(["bare-3000", "bare-0"], SPEECH, api_name="/score")["results"]
    assert alone["logprobs"] == after["logprobs"] and len(alone["token_ids"]) == len(alone["logprobs"]) + 1
    assert before["mean_kl"] > 1 and before["perplexity"] > 10 * after["perplexity"]


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("/timeline", {"run": "nope"}, "no run or checkpoint"),
        ("/timeline", {"run": ["bare-0"]}, "use models"),
        ("/timeline", {"run": "bare", "temperature": -1}, "temperature"),
        ("/score", {"models": ["bare-0"], "text": "a"}, "at least two tokens"),
        ("/score", {"models": ["bare-0"], "text": 5}, "must be text"),
    ],
)
def test_a_mistake_is_named(client, name, arguments, words):
    with pytest.raises(AppError, match=words):
        client.predict(**arguments, api_name=name)
