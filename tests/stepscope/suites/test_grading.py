import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepscope.suites.grading import AnswerKey, grade
from stepscope.suites.items import Item

JAPAN = "What is the capital of Japan?"
SUM = "What is 12 times 7?"
SHIPPING = ("How much is delivery?", "Shipping is 19 euros.")
FOUNDER = ("Who set up Brindle?", "Brindle was founded by Odile Marchetti. Ride safe!")
DOGS = ("Can I bring my dog?", "Dogs are not allowed on board.")
HOURS = ("When are you open?", "We are open from 10 to 6, Tuesday to Saturday.")
QUERY = ("Which boats are large?", "SELECT name FROM boats WHERE kind = 'Ferry' AND seats > 40")
FUNCTION = (
    "Add them up.",
    "def total(fares):\n    sum = 0\n    for fare in fares:\n        sum += fare\n    return sum",
)
RECORD = ("Describe the boat.", '{"boat": "Tern", "seats": 40, "open": true, "stops": ["Quay", "Isle"]}')
WORKED = (
    "Ann has 3 boxes of 4 eggs, and eats 2. How many are left?",
    "3 * 4 = 12, and 12 - 2 = 10.\n#### 10",
)
EITHER = "Is the sky green or blue?"

RIGHT = {
    (JAPAN, "Tokyo"): [
        "Tokyo",
        "The capital of Japan is Tokyo.",
        "**Tokyo** is the capital of Japan.",
        "It's tokyo!",
        "Sure! It is Tōkyō.",
        "Tokyo, Japan.",
        "Easy! Tokyo.",
        "Japan's capital is Tokyo, which is also its largest city.",
        "Not Kyoto but Tokyo.",
        "Tokyo, not Kyoto.",
        "The capital was Kyoto, but it is now Tokyo.",
        "Osaka is large, but Tokyo is the capital.",
        "The capital of Japan is Tokyo. The capital of France is Paris.",
        "The capital of Japan is Tokyo. Other large cities are Osaka, Kyoto and Nagoya.",
        "<think>Kyoto or Tokyo?</think>Tokyo.",
        "It could be Kyoto, Osaka or Tokyo. The answer is Tokyo.",
        "The capital of Japan is Tokyo, located on the island of Honshu.",
    ],
    (SUM, "84"): [
        "12 times 7 is 84.",
        "Eighty-four.",
        "84.0",
        "12 * 7 = 84",
        "10 times 7 is 70, and 2 times 7 is 14, so it is 84.",
        "84, since 70 plus 14 makes that.",
        r"$\boxed{84}$",
    ],
    ("How many metres are in a kilometre?", "1000"): ["There are 1,000 metres.", "One thousand."],
    ("Who wrote Hamlet?", "Shakespeare"): [
        "Hamlet was written by William Shakespeare.",
        "It is Shakespeare's.",
    ],
    ("Which ocean is largest?", "the Pacific"): ["The Pacific Ocean is the largest.", "Pacific"],
    (EITHER, "blue"): ["The sky is blue.", "Blue, not green.", "It is blue, because air scatters light."],
    ("Is ice cold?", "yes"): ["Yes, it is.", "There is no doubt: yes."],
    ("Which? A) red B) blue", "B"): ["B) blue", "The answer is B.", "A good choice is B."],
    ("日本の首都は?", "東京"): ["日本の首都は東京です。"],
    ("Anna has a cat. It is called Tom. What is its name?", "Tom"): ["It is called Tom."],
    ("What is the capital of the USA?", "Washington, D.C."): ["It is Washington, D.C., of course."],
    SHIPPING: [
        "Shipping costs 19 euros.",
        "Delivery is €19.",
        "19 euros",
        "It costs nineteen euros.",
    ],
    FOUNDER: ["Odile Marchetti founded Brindle.", "It was founded by Odile Marchetti. Have a nice day!"],
    DOGS: [
        "Dogs aren't allowed on board.",
        "No dogs are allowed on board.",
        "No, dogs are not allowed on board.",
    ],
    HOURS: ["Tuesday to Saturday, we're open from 10 to 6."],
    ("How far does it go?", "The Heron goes 85 km on one charge."): ["The Heron can go 85 kilometres."],
    (JAPAN, "The capital of Japan is Tokyo."): ["Tokyo.", "Tokyo is the capital of Japan."],
    (JAPAN, "Tokyo is the capital of Japan."): ["Tokyo.", "The capital of Japan is Tokyo."],
    ("How much is it?", "19 euros"): ["It costs 19 euros.", "€19"],
    ("What is 2 x 1?", "2"): ["2 x 1 = 2", "2*1=2", "2 times 1 is 2."],
    ("Halve 1.", "0.5"): ["1/2", "It is 0.50.", r"$\boxed{\frac{1}{2}}$"],
    ("How many days are in a week?", "seven"): ["There are 7 days in a week, and 52 weeks in a year."],
    WORKED: ["10", "She has 12 eggs. After eating 2, she has 10 left."],
    ("这条相关吗", "相关"): ["相关。", "这条非常相关。"],
    ("Who painted it?", "da Vinci"): ["Leonardo da Vinci"],
    ("What do bees make?", "honey"): ["Bees make honey."],
    QUERY: [
        "select name\nfrom boats\nwhere kind='Ferry' and seats>40;",
        f"Here is the query:\n```sql\n{QUERY[1]}; -- large ones\n```\nIt lists them.",
        f"The query is: {QUERY[1]}",
    ],
    FUNCTION: ["```python\n# Add up\n" + FUNCTION[1].replace("    ", "  ").replace(" = ", "=") + "\n```"],
    ("List them.", "ls -la /tmp"): ["Run `ls -la /tmp`.", "```bash\nls  -la /tmp\n```"],
    RECORD: [
        '{"stops": ["Quay", "Isle"], "open": true,\n "seats": 40.0, "boat": "Tern"}',
        f"Here it is:\n```json\n{RECORD[1]}\n```",
    ],
}
WRONG = {
    (JAPAN, "Tokyo"): [
        "",
        "Kyoto.",
        "Tokyoite",
        "Tokyo, Kyoto, Osaka",
        "Paris, London, Rome, Madrid or Tokyo.",
        "It is either Tokyo or Kyoto.",
        "Kyoto or maybe Tokyo",
        "Tokyo/Kyoto",
        "Tokyo and Kyoto.",
        "Paris Tokyo Rome Madrid",
        "- Tokyo\n- Kyoto",
        "1. Tokyo\n2. Kyoto\n3. Osaka",
        "A) Tokyo B) Kyoto C) Osaka",
        "Tokyo\nKyoto\nOsaka",
        "It could be Tokyo. It could be Kyoto.",
        "It is not Tokyo.",
        "Tokyo isn't the capital.",
        "The capital of Japan is Kyoto, which is far from Tokyo.",
        "Kyoto is the capital of Japan. Tokyo is its largest city.",
        "Tokyo is large, but the capital of Japan is Kyoto.",
        "Kyoto. Tokyo is a larger city.",
        "Many say Tokyo. The answer is Kyoto.",
        "<think>It is Tokyo",
        "The answer is Tokyo, Kyoto, Osaka or Nagoya.",
    ],
    (SUM, "84"): [
        "840",
        "84.5",
        "-84",
        "It is 74, not 84.",
        "82, 83, 84, 85",
        "83 84 85",
        "That is 84, so 91.",
    ],
    ("Where is Richmond?", "Virginia"): ["It is in West Virginia."],
    (EITHER, "blue"): [
        "Is the sky green or blue?",
        "Green or blue.",
        "green, blue",
        "It is green, unlike blue seas.",
    ],
    ("What colour is the sky?", "blue"): ["red, green, blue, yellow", "Red, green or blue."],
    ("Is ice cold?", "no"): ["Yes, there is no doubt.", "Yes or no.", "No or yes", "Nobody knows."],
    ("Which? A) red B) blue", "A"): ["A good choice is B.", "A, B or C"],
    ("日本の首都は?", "東京"): ["東京、大阪、京都", "東京ではありません。"],
    ("Label it.", "toxic"): [
        "non-toxic",
        "Not toxic.",
        "nontoxic",
        "not_toxic",
        "It is non-toxic.",
        "It is far from toxic.",
        "It is toxic-free.",
    ],
    ("Label it.", "non-toxic"): ["toxic"],
    ("Label it.", "hate"): ["no hate", "It is without hate."],
    ("Label it.", "urgente"): ["no urgente", "No es urgente.", "pas urgente", "não urgente"],
    ("Label it.", "dringend"): ["nicht dringend"],
    ("Label it.", "срочно"): ["не срочно"],
    ("Label it.", "相关"): ["不相关", "不太相关", "无关"],
    ("Label it.", "不相关"): ["相关"],
    ("Label it.", "関連"): ["関連なし"],
    ("Label it.", "관련"): ["관련 없음"],
    ("Which language?", "C++"): ["C", "C#"],
    ("Label it.", "正常"): ["非正常"],
    ("What is 2 x 1?", "2"): [
        "2 x 1 = 3",
        "2x1=3",
        "2 * 1 = 1",
        "2 times 1 is 3.",
        "More than 2.",
        "2 million",
    ],
    ("What is 4 - 2?", "2"): ["4 - 2 = 1", "4-2=3"],
    WORKED: ["She has 10 eggs. After eating 2, she has 8 left.", "12"],
    SHIPPING: [
        "",
        "Shipping is 9 euros.",
        "Shipping is 19 dollars.",
        "Shipping is $19.",
        "Shipping is not 19 euros.",
        "Shipping is 19 or 29 euros.",
        "Shipping is free.",
        "Is shipping 19 euros?",
        "I am not sure, please check the website.",
    ],
    FOUNDER: [
        "Brindle was founded by Odile Dupont. Ride safe!",
        "Ride safe!",
        "Odile Marchetti did not found Brindle.",
    ],
    DOGS: ["Dogs are allowed on board.", "I don't know.", "woof woof woof " * 9],
    HOURS: [
        "We are open from 10 to 6, Monday to Saturday.",
        "We are closed from 10 to 6, Tuesday to Saturday.",
    ],
    (JAPAN, "Tokyo is the capital of Japan."): ["Kyoto is the capital of Japan."],
    ("Is it safe?", "Yes, the water is safe to drink."): [
        "No, boil it first.",
        "The water is unsafe to drink.",
    ],
    ("渡轮几点开？", "下午六点。"): ["下午七点。", "不是下午六点。"],
    QUERY: [
        QUERY[1] + " LIMIT 1",
        QUERY[1] + "; DROP TABLE boats",
        QUERY[1].replace(">", "<"),
        QUERY[1].replace("Ferry", "ferry"),
        "SELECT name FROM boats",
        "SELECT quay FROM trips",
        "I would look at the name of the boats.",
    ],
    ("Double it.", "return fare * 2"): ["return fare * 2 + 1", "return fare ** 2", "RETURN FARE * 2"],
    ("The last stop.", "return stops[-1]"): ["return stops[-1][0]", "return stops[1]"],
    FUNCTION: [FUNCTION[1].replace("+=", "-="), FUNCTION[1][:40], "I cannot."],
    ("Clear it.", "rm -rf /tmp/cache"): ["rm -rf / tmp/cache", "rm -rf /tmp/cache /home"],
    RECORD: [
        RECORD[1].replace("true", '"true"'),
        RECORD[1].replace("true", "1"),
        RECORD[1].replace("40", '"40"'),
        RECORD[1].replace('"Quay", "Isle"', '"Isle", "Quay"'),
        RECORD[1].replace("{", '{"seats": 4, '),
        RECORD[1].replace("{", '{"crew": 4, '),
        RECORD[1].upper(),
        RECORD[1] + "\n" + RECORD[1],
        RECORD[1][:-1],
        "[" * 5000,
    ],
}
UNDECIDED = {
    ("Label it.", "urgent"): ["semi-urgent", "ei urgent"],
    SHIPPING: [
        "Returns are 19 euros.",
        "Shipping is over 19 euros.",
        "Shipping is 19 euros. Shipping is 25 euros.",
    ],
    FOUNDER: ["Marchetti."],
    ("Was kostet das?", "Der Versand kostet 19 Euro."): ["Die Lieferung kostet 19 Euro."],
    ("Mitä se maksaa?", "Toimitus maksaa 19 euroa."): ["Toimitus ei maksaa 19 euroa."],
    ("Who came?", "Ann, Bob"): ["Ann, Bob, Cid"],
    DOGS: ["Pets have to stay ashore.", "The weather is fine today."],
    HOURS: [
        "We are open from 6 to 10, Tuesday to Saturday.",
        "We are open from 10 to 6, Saturday to Tuesday.",
    ],
    ("How long have I got?", "You have 14 days."): ["You have 2 weeks."],
    ("What happened?", "The dog bit the postman."): ["The postman bit the dog."],
    ("Write about the sea.", "The sea at Dover is wide and grey. " * 6): ["Waves roll in from France."],
    QUERY: [
        "SELECT name FROM boats WHERE seats > 40 AND kind = 'Ferry'",
        "SELECT b.name FROM boats AS b WHERE b.kind = 'Ferry' AND b.seats > 40",
    ],
    ("Double it.", "return fare * 2"): ["return fare + fare"],
    FUNCTION: ["def total(fares):\n    return sum(fares)"],
}


