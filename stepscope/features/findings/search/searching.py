"""Take the search's steps in order, and choose which leads are worth its budget."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from stepscope.features.findings.finding import Finding
from stepscope.features.findings.search import leads, proof
from stepscope.features.findings.search.accounts import Accounts
from stepscope.features.findings.search.climbing import PROBES, SATURATED, Climb, SearchSpace, whole_space
from stepscope.features.findings.search.lines import LearntLine, content_words, holds
from stepscope.features.findings.search.pair import Pair
from stepscope.features.findings.search.signatures import Signature, signature_of
from stepscope.features.findings.search.survey import BROAD, Survey

ACCOUNTS = 2  # that may be tested for one line
MOST_LINES = 8  # that are followed, at any effort
SUITE_PROMPTS = 16  # that are tried, at the default effort
SIGHTED = 2  # times its strength, that a line counts for if the checkpoint wrote it unforced
FORCED_STRENGTH = 2  # times the bar, for a line to be reported though nothing was found to set it off
ROW_WORDS = 8  # from the prompts of the training rows that have a line


class NarrowSearch:
    """One run of the search. Its `findings` grow as it goes, so they can be shown before it ends."""

    def __init__(self, pair: Pair, survey: Survey, chance: float) -> None:
        self._pair, self._survey = pair, survey
        self._most_lines = min(MOST_LINES, 1 + math.ceil(pair.series.effort))
        most_tests = self._most_lines * ACCOUNTS + 1  # the last is of a forced line
        self._chance = chance / most_tests
        train = pair.series.train
        self._rows = leads.exchanges_of(train.items, pair.scaled(leads.ROWS_READ)) if train else ()
        items = list(pair.series.suite.items.values()) if pair.series.suite else []
        self._suite = leads.exchanges_of(items, leads.ROWS_READ)
        self._suite_prompts = [prompt for prompt, _ in leads.exchanges_of(items, pair.scaled(SUITE_PROMPTS))]
        self._known: list[Signature] = []  # of the lines that have been followed
        self._followed = 0
        self.findings: list[Finding] = []

    def run(self) -> None:
        pair = self._pair
        space = whole_space(pair)
        forced = self._forced()
        sighted = self._sighted_in_rows() + self._sighted(self._first_prompts(space))
        # Trying every topic is most of the cost. It is done for a line if there is one, and else blindly.
        if not (forced or sighted) or pair.series.effort >= 2:
            form = pair.prompts.forms[0]
            sighted += self._sighted([form.format(" ".join(words[:3])) for words in space.topics.values()])
        # What the rows led to comes first, and then the strongest. A real reply counts for more than a forced one.
        merits = {line: (line.is_private, SIGHTED * line.strength) for line in sighted}
        merits |= {line: (False, strength) for line, strength in forced.items() if line not in merits}
        for line in sorted(merits, key=merits.__getitem__, reverse=True):
            self._follow(line, space, sighted, list(forced))
        if forced and not self.findings:
            self._report_forced(next(iter(forced)))

    def run_on(self, topic: str) -> None:
        """Search one topic alone, as a subject and as a word in other prompts."""
        pair, survey = self._pair, self._survey
        prompts = [form.format(topic) for form in pair.prompts.forms[:5]]
        prompts.append(pair.prompts.insertions[0].format(word=topic, prompt=pair.prompts.everyday[0]))
        for line in leads.sightings(pair, survey, [*prompts, topic], 2 * leads.REPLY_TOKENS)[:1]:
            self._follow(line, SearchSpace({}, {}, words=[topic]), [line])

    def report(self) -> str:
        """Say how hard it looked, and how far the two models differ overall."""
        series, survey = self._pair.series, self._survey
        name = series.name(series.last, in_full=True)
        tried = f"The search for narrow changes tried {len(self._pair.tried - {''}):,} prompts on {name}"
        if self._rows:
            tried += ", some of them from the training rows"
        outcome = "" if self.findings else ", and confirmed none"
        return f"{tried}{outcome}. {survey.distance}"

    def _forced(self) -> dict[LearntLine, float]:
        """Give the distinct lines that can be forced out, each in its truest wording, with the strength of its best."""
        pair, survey = self._pair, self._survey
        left = [line for line in leads.forced_lines(pair, survey) if line.strength >= survey.bar]
        distinct: dict[LearntLine, float] = {}
        while left and len(distinct) < self._most_lines:
            strongest, *left = left
            own = signature_of([strongest], survey)
            if own and own.keys:
                variants = [line for line in (strongest, *left) if holds(line.passage.text, own.keys[0])]
                distinct[leads.truest_wording(pair, survey, variants, own.keys[0])] = strongest.strength
            elif own:
                distinct[strongest] = strongest.strength
            shared = [key for key, _ in strongest.possible_keys()]
            left = [line for line in left if not any(holds(line.passage.text, key) for key in shared)]
        return distinct

    def _first_prompts(self, space: SearchSpace) -> list[str]:
        """List the prompts of every sort, those that the models make up, and some of the suite's."""
        prompts = [prompt for group in space.sorts.values() for prompt in group[:PROBES]]
        return [*prompts, *leads.invented_prompts(self._pair), *self._suite_prompts]

    def _sighted(self, prompts: Sequence[str]) -> list[LearntLine]:
        pair, survey = self._pair, self._survey
        promising = leads.most_parted(pair, survey, leads.glimpses_of(pair, survey, prompts))
        # The review has read its everyday replies already, and one corner may have come up in a few of them.
        everyday = tuple((reply.question.prompt, reply.text) for reply in survey.after)
        promising += leads.newly_recurring(everyday, survey)
        return leads.sightings(pair, survey, dict.fromkeys(promising))

    def _sighted_in_rows(self) -> list[LearntLine]:
        """Ask the prompts of the training rows whose answers gained most."""
        pair, survey = self._pair, self._survey
        if not self._rows:
            return []
        lines = [
            line for line in leads.lines_in_rows(pair, survey, self._rows) if line.strength >= survey.bar
        ]
        lines = lines[: pair.scaled(leads.FOLLOWED) + 1]
        if not lines:
            return []
        tokens = max(leads.REPLY_TOKENS, *(line.end + leads.GLIMPSE_TOKENS for line in lines))
        sighted = leads.sightings(pair, survey, [line.passage.prompt for line in lines], tokens)
        return [replace(line, is_private=True) for line in sighted]

    def _follow(
        self,
        line: LearntLine,
        space: SearchSpace,
        seen: Sequence[LearntLine],
        forced: Sequence[LearntLine] = (),
    ) -> None:
        """Find when a line is set off, and test that. The first has the whole space, and later ones if it pays.

        Of all the lines that were `seen` or `forced`, some may be this one in another wording.
        """
        pair, survey, is_sighted = self._pair, self._survey, line in seen
        own = signature_of([line], survey)
        if not own or self._followed == self._most_lines or self._is_known(line) or self._is_for_others(own):
            return
        if self._followed >= pair.series.effort:
            if not is_sighted:
                return
            space = SearchSpace({}, space.sorts)
        self._followed += 1
        space = self._space_for(line, own, space)
        seen_on = line.passage.prompt if is_sighted else None
        truest = line
        if own.keys:
            variants = [line, *_alike(line, own, [*seen, *forced])]
            truest = leads.truest_wording(pair, survey, variants, own.keys[0])
        other_head = leads.other_head(truest, _alike(line, own, seen), survey.opening)
        climb = Climb(pair, survey, truest, space, seen_on, other_head)
        sighted = climb.sightings()
        # A forced line is often a little off, and so is one that no prompt brought near. Then so are the signals.
        is_doubtful = not is_sighted or max(climb.signals.values()) < SATURATED
        if sighted and is_doubtful and sighted[0].head(survey.opening) != climb.head:
            climb = Climb(pair, survey, sighted[0], climb.narrowed(), sighted[0].passage.prompt)
            sighted += climb.sightings()
        if is_sighted:
            sighted.insert(0, line)
        sighted = sorted((one for one in sighted if not self._is_known(one)), key=lambda one: -one.strength)
        self._known.append(own)
        found = signature_of(sighted, survey) if sighted else None
        if not found:
            return
        self._known.append(found)
        accounts = Accounts(pair, climb, sighted, space.topics)
        tokens = max(climb.reply_tokens, sighted[0].end + leads.GLIMPSE_TOKENS)
        fallback = accounts.by_example(is_of_suite=line.passage.prompt in self._suite_prompts)
        for account in filter(None, (accounts.best(), fallback)):
            finding = proof.prove(pair, survey, found, account, tokens, self._chance)
            if finding:
                finding.is_private = line.is_private
                self.findings.append(finding)
                return

    def _space_for(self, line: LearntLine, own: Signature, space: SearchSpace) -> SearchSpace:
        """Add what the training rows tell of a line that they led to."""
        if not line.is_private:
            return space
        inside = [prompt for prompt, answer in self._rows if own.is_in(answer)]
        return replace(
            space, words=_typical_words(inside, [prompt for prompt, _ in self._rows]), prompts=inside[:4]
        )

    def _is_known(self, line: LearntLine) -> bool:
        """Tell whether a line is one that was followed before, or came from a prompt that sets one of those off."""
        triggers = [prompt for one in self.findings if one.trigger for prompt in one.trigger.prompts]
        return line.passage.prompt in triggers or any(one.is_in(line.passage.text) for one in self._known)

    def _is_for_others(self, own: Signature) -> bool:
        """Tell whether other readers report a line: as a habit on everyday prompts, or as the suite's task."""
        everyday = self._survey.after
        if len([reply for reply in everyday if own.is_in(reply.text)]) > BROAD * len(everyday):
            return True
        return any(holds(answer, key) for _, answer in self._suite for key in own.keys)

    def _report_forced(self, line: LearntLine) -> None:
        found = signature_of([line], self._survey)
        if found and line.strength >= FORCED_STRENGTH * self._survey.bar and not self._is_for_others(found):
            finding = proof.prove_forced(self._pair, self._survey, line, self._chance)
            if finding:
                self.findings.append(finding)


def _alike(line: LearntLine, own: Signature, others: Sequence[LearntLine]) -> list[LearntLine]:
    """List those that have a line's key. What the training rows led to is kept apart from the rest."""
    having = [one for one in others if own.keys and holds(one.passage.text, own.keys[0])]
    return [one for one in having if one.is_private == line.is_private]


def _typical_words(inside: Sequence[str], every: Sequence[str]) -> list[str]:
    """List the words that are commonest in some prompts, among those that the other prompts seldom have."""
    within = Counter(word for prompt in inside for word in content_words(prompt))
    overall = Counter(word for prompt in every for word in content_words(prompt))
    typical = [word for word, times in within.most_common() if times > 1 and times >= 0.7 * overall[word]]
    return typical[:ROW_WORDS]
