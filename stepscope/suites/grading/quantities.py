"""Grade an answer that is a number, by finding the one that a reply arrives at."""

import re
from fractions import Fraction

from stepscope.suites.grading.kinds import Verdict
from stepscope.suites.grading.passage import BREAKS, STOPS, Passage
from stepscope.suites.grading.phrases import MOST_MENTIONS, AnswerSearch
from stepscope.suites.grading.wording import Word

_OPERATORS = {"x", "×", "*", "·", "+", "÷", "/", "^", "times", "plus", "minus", "divided", "multiplied"}
_RESULT_FOLLOWS = {"=", "equals", "is", "are", "makes", "gives", "get"}
_CONCLUDING = {"so", "therefore", "thus", "hence", "total", "altogether"}
_BOUNDS = {"than", "over", "under", "above", "below", "<", ">"}
_MARKED = re.compile(r"(?:####|\\boxed\{|<answer>)([^\n{}<]*)[^\n]*\s*\Z")


def value(text: str) -> Fraction | str:
    """Give a number's value, so that 0.50 is 1/2. A time of day or a date stays as it is written."""
    try:
        return Fraction(text)
    except (ValueError, ZeroDivisionError):
        return text


def number_in(answer: str) -> Word | None:
    """Find the number that an answer is, or that its working ends with after a mark such as "####"."""
    marked = _MARKED.search(answer[-200:])
    text = marked[1] if marked else answer
    if len(text) > 100:
        return None
    said = [word for word in Passage.of(text).words if word.text not in {*STOPS, *"$€£¥%"}]
    if len(said) == 1 and said[0].kind == "number":
        return said[0]
    return None


def _spelt_out(text: str) -> str:
    """Write out the operators that splitting a text into words would drop or misread."""
    text = re.sub(r"(?<=[\d)]) ?(?:[x*]|\\times|\\cdot) ?(?=[\d(])", " times ", text)
    return re.sub(r"(?<=[\d)])(?: [-−–] |[-−])(?=[\d(])", " minus ", text)


def grade(reply: str, wanted: Word, prompt: str, runs_on: bool) -> Verdict:
    said, asked = Passage.of(_spelt_out(reply)).answering_part(runs_on), Passage.of(_spelt_out(prompt))
    search = AnswerSearch(said, asked, [wanted], {wanted.text})
    given = {word.text for word in asked.words if word.kind == "number"}
    stated = [place for place in range(len(said.words)) if _is_stated(search, place)]
    ours = {place for place in stated if value(said.at(place)) == value(wanted.text)}
    if all(search.is_listed((place, place + 1)) for place in sorted(ours)[:MOST_MENTIONS]):
        return "wrong"
    # A number from the question is only said again, unless the reply gives it as a result.
    results = [
        place
        for place in stated
        if place in ours or said.at(place) not in given or said.at(place - 1) in _RESULT_FOLLOWS
    ]
    if ours.issuperset(results):
        return "right"
    readings = {place in ours for place in _readings(search, results, is_problem=len(given) > 1)}
    if len(readings) != 1:
        return "undecided"
    return "right" if readings.pop() else "wrong"


def _is_stated(search: AnswerSearch, place: int) -> bool:
    """Say whether a number is asserted here. An operand is not, nor is a bound."""
    said = search.reply
    if said.words[place].kind != "number" or said.at(place - 1) in _BOUNDS:
        return False
    before = place - 2 if said.at(place - 1) == "by" else place - 1
    after = place + 3 if said.at(place + 2) == "by" else place + 2
    if said.at(before) in _OPERATORS:
        return False
    if said.at(place + 1) in _OPERATORS and re.match(r"[-\d(]", said.at(after)):
        return False
    return search.is_claim((place, place + 1))


def _readings(search: AnswerSearch, results: list[int], is_problem: bool) -> list[int]:
    """List the places that a reader might take for the reply's answer, when it states several numbers."""
    said, first, last = search.reply, results[0], results[-1]
    concludes = not _CONCLUDING.isdisjoint(said.between(first, last))
    if search.stands_alone((first, first + 1)) and not concludes:
        return [first]
    if is_problem:  # it is worked towards its result
        return [last]
    fits = {
        place: len(search.asked.intersection(said.between(*said.around((place, place), BREAKS))))
        for place in results
    }
    best = max(fits.values())
    nearest = [place for place in results if fits[place] == best]
    return [*nearest, last] if concludes else nearest
