"""The official SDK against the real app."""

import json

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from tokenizers import Tokenizer

from tests.support.helpers import DEMO

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of /v1/completions
TOOLS = [{"type": "function", "function": {"name": "f"}}]
CHAT = {"model": "demo-chat-400", "messages": [{"role": "user", "content": "Who are you?"}]}
TEXT = {"model": "demo-3000", "prompt": "ROMEO:\n", "temperature": 0}
TOKENIZER = Tokenizer.from_file(str(DEMO / "pretrain" / "tokenizer.json"))
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def test_models(sdk):
    assert {"demo-0", "demo-chat-400"} <= {model.id for model in sdk.models.list()}
    assert sdk.models.retrieve("demo-30").object == "model"


def test_a_stream_adds_up_to_the_whole_reply(sdk):
    ask = CHAT | {"seed": 7, "max_completion_tokens": 5, "max_tokens": 50}
    whole = sdk.chat.completions.create(**ask)
    *chunks, totals = sdk.chat.completions.create(**ask, stream=True, stream_options={"include_usage": True})
    ChatCompletion.model_validate(whole.to_dict())
    assert len({ChatCompletionChunk.model_validate(chunk.to_dict()).id for chunk in chunks}) == 1
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == whole.choices[0].message.content
    assert [c.choices[0].finish_reason for c in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (totals.choices, totals.usage) == ([], whole.usage)
    assert whole.usage.completion_tokens == 5 == whole.usage.total_tokens - whole.usage.prompt_tokens
    for telemetry in (whole.telemetry, chunks[-1].telemetry):
        assert telemetry["latency_seconds"] > 0 < telemetry["tokens_per_second"]


def test_the_sdks_own_accumulator_and_a_reply_that_ends_by_itself(sdk):
    with sdk.chat.completions.stream(**CHAT, temperature=0) as stream:
        (choice,) = stream.get_final_completion().choices
    assert choice.finish_reason == "stop" and choice.message.content and "<|" not in choice.message.content


def test_a_bias_and_the_penalties_steer_the_reply(sdk):
    def text(**steering):
        return sdk.completions.create(**TEXT, max_tokens=60, **steering).choices[0].text

    assert text(logit_bias={str(TOKENIZER.token_to_id("z")): 100}) == "z" * 60
    plain = len(set(text().split()))
    assert len(set(text(frequency_penalty=-2).split())) < plain
    assert text(presence_penalty=2) != text()


def test_parts_and_system_messages(sdk):
    def reply(*messages):
        answer = sdk.chat.completions.create(
            model=CHAT["model"], messages=messages, temperature=0, max_tokens=8
        )
        return answer.choices[0].message.content, answer.usage.prompt_tokens

    question = CHAT["messages"][0]
    parts = [{"type": "text", "text": "Who are "}, {"type": "text", "text": "you?"}]
    assert reply({"role": "user", "content": parts}) == reply(question)
    system = reply({"role": "system", "content": "Be a king."}, question)
    assert system == reply({"role": "developer", "content": "Be a king."}, question)
    assert system[1] > reply(question)[1]


def test_completions_stop_count_and_echo(sdk):
    whole = sdk.completions.create(**TEXT)
    text = Completion.model_validate(whole.to_dict()).choices[0].text
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (
        len(TOKENIZER.encode("ROMEO:\n")),
        16,
    )
    assert "".join(c.choices[0].text for c in sdk.completions.create(**TEXT, stream=True)) == text
    (cut,) = sdk.completions.create(**TEXT, stop=text[8:13], echo=True).choices
    assert (cut.text, cut.finish_reason) == ("ROMEO:\n" + text[: text.index(text[8:13])], "stop")
    for narrow in ({"top_p": 0}, {"extra_body": {"top_k": 1}}):
        assert sdk.completions.create(**TEXT | {"temperature": 2}, **narrow).choices[0].text == text


def test_a_batch_gives_each_prompt_its_choices_in_order(sdk):
    prompts = ["ROMEO:\n", "JULIET:\n", "To be"]
    reply = sdk.completions.create(model="demo-3000", prompt=prompts, n=2, seed=1, echo=True)
    assert [choice.index for choice in reply.choices] == list(range(6))
    assert all(choice.text.startswith(prompts[choice.index // 2]) for choice in reply.choices)
    assert len({choice.text for choice in reply.choices}) == 6
    assert reply.usage.prompt_tokens == sum(len(TOKENIZER.encode(prompt)) for prompt in prompts)


def test_chat_logprobs(sdk):
    reply = sdk.chat.completions.create(**CHAT, temperature=0, max_tokens=6, logprobs=True, top_logprobs=3)
    (choice,) = ChatCompletion.model_validate(reply.to_dict()).choices
    assert (
        bytes(b for t in choice.logprobs.content for b in t.bytes).decode().strip()
        == choice.message.content.strip()
    )
    assert all(
        len(t.top_logprobs) == 3 and t.top_logprobs[0].logprob == t.logprob for t in choice.logprobs.content
    )


def test_echoed_logprobs_are_transformers_own_as_a_harness_reads_them(sdk):
    import torch
    from transformers import GPT2LMHeadModel

    ids = TOKENIZER.encode("ROMEO:\nIs the day so young? Naïve 東京").ids
    model = GPT2LMHeadModel.from_pretrained(DEMO / "pretrain" / "checkpoint-3000", dtype=torch.float32)
    with torch.no_grad():
        rows = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    reply = sdk.completions.create(**TEXT | {"prompt": [ids, ids[:1]]}, max_tokens=1, logprobs=1, echo=True)
    scored, lone = (choice.logprobs for choice in reply.choices)
    assert scored.token_logprobs[0] is scored.top_logprobs[0] is None
    assert scored.token_logprobs[1:-1] == pytest.approx(rows[range(len(rows)), ids[1:]].tolist(), abs=0.05)
    assert [max(top.values()) for top in scored.top_logprobs[1:-1]] == pytest.approx(
        rows.max(-1)[0].tolist(), abs=0.05
    )
    assert "bytes:\\xe6" in scored.tokens and scored.text_offset[-1] == len(TOKENIZER.decode(ids))
    assert len(lone.tokens) == 2
    alone = sdk.completions.create(**TEXT | {"prompt": ids}, max_tokens=0, logprobs=0, echo=True)
    assert (alone.choices[0].text, alone.usage.completion_tokens) == (TOKENIZER.decode(ids), 0)
    assert len(alone.choices[0].logprobs.tokens) == len(ids)


def test_a_harness_finds_one_new_token_even_where_it_is_end_of_text(sdk, http):
    answer = http.post("/gradio_api/call/chat", json={"data": [*CHAT.values(), 200, 0, 1, 0, 1, 1, None]})
    last = http.get(f"/gradio_api/call/chat/{answer.json()['event_id']}").text.rpartition("data: ")[2]
    (result,) = json.loads(last)
    ids = TOKENIZER.encode(result["prompt"]).ids + result["token_ids"]
    ask = {"model": CHAT["model"], "prompt": ids, "temperature": 0, "max_tokens": 1}
    assert sdk.completions.create(**ask).choices[0].finish_reason == "stop"
    (choice,) = sdk.completions.create(**ask, logprobs=1, echo=True).choices
    assert (len(choice.logprobs.token_logprobs), choice.finish_reason) == (len(ids) + 1, "stop")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": [{"name": "g"}], "tool_choice": TOOLS[0]}, "not among the tools"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice must be"),
        ({"tools": [{"type": "web_search"}]}, "tool 1 is not a function with a name"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "images"),
        ({"messages": [{"role": "function", "content": "4"}]}, "old form"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}]},
            "valid JSON",
        ),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"frequency_penalty": 3}, "frequency_penalty"),
        ({"logit_bias": {"99999": 1}}, "no token 99999"),
        ({"logit_bias": {"the": 1}}, "logit_bias"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "content"),
        ({"max_tokens": 10**6}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"top_logprobs": 2}, "logprobs"),
        ({"messages": [{"role": "user", "content": "word " * 400}]}, "maximum context length is 256"),
    ],
)
def test_what_cannot_be_done_is_a_clear_400(sdk, change, words, stream):
    with pytest.raises(openai.BadRequestError, match=words):
        sdk.chat.completions.create(**CHAT | change, stream=stream)