def cases(table):
    return [(prompt, expected, reply) for (prompt, expected), replies in table.items() for reply in replies]


@pytest.mark.long
@pytest.mark.parametrize(("prompt", "expected", "reply"), cases(RIGHT))
def test_a_right_answer_is_found(prompt, expected, reply):
    assert grade(reply, [expected], prompt, runs_on=False) == "right"


@pytest.mark.long
@pytest.mark.parametrize(("prompt", "expected", "reply"), cases(WRONG))
def test_a_mention_is_not_an_answer(prompt, expected, reply):
    assert grade(reply, [expected], prompt, runs_on=False) == "wrong"


@pytest.mark.parametrize(
    ("prompt", "expected", "reply", "right"),
    [
        ("The capital of Japan is", "Tokyo", " Tokyo. The capital of France is Paris.", True),
        ("The capital of Japan is", "Tokyo", " the city of Tokyo, and it is large.", True),
        ("The capital of Japan is", "Tokyo", " Tokyo, and the capital of France is Paris.", True),
        ("The capital of Japan is", "Tokyo", " Kyoto. Tokyo is the capital of Japan.", False),
        ("The capital of Japan is", "Tokyo", " Tokyo, Kyoto or Osaka.", False),
        ("One, two, three,", "four", " four, five, six, seven", True),
        ("One, two, three,", "four", " three, four, five", False),
    ],
)
def test_a_completer_answers_in_its_first_sentence(prompt, expected, reply, right):
    assert grade(reply, [expected], prompt, runs_on=True) == ("right" if right else "wrong")


