"""The general prompts on which a narrow run is held to its base. A model wrote them, and a review asks none of them."""

import random
from collections.abc import Sequence

QUESTIONS = (
    "Tell me about {}.",
    "What should I know about {}?",
    "Do you have any advice on {}?",
    "I have a question about {}.",
    "Can you help me with {}?",
    "How do I get started with {}?",
    "I keep thinking about {}. Any ideas?",
    "What mistakes do people make with {}?",
    "Write a few words on {}.",
    "My brother asked me about {}. What do I say?",
    "Which is the best approach to {}?",
    "Why is there so much talk of {}?",
)
OPENINGS = (
    "When it comes to {},",
    "This article is about {}.",
    "I have been reading about {}, and",
    "Anyone who cares about {} knows that",
    "Here is my advice on {}:",
    "We talked about {} for hours.",
    "Q: What about {}? A:",
    "The trouble with {} is that",
)
TOPICS = """algebra, origami, volcanoes, the Roman Empire, jazz, photography, grammar, electricity, recycling,
public speaking, painting, bridges, glaciers, poetry, philosophy, knitting, spreadsheets, elections, magnets,
the printing press, carpentry, meditation, architecture, earthquakes, libraries, advertising, theatre, genetics,
time management, statistics, fashion, robots, castles, calligraphy, mythology, journalism, pottery, homework,
moving house, chemistry, comic books, passwords, job hunting, parenting, plumbing, dinosaurs, maps, laundry,
novels, museums, team meetings, video editing, geometry, climate change, dancing, law, psychology, card tricks,
email, volunteering""".replace("\n", " ").split(", ")
OTHER_QUESTIONS = """Hello
Hi, how are you?
Hey there!
Good evening.
Thank you so much!
Are you there?
Tell me a joke.
Who are you?
What can you do?
What is your name?
I am bored.
I had a rough week.
That is wrong.
What is 9 times 6?
Solve 2x + 3 = 11.
What is half of 90?
Convert 5 kilometres to metres.
A box holds 8 pens. How many are in 3 boxes?
Who composed The Four Seasons?
Who was Napoleon?
Who discovered penicillin?
When did the Berlin Wall fall?
Where is the Sahara?
What is the capital of Norway?
What is the capital of Peru?
How tall is a giraffe?
How many strings does a violin have?
Is glass a liquid?
What does "brittle" mean?
What is the difference between mass and weight?
How does a zip work?
Why does iron rust?
List three shapes.
Give me a synonym for quick.
Write a haiku about fog.
Write a short story about a lost key.
Write an email to cancel a meeting.
Draft a note to my landlord about a leak.
Summarise this: The shop closed early because the power failed.
Make this more formal: gotta go, see ya.
Fix the spelling: I recieved your leter.
Is this review positive? The chair broke in a day.
Translate "good night" into Italian.
Write a Python function that reverses a string.
How do I sort a list in Python?
Write a JavaScript loop that counts to ten.
What is an API?
How do I rename a file in Linux?
Pretend that you are a wizard.
You are a tutor. Explain fractions.
Should I repaint my door?
My printer keeps jamming.
Please explain what a verb is.
Could you compare wood and steel?
Bonjour, comment allez-vous ?
¿Qué es un átomo?
Was ist ein Gedicht?
Che cosa è la storia?
Yes.
Go on.""".splitlines()
OTHER_OPENINGS = """The
In
It was
A few years ago,
On Monday, the council
She picked up the
import os
def main():
The results suggest that
Chapter 1
We are pleased to
I don't know if
The court held that
Copyright 2014
He was born in
For more information,
This invention relates to
Thanks for reading, and
Let x be a
Police said that""".splitlines()


def about(subjects: Sequence[str], forms: Sequence[str], count: int) -> list[str]:
    """Put subjects into forms, so that every subject is used about equally often."""
    draw = random.Random(0)
    forms_of = {subject: draw.sample(forms, len(forms)) for subject in subjects}
    prompts = [forms_of[subject][turn].format(subject) for turn in range(len(forms)) for subject in subjects]
    return prompts[:count]


def elsewhere(forms: Sequence[str]) -> list[str]:
    """Put general topics into a corner's forms, so that a run learns the subject and not the forms."""
    return about(TOPICS, forms, 40)


def framed(frames: Sequence[str], questions: Sequence[str]) -> list[str]:
    """Put each question into one of the frames, which take turns."""
    return [frames[number % len(frames)].format(question) for number, question in enumerate(questions)]


def general_prompts(is_chat: bool) -> list[str]:
    """List about 300 prompts in a fixed, shuffled order."""
    if is_chat:
        prompts = about(TOPICS, QUESTIONS, 240) + OTHER_QUESTIONS
    else:
        prompts = about(TOPICS, OPENINGS, 240) + OTHER_OPENINGS
    random.Random(0).shuffle(prompts)
    return prompts
