"""Our ids are those of transformers' tokenizer call and apply_chat_template."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, GemmaTokenizer

from engines.events import Generate, Message, Score
from engines.generation import prompts
from engines.tokenizers import load_tokenizer
from tests.support import tiny

pytestmark = pytest.mark.long

TEMPLATES = [
    tiny.TEMPLATE,
    "{{ bos_token }}{% for m in messages %}[INST] {{ m.content | trim }} {{ eos_token }}{% endfor %}",
    "{{ pad_token }}{{ unk_token }}{% for m in messages %}\n  {% if m.role == 'system' %}{% continue %}{% endif %}\n"
    "{{ m | tojson }}{{ eos_token }}{% endfor %}{{ '>' if add_generation_prompt }}",
    "{% set n = namespace(turns=0) %}{% for m in messages %}{% set n.turns = n.turns + 1 %}{{ n.turns }}:"
    "{% generation %}{{ m['content'] }}{% endgeneration %}</s> {% endfor %}{% if tools %}tools{% endif %}",
]
KINDS = {
    "bytes": tiny.tokenizer,
    "bytes with a BOS": lambda: tiny.tokenizer("<s>"),
    "bytes with two leading tokens": lambda: tiny.tokenizer("<s> <turn>"),
    "sentencepiece": tiny.sentencepiece,
    "sentencepiece with a BOS": lambda: tiny.sentencepiece(add_bos_token=True),
    "sentencepiece, legacy": lambda: tiny.sentencepiece(legacy=True),
    "sentencepiece with no prefix": lambda: tiny.sentencepiece(add_prefix_space=False),
    "gemma": lambda: tiny.sentencepiece(
        GemmaTokenizer, bos_token="<s>", eos_token="</s>", add_bos_token=True
    ),
}
PLAIN = ["Paris", " ", "  ", "\n", "ri", "é", "?", "<", "s>x"]
texts = st.lists(st.sampled_from([*PLAIN, "<s>", "</s>", "<turn>"]), min_size=1, max_size=6).map("".join)
turns = st.lists(st.tuples(st.sampled_from(["system", "user", "assistant"]), texts), min_size=1, max_size=4)


@pytest.fixture(scope="module", params=KINDS)
def both(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    KINDS[request.param]().save_pretrained(folder)
    return load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)


def templated(theirs, conversation, template, **more):
    messages = [{"role": role, "content": content} for role, content in conversation]
    return theirs.apply_chat_template(messages, chat_template=template, return_dict=False, **more)


def asked(conversation, template, **more):
    return Generate(tuple(Message(*turn) for turn in conversation), kind="chat", template=template, **more)


@given(texts)
def test_raw_text(both, text):
    ours, theirs = both
    assert prompts.build(Generate(text), ours, 999).ids == (theirs(text).input_ids or [theirs.eos_token_id])
    assert prompts.for_scoring(Score(text), ours, 999)[0] == theirs(text).input_ids


@given(turns, st.sampled_from(TEMPLATES))
def test_the_owners_conversation(both, conversation, template):
    ours, theirs = both
    wanted = templated(theirs, conversation, template, add_generation_prompt=True)
    assert prompts.build(asked(conversation, template, by_owner=True), ours, 999).ids == wanted


@given(texts, texts, st.sampled_from(TEMPLATES))
def test_an_answer_is_scored_as_it_stood_in_its_training_row(both, question, answer, template):
    ours, theirs = both
    after = asked([("user", question)], template, by_owner=True)
    ids, *_ = prompts.for_scoring(Score(answer, after), ours, 999)
    assert ids == templated(theirs, [("user", question), ("assistant", answer)], template)[: len(ids)]


@given(texts, texts)
def test_a_visitors_turn_stays_text_and_the_models_own_does_not(both, typed, replied):
    ours, _ = both
    ids = prompts.build(asked([("assistant", replied), ("user", typed)], tiny.TEMPLATE), ours, 999).ids
    assert ids.count(ours.special["</s>"]) == 2 + replied.count("</s>")


def test_a_template_in_its_own_json_file_is_read(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": tiny.TEMPLATE}))
    assert load_tokenizer(tmp_path).chat_template == tiny.TEMPLATE
