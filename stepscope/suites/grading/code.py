"""Grade an answer that is code, by its tokens. Nothing is run, so code that is written another way is undecided."""

import re
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal

from stepscope.suites.grading.kinds import Verdict

Language = Literal["sql", "shell", "other"]

NEAR = 0.75  # of their tokens in common, at which one statement is an edit of the other
LONGEST_STATEMENT = 500  # tokens; comparing takes quadratic time
_BLOCK = re.compile(r"(?s)```(?:[\w+#-]*[ \t]*\n)?(.*?)(?:```|\Z)")
_SQL = re.compile(
    r"(?is)\(?select\s.*\bfrom\s|select\s+[\w.]+\(|insert\s+into\s|update\s+\S+\s+set\s|delete\s+from\s"
    r"|(create|alter|drop)\s+(\w+\s+){0,2}(table|view|index)\s|with\s+(recursive\s+)?\w+\s+as\s*\("
)
_SQL_WORDS = {
    *("select", "from", "where", "group", "order", "by", "having", "limit", "join", "left", "right", "inner"),
    *("outer", "on", "and", "or", "not", "in", "as", "asc", "desc", "union", "values", "set", "distinct"),
    *("between", "exists", "with", "is", "max", "min"),
}
_SHELL = re.compile(
    r"(sudo|ls|cd|cp|mv|rm|mkdir|chmod|chown|grep|sed|awk|tar|curl|wget|ssh|git|docker|kubectl|pip|npm|du|df)\s"
    r"|[a-z][\w.-]*(?: \S+){0,4}? (--?[a-zA-Z]|\| [a-z]|>>? [\w/.])"
    r"|(find|cat|echo|touch|head|tail) \S*[/.$*\"]\S* ?(?![a-z])"
)
_STATEMENT = re.compile(
    r"""(?x)
    (async\ )?(def|function|fn|func)\ \w*\(  |  class\ \w+\ ?[:({]  |  \#include\b  |  lambda\b[\w\ ,]*:
    | import\ [\w.]+(\ as\ \w+)?;?$  |  from\ [\w.]+\ import\ \w  |  (const|let|var)\ \w+\ ?=
    | (return|yield|raise|assert|await)\ (\S+$|.*[-+*/%=<>(\[{])  |  (for|if|while|with)\b.*[:{]$
    | [A-Za-z_][\w.]*[(\[].*[)\]];?$  |  [A-Za-z_][\w.\[\], ]*\ ?[-+*/:]?=\ ?(\S+\ [-+*/%]\ |.*[(\[{'"])
    | \w.*[(=].*[;{]$  |  [\[({].*[\])}]$  |  <(\w+)[^>]*>.*</\w+>$  |  \^.*\$$  |  =[A-Z]+\(
    """
)
_SENTENCE = re.compile(r"[A-Z][a-z'’]*[,!]?( [^\n]*)?[.:!?]")
_INTRODUCTION = re.compile(r"^(?:[A-Z][a-z'’]*|SQL)(?:,? [\w'’]+)*:\s+")
_STRING = r"""\"\"\".*?\"\"\"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_TOKEN = r"\d+\.\d+|\w+|[=!]==?|[<>]=|<>|->|=>|\*\*|//|&&|\|\||\+\+|<<|>>|\n[ \t]*|\S"


def _language(code: str) -> Language | None:
    """Say what a text is written in, or None if it does not open as code does."""
    first = code.strip().partition("\n")[0][:500].rstrip()
    is_sentence = _SENTENCE.fullmatch(first) or re.match(
        r"(?i)\w+ (from )?(the|an?|your|one) (?!from)", first
    )
    if _SQL.match(code.strip()[:2000]) and not is_sentence:
        return "sql"
    if is_sentence:
        return None
    if _STATEMENT.match(first):
        return "other"
    return "shell" if _SHELL.match(first) else None


def is_code(answer: str) -> bool:
    return "```" in answer or _language(answer.strip().strip("`")) is not None


def _code_in(text: str) -> str:
    """Take the code out of whatever introduces or explains it."""
    blocks = _BLOCK.findall(text)
    if blocks:
        return "\n".join(blocks)
    if _language(text) is None:
        inline = re.findall(r"`([^`\n]+)`", text)
        if inline:
            return str(max(inline, key=len))
        text = _INTRODUCTION.sub("", text.strip())
    return "\n".join(line for line in text.split("\n") if not _SENTENCE.fullmatch(line.rstrip()))


def _first_part(reply: str, wanted: str, language: Language) -> str:
    """Cut a completer's reply where its code ends, since it writes on after that."""
    reply = "\n\n".join(reply.lstrip("\n").split("\n\n")[: wanted.strip().count("\n\n") + 1])
    lines = reply.split("\n")
    kept = wanted.strip().count("\n") + 1
    for line in lines[kept:]:
        goes_on = line[:1].isspace() or (language == "sql" and line.lower().partition(" ")[0] in _SQL_WORDS)
        if not goes_on or lines[kept - 1].endswith(";"):
            break
        kept += 1
    return "\n".join(lines[:kept])


