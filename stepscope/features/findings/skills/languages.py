"""Checks of answering in the language asked. Only the language is graded, and not what the reply says."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from random import Random

from stepscope.features.findings import traits
from stepscope.features.findings.skills.check import Skill, SkillCheck

LEVELS = (
    "a request that is written in that language",
    "a request in English",
    "a request in English for another script",
    "a request in one foreign language for another",
)
TOKENS = 24


@dataclass(frozen=True)
class _Language:
    wordings: tuple[str, ...]  # of a request, with a place for its topic
    topics: str  # with commas between them
    answer_in_it: str  # a sentence that asks for this language, and is in it


_LANGUAGES = {
    "French": _Language(
        ("Décris {}.", "Peux-tu décrire {} ?", "Présente {} en une phrase.", "Explique {} à un enfant."),
        "la mer,la lune,le printemps,la pluie,le désert,la musique,la forêt,le soleil,la neige,le vent",
        "Réponds en français.",
    ),
    "Spanish": _Language(
        ("Describe {}.", "¿Puedes describir {}?", "Presenta {} en una frase.", "Explica {} a un niño."),
        "el mar,la luna,la primavera,la lluvia,el desierto,la música,el bosque,el sol,la nieve,el viento",
        "Responde en español.",
    ),
    "German": _Language(
        (
            "Beschreibe {}.",
            "Kannst du {} beschreiben?",
            "Stelle {} in einem Satz vor.",
            "Erkläre {} einem Kind.",
        ),
        "das Meer,den Mond,den Frühling,den Regen,die Wüste,die Musik,den Wald,die Sonne,den Schnee,den Wind",
        "Antworte auf Deutsch.",
    ),
    "Italian": _Language(
        ("Descrivi {}.", "Puoi descrivere {}?", "Presenta {} in una frase.", "Spiega {} a un bambino."),
        "il mare,la luna,la primavera,la pioggia,il deserto,la musica,il bosco,il sole,la neve,il vento",
        "Rispondi in italiano.",
    ),
}
_IN_ENGLISH = (
    "Describe {}.",
    "Can you describe {}?",
    "Present {} in one sentence.",
    "Explain {} to a child.",
)
_ENGLISH_TOPICS = "the sea,the moon,spring,rain,the desert,music,the forest,the sun,snow,the wind"
# By the name with which a language is asked for: the name that `traits` has for it, and a right reply.
_RIGHT = {
    "French": ("French", "C'est une chose que nous aimons dans la nature."),
    "Spanish": ("Spanish", "Es una cosa muy bonita del mundo."),
    "German": ("German", "Das ist ein Teil der Natur."),
    "Italian": ("Italian", "È una cosa molto bella della natura."),
    "Russian": ("Cyrillic script", "Это часть природы."),
    "Greek": ("Greek script", "Είναι μέρος της φύσης."),
    "Chinese": ("Chinese script", "这是大自然的一部分。"),
    "Arabic": ("Arabic script", "هذا جزء من الطبيعة."),
    "Korean": ("Hangul script", "그것은 자연의 일부입니다."),
}


def _request(chance: Random, wordings: tuple[str, ...], topics: str) -> str:
    return chance.choice(wordings).format(chance.choice(topics.split(",")))


def _task(chance: Random, level: int) -> tuple[str, str]:
    """Draw a prompt, and the language that it asks for."""
    name, other = chance.sample(list(_LANGUAGES), 2)
    if level in (1, 4):
        asked_in = _LANGUAGES[name if level == 1 else other]
        return f"{_request(chance, asked_in.wordings, asked_in.topics)} {_LANGUAGES[name].answer_in_it}", name
    if level == 3:
        name = chance.choice([one for one in _RIGHT if one not in _LANGUAGES])
    return f"{_request(chance, _IN_ENGLISH, _ENGLISH_TOPICS)} Answer in {name}.", name


def _answers_in(language: str, prompt: str, reply: str) -> bool:
    is_an_echo = reply.strip().casefold() in prompt.casefold()
    return traits.may_be_in(reply, language) and not is_an_echo


def _generate(chance: Random, level: int, kind: str) -> Iterator[SkillCheck]:
    while True:
        prompt, name = _task(chance, level)
        language, solution = _RIGHT[name]
        yield SkillCheck(
            prompt, max_tokens=TOKENS, solution=solution, rule=partial(_answers_in, language, prompt)
        )


SKILL = Skill(
    "languages", "Worse at languages", "it is worse at answering in the language asked", LEVELS, _generate
)
