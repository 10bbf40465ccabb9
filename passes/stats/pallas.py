"""What a call of a Pallas kernel says of itself: its name, and the cost that its author declared."""

from typing import Any, NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.graph import Instruction
from hlotool.passes.transform.library.config import config_entries

_TARGETS = ("tpu_custom_call", "mosaic_gpu", "__gpu$xla.gpu.triton", "triton_kernel_call")


class PallasKernel(NamedTuple):
    """`flops` is None if it declares no cost."""

    name: str
    flops: int | None = None
    transcendentals: int = 0
    bytes: int = 0


def pallas_kernel(call: Instruction[a.CustomCall]) -> PallasKernel | None:
    if not call.attrs.custom_call_target.startswith(_TARGETS):
        return None
    entries = config_entries(call.common.backend_config)
    entries = {**dict(call.common.unknown), **entries, **_section(entries.get("custom_call_config"))}
    name = str(entries.get("kernel_name") or entries.get("name") or _scope_name(call)).strip('"')
    cost = _section(entries.get("cost_estimate") or entries.get("cost_estimate_json"))
    if not cost:
        return PallasKernel(name)
    return PallasKernel(name, *(_count(cost.get(key)) for key in ("flops", "transcendentals", "bytes_accessed")))


def _scope_name(call: Instruction[a.CustomCall]) -> str:
    """JAX opens a scope with the kernel's name, and calls the instruction after it."""
    *scopes, op = (call.common.metadata.op_name if call.common.metadata else "").split("/")
    is_named = op.startswith("pallas_call") and scopes and scopes[-1].isidentifier()
    return scopes[-1] if is_named else call.name


def _section(value: Any) -> dict[str, Any]:
    return config_entries(value) if isinstance(value, str) else value if isinstance(value, dict) else {}


def _count(value: Any) -> int:
    """A proto's JSON has large numbers as strings."""
    try:
        return max(int(value), 0)
    except (TypeError, ValueError, OverflowError):
        return 0