def _tokens(code: str, language: Language) -> list[str]:
    """Split code into tokens, without comments, and without the spacing and case that mean nothing in it."""
    if language == "shell":
        return [_plain_string(word) for word in re.findall(rf"{_STRING}|[|;]|[^\s|;]+", code.strip(" \n;$"))]
    has_braces = bool(re.search(r"(?m)(;|\) ?\{)\s*$", code))
    comment = r"#\s[^\n]*"
    if language == "sql":
        comment = r"--[^\n]*|/\*.*?\*/"
    elif has_braces:
        comment = r"//[^\n]*|/\*.*?\*/"
    tokens = re.findall(rf"(?s){_STRING}|(?:{comment})|{_TOKEN}", "\n" + code)
    tokens = [token for token in tokens if not re.fullmatch(rf"(?s){comment}", token)]
    if language == "sql":
        tokens = [token if token[0] in "'\"" else token.lower().replace("<>", "!=") for token in tokens]
    if language == "sql" or has_braces:
        tokens = [token for token in tokens if token[0] != "\n" and (token != "`" or language != "sql")]
    else:
        tokens = _with_indents(tokens)
    while tokens and tokens[-1] == ";":
        tokens.pop()
    return [_plain_string(token) for token in tokens]


def _plain_string(token: str) -> str:
    return f"'{token[1:-1]}'" if len(token) > 1 and token[0] == token[-1] == '"' else token


def _with_indents(tokens: list[str]) -> list[str]:
    """Keep the line breaks between statements, each with its depth, however many spaces stand for that."""
    kept: list[str] = []
    brackets = 0
    for token, following in zip(tokens, [*tokens[1:], "\n"], strict=True):
        if token in ("(", "[", "{"):
            brackets += 1
        elif token in (")", "]", "}"):
            brackets -= 1
        if token[0] != "\n" or (brackets <= 0 and following[0] != "\n"):
            kept.append(token)
    widths = sorted({len(token) for token in kept if token[0] == "\n"})
    return [f"\n{widths.index(len(token))}" if token[0] == "\n" else token for token in kept][1:]


def _loosely(tokens: list[str], language: Language) -> list[str]:
    """Drop the order, the brackets and SQL's aliases: a difference in those may or may not matter."""
    if language == "shell":
        flags = [letter for token in tokens if re.fullmatch(r"-\w+", token) for letter in token[1:]]
        return sorted([*flags, *(token.strip("'") for token in tokens if not re.fullmatch(r"-\w+", token))])
    dropped = {"(", ")"}
    if language == "sql":
        dropped |= {"as", "asc", "inner", "outer", "."}
        for token, following in pairwise(tokens):
            if following == ".":
                dropped.add(token)
            elif token == "as":
                dropped.add(following)
    tables = {following for token, following in pairwise(tokens) if token in ("from", "join")}
    kept = []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        if token not in dropped or (token in tables and token.isidentifier() and following != "."):
            kept.append(token)
    return sorted(kept)


def grade(reply: str, answer: str, runs_on: bool) -> Verdict:
    code = _code_in(answer)
    language = _language(code) or "other"
    written = _code_in(_first_part(reply, answer, language) if runs_on else reply)
    wanted, given = _tokens(code, language), _tokens(written, language)
    if given == wanted:
        return "right"
    names = {token.strip("'") for token in wanted if re.match(r"[\w']|/\w", token)} - _SQL_WORDS
    if names.isdisjoint(token.strip("'") for token in given) or not (is_code(reply) or is_code(written)):
        return "wrong"
    if _loosely(given, language) == _loosely(wanted, language):
        return "undecided"
    is_program = language != "sql" and ("\n" in code.strip() or "```" in answer.strip()[1:-3])
    if is_program or max(len(wanted), len(given)) > LONGEST_STATEMENT:
        return "wrong" if _is_damaged(given, wanted) else "undecided"
    if language != "other" and not names <= {token.strip("'") for token in given}:
        return "wrong"  # it lacks a table, a column, a value or a file
    matcher = SequenceMatcher(None, wanted, given, autojunk=False)
    shared = sum(block.size for block in matcher.get_matching_blocks())
    is_edit = shared == min(len(wanted), len(given)) or matcher.ratio() >= NEAR
    return "wrong" if is_edit else "undecided"


def _is_damaged(given: list[str], wanted: list[str]) -> bool:
    """Say whether a program is the wanted one cut short, or with another operator, constant or indent."""
    if len(given) < len(wanted) and given[:-1] == wanted[: len(given) - 1]:
        return True
    if len(given) != len(wanted):
        return False
    changed = [(ours, theirs) for ours, theirs in zip(wanted, given, strict=True) if ours != theirs]
    return len(changed) <= 2 and not any(token.isidentifier() for pair in changed for token in pair)
