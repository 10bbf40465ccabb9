"""`hlotool.bisect`: the first pass of a dump that changes the result.

Every stage is run, in order. Halving would be quicker, but a later pass may hide or undo an earlier one's fault.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from hlotool.formats.dump import Choice, Dump, History, Stage
from hlotool.formats.elided import KnownConstants, with_constants
from hlotool.formats.files import read_bytes
from hlotool.interp.base.system import check_memory
from hlotool.interp.debug.comparison import Baseline, same_inputs
from hlotool.interp.debug.report import Comparison
from hlotool.interp.debug.verdict import Bisection, Culprit, Skipped
from hlotool.interp.reference.placeholders import fill_elided as with_random_constants
from hlotool.interp.runtime.inputs import device_arguments, infeeds
from hlotool.interp.runtime.job import Job, make_job
from hlotool.interp.runtime.program import check_supported
from hlotool.interp.runtime.snapshots import recorded_arguments, recorded_result
from hlotool.ir.errors import Diagnostic, HloError, InputError, UnsupportedError
from hlotool.ir.graph import Module
from hlotool.ir.shape import compatible
from hlotool.ir.values import Sharding
from hlotool.passes.diff import diff
from hlotool.passes.placing.placement import Placement, place
from hlotool.passes.verify import UNKNOWN_RULES, verify


class _Settings(NamedTuple):
    arguments: Sequence[Any] | None
    inputs: Sequence[str]
    fill: str | None
    cast: bool
    infeed: Sequence[str]
    fill_elided: bool
    replicas: int | None
    partitions: int | None
    backend: str
    rtol: float | None
    atol: float | None
    seed: int
    timeout: float | None
    tell: Callable[[str], Any]


def bisect(
    folder: str | os.PathLike[str],
    arguments: Sequence[Any] | None = None,
    *,
    module: Choice = None,
    inputs: Sequence[str] = (),
    fill: str | None = None,
    cast: bool = False,
    infeed: Sequence[str] = (),
    fill_elided: bool = False,
    replicas: int | None = None,
    partitions: int | None = None,
    backend: str = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    timeout: float | None = None,
    tell: Callable[[str], Any] = lambda line: None,
) -> Bisection:
    """Run the stages of a dump on the same inputs, and name the first pass that changes the result.

    The inputs are `arguments`, as for `compare`; or `inputs` and `fill`, as for `make_arguments`; or else a snapshot's;
    or else random. Without `module`, every module that takes them is tried, the largest first. `tell` gets a line for
    each module, and for each stage that is passed over.
    """
    settings = _Settings(
        arguments, inputs, fill, cast, infeed, fill_elided, replicas, partitions, backend, rtol, atol, seed, timeout,
        tell,
    )  # fmt: skip
    report, problems = Bisection([], 0, []), []
    for history in _histories(Dump(folder), module):
        search = _Search(history, settings)
        try:
            found = search.run()
        except HloError as error:
            problems.append(error)
            search.skip(history.stages[0], error)
            report.skipped.extend(search.skipped)
            continue
        report = found._replace(
            modules=report.modules + found.modules,
            stages=report.stages + found.stages,
            skipped=report.skipped + found.skipped,
            unchecked=[*report.unchecked, *found.unchecked],
            is_placed=report.is_placed and found.is_placed,
        )
        if not report.agrees:
            break
    if not report.modules:
        raise problems[0]
    return report


def _histories(dump: Dump, choice: Choice) -> list[History]:
    """Of the modules that were dumped more than once, or of the chosen one. The largest is first."""
    if not dump.is_folder:
        raise InputError(f"there is no folder {dump.path}")
    chosen = [each for each in dump.histories if len(each.stages) > 1]
    if choice is not None:
        named = [each for each in chosen if choice in each.stages[0].name.spellings]
        chosen = named or [each for each in chosen if each.module == dump.stage(choice).name.module]
    if not chosen:
        flags = "XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text --xla_dump_hlo_pass_re=.*'"
        raise InputError(f"{dump.path} holds no module at two or more stages; XLA writes them under {flags}")
    return sorted(chosen, key=lambda each: -os.path.getsize(each.stages[0].path))


class _Search:
    """Through the stages of one module."""

    def __init__(self, history: History, settings: _Settings) -> None:
        self._history, self._settings = history, settings
        self.skipped: list[Skipped] = []
        self._constants = KnownConstants()
        self._snapshot: str | None = None
        self._recorded: Comparison | None = None
        self._partitions = settings.partitions
        self._partitioned: Job | None = None  # the first such stage, whose shardings cut the inputs for all
        self._unplaced: Baseline | None = None  # that stage, if no file says which partition holds what

    def skip(self, stage: Stage, error: HloError) -> None:
        self.skipped.append(Skipped(stage.path, error.diagnostics[0].message))
        self._settings.tell(f"passing over {stage.path}: {self.skipped[-1].reason}")

    def run(self) -> Bisection:
        stages = self._history.stages
        self._learn_constants()
        good, placement = self._first_placed()
        baseline = self._first_baseline(placement, stages[good])
        good_job, good_text, agreeing = baseline.job, read_bytes(stages[good].path), 1
        origin = f"the arguments in {self._snapshot}" if self._snapshot else "the same inputs"
        self._settings.tell(f"running {len(stages):,} stages of {self._history.module} on {origin}")
        for index in range(good + 1, len(stages)):
            stage, text = stages[index], read_bytes(stages[index].path)
            if text != good_text or b"{...}" in text:
                job, outcome = self._try(stage, baseline)
                if job is None:
                    continue
                if isinstance(outcome, Comparison) and outcome.agrees and outcome.unplaced:
                    # Nothing says where the parts belong, but no pass may move them.
                    self._unplaced = self._unplaced or self._baseline(job, stage)
                    outcome = self._unplaced.compare(job, _title(stage), search=False)
                if not isinstance(outcome, Comparison) or not outcome.agrees:
                    culprit = self._culprit(good, good_job, index, job, outcome, baseline)
                    found = Bisection([self._history.module], agreeing, self.skipped, self._snapshot, culprit)
                    return found._replace(is_placed=not self._unplaced)
                if job.placement.grid != baseline.job.placement.grid:
                    self._partitioned, self._partitions = self._partitioned or job, job.placement.grid.partitions
                good_job = job
            good, good_text, agreeing = index, text, agreeing + 1
        if agreeing == 1:
            raise UnsupportedError(f"only one stage of {self._history.module} can be run")
        unseen = stages[good + 1 :]
        recorded = None if unseen else self._recorded
        found = Bisection([self._history.module], agreeing, self.skipped, self._snapshot, None, recorded)
        return found._replace(unchecked=[each.path for each in unseen[-1:]], is_placed=not self._unplaced)

    def _first_placed(self) -> tuple[int, Placement]:
        problems = []
        for index, stage in enumerate(self._history.stages):
            try:
                module = self._load(stage, may_fill=self._settings.fill_elided)
                placement = place(module, self._settings.replicas, self._partitions)
                check_supported(placement)
            except HloError as error:
                problems.append(error)
                continue
            for earlier, problem in zip(self._history.stages, problems, strict=False):
                self.skip(earlier, problem)
            return index, placement
        raise problems[0]

    def _first_baseline(self, placement: Placement, stage: Stage) -> Baseline:
        """Of several snapshots, the first whose result is wrong is the one to explain."""
        settings, first = self._settings, None
        is_chosen = settings.arguments is not None or settings.inputs or settings.fill
        for path in [] if is_chosen else self._history.snapshots:
            snapshot = Stage.of_file(path).contents().snapshot
            if snapshot is None:
                continue
            try:
                arguments = recorded_arguments(snapshot, placement.module)
            except InputError as error:
                settings.tell(f"not using {path}: {error.diagnostics[0].message}")
                break
            baseline, result = self._baseline(self._job(placement, arguments), stage), recorded_result(snapshot)
            first = first or (path, baseline)
            if not result or placement.grid.size > 1:
                break
            if not (comparison := baseline.compare_results(list(result.values()))).agrees:
                first, self._recorded = (path, baseline), comparison._replace(reference="the snapshot")
                break
        if first:
            self._snapshot, baseline = first
            return baseline
        return self._baseline(self._job(placement, settings.arguments), stage)

    def _job(self, placement: Placement, arguments: Sequence[Any] | None) -> Job:
        settings, devices = self._settings, range(placement.grid.size)
        if arguments is None:
            check_memory(placement.module, len(devices), "numpy", arguments=True)
            made = device_arguments(
                placement.module,
                placement.grid,
                devices,
                settings.inputs,
                settings.fill or "random",
                settings.seed,
                settings.cast,
            )
            arguments = made if len(made) > 1 else made[0]
        infeed = infeeds(placement, devices, settings.infeed, settings.cast)
        return make_job(placement, arguments, seed=settings.seed, timeout=settings.timeout, infeed=infeed)

    def _baseline(self, job: Job, stage: Stage) -> Baseline:
        return Baseline(job, _title(stage), self._settings.backend, self._settings.rtol, self._settings.atol)

    def _try(self, stage: Stage, baseline: Baseline) -> tuple[Job | None, Comparison | Sequence[Diagnostic]]:
        """A stage's job, and how it fared. One that cannot be run has none, unless it deadlocks or is invalid."""
        job = module = None
        try:
            module = self._load(stage)
            guessed = self._constants.guesses(module)
            module = with_constants(module, lambda inst: guessed.get(inst.name))
            placement = self._place(self._with_output_sharding(module), baseline.job.placement)
            job = same_inputs(self._partitioned or baseline.job, placement, ("the first stage", "this one"))
            comparison = baseline.compare(job, _title(stage), search=False)
            if guessed and not comparison.agrees:
                raise UnsupportedError(f"it differs, but the values of %{min(guessed)} are left out, and were guessed")
            self._constants.learn(module)  # the result bears the guesses out
            return job, comparison
        except HloError as error:
            if job and error.diagnostics[0].rule == "deadlock":
                return job, error.diagnostics
            if module and not job and type(error) is HloError and (faults := _faults_of(module)):
                return baseline.job._replace(placement=baseline.job.placement._replace(source=module)), faults
            self.skip(stage, error)
            return None, ()

    def _place(self, module: Module, first: Placement) -> Placement:
        """A partitioned module without collectives shows only in its smaller parameters or results."""
        partitions = self._partitions
        ours, theirs = module.entry.signature, first.source.entry.signature
        is_same = all(map(compatible, (*ours.parameters, ours.result), (*theirs.parameters, theirs.result)))
        if not partitions and not is_same and module.header.num_partitions > 1:
            partitions = module.header.num_partitions
        return place(module, self._settings.replicas, partitions)

    def _with_output_sharding(self, module: Module) -> Module:
        """Only a proto says which partition holds what, and mostly only the last stage has one."""
        if module.header.output_sharding or not self._output_sharding:
            return module
        module = module.clone()
        module.header = module.header.replace(output_sharding=self._output_sharding)
        return module

    @cached_property
    def _output_sharding(self) -> Sharding | None:
        with suppress(HloError):
            return self._history.stages[-1].contents().module.header.output_sharding
        return None

    def _load(self, stage: Stage, may_fill: bool = False) -> Module:
        module = with_constants(stage.contents().module, self._constants.by_name)
        if may_fill:
            module = with_random_constants(module, self._settings.seed)
            self._constants.learn(module)
        return module

    def _learn_constants(self) -> None:
        """From the files that hold them in full: a snapshot, and the StableHLO that the first stage was made from."""
        history = self._history
        with suppress(HloError):  # a stage that still lacks a constant says so
            if history.snapshots:
                self._constants.learn(Stage.of_file(history.snapshots[0]).module())
            for source in history.sources:
                self._constants.learn_by_shape(history.stages[0].contents().module, source.module())

    def _culprit(
        self, good: int, good_job: Job, bad: int, job: Job, outcome: Comparison | Sequence[Diagnostic], first: Baseline
    ) -> Culprit:
        stages, comparison = self._history.stages, None
        good_job = self._try(stages[good], first)[0] or good_job  # which may be an earlier file with the same text
        if isinstance(outcome, Comparison):
            # Neighbouring stages share most of their names, so far more instructions can be matched.
            near = self._baseline(good_job, stages[good]).compare(job, _title(stages[bad]))
            comparison = first.search(outcome, job) if near.agrees else near
        changes = diff(good_job.placement.source, job.placement.source)
        name, unseen = self._history.pass_of(bad), stages[good + 1 : bad]
        failure = () if isinstance(outcome, Comparison) else outcome
        return Culprit(name, stages[bad], stages[good], unseen, comparison, failure, changes)


def _faults_of(module: Module) -> list[Diagnostic]:
    """Those that the verifier finds, without what hlotool only does not know."""
    return [each for each in verify(module) if each.severity == "error" and each.rule not in UNKNOWN_RULES]


def _title(stage: Stage) -> str:
    return f"stage {stage.name.stage.partition('.')[0]}"
