"""The Blind test tab: two unnamed checkpoints answer, the visitor votes, and only then do the names arrive."""

from functools import partial
from itertools import groupby
from typing import Any

import gradio as gr

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.components import available, controls, share
from stepscope.components.glossary import term
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Job, Link, Panel, State, View
from stepscope.features.blind.rounds import MAX_PROMPT, BlindTest, Vote

VOTES: dict[Vote, str] = {
    "a": "A is better",
    "b": "B is better",
    "tie": "It's a tie",
    "both_bad": "Both are bad",
}

show = macros("blind/page.html")


class BlindState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.prompt = ""
        self.replies: dict[str, str] = {}  # with the round's key
        self.revealed: dict[str, Any] = {}
        self.players: Drawn = {}  # as the picker was last drawn
        self.picked: object = None  # and what it then held

    @property
    def is_open(self) -> bool:
        return bool(self.replies) and not self.revealed


class Blind(Panel[BlindState]):
    name, label, State = "blind", "Blind test", BlindState
    purpose = "Pick the better reply without knowing whose it is"

    def build(self) -> None:
        self.test = BlindTest(self.service)
        words = "Two {}, drawn at random, get the same words. Vote for the better reply, and then see who wrote what."
        controls.intro("Can you tell which is better?", words, term("checkpoint", "checkpoints"))
        with gr.Column(elem_classes=["composer", "card"], min_width=0):
            with gr.Row(elem_classes="entry"):
                prompt = self.field("prompt", controls.prompt_box(value="", max_length=MAX_PROMPT))
                self.go = controls.Go(self, "Start a round", self.play, prompt)
            with gr.Row(elem_classes="under"):
                self.examples = controls.Examples(
                    self, self.go, lambda state: controls.prompts(self._examples(state))
                )
                self.picker = controls.Picker(self, "Players", self._suggest)
        self.status()
        self.sides = self.output(View())
        with gr.Row(elem_classes=["ballot", "card"]):
            self.question = self.output(View(elem_classes="question"))
            self.votes = {
                vote: self.output(gr.Button(label, interactive=False)) for vote, label in VOTES.items()
            }
            self.again = self.output(
                gr.Button("Play again", variant="primary", interactive=False, elem_classes="again")
            )
        with gr.Column(elem_classes=["ratings", "card"], min_width=0):
            self.heading = self.output(View())
            self.ratings = self.output(controls.table("Ratings, best first", visible=False))
        for vote, button in self.votes.items():
            self.on(button.click, partial(self.vote, vote))
        self.on(self.again.click, self.go.start)

    def begin(self, state: BlindState, link: Link) -> None:
        """Bring back what the browser kept of a round, after the server has restarted."""
        secret, prompt, a, b = (link.get(name, [""])[0] for name in ("secret", "prompt", "a", "b"))
        state.form["prompt"] = prompt
        if secret:
            state.replies, state.revealed = self.test.reopen(secret, prompt, a, b)
        state.prompt = prompt

    def link(self, state: BlindState) -> str:
        """Write down the round's words for the browser to keep. Only the server knows who played."""
        values = [(name, state.replies.get(name)) for name in ("secret", "a", "b")]
        return share.encode([*values, ("prompt", state.prompt)])

    def _suggest(self, run: TrainingRun) -> list[Entry]:
        """Choose those that need no download, if they are enough to play."""
        here = [entry for entry in run.checkpoints if self.service.catalog.is_local(entry)]
        return here if len(here) > 1 else list(run.checkpoints[:2])

    def _examples(self, state: BlindState) -> list[str]:
        return available.examples_for(self.picker.entries(state))

    def reconcile(self, state: BlindState) -> None:
        if not self._is_frozen(state):
            self.picker.reconcile(state)
            controls.suggest_prompt(state, self._examples(state))

    def _is_frozen(self, state: BlindState) -> bool:
        """Say whether the picker must stay as it is: in a round, a download that ends would name a player."""
        return (state.is_busy or state.is_open) and state.picked == (state.form["run"], state.form["models"])

    def play(self, state: BlindState) -> None:
        players, prompt = self.picker.entries(state), controls.typed(state.form["prompt"])
        if len(players) < 2:
            raise UserError("A round needs two players. Press Choose checkpoints, and tick at least two.")
        played = self.test.start(players, prompt, state.visit.visitor)

        def work(job: Job) -> None:
            played.left = job.stopped
            state.replies = self.test.finish(played)
            state.effects |= {"say": "Both replies are ready. Read them, and vote.", "reveal": ".sides"}

        self._draw_picker(state)
        state.prompt, state.replies, state.revealed = prompt, {}, {}
        state.effects["reveal"] = ".sides"
        state.start(work)

    def vote(self, vote: Vote, state: BlindState) -> None:
        if state.is_open:
            state.revealed = self.test.vote(state.replies["round"], vote)
            a, b = (
                entry.label if entry else state.revealed[side] for side, entry in self._players(state).items()
            )
            state.effects |= {"say": f"Your vote is counted. A was {a}, and B was {b}.", "focus": ".again"}

    def _players(self, state: BlindState) -> dict[str, Entry | None]:
        offered = available.by_id(self.service)
        return {side: offered.get(state.revealed.get(side, "")) for side in "ab"}

    def dependencies(self, state: BlindState) -> object:
        return self.picker.downloads.found

    def _question(self, state: BlindState) -> str:
        if not state.revealed:
            waiting = "Waiting for both replies…" if state.is_busy else "Start a round to vote."
            return "Which reply is better?" if state.is_open else waiting
        a, b = self._players(state).values()
        # Within one stage of one run, a later step has had more training.
        if (
            not (a and b)
            or (a.run, a.stage) != (b.run, b.stage)
            or a.step is None
            or b.step is None
            or a.step == b.step
        ):
            return "Your vote is counted."
        later = "a" if a.step > b.step else "b"
        if state.revealed["vote"] == later:
            return "Your vote is counted. You picked the one that had trained for longer."
        return f"Your vote is counted. {later.upper()} had trained for longer."

    def _draw_picker(self, state: BlindState) -> None:
        if not self._is_frozen(state):
            state.players, state.picked = self.picker.draw(state), (state.form["run"], state.form["models"])

    def draw(self, state: BlindState) -> Drawn:
        in_round = state.is_busy or state.is_open
        self._draw_picker(state)
        drawn = self.go.draw(state) | self.examples.draw(state) | state.players
        for vote, button in self.votes.items():
            classes = ["vote", vote]
            if state.revealed.get("vote") == vote:
                classes.append("cast")
            drawn[button] = gr.update(interactive=state.is_open, elem_classes=classes)
        drawn |= {
            self.sides: show.sides(state, self._players(state)),
            self.question: self._question(state),
            self.again: gr.update(interactive=bool(state.revealed)),
        }
        return drawn | self._draw_ratings(state, in_round)

    def _draw_ratings(self, state: BlindState, in_round: bool) -> Drawn:
        """Draw the ratings. They name checkpoints, so they are out of the page while a round is open."""
        try:
            standings: dict[str, Any] = {"votes": 0, "ratings": []} if in_round else self.test.ratings()
        except UserError as error:
            return {
                self.heading: macros("parts.html").notice(str(error)),
                self.ratings: gr.update(visible=False),
            }
        letters = {state.revealed.get(side): side.upper() for side in "ab"}
        cells: list[list[str]] = []
        for _, group in groupby(standings["ratings"], lambda row: row["group"]):
            rows = list(group)
            least, most = min(row["low"] for row in rows), max(row["high"] for row in rows)
            for row in rows:
                letter, is_apart = letters.get(row["model"], ""), bool(cells) and row is rows[0]
                cells.append(
                    [
                        show.name(row, letter, is_apart),
                        show.rating(row),
                        show.reach(row, letter, least, most),
                        show.record(row),
                    ]
                )
        table = controls.rows(
            ["Checkpoint", "Rating", "Where it may really lie", "Rounds"], cells, ["24%", "10%", "44%", "22%"]
        )
        return {
            self.heading: show.heading(standings["votes"], in_round, bool(cells)),
            self.ratings: table | {"visible": True} if cells else gr.update(visible=False),
        }


TAB = Blind
