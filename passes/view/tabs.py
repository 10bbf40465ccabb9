"""Which modules and stages a page shows, in which order, and what each is called."""

import glob
import os
from collections.abc import Iterator
from typing import NamedTuple

from hlotool.formats.dump import Choice, Dump, History, Stage
from hlotool.formats.files import all_read, display_name
from hlotool.formats.placeholder import require_body
from hlotool.formats.stages import PIPELINE_START, by_stage, dump_name
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Module
from hlotool.passes.stats.compilation import compilation_at, compilations_in


class Tab(NamedTuple):
    """One module of a page or, in its place, the reason why it cannot be read. Tabs of one `group` are compared."""

    group: str
    name: str
    module: Module | HloError
    label: str = ""  # the pass that made it
    pipeline: str = ""
    source: Module | None = None  # the module that XLA was given, which knows the mesh
    profiled: tuple[Dump, Stage] | None = None  # where to ask for its measured time
    is_main: bool = False


def tabs_of(dump: Dump, choice: Choice) -> list[Tab]:
    """A module's name picks all of its stages, and a number or a name with a stage picks that one."""
    if choice is not None:
        picked = dump.stage(choice)
        if dump.is_folder and picked.name.stage and str(choice) in picked.name._replace(stage="").spellings:
            histories = [each for each in dump.histories if each.module == picked.name.module]
            return [tab for each in histories for tab in _of_history(dump, each, None)]
        found = compilation_at(dump, choice)
        group = picked.name.module if dump.is_folder else found.module.name
        return [Tab(group, picked.name.stage, found.module, source=found.source, profiled=_in(dump, found.stage))]
    if not dump.is_folder and not dump.recording:
        return _of_file(dump)
    main, histories = _main_stage(dump), dump.histories if dump.is_folder else []
    loose = [each for each in dump.stages if not (each.name.stage and histories)]
    tabs = [tab for each in histories for tab in _of_history(dump, each, main)]
    for each in loose:
        tab = Tab(each.name.module, each.own_name, _read(each), profiled=_in(dump, each), is_main=each is main)
        tabs.append(tab)
    if dump.recording and isinstance(error := tabs[-1].module, HloError) and len(tabs) == 1:
        raise error  # a profile without modules
    return tabs


def _in(dump: Dump, stage: Stage | None) -> tuple[Dump, Stage] | None:
    return (dump, stage) if stage and dump.recording else None


def _main_stage(dump: Dump) -> Stage | None:
    """The one that `stats` takes. A module that a folder has both dumped and in a profile is shown as dumped."""
    try:
        main = None if dump.is_export else compilation_at(dump).stage
    except HloError:  # then the page opens on the last, and says of each stage why it cannot be read
        return None
    return (dump.profiled.dumped_twin(main) or main) if main and dump.profiled else main


def _of_file(dump: Dump) -> list[Tab]:
    modules = all_read(each.read() for each in dump.stages)
    if len(modules) == 1:
        return [Tab(modules[0].name, "", modules[0], source=compilations_in(dump)[0].source)]
    title = os.path.basename(display_name(dump.path))
    return [Tab(title, f"graph {number}", each) for number, each in enumerate(modules)]


def _of_history(dump: Dump, history: History, main: Stage | None) -> Iterator[Tab]:
    group = history.module
    if len(dump.hosts) > 1:
        group += f" in {os.path.relpath(history.host, dump.path)}"
    # A snapshot holds values, and repeats a module that is there already.
    stages = [*history.sources, *history.stages] or [Stage.of_file(each) for each in history.snapshots[:1]]
    places = {stage.path: index for index, stage in enumerate(history.stages)}
    if emptied := _emptied(history):
        stages = [Stage(name, files) for name, files in by_stage([*emptied, *(each.path for each in stages)])]
    source = None
    for stage in stages:
        module, passes, label = _read(stage), stage.name.passes, stage.name.stage
        if passes.pipeline:
            is_known = passes.before and stage.path in places
            label = history.pass_of(places[stage.path]) if is_known else passes.after
            label = f"start of {passes.pipeline}" if label == PIPELINE_START else label
        is_main = main is not None and stage.path == main.path
        yield Tab(group, stage.name.stage, module, label, passes.pipeline, source, _in(dump, stage), is_main)
        if stage.name.stage == "before_optimizations" and isinstance(module, Module):
            source = module


def _emptied(history: History) -> list[str]:
    """The texts of stages that end before their first word, as on a full disk. A `Dump` passes over them."""
    known = {each.name for each in history.stages}
    paths = glob.glob(os.path.join(glob.escape(history.host), f"{glob.escape(history.module)}.*.txt"))
    named = (
        (path, dump_name(path)) for path in paths if os.path.isfile(path) and os.path.getsize(path) <= len("HloModule")
    )
    return [
        path
        for path, name in named
        if name not in known and (name.passes.pipeline or name.stage.endswith("_optimizations"))
    ]


def _read(stage: Stage) -> Module | HloError:
    """One damaged file must not hide the others."""
    try:
        module = stage.module()
        require_body(module)
    except HloError as error:
        return error
    return module
