import pytest

from engines.errors import UserError
from stepscope.suites import graders


def grade(grader, reply, expected=None):
    return graders.load(grader)(graders.Written(reply, expected, "Asked?", [], "", ""))


@pytest.mark.parametrize(
    ("grader", "reply", "expected", "value"),
    [
        ("regex:safe!$", "Ride safe!", None, True),
        ("regex:safe!$", "Ride safe! Or not.", None, False),
        ("regex", "in 45 days", r"\d+ days", True),
        ("number", "3 crates of 400 make 1,200.", "#### 1200", True),
        ("number", "The answer is -3, and not 4.", "-3", True),
        ("number", "From 10-12", "12", True),
        ("number", "It is 1/2", "0.5", True),
        ("number", "It is 120", "12", False),
        ("number", "No idea", "12", False),
        ("number", "12", "Paris", None),
        ("number:0.01", "3.14", "3.1416", True),
        ("json", '```json\n{"a": [1]}\n```', None, True),
        ("json", "{'a': 1}", None, False),
        ("json", "[NaN]", None, False),
        ("json", "7", None, False),
    ],
)
def test_the_built_in_graders(grader, reply, expected, value):
    assert grade(grader, reply, expected) is value


def test_the_owners_function_gets_what_it_names_and_its_mistakes_are_told(tmp_path):
    (file := tmp_path / "grade.py").write_text(
        "def short(prompt, text): return len(text) < len(prompt)\n"
        "def loud(reply): return 7\n"
        "def broken(reply): return {}[reply]\n"
    )
    assert (grade(f"{file}:short", "ok"), grade(f"{file}:short", "far too long")) == (1, 0)
    for name, cause in (("loud", "gave 7"), ("broken", "failed on 'Asked.*KeyError"), ("x", "no function")):
        with pytest.raises(UserError, match=cause):
            grade(f"{file}:{name}", "ok")


def test_a_pattern_cannot_hold_the_server():
    assert "too large" in graders.pattern_problem("(a{9999}){9999}")
    with pytest.raises(UserError, match="takes too long"):
        grade("regex:(a|aa)+$", "a" * 80 + "!")
