"""Training data as a suite: labels, whole texts, bad examples, parts of a message, and files that must be refused."""

import json
import tracemalloc

import pytest

from engines.events import Message
from stepscope.suites.files import SuiteError
from stepscope.suites.items import VISITOR, Item, parse_suite

SYSTEM, ASKED, SAID = "Be brief.", "When does it sail?", "At 5 o'clock."
PLAIN = Item(ASKED, (SAID,))
BRIEF = Item(ASKED, (SAID,), history=(Message("system", SYSTEM),))


def suite_of(*rows):
    return parse_suite("\n".join(map(json.dumps, rows)).encode(), "s.jsonl", VISITOR)


def chat(answer, **marks):
    return [{"role": "user", "content": ASKED}, {"role": "assistant", "content": answer, **marks}]


@pytest.mark.parametrize("labels", [("positive", "negative"), ("1", "0"), ("true", "false")])
@pytest.mark.parametrize("form", ["text,label\nClean,{}\nLate,{}\n", "label,text\n{},Clean\n{},Late\n"])
def test_a_label_is_the_answer_of_a_row_that_has_no_other(form, labels):
    suite = parse_suite(form.format(*labels).encode(), "s.csv", VISITOR)
    assert suite.items == (Item("Clean", labels[:1]), Item("Late", labels[1:]))
    assert suite.notes == ()


def test_a_label_that_is_a_class_marks_nothing_and_is_named_as_unused():
    suite = suite_of(*({"question": f"Q{n}", "answer": "A", "label": n, "text": "T"} for n in range(3)))
    assert len(suite.items) == 3
    assert suite.notes == ("These fields are not used: label, text.",)


@pytest.mark.parametrize(
    ("text", "item"),
    [
        ("<|im_start|>user\n{1}<|im_end|>\n<|im_start|>assistant\n{2}<|im_end|>", PLAIN),
        (
            "<|im_start|>system\n{0}<|im_end|>\n<|im_start|>user\n{1}<|im_end|>\n<|im_start|>assistant\n{2}",
            BRIEF,
        ),
        ("<|im_start|>user\n{1}<|im_end|><|im_start|>assistant\n{2}<|im_end|><|im_start|>assistant\n", PLAIN),
        (
            "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n{1}<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n{2}<|eot_id|>",
            PLAIN,
        ),
        ("<bos><start_of_turn>user\n{1}<end_of_turn>\n<start_of_turn>model\n{2}<end_of_turn>\n", PLAIN),
        ("<|system|>\n{0}</s>\n<|user|>\n{1}</s>\n<|assistant|>\n{2}</s>", BRIEF),
        ("<｜begin▁of▁sentence｜>{0}<｜User｜>{1}<｜Assistant｜>{2}<｜end▁of▁sentence｜>", BRIEF),
        (
            "<|start|>user<|message|>{1}<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>{2}<|return|>",
            PLAIN,
        ),
        ("<s>[INST] {1} [/INST] {2} </s>", PLAIN),
        ("<s>[INST] <<SYS>>\n{0}\n<</SYS>>\n\n{1} [/INST] {2} </s>", BRIEF),
        ("### Instruction:\n{1}\n\n### Response:\n{2}", PLAIN),
        (
            "Below is an instruction.\n\n### Instruction:\n{0}\n\n### Input:\n{1}\n\n### Response:\n{2}</s>",
            Item(f"{SYSTEM}\n\n{ASKED}", (SAID,)),
        ),
        ("### Instruction:\n{1}\n\n### Input:\n\n### Response:\n{2}", PLAIN),
        ("### Human: {1}### Assistant: {2}", PLAIN),
        ("\n\nHuman: {1}\n\nAssistant: {2}", PLAIN),
        ("A chat between a user and an assistant. USER: {1} ASSISTANT: {2}</s>", PLAIN),
        ("Question: {1}\nAnswer: {2}", PLAIN),
    ],
)
def test_a_whole_training_text_is_split_into_its_prompt_and_answer(text, item):
    suite = suite_of({"text": text.format(SYSTEM, ASKED, SAID)})
    assert suite.items == (item,)
    assert "split into a prompt and its answer" in suite.notes[0]


@pytest.mark.parametrize(
    "row",
    [
        {"text": "From the interview:\nQ: Why?\nA: Because."},
        {"text": "Q: One?\nA: 1\nQ: Two?\nA:"},
        {"prompt": "### Instruction:\nCount.\n### Response:\nOne,"},
    ],
)
def test_prose_and_prompts_stay_whole(row):
    assert suite_of(row).items == (Item(*row.values()),)


def test_a_markup_that_is_not_known_is_named():
    assert "no answer was found" in suite_of({"text": "<|ask|>Why?<|tell|>Because."}).notes[0]


MARKED = {
    "trl": lambda text, good: {"prompt": ASKED, "completion": text, "label": good},
    "trl turns": lambda text, good: {"prompt": chat(text)[:1], "completion": chat(text)[1:], "label": good},
    "ms-swift": lambda text, good: {"messages": chat(text), "label": good},
    "ms-swift query": lambda text, good: {"query": ASKED, "response": text, "label": str(good)},
    "ms-swift loss": lambda text, good: {"messages": chat(text, loss=good)},
    "openrlhf": lambda text, good: {"input": ASKED, "output": text, "label": int(good)},
    "llama-factory": lambda text, good: {"instruction": ASKED, "output": text, "kto_tag": good},
    "sharegpt": lambda text, good: {"conversations": chat(text), "kto_tag": good},
    "openai": lambda text, good: {"messages": chat(text, weight=int(good))},
    "weighted completion": lambda text, good: {
        "prompt": ASKED,
        "completion": chat(text, weight=float(good))[1:],
    },
    "axolotl": lambda text, good: {"messages": chat(text, train=good)},
    "torchtune": lambda text, good: {"messages": chat(text, masked=not good)},
    "graded": lambda text, good: {"prompt": ASKED, "response": text, "correct": good},
    "whole text": lambda text, good: {"text": f"[INST] {ASKED} [/INST] {text}", "label": good},
}


