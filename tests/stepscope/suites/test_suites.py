import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepscope.features.evaluate import export
from stepscope.suites import items as suites
from stepscope.suites.files import SuiteError
from stepscope.suites.items import VISITOR, Item

ITEMS = (
    Item("Well, the café is", ("open",), (), "Words"),
    Item("Two and two make", ("four",), ("five", "four"), "Sums"),
    Item('He said:\n"Go"', (), (), "Words"),
)
CSV = """\
prompt,expected,choices,category
"Well, the café is",open,,Words
Two and two make,four,five|four,Sums
"He said:
""Go""\",,,Words
"""
RECORDS = [
    {"prompt": "Well, the café is", "expected": "open", "category": "Words"},
    {"prompt": "Two and two make", "choices": ["five", "four"], "expected": "four", "category": "Sums"},
    {"prompt": 'He said:\n"Go"', "category": "Words"},
]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def parse(content, name="s.jsonl"):
    return suites.parse_suite(content if isinstance(content, bytes) else content.encode(), name, VISITOR)


def lines(*records):
    return "\n".join(map(json.dumps, records))


def delimited(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(csv.reader(io.StringIO(CSV)))
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.csv", CSV),
        ("s.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("s.csv", CSV.replace("\n", "\r")),
        ("s.csv", CSV.encode("cp1252")),
        ("s.csv", CSV.encode("utf-16-le")),
        ("s.csv", "sep=;\n" + delimited(";")),
        ("s.txt", delimited("\t").encode("utf-16")),
        ("s.csv", "Prompts\n\n" + CSV + ",,,\n\n"),
        (
            "s.csv",
            CSV.replace("prompt,expected,choices,category", "Question, Expected Answer, OPTIONS, Topic,"),
        ),
        ("s.csv", CSV.replace("five|four", "\"['five', 'four']\"").replace("four,", "B,")),
        (
            "s.csv",
            CSV.replace("Sums\n", "Sums\nprompt,expected,choices,category\n").replace(",,,Words", ",,,words"),
        ),
        ("s.jsonl", JSONL),
        ("s.jsonl", "\n" + JSONL.replace("\n", "\r\n\r\n").rstrip()),
        ("s.txt", JSONL.encode("utf-8-sig")),
        ("s.json", json.dumps(RECORDS, indent=2)),
        ("s.json", json.dumps({"name": "mine", "items": RECORDS})),
        ("s.csv", "```csv\n" + CSV.replace(" ", "\xa0") + "```\n"),
        ("s.jsonl", "```json\n// my questions\n" + JSONL + "# the end\n```"),
    ],
    ids=range(18),
)
def test_a_suite_reads_the_same_however_it_was_saved(name, content):
    assert parse(content, name).items == ITEMS


def test_json_answers_that_may_count_from_one_are_asked_about():
    with pytest.raises(SuiteError, match="whether the first choice is 0 or 1"):
        parse(lines(*({"prompt": "p", "choices": ["x", "y", "z"], "answer": n} for n in (1, 2))))


def test_each_line_of_a_text_file_is_a_prompt():
    suite = parse("Question, what is love?\n\n  # a comment in code \n[sic] text", "s.txt")
    assert [item.prompt for item in suite.items] == [
        "Question, what is love?",
        "# a comment in code",
        "[sic] text",
    ]
    assert parse("prompt\nOne, two\n", "s.csv").items == (Item("One, two"),)


