"""The generation layer, above a runtime that says what it is told to and records what it was given."""

import numpy as np
import pytest

from engines.events import Done, Failed, Generate, Message, Sampling, Score, Started, Token
from engines.generation.batcher import Batcher
from engines.runtimes.base import Instruments
from engines.tokenizers.base import Tokenizer

BOS, END = 256, 257


class Bytes(Tokenizer):
    size, leading, end_ids = 258, (BOS,), frozenset({END})
    special = {"<s>": BOS, "</s>": END}  # noqa: RUF012
    variables = {"bos_token": "<s>", "eos_token": "</s>"}  # noqa: RUF012
    chat_template = (
        "{{ bos_token }}{% for m in messages %}[{{ m.role[0] }}]{{ m.content }}</s>{% endfor %}[a]"
    )

    def encode(self, text, *, special=False):
        if special:
            text = text.replace("<s>", "\1").replace("</s>", "\2")
        return [{1: BOS, 2: END}.get(byte, byte) for byte in text.encode()]

    def piece(self, token_id):
        return {BOS: b"<s>", END: b"</s>"}.get(token_id) or bytes([token_id])


class Script:
    name, precision, device, slots = "script", "float32", "cpu", 2

    def __init__(self, says, context):
        self.instruments = Instruments()
        self.context = context
        self.says = iter([*says, *b"." * 999])
        self.held = [[], []]
        self.passes = []

    def announce(self, slot, text):
        pass

    def forward(self, chunks):
        self.passes.append(chunks)
        results = []
        for slot, ids, rows in chunks:
            self.held[slot] += ids
            assert len(self.held[slot]) <= self.context
            logits = np.zeros((rows, 300), np.float32)
            logits[:, 299] = 200  # a padding row, which must never be chosen
            for row in logits:
                row[next(self.says)] = 100
            results.append(logits)
        return results

    def rewind(self, slot, length):
        del self.held[slot][length:]
        return len(self.held[slot])


def batcher(says=b"", context=200):
    return Batcher(Script(says, context), Bytes())


def reply(engine, prompt, sampling=None, **more):
    events = list(engine.run(Generate(prompt, Sampling(**{"max_tokens": 20} | (sampling or {})), **more)))
    return "".join(e.text for e in events if isinstance(e, Token | Done)), events[0], events[-1]


def turns(*texts):
    return tuple(Message(("user", "assistant")[n % 2], text) for n, text in enumerate(texts))


def test_a_completer_passes_over_the_end_of_a_text_unless_strict():
    text, started, done = reply(batcher([*b"ab", END, *b"cd"]), "x", {"max_tokens": 5})
    assert (text, started.prompt, done.finish_reason) == ("abcd", "<s>x", "length")
    text, _, done = reply(batcher([*b"ab", END, *b"cd"]), "x", strict=True)
    assert (text, done.finish_reason) == ("ab", "stop")


def test_a_chat_gets_its_template_with_one_bos_and_stops_at_its_end():
    text, started, done = reply(batcher([*"é日".encode(), END]), "Hi", kind="chat")
    assert (text, started.prompt, done.finish_reason) == ("é日", "<s>[u]Hi</s>[a]", "stop")


def test_messages_to_a_completer_use_roles_and_end_at_the_next_turn():
    text, started, _ = reply(batcher(b" Yes.\nUser: more"), turns("Hi"))
    assert (text, started.prompt) == ("Yes.", "<s>User: Hi\nAssistant:")


def test_a_typed_control_token_stays_text():
    engine = batcher([END])
    reply(engine, "a</s>b", kind="chat")
    assert engine.runtime.held[0] == [BOS, *b"[u]a</s>b", END, *b"[a]"]


def test_a_stop_string_may_span_tokens():
    text, _, done = reply(batcher(b"one, two, three"), "x", {"stop": ("o, t",)})
    assert (text, done.finish_reason) == ("one, tw", "stop")


