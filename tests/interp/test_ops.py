"""Runs the modules of testdata/ops on both engines.

In the entry computation, a comment gives the value of the instruction before it: `// = VALUE` exactly, the sign of
zero included, and `// ~ VALUE` within a few units in the last place. A value may leave out its shape.
"""

from contextlib import suppress

import pytest
from op_cases import check_stated_values
from paths import ROOT

import hlotool
from hlotool.interp.runtime.support import unsupported
from hlotool.ir.op import Trait
from hlotool.ir.ops import OPS

CASES = sorted((ROOT / "testdata" / "ops").glob("*.hlo"))


@pytest.mark.parametrize("inputs", ["constants", "parameters"])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_values(case, backend, inputs):
    check_stated_values(case, backend, inputs)


def test_every_opcode_of_one_device_has_a_case():
    used = {inst.opcode for case in CASES for inst in hlotool.load(case).instructions()}
    ours = {name for name, op in OPS.items() if not op.traits & (Trait.COLLECTIVE | Trait.RETIRED | Trait.SIDE_EFFECT)}
    assert ours - used == {"dot-general"}  # which is refused


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("element_type", ["pred", "s32", "f32", "c64"])
def test_an_elementwise_op_that_verifies_either_runs_or_is_refused_beforehand(backend, element_type):
    ops = [op for op in OPS.values() if op.traits & Trait.ELEMENTWISE and not op.traits & Trait.RETIRED]
    lines = []
    for op in ops:
        line = f"{op.name.replace('-', '_')}_ = {op.name}({', '.join(['x'] * op.min_operands)})"
        with suppress(hlotool.HloError):
            module = hlotool.parse(f"ENTRY e {{ x = {element_type}[2] parameter(0)  ROOT {line} }}")
            if not hlotool.verify(module) and not unsupported(module):
                lines.append(line)
    names = ", ".join(line.partition(" ")[0] for line in lines)
    module = hlotool.parse(
        f"ENTRY e {{ x = {element_type}[2] parameter(0)  {' '.join(lines)}  ROOT t = tuple({names}) }}"
    )
    assert len(hlotool.compile(module, backend=backend)(*hlotool.make_arguments(module))) == len(lines) > 5


@pytest.mark.parametrize("backend", ["auto", "numpy", "numba"])
def test_what_cannot_run_is_refused_by_name_on_every_engine(backend):
    with pytest.raises(hlotool.UnsupportedError) as caught:
        hlotool.compile(hlotool.load(ROOT / "testdata/engine/refused.txt"), backend=backend)
    assert [each.message.split()[2] for each in caught.value.diagnostics] == ["%scaled:", "%general:", "%shifted:"]