@pytest.mark.parametrize(
    ("records", "right"),
    [
        ([{"choices": ["0", "4", "2"], "answer": 2}, {"choices": ["x", "y"], "answer": 0}], ["2", "x"]),
        ([{"choices": ["2", "1", "0"], "answer": 2}, {"choices": ["x", "y"], "answer": 0}], ["0", "x"]),
        ([{"choices": [3, 4, 5], "expected": 4}], ["4"]),
        ([{"choices": ["x", "y"], "expected": "2"}, {"choices": ["x", "y"], "expected": "1"}], ["y", "x"]),
        ([{"endings": ["x", "y"], "label": 1}, {"endings": ["x", "y"], "label": 0}], ["y", "x"]),
        ([{"choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "B"}], ["y"]),
        ([{"A": "x", "B": "y", "C": "", "answer": "b"}], ["y"]),
        ([{"choices": ["the", "a"], "answer": "a"}], ["a"]),
        ([{"choices": [" Yes", " No"], "answer": "no"}], [" No"]),
        ([{"expected": 0}, {"expected": False}, {"expected": ["x", "y"]}], ["0", "false", "x"]),
    ],
)
def test_the_right_answer_as_data_sets_give_it(records, right):
    suite = parse(lines(*({"prompt": "p"} | record for record in records)))
    assert [item.expected[0] for item in suite.items] == right


def test_nothing_is_dropped_or_changed_in_silence():
    suite = parse('{"prompt": "half \\ud83d", "expcted": "x", "answer": 1.50}')
    assert suite.items == (Item("half \ufffd", ("1.50",)),)
    assert suite.notes == ("These fields are not used: expcted.",)
    assert parse("Where is the café’s door?".encode("cp1252"), "s.txt").items[0].prompt[13:19] == "café’s"
    alpaca = parse(lines({"instruction": "Add.", "input": "1 2", "output": "3"}))
    assert alpaca.items == (Item("Add.\n\n1 2", ("3",)),)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s.txt", " \n", "no prompts"),
        ("s.csv", "prompt,expected\n", "no prompts"),
        ("s.csv", "a,b\n1,2\n", "no column called prompt"),
        ("s.csv", "prompt,expected\nOne, two,three\n", "line 2 has 3 cells under 2 headings"),
        ("s.csv", 'prompt,expected\nok,1\n"One,1\nTwo,2\n', "line 3 has a quote"),
        ("s.csv", "prompt,Prompt\n1,2\n", "two columns called prompt"),
        ("s.csv", "prompt,choices,expected\np,x|y|z,1\n", "whether the first choice is 0 or 1"),
        ("s.csv", "prompt,choices,expected\np,x||z,C\n", "line 2 has an empty choice"),
        ("s.jsonl", JSONL + '{"prompt": "cut', "line 4 is not valid JSON"),
        ("s.jsonl", JSONL + '{"expected": "x"}', "line 4 has no prompt"),
        ("s.jsonl", "7", "line 1 should be like"),
        ("s.jsonl", lines({"prompt": ["x"]}), "a list or an object as its prompt"),
        ("s.jsonl", lines({"prompt": "p", "choices": ["x", "y"]}), "no right answer"),
        ("s.jsonl", lines({"prompt": "p", "choices": ["x", "x"], "expected": "x"}), "only one choice"),
        ("s.jsonl", lines({"prompt": "p", "choices": ["x", "y"], "expected": "z"}), "none of its choices"),
        ("s.xlsx", b"PK\x03\x04 and so on", "not a text file"),
        ("s.txt", "x" * (VISITOR.size + 1), "larger than 1 MB"),
        ("s.txt", "x\n" * 501, "more than 500 items"),
        ("s.txt", "x" * 10_001, "limit is 10,000"),
        ("s.jsonl", lines(*({"prompt": "p", "category": n} for n in range(31))), "more than 30 categories"),
        ("s.jsonl", lines({"prompt": "p", "choices": list(range(27)), "answer": 1}), "more than 26 choices"),
        ("s.jsonl", "[" * 900_000, "nested more than 32 deep"),
        ("s.jsonl", '{"prompt": ' + "1" * 5000 + "}", "number that is too long"),
        (
            "s.csv",
            "prompt," + ",".join(f"c{n}" for n in range(100_000)),
            "100,001 fields, and the limit is 200",
        ),
        ("s.csv", 'prompt,choices,answer\np,"[' + '""\\,' * 200_000 + ']",a', "choices that cannot be read"),
    ],
    ids=range(25),
)
def test_a_bad_suite_is_refused_with_its_cause(name, content, cause):
    with pytest.raises(SuiteError, match=f"^{name} cannot be used as a suite: .*{cause}"):
        parse(content, name)


@given(
    st.sampled_from([("s.csv", CSV), ("s.jsonl", JSONL), ("s.txt", CSV)]),
    st.lists(
        st.tuples(st.integers(0, 250), st.integers(0, 9), st.sampled_from([*'",;|[]{}\n\\\0 0B', "null"]))
    ),
)
def test_a_damaged_suite_is_sound_or_refused(sample, edits):
    name, text = sample
    for at, cut, inserted in edits:
        text = text[:at] + inserted + text[at + cut :]
    with suppress(SuiteError):
        for item in parse(text, name).items:
            assert item.prompt.strip()
            assert not item.choices or set() < set(item.expected) <= set(item.choices)


def test_the_starter_suite_feeds_every_measure_and_favours_no_position():
    items = suites.read_suite(suites.shipped()[suites.DEFAULT_SUITE]).items
    assert len({item.prompt for item in items}) == len(items) == 72
    kinds = {(bool(item.expected), bool(item.choices)) for item in items}
    assert kinds == {(True, True), (True, False), (False, False)}
    assert {item.choices.index(item.expected[0]) for item in items if item.choices} == {0, 1, 2, 3}


def test_csv_holds_no_formula_and_keeps_numbers():
    cells = ["=1+1", " +1", "-x", "@SUM(A1)", "\t=1", "＝1", "a;=1", "nul\0"]
    data = export.to_csv({"text": cell, "number": -0.5} for cell in cells)
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))
    assert [row["text"] for row in rows] == [*("'" + cell for cell in cells[:6]), "a;=1", "nul␀"]
    assert b'"a;=1",-0.5\r\n' in data
