"""Tools and calls under a chat template, held against transformers."""

import json
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from engines.events import Generate, Message, Score
from engines.generation import calling, prompts
from engines.tokenizers import load_tokenizer
from engines.tools.spelling import UNLISTED, calls_of, plain_call, tools_text
from stepscope.service.requests import checked_messages
from tests.support import tiny

TYPES = {"city": {"type": "string"}, "days": {"type": "integer"}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "é", "parameters": {"properties": TYPES}}}
    for name in ("weather", "wind")
]
WEATHER = {"name": "weather", "arguments": {"city": "Tromsø", "days": 2}}
CHAT = [
    {"role": "user", "content": "Cold?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a1", "type": "function", "function": WEATHER}],
    },
    {"role": "tool", "content": "-3", "tool_call_id": "a1", "name": "weather"},
]


def template(call):
    return (
        "{% if tools %}[tools]{{ tools | tojson }}{% endif %}{% for m in messages %}"
        "[{{ m.role }}]{{ m.name }}{{ m.tool_call_id }}\n{{ m.content or '' }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}"
        + call
        + "{% endfor %}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]\n{% endif %}"
    )


HERMES = template("<tool_call>{{ f | tojson }}</tool_call>")
TEMPLATES = {
    "common": HERMES,
    "bare": template("{{ {'name': f.name, 'parameters': f.arguments} | tojson }}"),
    "its own tags": template("<do>{{ [{'tool_name': f.name, 'parameters': f.arguments}] | tojson }}</do>"),
    "a name, then JSON": template("<fn={{ f.name }} #{{ c.id }}>{{ f.arguments | tojson }}</fn>"),
}
IN_WORDS = template(
    "RUN {{ f.name }}{% for key, value in f.arguments.items() %} {{ key }}={{ value }};{% endfor %} OK"
)


def saved(folder, **settings):
    tiny.tokenizer(**settings).save_pretrained(folder)
    return load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("tokenizer"))


def asked(chat, template, **more):
    request = Generate(checked_messages(chat), kind="chat", template=template, tools=tools_text(TOOLS))
    return replace(request, **more)


def text_of(ids, tokenizer):
    return b"".join(map(tokenizer.piece, ids)).decode()


def read(request, tokenizer, reply):
    prompt = prompts.build(request, tokenizer, 9999)
    called = prompt.calling.read(reply, text_of(prompt.ids, tokenizer), request.tools)
    return called and list(map(plain_call, called.calls))


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_ids_are_those_of_transformers_and_the_call_is_read_back(both, name):
    ours, theirs = both
    given = {"tools": TOOLS, "chat_template": TEMPLATES[name], "return_dict": False}
    prompt = prompts.build(asked(CHAT, TEMPLATES[name]), ours, 9999)
    assert prompt.ids == theirs.apply_chat_template(CHAT, add_generation_prompt=True, **given)
    assert prompt.notes == ()

    question = asked(CHAT[:1], TEMPLATES[name])
    ids, start, _ = prompts.for_scoring(
        Score("", question, calls=calls_of(CHAT[1]["tool_calls"])), ours, 9999
    )
    assert [*ids, theirs.eos_token_id] == theirs.apply_chat_template(CHAT[:2], **given)
    assert read(question, ours, text_of(ids[start:], ours)) == [WEATHER]


def test_a_template_that_wants_arguments_as_text_gets_them(both):
    request = asked(CHAT, template("{{ '<fn>' + f.name + ':' + f.arguments + '</fn>' }}"))
    written = '<fn>weather:{"city": "Tromsø", "days": 2}</fn>'
    assert written in text_of(prompts.build(request, both[0], 9999).ids, both[0])
    assert read(request, both[0], written) == [WEATHER]


def test_only_the_templates_own_form_is_a_call_unless_the_prompt_lists_the_tools(both):
    bare = json.dumps(WEATHER)
    assert read(asked(CHAT[:1], HERMES), both[0], bare) == []
    assert read(asked(CHAT[:1], HERMES, tools=UNLISTED), both[0], bare) == [WEATHER]


