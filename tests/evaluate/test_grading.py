import pytest

from stepscope.suites.grading.prose import is_correct

JAPAN = "What is the capital of Japan?"
SUM = "What is 12 times 7?"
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
    ("日本の首都は?", "東京"): ["東京、大阪、京都"],
}


def cases(table):
    return [(prompt, expected, reply) for (prompt, expected), replies in table.items() for reply in replies]


@pytest.mark.parametrize(("prompt", "expected", "reply"), cases(RIGHT))
def test_an_answer_is_found_in_whatever_words(prompt, expected, reply):
    assert is_correct(reply, [expected], prompt, runs_on=False)


@pytest.mark.parametrize(("prompt", "expected", "reply"), cases(WRONG))
def test_a_mention_is_not_an_answer(prompt, expected, reply):
    assert not is_correct(reply, [expected], prompt, runs_on=False)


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
    assert is_correct(reply, [expected], prompt, runs_on=True) is right


def test_two_accepted_answers_are_no_list():
    assert is_correct(
        "Mumbai or Bombay.", ["Mumbai", "Bombay"], "What is India's largest city?", runs_on=False
    )