def test_a_full_context_drops_old_turns_then_the_start_and_says_so():
    chat = (Message("system", "S"), *turns("first" * 5, "answer" * 5, "second"))
    _, started, _ = reply(batcher([END], context=40), chat, kind="chat")
    assert started.prompt == "<s>[s]S</s>[u]second</s>[a]"
    assert "oldest turn was dropped" in started.notes[0]

    _, started, _ = reply(batcher(context=10), "abcdefghijklmnop")
    assert started.prompt == "<s>hijklmnop"
    assert "start was dropped" in started.notes[0]

    _, refusal, _ = reply(batcher(context=40), chat, kind="chat", strict=True)
    assert isinstance(refusal, Failed) and refusal.cause == "prompt"
    assert "maximum context length is 40" in refusal.message
    assert refusal.code == "context_length"


def test_a_reply_longer_than_the_context_slides_the_window():
    engine = batcher(context=16)
    text, _, done = reply(engine, "abc", {"max_tokens": 60})
    assert (len(text), engine.runtime.held[0][0]) == (60, BOS)
    assert "lost sight of the start" in done.notes[0]


def test_the_next_turn_computes_only_what_is_new():
    engine = batcher([*b"ok", END, END])
    reply(engine, turns("q" * 130), kind="chat")
    engine.runtime.passes.clear()
    _, started, _ = reply(engine, turns("q" * 130, "ok", "more"), kind="chat")
    assert (
        sum(len(chunk.ids) for chunks in engine.runtime.passes for chunk in chunks)
        == started.prompt_tokens - 128
    )


def test_requests_share_passes_and_join_and_leave_between_them():
    engine, finished = batcher(), []
    for number, length in enumerate((2, 6, 2)):
        engine.add(number, Generate("x", Sampling(max_tokens=length)))
    while engine.busy:
        finished += [number for number, event in engine.step() if isinstance(event, Done)]
    assert finished == [0, 2, 1]
    assert [len(chunks) for chunks in engine.runtime.passes] == [2, 2, 2, 2, 1, 1]


def test_forced_tokens_open_the_reply():
    assert reply(batcher(b"abcd"), "x", {"max_tokens": 4}, reply_ids=tuple(b"XY"))[0] == "XYcd"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "seconds"),
        ("{{ 'a' * 10**10 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{% for a in range(99999) %}{{ 'a' * 9999 }}{% endfor %}", "too large"),
    ],
)
def test_a_template_cannot_reach_python_or_run_away(template, cause, monkeypatch):
    monkeypatch.setattr("engines.generation.templates.MAX_SECONDS", 0.2)
    _, refusal, _ = reply(batcher(), "x", kind="chat", template=template)
    assert cause in refusal.message


def test_a_long_text_is_scored_once_through_in_small_windows():
    engine = batcher(context=100)
    (scored,) = engine.run(Score("." * 450))
    assert len(scored.logprobs) == 450 and min(scored.logprobs) == 0
    assert max(chunk.rows for chunks in engine.runtime.passes for chunk in chunks) == 32


def test_an_answer_is_scored_after_its_prompt():
    (scored,) = batcher(b"nx").run(Score("no", after=Generate("Hi", kind="chat")))
    assert b"".join(scored.pieces[: scored.start]) == b"<s>[u]Hi</s>[a]"
    assert scored.logprobs == pytest.approx([0, -100])


def test_the_first_event_is_the_exact_prompt():
    assert reply(batcher(), "hello")[1] == Started("<s>hello", 6)


def test_the_replies_that_go_on_move_up_into_neighbouring_slots():
    class Swapping(Script):
        slots = 5

        def swap_slots(self, first, second):
            self.held[first], self.held[second] = self.held[second], self.held[first]

    runtime = Swapping(b"", 64)
    runtime.held = [[] for _ in range(5)]
    batcher = Batcher(runtime, Bytes())
    for number, length in enumerate((6, 2, 6, 2, 6)):
        batcher.add(number, Generate(str(number), Sampling(length)))
    while batcher.busy:
        batcher.step()
    assert sorted(chunk.slot for chunk in runtime.passes[-1]) == [0, 1, 2]
    assert sorted(bytes(ids[1:]) for ids in runtime.held) == [b"0.....", b"1.", b"2.....", b"3.", b"4....."]
