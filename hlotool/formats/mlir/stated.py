"""What an HLO module says in Shardy's terms, whichever way its version of JAX spelled that.

Until JAX 0.11, Shardy's own text is in frontend attributes, beside a sharding that only approximates it. Since then
the shardings themselves name their mesh.
"""

from typing import Any, NamedTuple

from hlotool.formats.mlir.attributes import parse_frontend_attribute
from hlotool.formats.mlir.shardy import TensorSharding, write_axes
from hlotool.formats.mlir.tokens import write_name
from hlotool.ir.errors import HloError, LimitError, Span
from hlotool.ir.graph import Inst, Module, Names
from hlotool.ir.groups import Mesh, MeshAxis
from hlotool.ir.shape import Shape
from hlotool.ir.values import DimSharding, Sharding

MESHES = "xla.sdy.meshes"
SPLIT, JOIN = "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"
RESULT, GROUP, CONSTRAINT = "xla.sdy.FuncResultSharding", "xla.sdy.ShardingGroup", "Sharding"


class ManualRegion(NamedTuple):
    """What is around the call of a `shard_map`'s body. It has a split if it has operands, and a join if results."""

    split: Inst | None
    join: Inst | None
    axes: list[str]
    inputs: list[TensorSharding]
    outputs: list[TensorSharding]


def target_of(inst: Inst) -> str:
    return inst.attrs.custom_call_target if inst.op.name == "custom-call" else ""


def uses_shardy(module: Module) -> bool:
    if MESHES in dict(module.header.frontend_attributes):
        return True
    shardings = filter(None, (inst.common.sharding for inst in module.instructions()))
    return any(leaf.mesh for each in shardings for leaf in each.elements or (each,))


