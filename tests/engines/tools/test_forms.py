"""Calls as each family of models writes them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.events import Called
from engines.thought import parted
from engines.tools import forms
from engines.tools.spelling import plain_call

TYPES = {"city": {"type": "string"}, "code": {"type": "string"}, "days": {"type": "integer"}}
FUNCTIONS = {"weather": {"parameters": {"properties": TYPES}}}
ARGUMENTS = {"city": "Oslo, Norge", "code": "7", "days": 2}
WEATHER, NOW = {"name": "weather", "arguments": ARGUMENTS}, {"name": "now", "arguments": {}}
A, W, N = map(json.dumps, (ARGUMENTS, WEATHER, NOW))
PYTHON = "[weather(city='Oslo, Norge', code=\"7\", days=2), now()]"
BOTH = {
    "Hermes": f"<tool_call>\n{W}\n</tool_call>\n<tool_call>\n{N}\n</tool_call>",
    "Hermes, with no last tag": f"<tool_call>{W}</tool_call><tool_call>{N}",
    "arguments as text": f"<tool_call>{json.dumps(WEATHER | {'arguments': A})}</tool_call><tool_call>{N}</tool_call>",
    "Qwen 3.5": "<tool_call>\n<function=weather>\n<parameter=city>\nOslo, Norge\n</parameter>\n<parameter=code>\n7\n"
    "</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=now>\n</function>\n</tool_call>",
    "GLM": "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Oslo, Norge</arg_value>\n<arg_key>code</arg_key>"
    "<arg_value>7</arg_value><arg_key>days</arg_key><arg_value>2</arg_value>\n</tool_call>\n<tool_call>now\n</tool_call>",
    "Gemma 4": '<|tool_call>call:weather{city:<|"|>Oslo, Norge<|"|>,code:<|"|>7<|"|>,days:2}<tool_call|>'
    "<|tool_call>call:now{}<tool_call|>",
    "Granite": f"<|tool_call|>[{W}, {N}]",
    "LFM2": f"<|tool_call_start|>{PYTHON}<|tool_call_end|>",
    "Mistral": f"[TOOL_CALLS] [{W}, {N}]",
    "later Mistral": f"[TOOL_CALLS]weather[ARGS]{A}[TOOL_CALLS]now[CALL_ID]a1b2c3d4e[ARGS]{{}}",
    "DeepSeek": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n{A}\n```"
    "<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "Llama 3": f"<|python_tag|>{W}; {N}".replace("arguments", "parameters"),
    "LLaMA-Factory": f"Action: weather\nAction Input: {A}\nAction: now\nAction Input: {{}}",
}
BARE = {"xLAM": f"[{W}, {N}]", "Llama 4": PYTHON}


def read(answer):
    called = forms.read_any(answer, FUNCTIONS)
    return called.text, list(map(plain_call, called.calls))


@pytest.mark.parametrize("family", BOTH | BARE)
def test_parallel_calls_are_read_with_their_types(family):
    assert read((BOTH | BARE)[family]) == ("", [WEATHER, NOW])


@pytest.mark.parametrize("family", BOTH)
def test_words_before_a_call_are_kept_and_all_that_is_ever_streamed(family):
    answer = f"Let me see.\n{BOTH[family]}"
    assert read(answer) == ("Let me see.", [WEATHER, NOW])
    streamed = [forms.before_calls(answer[:end], forms.ANY_MARKS) for end in range(len(answer) + 1)]
    assert streamed == sorted(streamed)
    assert streamed[-1] == "Let me see."


@pytest.mark.parametrize(
    "head",
    [
        "<|channel|>commentary to=functions.weather <|constrain|>json",
        " to=functions.weather<|channel|>commentary",
    ],
)
def test_gpt_oss_goes_from_its_thought_to_a_call(head):
    reply = f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{head}<|message|>{A}"
    assert parted(reply).thought == "Hm."
    assert read(parted(reply).answer) == ("", [WEATHER])
    assert all("Hm.".startswith(parted(reply[:end], ended=False).thought) for end in range(len(reply)))


@pytest.mark.parametrize(
    "answer",
    [
        f"<tool_call>{W[:-3]}",
        f"<tool_call>{W}</tool_call><tool_call>{{}}</tool_call>",
        '<tool_call>{"name": "now", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "now", "arguments": {"a": NaN}}</tool_call>',
        "<tool_call><function=now><parameter=a>1</function></tool_call>",
        "<tool_call>" + "[" * 5000,
        "<|tool_call_start|>[now(a=open('x'))]",
        W[:-3],
    ],
    ids=lambda answer: answer[-24:],
)
def test_a_call_that_cannot_be_read_is_broken_and_stays_text(answer):
    assert forms.read_any(answer, FUNCTIONS) == Called(answer, is_broken=True)


@pytest.mark.parametrize(
    "answer", ['{"name": "Ada"}', "[1, 2]", "[a link](x)", "Action: run.", f"Say {W}", ""]
)
def test_an_ordinary_answer_is_no_call(answer):
    assert forms.read_any(answer, FUNCTIONS) == Called(answer)


PIECES = [
    *forms.ANY_MARKS,
    "</tool_call>",
    W,
    N,
    PYTHON,
    "now",
    "{",
    "}",
    "[",
    '"',
    "\n",
    " ",
    '<|"|>',
    "\\ud800",
]


@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_what_was_streamed_opens_the_text_that_is_left(answer):
    called = forms.read_any(answer, FUNCTIONS)
    assert called.text.lstrip().startswith(forms.before_calls(answer, forms.ANY_MARKS).lstrip())
