"""Running a policy over a module."""

from collections.abc import Sequence
from typing import NamedTuple

from hlotool.ir.collector import collector_paused
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Computation, Inst, Module, Names
from hlotool.ir.rewriter import Rewriter
from hlotool.passes.analysis.calls import is_async_wrapper, kernel_callees_of, reached
from hlotool.passes.analysis.gpus import gpu_named
from hlotool.passes.fusion.aliasing import held_in_place, result_aliases
from hlotool.passes.fusion.build import FusedKernel, FusedModuleBuilder
from hlotool.passes.fusion.classic import Classic
from hlotool.passes.fusion.groups import Graph, Group
from hlotool.passes.fusion.priority import Priority
from hlotool.passes.fusion.profile import Profiler
from hlotool.passes.fusion.reasons import Reason
from hlotool.passes.simplify import rules
from hlotool.passes.simplify.sweep import sweep
from hlotool.passes.transform.inline import Inliner
from hlotool.passes.verify import verified_for_passes

POLICIES = ("classic", "priority")
PASSES = ("inline", "simplify", "diamonds", "priority", "multi-output")  # of the priority policy, in their order


class FusedComputation(NamedTuple):
    graph: Graph
    policy: Classic | Priority
    kernels: dict[Group, FusedKernel]


class Outcome(NamedTuple):
    """The fused module, and all that explanations are later made from."""

    policy: str
    before: Module
    after: Module
    computations: list[FusedComputation]
    written_names: dict[Inst, str]  # of inlined instructions that had to be renamed


def run_policy(module: Module, policy: str, gpu: str, passes: Sequence[str] | None) -> Outcome:
    if policy not in POLICIES:
        raise InputError(f"there is no policy {policy!r}; choose {' or '.join(POLICIES)}")
    gpu_named(gpu)
    if passes is not None:
        _check_passes(passes, policy)
    with collector_paused():
        module = verified_for_passes(module)
        if passes is None and policy == "priority":
            passes = ("inline", "priority", "multi-output") if is_optimised(module) else PASSES
        return run_unchecked(module, policy, gpu, passes or ())


def _check_passes(passes: Sequence[str], policy: str) -> None:
    if policy != "priority":
        raise InputError("only the priority policy has passes to choose from")
    if isinstance(passes, str) or any(name not in PASSES for name in passes):
        wrong = passes if isinstance(passes, str) else next(name for name in passes if name not in PASSES)
        raise InputError(f"expected a list of passes from {', '.join(PASSES)}, but got {wrong!r}")
    if list(passes) != [name for name in PASSES if name in passes]:
        raise InputError(f"each pass runs at most once, and in this order: {', '.join(PASSES)}")


def run_unchecked(module: Module, policy: str, gpu: str, passes: Sequence[str]) -> Outcome:
    """For a module that is verified, or that is only to be measured."""
    names, profiler = Names.of(module), Profiler(module)
    closed = _closed_computations(module)
    inliner = Inliner(module, profiler.effects, names) if policy == "priority" else None
    if inliner:
        bodies = _flat_kernel_computations(module, inliner, closed, "inline" in passes)
    else:
        bodies = {each: each for each in module.computations if each not in closed}
    builder = FusedModuleBuilder(module, names, merges=policy == "priority")
    aliases = result_aliases(module) if module.header.is_scheduled else {}
    fused: list[FusedComputation] = []
    for computation in module.computations:
        if computation not in bodies:
            builder.keep(computation)
            continue
        body = bodies[computation]
        if "simplify" in passes:
            body = _simplified(body.clone() if body is computation else body)
        graph = Graph(body, profiler, computation is module.entry, module.header.is_scheduled)
        if graph.is_scheduled:
            graph.pin(held_in_place(graph.computation, aliases.get(computation, ())), Reason.SCHEDULED_ALIASING)
        decider = Priority(graph, gpu_named(gpu), passes) if inliner else Classic(graph)
        # Most reducers have no edge but from their parameters.
        if inliner or any(inst.users and inst.op.name != "parameter" for inst in graph.owner):
            decider.run()
        fused.append(FusedComputation(graph, decider, builder.rebuild(computation, graph)))
    return Outcome(policy, module, builder.finish(), fused, inliner.written_names if inliner else {})


def _closed_computations(module: Module) -> set[Computation]:
    """Fused computations, and those that wrap one instruction to make it async."""
    return {inst.attrs.calls for inst in module.instructions() if inst.op.name == "fusion" or is_async_wrapper(inst)}


def is_optimised(module: Module) -> bool:
    """Whether XLA has already simplified a module, and looked for its diamonds."""
    return module.header.is_scheduled or any(
        inst.op.name in ("fusion", "bitcast")
        or (inst.op.name == "custom-call" and inst.attrs.custom_call_target.startswith(("__cublas", "__cudnn")))
        for inst in module.instructions()
    )


def _simplified(body: Computation) -> Computation:
    """Edits it by the few rewrites of XLA's earlier passes that decide which kernels there are."""
    edit = Rewriter(Module(body.name, [body], body), checked=False, in_place=True)
    is_static = not any(inst.is_dynamic for inst in body.instructions)
    sweep(edit, [body], [*([rules.views(edit)] if is_static else []), rules.common_subexpressions(edit)])
    return edit.finish().entry


def _flat_kernel_computations(
    module: Module, inliner: Inliner, closed: set[Computation], inlines: bool
) -> dict[Computation, Computation]:
    """Only what still runs as kernels after inlining: reducers are part of the kernel that calls them."""
    bodies: dict[Computation, Computation] = {}
    for computation in reached(module, lambda each: kernel_callees_of(bodies.get(each, each))):
        if computation not in closed:
            bodies[computation] = inliner.flatten(computation) if inlines else computation
    return bodies
