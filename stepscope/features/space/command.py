"""`stepscope space`: a registry or a run, as a folder that is a Hugging Face Space."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from stepscope.catalog import Registry, load_registry
from stepscope.features.evaluate import run_suite
from stepscope.features.findings import dump_review, is_on_this_disk, review_to_publish, saved_to_publish
from stepscope.features.report import build_report
from stepscope.interface import flags
from stepscope.interface.terminal import plain
from stepscope.service import Service, Settings, privacy
from stepscope.service.batch import BATCH
from stepscope.suites import suite_of
from stepscope.units import show_bytes


def _tell(lines: Iterable[str]) -> None:
    for line in lines:
        print(plain(line), file=sys.stderr)


def _findings(service: Service, offered: Registry, review: bool) -> dict[str, str]:
    """Each local run's review as a file's text. A run that lies on the Hub is reviewed when a visitor asks."""
    files = {}
    for run in filter(is_on_this_disk, offered.runs):
        entries = [privacy.published(service.entry(entry.id)) for entry in run.checkpoints]
        found = review_to_publish(service, entries) if review else saved_to_publish(service, entries)
        if found:
            files[run.id] = dump_review(service, entries, found, suite_of(entries[-1]))
    return files


def _offered(
    service: Service, sources: Sequence[str], title: str | None, description: str | None
) -> tuple[Registry, str]:
    """The registry that the Space is to have, and the Space's title."""
    from stepscope.features.space import selection

    if sources:
        offered = selection.of_sources(service, sources)
    else:
        offered = selection.of_registry(service, load_registry(service.settings.registry_path()))
    usual_title = offered.runs[0].label if len(offered.runs) == 1 else "Stepscope"
    title = title or offered.title
    if sources and not title:
        title = usual_title
    offered = offered.model_copy(update={"title": title, "description": description or offered.description})
    return offered, " ".join((title or usual_title).split())


def _write_app(
    service: Service, draft: Path, out: Path | None, offered: Registry, title: str, *, review: bool, gpu: bool
) -> None:
    """Write the app into the draft, and tell the owner what was left out and what others can read."""
    from stepscope.features.space import folder, selection
    from stepscope.features.space.copy_files import FileCopier

    advice = selection.advice(offered)
    private = privacy.private_files([*service.entries, *service.catalog.stated_entries])
    copier = FileCopier(draft, _findings(service, offered, review), private, link=out is None)
    folder.write_app(draft, copier.registry(offered), title, gpu)
    if out and any(source.resolve().is_relative_to(out) for source in copier.sources):
        raise UserError(f"{out} holds files that would be published. Write the Space outside the run.")
    run_ids = {run.id for run in offered.runs}
    entries = [entry for run in offered.runs for entry in run.checkpoints]
    entries += [entry for entry in service.entries if entry.run in run_ids]  # those found on the Hub
    if gpu:
        _tell(["Its requirements name the CUDA builds of torch and llama.cpp, so the models run on its GPU."])
    _tell(advice)
    _tell(privacy.suite_notices(entries))
    _tell(folder.suites_left_out())
    _tell(copier.notes())
    _tell(privacy.system_prompt_notices(entries))


def _deliver(
    draft: Path, out: Path | None, push: str | None, *, public: bool, static: bool, hardware: str | None
) -> None:
    """List what the draft holds, upload it, and move it to its folder."""
    from stepscope.features.space import folder, out_folder, publishing

    size = show_bytes(sum(path.stat().st_size for path in draft.rglob("*") if path.is_file()))
    print(plain("\n  ".join(["The Space holds:", *folder.contents(draft)])))
    try:
        if push:
            address, notes = publishing.push(draft, push, public=public, static=static, hardware=hardware)
            _tell(notes)
            print(f"Uploaded {size} to the {'public' if public else 'private'} Space at {address}")
    finally:  # a failed upload does not cost the folder
        if out:
            _tell(out_folder.move_into(draft, out))
            print(plain(f"Wrote {size} to {out}"))
    if not push:
        print("Nothing was uploaded. --push OWNER/NAME does that.")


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
        str | None,
        typer.Option(help="Of a new Space, such as t4-small. Default: cpu-basic, or if unpaid zero-a10g."),
    ] = None,
    prompt: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="An example to offer. May be repeated.")
    ] = None,
    review: flags.ToReview = True,
) -> None:
    """Write a Hugging Face Space, or upload one."""
    # These bring in the Hub's client, which no other command should wait for.
    from stepscope.features.space import folder, out_folder, publishing

    if not (out or push):
        raise UserError("Say where the Space goes: --out DIR writes it, and --push owner/name uploads it.")
    if hardware and static:
        raise UserError("--hardware is for an app, and a report needs no server. Leave it out.")
    if prompt:
        settings = replace(settings, options={**settings.options, "examples": prompt})
    named = list(sources or ())
    if len(named) == 1 and named[0].lower().endswith((".yaml", ".yml")):
        settings = replace(settings, registry=Path(named.pop()))
    if push:
        publishing.check(push)
    if out:
        out = out.resolve()
        out_folder.earlier_in(out)
    settings = replace(settings, sources=tuple(named), slots=BATCH)
    with Service(settings) as service, folder.drafting(out) as draft:
        run_suite.check(map(privacy.published, service.entries))
        offered, heading = _offered(service, named, title, description)
        _tell(service.problems)
        if static:
            page = build_report(service, named, prompt or (), review=review)
            folder.write_static(draft, offered, heading, page)
        else:
            gpu = publishing.has_own_gpu(publishing.hardware_of(push, hardware) if push else hardware)
            _write_app(service, draft, out, offered, heading, review=review, gpu=gpu)
        _deliver(draft, out, push, public=public, static=static, hardware=hardware)


COMMANDS = {"space": space}
