"""The attributes that any op, argument or result may carry: shardings and frontend attributes."""

from collections.abc import Mapping, Sequence

from hlotool.formats.mlir import shardy
from hlotool.formats.mlir.syntax import Dictionary
from hlotool.formats.mlir.view import View
from hlotool.formats.names import as_name
from hlotool.ir.errors import HloError
from hlotool.ir.fields import Field, Syntax
from hlotool.ir.graph import Inst
from hlotool.ir.shape import Shape
from hlotool.ir.values import Sharding
from hlotool.text.devices import write_sharding
from hlotool.text.fragments import parse_value

REPLICATED = Sharding("replicated")
_SHARDING = Field("sharding", None, Syntax.SHARDING)


def annotate(inst: Inst, view: View) -> None:
    if frontend := frontend_attributes(view):
        add_frontend_attributes(inst, frontend)
    if "sdy.sharding" in view:
        value = view.raw("sdy.sharding")
        is_single = isinstance(value, shardy.TensorSharding)
        text = (
            f"#sdy.sharding{value.text}"
            if is_single
            else shardy.per_value(view.each("sdy.sharding", shardy.TensorSharding))
        )
        add_frontend_attributes(inst, {"xla.sdy.sharding": text})
    if sharding := sharding_of(view, inst.shape):
        inst.common = inst.common.replace(sharding=sharding)


def add_frontend_attributes(inst: Inst, added: Mapping[str, str]) -> Inst:
    merged = dict(inst.common.frontend_attributes) | dict(added)
    inst.common = inst.common.replace(frontend_attributes=tuple(sorted(merged.items())))
    return inst


def frontend_attributes(view: View) -> dict[str, str]:
    if "mhlo.frontend_attributes" not in view:
        return {}
    members = view.get("mhlo.frontend_attributes", Dictionary)
    return {
        as_name(key): str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in members.items()
        if isinstance(value, str | int)
    }


def sharding_of(view: View, shape: Shape) -> Sharding | None:
    if "mhlo.sharding" in view:
        sharding = _read_xla_sharding(view)
        # XLA turns a tuple of one into a plain result, but leaves its sharding a list.
        return sharding.elements[0] if len(sharding.elements) == 1 and not shape.is_tuple else sharding
    if "sdy.sharding" not in view:
        return None
    value = view.raw("sdy.sharding")
    listed = [value] if isinstance(value, shardy.TensorSharding) else view.each("sdy.sharding", shardy.TensorSharding)
    return from_shardy(view, listed, shape, "sdy.sharding")


def from_shardy(view: View, shardings: Sequence[shardy.TensorSharding], shape: Shape, key: str) -> Sharding | None:
    """None where HLO's own syntax cannot say it; the frontend attribute still does."""
    leaves, converted = list(shape.leaves()), []
    for each in shardings:
        mesh = view.mesh(each.mesh, key)
        if problem := shardy.axes_problem(mesh, [axis for dim in each.dims for axis in dim]):
            view.fail(problem, key)
        converted.append(shardy.hlo_sharding(mesh, each.dims))
    if len(converted) != len(leaves) or not leaves or any(each.unreduced for each in shardings):
        return None
    return Sharding("tuple", elements=tuple(converted)) if shape.is_tuple else converted[0]


def _read_xla_sharding(view: View) -> Sharding:
    text = view.get("mhlo.sharding", str)
    try:
        sharding: Sharding = parse_value(_SHARDING, text if text.startswith("{") else _proto_as_text(text))
    except HloError as error:
        view.fail(error.diagnostics[0].message, "mhlo.sharding")
    return sharding


def _proto_as_text(data: str) -> str:
    """Until 2023 the attribute held a serialized OpSharding."""
    from google.protobuf.message import DecodeError

    from hlotool.formats.proto import devices, schema

    try:
        message = schema.message_class("OpSharding").FromString(data.encode(errors="surrogateescape"))
    except DecodeError:
        raise HloError("this is neither a sharding's text nor its proto") from None
    return write_sharding(devices.read_sharding(message, ()))
