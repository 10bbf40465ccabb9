"""The kernels of a program as PTX, on a machine that need have no GPU."""

from collections.abc import Iterator

from hlotool.interp.cuda.allreduce import batches, fold_graph
from hlotool.interp.cuda.partition import Place, partition
from hlotool.interp.cuda.plan import Call, plan_of
from hlotool.interp.cuda.ptx import ptx_of
from hlotool.interp.cuda.threads import BLOCK
from hlotool.interp.cuda.timing import shapes_text
from hlotool.interp.runtime.program import check_supported
from hlotool.ir.graph import Module
from hlotool.ir.groups import GroupMode
from hlotool.passes.placing.placement import Placement, place


def calls_of(placement: Placement) -> Iterator[Call]:
    """Every launch, in the order in which the module is written."""
    for step in partition(placement.module)[1].every_step():
        if step.piece and step.place is Place.GPU:
            yield from plan_of(step.piece).calls
        elif step.place is Place.ALL_REDUCE:
            inst = step.inst
            groups = GroupMode.of(inst.attrs).devices(inst.attrs.replica_groups.groups, *placement.grid)
            counts = sorted({count for group in groups for count in batches(len(group))})
            for operand in inst.operands:
                for count in counts:
                    yield from plan_of(fold_graph(inst, operand.shape.size, count)).calls
    for region in placement.regions:
        yield from calls_of(region.placement)


def ptx_files(placement: Placement) -> Iterator[tuple[str, str]]:
    """The name and text of a file for each distinct kernel. A comment at its top says how to launch it."""
    distinct = {call.launch.code: call.launch for call in calls_of(placement)}
    for number, (code, launch) in enumerate(distinct.items()):
        reads, writes = (shapes_text((node.type, node.dims) for node in each) for each in (launch.reads, launch.writes))
        header = f"// blocks: {launch.blocks}, threads: {BLOCK}\n// reads: {reads or 'nothing'}\n// writes: {writes}\n"
        yield f"{number:03}_{code.name}.ptx", header + ptx_of(code.ir)


def to_ptx(module: Module | Placement, replicas: int | None = None, partitions: int | None = None) -> dict[str, str]:
    """The PTX of each distinct kernel that the cuda backend would run, by a file name. It needs no GPU."""
    placement = place(module, replicas, partitions)
    check_supported(placement)
    return dict(ptx_files(placement))