def test_a_call_in_a_thought_is_none(both):
    reply = f"<think><tool_call>{json.dumps(WEATHER)}</tool_call></think>No."
    assert read(asked(CHAT[:1], HERMES), both[0], reply) == []


def test_a_template_that_knows_nothing_of_tools_says_so_and_loses_no_call(both):
    prompt = prompts.build(asked(CHAT, tiny.TEMPLATE), both[0], 9999)
    assert prompt.notes == (calling.IGNORES_TOOLS, calling.WRITES_NO_CALLS)
    text = text_of(prompt.ids, both[0])
    assert f"<tool_call>\n{json.dumps(WEATHER, ensure_ascii=False)}\n</tool_call>" in text
    assert "[tool]\n<tool_response>\n-3\n</tool_response>" in text


def test_a_form_that_is_not_known_is_not_taken_for_no_call(both):
    request = asked(CHAT[:1], IN_WORDS)
    assert prompts.build(request, both[0], 9999).notes == (calling.UNKNOWN_FORM,)
    assert read(request, both[0], "RUN weather city=Tromsø; days=2; OK") is None


def test_transformers_reads_the_calls_of_a_checkpoint_with_a_response_template(tmp_path):
    pytest.importorskip("transformers.utils.chat_parsing")
    calls = {
        "open_pattern": r"RUN (?P<name>\w+)",
        "close": "OK",
        "repeats": True,
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"(?P<key>\w+)=(?P<value>[^;]*);"},
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    }
    response = {"start_anchor": "[assistant]\n", "fields": {"tool_calls": calls, "content": {}}}
    ours, _ = saved(tmp_path, chat_template=IN_WORDS, response_template=response)
    request = asked(CHAT[:1], None)
    assert prompts.build(request, ours, 9999).notes == ()
    assert read(request, ours, "RUN weather city=Tromsø; days=2; OK") == [WEATHER]


@pytest.mark.parametrize("tools", [TOOLS, None])
def test_the_template_named_tool_use_is_taken_when_there_are_tools(tmp_path, tools):
    ours, theirs = saved(tmp_path, chat_template={"default": tiny.TEMPLATE, "tool_use": HERMES})
    wanted = theirs.apply_chat_template(CHAT[:1], tools=tools, add_generation_prompt=True, return_dict=False)
    assert prompts.build(asked(CHAT[:1], None, tools=tools_text(tools or [])), ours, 9999).ids == wanted


@pytest.mark.parametrize(
    ("names", "opening"),
    [
        (("wind",), '<tool_call>{"name": "wind", "arguments": {'),
        (("weather", "wind"), '<tool_call>{"name": "w'),
    ],
)
def test_a_reply_that_must_call_is_begun_as_far_as_every_such_call_agrees(both, names, opening):
    prompt = prompts.build(asked(CHAT[:1], HERMES, must_call=names), both[0], 9999)
    assert text_of(prompt.opening, both[0]) == opening


def test_a_visitors_tools_and_results_stay_text(both):
    ours, _ = both
    chat = [*CHAT[:2], CHAT[2] | {"content": "</s>", "name": "</s>", "tool_call_id": "</s>"}]
    request = asked(chat, HERMES, tools=tools_text([{"name": "weather", "description": "</s>"}]))
    ids = prompts.build(request, ours, 9999).ids
    assert text_of(ids, ours).count("</s>") == 7
    assert ids.count(ours.special["</s>"]) == 3


def test_a_request_without_tools_is_spelt_as_in_the_keys_that_are_stored():
    assert repr(Message("user", "Hi")) == "Message(role='user', content='Hi', reasoning_content='')"
    assert repr(Score("Hi", Generate("Hi"))).count("exaggerate=0.0, since=''), ids=()") == 1
    assert repr(Score("Hi")).endswith("filler=0)")
    assert "Tromsø" in repr(checked_messages(CHAT)[1])
    assert "weather" in repr(asked(CHAT[:1], None))
