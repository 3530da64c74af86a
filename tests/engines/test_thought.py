"""Where a thought ends, and a model that thinks "hm" and then answers in Markdown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.thought import parted
from stepscope.service import Service, Settings
from stepscope.suites.items import Item
from tests.stepscope.features.evaluate.running import measure
from tests.support import tiny

ANSWER = "**ok** <img src=x onerror=alert(1)>"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<turn>{% endfor %}"
    "{% if add_generation_prompt %}assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


def save_thinker(folder):
    tok = tiny.tokenizer(chat_template=TEMPLATE)
    tok.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    tok.add_tokens([ANSWER])
    model = tiny.scripted(tok, [260, *tok.encode("hm"), 261, 262, 259])
    return tiny.save(model, folder / "thinker", tok)


@pytest.mark.parametrize(
    ("reply", "prompt", "parts"),
    [
        ("<think>\nhm\n</think>\n\nok", "", ("hm", "ok", False)),
        ("hm</think>ok", "assistant\n<think>\n", ("hm", "ok", False)),
        ("<think>hm", "", ("hm", "", True)),
        ("Write <think> first", "", ("", "Write <think> first", False)),
        ("ok", "<think></think>", ("", "ok", False)),
    ],
)
def test_where_a_thought_ends(reply, prompt, parts):
    assert parted(reply, prompt) == parts


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</th", " ", "\n", "a"]), max_size=8).map("".join)
)
def test_both_parts_only_grow(reply):
    whole = parted(reply)
    for cut in range(len(reply)):
        early = parted(reply[:cut], ended=False)
        assert whole.thought.startswith(early.thought) and whole.answer.startswith(early.answer)


@pytest.mark.long
def test_a_thought_is_not_graded(tmp_path):
    thinker = save_thinker(tmp_path)
    with Service(Settings(sources=(str(thinker),), threads=1)) as service:
        (result,) = measure(service, None, [Item("Hi", (ANSWER,))], None, batched=True)
    assert (result.thought, result.reply, result.ended) == ("hm", ANSWER, True)
