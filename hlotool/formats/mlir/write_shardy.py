"""Writing the `sdy` dialect: meshes, shardings, constraints and manual regions."""

from hlotool.formats.mlir import shardy
from hlotool.formats.mlir.block import Block, Node, Partitioning, annotations, result_shapes, tree
from hlotool.formats.mlir.stated import (
    CONSTRAINT,
    GROUP,
    JOIN,
    RESULT,
    SPLIT,
    ManualRegion,
    StatedShardings,
    target_of,
)
from hlotool.formats.mlir.tokens import write_name, write_string
from hlotool.ir.common import Common
from hlotool.ir.graph import Inst, Module

# The frontend attributes that the dialect says in its own way.
_SPELLED_OUT = frozenset(
    f"xla.sdy.{key}" for key in ("sharding", "in_shardings", "out_shardings", "manual_axes", "sharding_group_id")
)


class Shardy(Partitioning):
    """A region's op takes and gives global values, so the instructions on its borders only hand values on."""

    def __init__(self, module: Module) -> None:
        self._module, self._stated = module, StatedShardings(module)
        self._regions = {inst: region for inst in module.instructions() if (region := self._stated.region(inst))}
        self._borders: set[Inst] = set()
        for split, join, *_ in self._regions.values():
            self._borders.update(filter(None, (split, join)))
            for operand in split.operands if split else ():
                # Since JAX 0.11 this is where a region's input sharding is, not a constraint of the user's.
                if target_of(operand) == CONSTRAINT and operand.attrs.custom_call_has_side_effect:
                    self._borders.add(operand)
        for inst in module.instructions():  # so that all meshes are known before one is needed
            if inst.common.sharding:
                self._stated.of(inst)

    def declarations(self) -> list[str]:
        meshes = self._stated.meshes
        return [f"  sdy.mesh @{write_name(name)} = {shardy.write_mesh(mesh)}" for name, mesh in meshes.items()]

    def of_op(self, inst: Inst) -> dict[str, str]:
        shardings = self._stated.of(inst)
        known = list(filter(None, shardings))
        if not known or len(known) < len(shardings) or len(known) != len(result_shapes(inst.shape)):
            return _others(inst)
        return _others(inst) | {"sdy.sharding": shardy.per_value(known)}

    def of_parameter(self, inst: Inst) -> dict[str, str]:
        sharding = None if inst.shape.is_tuple else self._stated.of(inst)[0]
        if not sharding and inst.shape.is_array and inst.common.sharding and inst.common.sharding.kind == "replicated":
            sharding = self._stated.whole_on_each(inst.shape)
        return _others(inst) | _of_value(sharding) if sharding else annotations(inst.common)

    def of_results(self, root: Inst) -> list[dict[str, str]]:
        shapes = result_shapes(root.shape)
        if root is not self._module.entry.root or any(each.is_tuple for each in shapes):
            return [{} for _ in shapes]
        return list(map(_of_value, self._stated.of_results()))

    def translate(self, block: Block, inst: Inst, nodes: list[Node]) -> Node | None:
        target = target_of(inst)
        if inst in self._regions:
            return _manual_computation(block, inst, self._regions[inst], nodes)
        if inst in self._borders or (target == RESULT and len(nodes) == 1):
            return nodes if inst.shape.is_tuple else nodes[0]
        if target in (SPLIT, JOIN):
            block.refuse("this border of a manual region has no call of a body beside it; the region was inlined")
        if target == GROUP:
            number = dict(inst.common.frontend_attributes).get("xla.sdy.sharding_group_id", "")
            if not number.partition(" ")[0].isdecimal():
                block.refuse("a sharding group needs the frontend attribute xla.sdy.sharding_group_id")
            block.emit("sdy.sharding_group", list(map(block.whole, nodes)), [], {"group_id": int(number.split()[0])})
            return [] if inst.shape.is_tuple else nodes[0]
        if target == CONSTRAINT and len(nodes) == 1 and inst.shape.is_array and (own := self._stated.of(inst)[0]):
            block.extras = _others(inst)
            attributes = {"sharding": f"#sdy.sharding{own.text}"}
            operand = block.whole(block.fit(nodes[0], inst.shape))
            return block.emit("sdy.sharding_constraint", [operand], [inst.shape], attributes, is_main=True)[0]
        return None


def _others(inst: Inst) -> dict[str, str]:
    """An instruction's annotations, without what Shardy's attributes say."""
    kept = tuple(pair for pair in inst.common.frontend_attributes if pair[0] not in _SPELLED_OUT)
    sharding = inst.common.sharding
    is_said = len(kept) < len(inst.common.frontend_attributes) or RESULT in map(target_of, inst.operands)
    # One such sharding makes XLA fall back to GSPMD, so it is written only where nothing else says the same.
    is_gspmd = sharding is not None and sharding.kind == "tiled" and not is_said
    return annotations(Common(frontend_attributes=kept, sharding=sharding if is_gspmd else None))


def _of_value(sharding: shardy.TensorSharding | None) -> dict[str, str]:
    return {"sdy.sharding": f"#sdy.sharding{sharding.text}"} if sharding else {}


def _manual_computation(block: Block, call: Inst, region: ManualRegion, nodes: list[Node]) -> Node:
    body, results = call.attrs.to_apply, list(region.join.shape.leaves()) if region.join else []
    text = block.region(
        body.signature.parameters,
        lambda inner, arguments: inner.leaves(inner.run(body, arguments))[: len(results)],
        "sdy.return",
    )
    attributes = {
        "in_shardings": shardy.per_value(region.inputs),
        "out_shardings": shardy.per_value(region.outputs),
        "manual_axes": "#sdy<manual_axes{" + ", ".join(map(write_string, region.axes)) + "}>",
    }
    block.inst, block.extras = call, {}
    made = block.emit("sdy.manual_computation", list(map(block.whole, nodes)), results, attributes, [text], True)
    return tree(call.shape, iter(made)) if made else []