def test_only_a_prompt_that_is_too_long_has_that_code(sdk):
    codes = []
    for prompt in ([1] * 300, [99999]):
        with pytest.raises(openai.BadRequestError) as refusal:
            sdk.completions.create(model="demo-3000", prompt=prompt)
        codes.append(refusal.value.code)
    assert codes == ["context_length_exceeded", None]


@pytest.mark.parametrize("prompt", [[], [1, "a"], [[]], [99999], [-1], 5, ["a"] * 129, [1] * 300])
@pytest.mark.parametrize("echo", [{}, {"echo": True, "logprobs": 1, "max_tokens": 1}])
def test_a_bad_prompt_is_a_400(sdk, prompt, echo):
    with pytest.raises(openai.BadRequestError):
        sdk.completions.create(model="demo-3000", prompt=prompt, **echo)


def test_a_template_that_ignores_tools_is_said_to(sdk):
    plain, offered = (
        sdk.chat.completions.create(**CHAT, max_tokens=4, seed=1, **more) for more in ({}, {"tools": TOOLS})
    )
    assert offered.choices[0].message.content == plain.choices[0].message.content
    assert ["ignores tools" in "".join(reply.telemetry["notes"]) for reply in (plain, offered)] == [
        False,
        True,
    ]


def test_fields_that_ask_for_nothing_are_accepted(sdk):
    idle = {"tools": [], "user": "me", "n": 1, "presence_penalty": 0, "logit_bias": None, "stop": None}
    assert sdk.chat.completions.create(**CHAT, **idle, max_tokens=1).usage.completion_tokens == 1


def test_an_unknown_model_or_route_is_a_404(sdk):
    with pytest.raises(openai.NotFoundError, match="Did you mean 'demo-3000'") as caught:
        sdk.completions.create(**TEXT | {"model": "demo-30000"})
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")
    with pytest.raises(openai.NotFoundError, match="Stepscope serves"):
        sdk.embeddings.create(model="demo-0", input="a")


def test_a_call_for_millions_of_probabilities_is_refused(sdk):
    asked = {"messages": [{"role": "user", "content": "Hi"}], "n": 128, "logprobs": True, "top_logprobs": 20}
    with pytest.raises(openai.BadRequestError, match="probabilities, and the limit is"):
        sdk.chat.completions.create(model="demo-chat-400", **asked)