class StatedShardings:
    """`meshes` has those that the header names, and those of the shardings that were asked for so far."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._parsed: dict[str, Any] = {}
        listed = dict(module.header.frontend_attributes).get(MESHES, "{}")
        found = self._parse(listed, dict, module.span)
        self.meshes: dict[str, Mesh] = {name: mesh for name, mesh in found.items() if isinstance(mesh, Mesh)}

    def mesh(self, sharding: TensorSharding, span: Span | None = None) -> Mesh:
        if isinstance(sharding.mesh, str) and sharding.mesh not in self.meshes:
            raise HloError(f"the header's {MESHES} lacks the mesh {sharding.mesh}", span, "manual-region")
        return self.meshes[sharding.mesh] if isinstance(sharding.mesh, str) else sharding.mesh

    def of(self, inst: Inst) -> list[TensorSharding | None]:
        """One for each leaf of the result; None where nothing is said, or nothing in Shardy's terms."""
        leaves, sharding = list(inst.shape.leaves()), inst.common.sharding
        if text := dict(inst.common.frontend_attributes).get("xla.sdy.sharding"):
            listed = self._listed(text, inst)
            if len(listed) == len(leaves):
                return [*listed]
        if sharding is None:
            return [None] * len(leaves)
        parts = sharding.elements if len(sharding.elements) == len(leaves) else [sharding] * len(leaves)
        return [self._converted(part, leaf) for part, leaf in zip(parts, leaves, strict=True)]

    def of_results(self) -> list[TensorSharding | None]:
        """One for each leaf of the entry's result."""
        root = self._module.entry.root
        makers = [
            maker
            for part in (root.operands if root.op.name == "tuple" else [root])
            for maker in [_behind_wrappers(part)] * len(list(part.shape.leaves()))
        ]
        pairs = zip(makers, self.of(root), strict=True)
        return [self.of(maker)[0] if target_of(maker) == RESULT else own for maker, own in pairs]

    def region(self, call: Inst) -> ManualRegion | None:
        """The manual region whose body an instruction calls, if it does."""
        if call.op.name != "call":
            return None
        sources = [each.operands[0] if each.op.name == "get-tuple-element" else each for each in call.operands]
        elements = [each for each in call.users if each.op.name == "get-tuple-element"]
        users = [user for each in (call, *elements) for user in each.users]
        split = next((each for each in sources if target_of(each) == SPLIT), None)
        join = next((each for each in users if target_of(each) == JOIN), None)
        if not (split or join or "manual_computation" in call.attrs.to_apply.name):
            return None
        holders = [each for each in (call, split, join) if each]
        said = {key: text for each in holders for key, text in each.common.frontend_attributes}
        if "xla.sdy.manual_axes" in said:
            axes = self._parse(said["xla.sdy.manual_axes"], list, call.span)
            inputs, outputs = (self._listed(said.get(f"xla.sdy.{end}_shardings"), call) for end in ("in", "out"))
        else:
            axes = next(filter(None, map(_manual_axes, holders)), [])
            inputs = [each for operand in (split.operands if split else ()) for each in self.of(operand) if each]
            outputs = [each for each in self.of(join) if each] if join else []
        is_whole = len(inputs) == len(call.operands) == (len(split.operands) if split else 0)
        if not is_whole or len(outputs) != (len(list(call.shape.leaves())) if join else 0):
            message = f"%{call.name} is a manual region, but not each of its operands and results has a sharding"
            raise HloError(message, call.span, "manual-region")
        return ManualRegion(split, join, axes, inputs, outputs)

    def whole_on_each(self, shape: Shape) -> TensorSharding | None:
        """The sharding of a value that every device holds whole, if there is a mesh to say it with."""
        mesh = next((each for each in self.meshes.values() if each.axes), None)
        return self._converted(Sharding("named", mesh=mesh), shape) if mesh else None

    def _converted(self, sharding: Sharding, shape: Shape) -> TensorSharding | None:
        mesh = Mesh(maximal_device=sharding.device) if sharding.kind == "maximal" else sharding.mesh
        if mesh is None:
            return None
        name = next((name for name, each in self.meshes.items() if each == mesh), None)
        self.meshes[name := name or Names(self.meshes).fresh("mesh")] = mesh
        dims = sharding.dim_axes or (DimSharding(),) * (shape.rank if mesh.maximal_device is None else 0)
        parts = [f"@{write_name(name)}", f"[{', '.join(write_axes(dim.axes, dim.is_open) for dim in dims)}]"]
        sets = dict(sharding.axis_sets)
        if replicated := sets.get("replicated"):
            parts.append(f"replicated={write_axes(replicated)}")
        unreduced = _axes_in_set(sharding, "unreduced")
        if unreduced:
            parts.append(f"unreduced={sharding.reduction}{write_axes(unreduced)}")
        axes, open_dims = tuple(dim.axes for dim in dims), tuple(at for at, dim in enumerate(dims) if dim.is_open)
        return TensorSharding(name, axes, unreduced, sharding.reduction, f"<{', '.join(parts)}>", open_dims)

    def _listed(self, text: str | None, inst: Inst) -> list[TensorSharding]:
        value = self._parse(text or "[]", list | TensorSharding, inst.span)
        listed = [value] if isinstance(value, TensorSharding) else value
        return [each for each in listed if isinstance(each, TensorSharding)]

    def _parse(self, text: str, kind: Any, span: Span | None) -> Any:
        if text not in self._parsed:
            try:
                self._parsed[text] = parse_frontend_attribute(text)
            except LimitError:
                raise
            except HloError as error:
                message = f"Shardy's {text[:80]} cannot be read: {error.diagnostics[0].message}"
                raise HloError(message, span, "manual-region") from None
        if not isinstance(self._parsed[text], kind):
            raise HloError(f"{text[:80]} is not the attribute of Shardy's that belongs there", span, "manual-region")
        return self._parsed[text]


def _behind_wrappers(result: Inst) -> Inst:
    """A lone result is wrapped in a reshape, or in a tuple and its element, that carries its sharding."""
    if result.op.name == "get-tuple-element" and result.operands[0].op.name == "tuple":
        return result.operands[0].operands[result.attrs.index]
    return result.operands[0] if result.op.name in ("reshape", "copy") and result.common.sharding else result


def _axes_in_set(sharding: Sharding, word: str) -> tuple[MeshAxis, ...]:
    axes = dict(sharding.axis_sets).get(word, ())
    return tuple(MeshAxis(name) for name, _ in sharding.mesh.axes) if axes is None and sharding.mesh else axes or ()


def _manual_axes(inst: Inst) -> list[str]:
    sharding = inst.common.sharding
    leaves = sharding.elements or (sharding,) if sharding else ()
    return [axis.name for leaf in leaves[:1] for axis in _axes_in_set(leaf, "manual")]