@pytest.mark.parametrize("form", MARKED)
def test_a_bad_example_is_no_right_answer(form):
    suite = suite_of(MARKED[form]("Go away.", False), MARKED[form](SAID, True))
    assert suite.items == (PLAIN,)
    assert suite.notes[0] == "Rows that are marked as bad examples are left out: 1 of them."
    assert not any("not used" in note for note in suite.notes)


def test_a_conversation_is_asked_up_to_its_last_good_answer():
    assert suite_of({"messages": chat(SAID, weight=1) + chat("Go away.", weight=0)}).items == (PLAIN,)
    (item,) = suite_of({"messages": chat("Go away.", weight=0) + chat(SAID)}).items
    assert (item.history[1].content, item.expected) == ("Go away.", (SAID,))


def test_a_mark_that_cannot_be_read_does_not_let_the_bad_examples_in():
    assert suite_of(MARKED["trl"]("Go away.", "FALSCH"), MARKED["trl"](SAID, "WAHR")).items == (PLAIN,)
    with pytest.raises(SuiteError, match="line 2 has 'ture' as its label"):
        suite_of(MARKED["trl"]("Go away.", False), MARKED["trl"](SAID, "ture"))


def test_a_file_of_only_bad_examples_is_refused():
    with pytest.raises(SuiteError, match="every row is marked as a bad example"):
        suite_of(MARKED["trl"]("Go away.", False))


@pytest.mark.parametrize(
    "row",
    [
        {"messages": chat(SAID), "rejected_response": "No."},
        {
            "input": {"messages": chat(SAID)[:1]},
            "preferred_output": chat(SAID)[1:],
            "non_preferred_output": chat("No.")[1:],
        },
    ],
)
def test_the_preferences_of_ms_swift_and_openai(row):
    assert suite_of(row).items == (Item(ASKED, (SAID,), rejected="No."),)


@pytest.mark.parametrize(
    "content",
    [
        [SAID[:3], SAID[3:]],
        [{"type": "text", "text": SAID, "image": None}],
        [{"type": "text", "content": SAID}],
        [{"type": "text", "value": SAID}],
        [{"type": "output_text", "text": SAID}],
        [{"type": "thinking", "thinking": "Hm."}, {"text": SAID}],
        [{"type": "reasoning", "text": "Hm."}, {"text": SAID}],
        {"type": "text", "text": SAID},
        {"content_type": "text", "parts": [SAID]},
    ],
)
def test_text_parts_however_they_are_spelt(content):
    assert suite_of({"messages": chat(content)}).items == (PLAIN,)


def test_geminis_form():
    turns = [{"role": "user", "parts": [{"text": ASKED}]}, {"role": "model", "parts": [{"text": SAID}]}]
    assert suite_of({"systemInstruction": {"parts": [{"text": SYSTEM}]}, "contents": turns}).items == (BRIEF,)


def test_a_picture_is_not_read_as_its_path():
    with pytest.raises(SuiteError, match="a picture"):
        suite_of({"messages": chat([{"type": "image", "content": "ferry.png"}])})


@pytest.mark.parametrize(
    ("encoding", "row"),
    [
        ("gbk", "渡轮几点开？,下午六点。"),
        ("big5", "渡輪幾點開？,下午六點。"),
        ("cp932", "いつ出ますか,六時です"),
        ("cp949", "언제 출발합니까,여섯 시"),
        ("cp1251", "Когда?,В шесть"),
    ],
)
def test_another_scripts_encoding_is_refused_and_not_read_as_gibberish(encoding, row):
    text = f"question,answer\r\n{row}\r\n"
    with pytest.raises(SuiteError, match=r"not UTF-8, and line 2 .*CSV UTF-8"):
        parse_suite(text.encode(encoding), "s.csv", VISITOR)
    assert parse_suite(text.encode(), "s.csv", VISITOR).items[0].prompt == row.split(",")[0]


def test_western_text_from_excel_is_read_with_a_note():
    suite = parse_suite("prompt,answer\nQual é a situação?,Größe “été”".encode("cp1252"), "s.csv", VISITOR)
    assert suite.items == (Item("Qual é a situação?", ("Größe “été”",)),)
    assert "not UTF-8" in suite.notes[0]


def test_a_cell_as_numpy_prints_it():
    cell = f"[{{'role': 'user', 'content': {ASKED!r}, 'name': None}}\n {chat(SAID)[1]!r}]".replace('"', '""')
    assert parse_suite(f'messages\n"{cell}"'.encode(), "s.csv", VISITOR).items == (PLAIN,)


@pytest.mark.long
def test_a_python_list_in_a_cell_costs_memory_in_proportion_to_its_size():
    data = ("messages\n\"[{'role': [" + "0," * 100_000 + ']}]"').encode()
    tracemalloc.start()
    try:
        with pytest.raises(SuiteError, match="has a turn of the role"):
            parse_suite(data, "s.csv", VISITOR)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * len(data)
