"""The little that the grader of sentences knows about English words."""

import re

# These carry no fact of their own: "Shipping costs 19 euros" says what "Shipping is 19 euros" does.
_LIGHT = """
cost price charge fee pay take go goe get come make give offer last located based called named just only
exactly all any each every one us me them him within up please yeah course currently really very ll ve re
"""
# A text with none of these is taken to be in another language.
_ENGLISH = (
    "the is are were of to you your we our and it with at by has have can not what how who when where which"
)
# Any of these makes a statement say something else.
_QUALIFIERS = """
more less fewer over under above below least most nearly almost used formerly previously might unless if
rarely seldom false untrue wrong incorrect myth except
"""
# The words of a line exclude each other.
_CONTRASTS = """
open close shut
start end finish
before after
above below
over under
more less
increase decrease
rise fall
high low
higher lower
larger smaller
hot cold
left right
north south east west
true false
safe dangerous
allowed forbidden
allowed banned
allowed prohibited
accept reject
approved denied
include exclude
win lose
buy sell
good bad
positive negative
first last
minimum maximum
always sometimes
morning afternoon evening night
red green blue yellow black white orange purple brown grey pink
"""
# The words of a line name one unit.
_UNITS = """
€ euro eur
dollar usd
£ pound gbp lb
¥ yen
cent
% percent
km kilometre kilometer
m metre meter
cm centimetre centimeter
mm millimetre millimeter
mile
kg kilogram kilo
g gram
mg milligram
l litre liter
ml millilitre milliliter
second sec
minute min
hour hr h
day
week
month
year yr
am
pm
"""


def stem(word: str) -> str:
    """Cut off the commonest endings, so that "costs" is "cost" and "closed" is "close"."""
    shorter = re.sub(r"(?<=\w{3})(ing|ed|(?<!s)s)$", "", word)
    return re.sub(r"(?<=\w{3})e$|(?<=\w\w(\w))\1$", "", shorter)


ENGLISH = frozenset(_ENGLISH.split())
LIGHT = frozenset(map(stem, _LIGHT.split()))
QUALIFIERS = frozenset(_QUALIFIERS.split())
UNITS = {stem(word): stem(line.split()[-1]) for line in _UNITS.strip().splitlines() for word in line.split()}
_EXCLUSIVE = [set(map(stem, line.split())) for line in _CONTRASTS.strip().splitlines()]
_PREFIXES = ("un", "in", "im", "il", "ir", "dis", "non")


def are_opposed(one: str, other: str) -> bool:
    """Say whether two different stems exclude each other."""
    shorter, longer = sorted((one, other), key=len)
    if len(shorter) > 2 and any(longer == prefix + shorter for prefix in _PREFIXES):
        return True
    return any(one in words and other in words for words in _EXCLUSIVE)
