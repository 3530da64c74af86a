"""`stepscope space`: a registry or a run, as a folder that is a Hugging Face Space."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from stepscope.catalog import Registry, load_registry
from stepscope.features.evaluate import run_suite
from stepscope.features.findings import saved
from stepscope.features.findings.attended import to_publish
from stepscope.features.findings.reviewer import is_on_this_disk
from stepscope.features.timeline.command import build_report
from stepscope.interface import flags
from stepscope.interface.terminal import plain
from stepscope.service import Service, Settings
from stepscope.service.batch import BATCH
from stepscope.units import show_bytes


def _say(line: str) -> None:
    print(plain(line), file=sys.stderr)


def _findings(service: Service, offered: Registry, review: bool) -> dict[str, str]:
    """By run, as files. A run that lies on the Hub is reviewed there, when a visitor asks."""
    files = {}
    for run in (run for run in offered.runs if is_on_this_disk(run)):
        entries = [service.entry(entry.id) for entry in run.checkpoints]
        if found := to_publish(service, entries) if review else saved.load(service, entries):
            files[run.id] = saved.dump(service, entries, found)
    return files


@flags.with_settings("precision", "option", "registry", *flags.OF_THE_RUN)
def space(
    settings: Settings,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...", help="Runs, checkpoints or a registry file. Default: the registry."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the Space to this folder.")] = None,
    push: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Upload it to the Hub.")] = None,
    public: Annotated[
        bool, typer.Option("--public/--private", help="Who may open the pushed Space.")
    ] = False,
    static: Annotated[
        bool, typer.Option("--static", help="Publish the report, which needs no server.")
    ] = False,
    title: Annotated[str | None, typer.Option(help="Default: the registry's, or the run's label.")] = None,
    description: Annotated[str | None, typer.Option(help="Shown under the title.")] = None,
    hardware: Annotated[
        str | None, typer.Option(help="Of a new Space. Default: cpu-basic, or with no paid plan zero-a10g.")
    ] = None,
    prompt: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="An example to offer. May be repeated.")
    ] = None,
    review: flags.ToReview = True,
) -> None:
    """Write a Hugging Face Space, or upload one."""
    from stepscope.features.space import folder, publishing, selection  # only this command needs them

    if not (out or push):
        raise UserError("Say where the Space goes: --out DIR writes it, and --push owner/name uploads it.")
    if hardware and (static or not push):
        raise UserError("--hardware is for an app that is pushed. Leave it out.")
    if prompt:
        settings = replace(settings, options={**settings.options, "examples": prompt})
    named = list(sources or ())
    if len(named) == 1 and named[0].lower().endswith((".yaml", ".yml")):
        settings = replace(settings, registry=Path(named.pop()))
    if push:
        publishing.check(push)
    if out:
        publishing.earlier_in(out := out.resolve())
    settings = replace(settings, sources=tuple(named), slots=BATCH)
    with Service(settings) as service, folder.drafting(out) as draft:
        run_suite.check(entry for entry in service.entries if entry.publish_suite)
        stated = load_registry(settings.registry_path())
        offered = selection.of_sources(service, named) if named else selection.of_registry(service, stated)
        only = offered.runs[0].label if len(offered.runs) == 1 else "Stepscope"
        own_title = title or offered.title or (only if named else None)
        offered = offered.model_copy(
            update={"title": own_title, "description": description or offered.description}
        )
        heading, notes = " ".join((offered.title or only).split()), service.problems
        if static:
            folder.write_static(
                draft, offered, heading, build_report(service, named, prompt or (), review=review)
            )
        else:
            notes += selection.advice(offered)
            copier = folder.write_app(
                draft, offered, heading, _findings(service, offered, review), link=out is None
            )
            if out and any(source.resolve().is_relative_to(out) for source in copier.sources):
                raise UserError(
                    f"{out} holds files that would be published. Write the Space outside the run."
                )
            notes += [
                f"The suite {name} stays here. To publish it, name it with --suite."
                for name in sorted(copier.withheld)
            ]
            if copier.bytes_left_out:
                notes.append(f"Left out {show_bytes(copier.bytes_left_out)} of optimizer state and settings.")
        size = show_bytes(sum(path.stat().st_size for path in draft.rglob("*") if path.is_file()))
        for note in notes:
            _say(note)
        print(plain("\n  ".join(["Published:", *folder.contents(draft)])))
        try:
            if push:
                address, kept = publishing.push(draft, push, public=public, static=static, hardware=hardware)
                for note in kept:
                    _say(note)
                print(f"Uploaded {size} to the {'public' if public else 'private'} Space at {address}")
        finally:  # a failed upload does not cost the folder
            if out:
                for note in publishing.move_into(draft, out):
                    _say(note)
                print(plain(f"Wrote {size} to {out}"))


COMMANDS = {"space": space}
