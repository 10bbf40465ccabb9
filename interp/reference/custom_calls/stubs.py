"""Seeded results for the calls that have no meaning, so that the rest of a module can run."""

import zlib
from functools import partial

import numpy as np

from hlotool.interp.base.custom_calls import CustomCall
from hlotool.interp.base.values import Array, Value, element_type_of
from hlotool.interp.reference.custom_calls import why_unknown
from hlotool.interp.reference.placeholders import placeholder_values
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Inst, Module, callees_first
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.transform.library.own import Function, bind_calls


def _is_unknown(inst: Inst) -> bool:
    return inst.opcode == "custom-call" and not is_marker(inst) and why_unknown(inst) is not None


def unknown_calls(module: Module) -> list[Inst]:
    """The custom-calls without a meaning that the entry computation may reach."""
    return [inst for each in callees_first([module.entry]) for inst in each.instructions if _is_unknown(inst)]


def stub_unknown(module: Module, seed: int = 0) -> Module:
    """A copy in which each custom-call without a meaning ignores its operands, and gives seeded values.

    They depend on the seed and the call's name alone, so they are the same on every engine, device and iteration.
    """
    if seed < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")

    def stub_for(inst: Inst) -> Function | None:
        return partial(_stub, (seed, zlib.crc32(inst.name.encode(errors="replace")))) if _is_unknown(inst) else None

    return bind_calls(module, stub_for)


def _stub(seed: tuple[int, int], call: CustomCall, *operands: Value) -> list[Array]:
    random = np.random.default_rng(seed)
    return [placeholder_values(random, dims, element_type_of(dtype)) for dims, dtype in call.results]
