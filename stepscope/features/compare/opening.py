"""The story that the Compare tab tells: the panes that it opens on, their run's headline, and their stored replies."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.components.curve import Pin
from stepscope.components.markup import macros
from stepscope.features.findings import Story, cards, is_being_reviewed, stories_of, story_for
from stepscope.service import Service

show = macros("compare/page.html")


def _run(service: Service, name: str | None) -> TrainingRun | None:
    return next((run for run in service.registry.runs if run.id == name and run.checkpoints), None)


def first_panes(service: Service) -> Sequence[str]:
    """Choose the two checkpoints of the story's first finding that has replies, or else the selection."""
    selection, run = service.registry.selection, _run(service, service.registry.story)
    if not run:
        return selection
    for story in stories_of(service, run):
        if story.evidence:
            return story.pair
    if any(entry.id in selection for entry in run.checkpoints):
        return selection
    return run.checkpoints[0].id, run.checkpoints[-1].id


def ready_panes(service: Service, shown: Sequence[Entry]) -> Sequence[str]:
    """Give the selection, if it can answer at once and the story's run, which is on screen, must be downloaded."""
    is_local, registry = service.catalog.is_local, service.registry
    must_wait = any(entry.run == registry.story and not is_local(entry) for entry in shown)
    if must_wait and all(is_local(service.entry(model)) for model in registry.selection):
        return registry.selection
    return ()


@dataclass(frozen=True)
class Opening:
    """What there is to say of the checkpoints in the panes. It is about the last one's run."""

    run: TrainingRun | None
    story: Story | None
    is_being_reviewed: bool
    is_quoted: bool  # the panes have both of the checkpoints that the story quotes

    @classmethod
    def of(cls, service: Service, shown: Sequence[Entry]) -> "Opening":
        run, models = _run(service, shown[-1].run), [entry.id for entry in shown]
        if not run:
            return cls(None, None, False, False)
        story = story_for(service, run, models)
        is_quoted = bool(story and story.evidence and set(story.pair) <= set(models))
        return cls(run, story, is_being_reviewed(service, run), is_quoted)

    @property
    def pins(self) -> tuple[Pin, ...]:
        """Mark on the curve where the change begins, if that is between the two panes."""
        if not (self.story and self.is_quoted) or self.story.finding.model in self.story.pair:
            return ()
        finding = self.story.finding
        return (Pin(finding.model, str(self.story.number), cards.colour(finding)),)

    def stored(self, entry: Entry) -> Markup:
        """Draw the replies that this checkpoint gave in its run's review, if the story has any."""
        if not (self.story and self.is_quoted):
            return Markup()
        replies = self.story.replies_of(entry.id)
        return show.stored(entry, replies, self.story.finding, cards) if replies else Markup()

    def headline(self, has_findings_tab: bool, instead: str) -> Markup:
        """Draw the headline. `instead` names the run that can be tried with no download, if there is one."""
        return show.headline(self, cards, has_findings_tab, instead)