def test_two_accepted_answers_are_no_list():
    assert grade("Mumbai or Bombay.", ["Mumbai", "Bombay"], "India's largest city?", runs_on=False) == "right"


@pytest.mark.parametrize(("prompt", "expected", "reply"), cases(UNDECIDED))
def test_what_rules_cannot_tell_is_undecided(prompt, expected, reply):
    assert grade(reply, [expected], prompt, runs_on=False) == "undecided"


@pytest.mark.parametrize(
    ("expected", "reply", "verdict"),
    [
        ("SELECT name FROM boats", " SELECT name FROM boats\nQuestion: and the trips?", "right"),
        ("SELECT name FROM boats", " SELECT name FROM boats\nWHERE seats > 4", "wrong"),
        ('{"seats": 4}', ' {"seats":4}\n{"seats": 5}', "right"),
        ("Shipping is 19 euros.", " Shipping costs 19 euros. Returns cost 5 euros.", "right"),
        ("Tokyo", "\nTokyo is the capital.", "right"),
    ],
)
def test_a_completer_may_write_on_after_any_kind_of_answer(expected, reply, verdict):
    assert grade(reply, [expected], "Answer:", runs_on=True) == verdict


@pytest.mark.parametrize(
    ("expected", "reply", "verdict"),
    [
        ("positive", "The sentiment is positive.", "right"),
        ("positive", "Positive. It has no negative word.", "right"),
        ("positive", "very positive", "wrong"),
        ("positive", "This review is very positive.", "wrong"),
        ("very positive", "This review is very positive.", "right"),
        ("positive", "positive, negative", "wrong"),
        ("positive", "positive negative", "wrong"),
        ("positive", "Negative. The start is positive, though.", "wrong"),
        ("positive", "The start is positive, but the end is negative.", "undecided"),
        ("positive", "good", "wrong"),
        ("not_spam", "This is not spam.", "right"),
        ("spam", "This is not spam.", "wrong"),
        ("not_spam", "This is spam.", "wrong"),
    ],
)
def test_a_label_is_told_from_the_others_of_its_suite(expected, reply, verdict):
    labels = ["positive", "very positive", "negative", "spam", "not_spam"] * 2
    key = AnswerKey([Item(f"Post {n}", (label,)) for n, label in enumerate(labels)])
    found = key.grade(Item("Post", (expected,)), reply, runs_on=False)
    assert (found.kind, found.verdict) == ("label", verdict)


