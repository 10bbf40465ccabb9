"""Whether a device's arithmetic explains a result that the reference engine does not give, and at which instruction."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hlotool.interp.base.results import Outcome
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.errors import Diagnostic, HloError, Note
from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.origin import origin
from hlotool.passes.placing.placement import place
from hlotool.passes.simplify.arithmetic import ARITHMETICS, contracted_product
from hlotool.passes.transform.library import expand_library_calls

Test = Callable[[list[Outcome]], bool]


class Explanation(NamedTuple):
    """The pass of `opt` that reproduces a result, and the first instruction at which it makes a difference."""

    name: str
    instruction: Inst
    user_line: str | None
    job: Job  # that computes so

    @property
    def diagnostic(self) -> Diagnostic:
        inst, product = self.instruction, contracted_product(self.instruction)
        place = f"%{product.name} and %{inst.name}" if product else f"%{inst.name} ({inst.opcode})"
        notes = [f"it comes from {self.user_line}"] if self.user_line else []
        notes.append(f"`hlotool opt --passes {self.name}` writes a module that computes so")
        message = f"{ARITHMETICS[self.name].what} at {place} explains this"
        return Diagnostic(message, inst.span, "device-arithmetic", notes=tuple(map(Note, notes)))

    def to_json(self) -> dict[str, Any]:
        return {"pass": self.name, "instruction": self.instruction.name, "user_line": self.user_line}


def explain(job: Job, reproduces: Test, has_moved: Test) -> Explanation | None:
    """Try each arithmetic for one whose results pass `reproduces`.

    It is then applied to ever fewer instructions, from the first on, for as long as the results pass `has_moved`.
    """
    for name, module, sites in _candidates(job):

        def run(
            count: int, name: str = name, module: Module = module, sites: list[Inst] = sites
        ) -> tuple[Job, list[Outcome]]:
            changed = _with_module(job, ARITHMETICS[name].apply(module, set(sites[:count])))
            return changed, changed.run(Program(changed.placement, "numpy"))

        try:
            changed, outcomes = run(len(sites))
            if not reproduces(outcomes):
                continue
            site = sites[bisect_left(range(1, len(sites)), True, key=lambda count: has_moved(run(count)[1]))]
        except HloError:  # such as a loop that no longer ends
            continue
        return Explanation(name, site, origin(module, site).user_line, changed)
    return None


def _candidates(job: Job) -> Iterator[tuple[str, Module, list[Inst]]]:
    placement = job.placement
    module = expand_library_calls(placement.source) if placement.regions else placement.module
    for name, arithmetic in ARITHMETICS.items():
        if sites := arithmetic.sites(module):
            yield name, module, sites


def _with_module(job: Job, module: Module) -> Job:
    grid = job.placement.grid
    return job._replace(placement=place(module) if grid.size == 1 else place(module, *grid))
