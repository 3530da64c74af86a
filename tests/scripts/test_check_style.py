import pytest

from scripts.check_style import BOOLEAN_ARITHMETIC, NESTED_CONDITIONAL, REMARK, WALRUS, main, problems_in


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("if (n := len(a)) > 1: pass", WALRUS),
        ("text = f'{(n := 1)}'", WALRUS),
        ("text = 's' * (n > 1)", BOOLEAN_ARITHMETIC),
        ("items = [x] * bool(y)", BOOLEAN_ARITHMETIC),
        ("items = [x] * (not y)", BOOLEAN_ARITHMETIC),
        ("items = [x] * (y and z is None)", BOOLEAN_ARITHMETIC),
        ("count = n - entry.is_base", BOOLEAN_ARITHMETIC),
        ("count = n + path.is_dir()", BOOLEAN_ARITHMETIC),
        ("count += has_answer", BOOLEAN_ARITHMETIC),
        ("count += name.endswith('x')", BOOLEAN_ARITHMETIC),
        ("def f(loud: bool): return '!' * loud", BOOLEAN_ARITHMETIC),
        ("x = 1 if a else 2 if b else 3", NESTED_CONDITIONAL),
        ("def f(): 'With the key of its results.'", REMARK),
    ],
)
def test_a_breach_is_found(source, problem):
    assert problems_in(source) == [(1, problem)]


@pytest.mark.parametrize(
    "source",
    [
        "visible = positions < length\nscores = scores * visible",
        "scores = np.where(positions < length, scores, 0)",
        "kept = (a > 0) & (b > 0)",
        "total = n + (limit or 1)",
        "line = '-' * width",
        "def f(loud: bool): pass\ndef g(loud: int): return '!' * loud",
        "def f(): 'Return the key of its results.'",
    ],
)
def test_plain_code_passes(source):
    assert problems_in(source) == []


def test_the_command_names_file_and_line(tmp_path, capsys):
    file = tmp_path / "module.py"
    file.write_text("a = 1\n")
    assert main([str(tmp_path)]) == 0
    file.write_text("a = 1\nprint(b := a)\n")
    assert main([str(tmp_path)]) == 1
    assert capsys.readouterr().out == f"{file}:2: {WALRUS}\n"