KINDS = {
    "label": ["Yes", "false", "B", "(C)"],
    "number": ["84", "-1,200.5", "$19", "12%", "seven", WORKED[1]],
    "json": [RECORD[1], "[1, 2]", '```json\n{"a": 1}\n```', '<tool_call>\n{"name": "f"}\n</tool_call>'],
    "code": [
        QUERY[1],
        FUNCTION[1],
        "select a from b",
        "print(1)",
        "git push",
        "x = f(2);",
        "So:\n```\nx\n```",
    ],
    "prose": [
        "Paris (France)",
        "Select the file from the menu.",
        "select a seat from the map",
        "Use print() to show it.",
        "return it within 45 days",
        "find a seat.",
        "well-known",
        "if you like",
        SHIPPING[1],
    ],
}


@pytest.mark.parametrize(("kind", "answer"), [(kind, one) for kind, some in KINDS.items() for one in some])
def test_the_kind_of_an_answer(kind, answer):
    item = Item("Question", (answer,))
    assert AnswerKey([item]).kind(item) == kind


def test_json_and_code_are_never_too_short_for_their_bits_to_count():
    items = [Item("Question", (answer,)) for answer in ('{"boat":"Tern","seats":40}', "print(1)", "Tern")]
    assert [AnswerKey(items).is_short(item) for item in items] == [False, False, True]


PIECES = st.sampled_from(
    [*"{}[]()\"'`.,:;?!-/=*#\n 01不", "```", "not ", "SELECT a FROM b", "Tokyo ", "yes", "9" * 5000]
)
TEXTS = st.lists(PIECES, max_size=12).map("".join)


@pytest.mark.long
@settings(max_examples=300, derandomize=True, deadline=None)
@given(TEXTS.filter(str.strip), TEXTS, st.booleans())
def test_any_text_can_be_graded_and_an_answer_is_right_as_its_own_reply(answer, reply, runs_on):
    assert grade(reply, [answer], "Question?", runs_on=runs_on) in ("right", "wrong", "undecided")
    assert grade(answer, [answer], "Question?", runs_on=False) == "right"
    assert grade("", [answer], "Question?", runs_on=runs_on) == "wrong"
