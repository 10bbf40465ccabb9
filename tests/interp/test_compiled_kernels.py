"""Compiled kernels against the reference, at sizes that bring in tiles and threads, and for other processors."""

import ml_dtypes
import numpy as np
import pytest
from agreement import assert_same
from paths import ROOT
from random_modules import failure, random_case, shrunk
from random_patterns import PATTERNS

import hlotool
from hlotool.interp.base.values import dtype_of, flatten
from hlotool.interp.codegen.lowering.module import lower
from hlotool.interp.codegen.processor import Processor
from hlotool.interp.cpu import engine, keys, tasks
from hlotool.interp.cpu.buffers import Buffers
from hlotool.interp.cpu.schedule import Schedule
from hlotool.interp.cpu.target import host_target

CASES = sorted((ROOT / "testdata" / "engine").glob("*.hlo"))
# LLVM splits or joins vectors of any width, so the plans for other processors run here too.
TARGETS = {
    "this": host_target(),
    "wide": host_target()._replace(features=host_target().features + ",+avx512f", cores=7),
    "narrow": host_target()._replace(features="", cores=1),
}

WITHOUT_AVX512 = host_target()._replace(features=host_target().features.replace("+avx512", "-avx512"))


@pytest.fixture
def plan_for(monkeypatch):
    def use(target, salt=b""):
        toolchain = repr(target).encode() + salt
        monkeypatch.setattr(engine, "host_target", lambda: target)
        monkeypatch.setattr(keys, "_toolchain", lambda: toolchain)

    return use


def arguments_for(module, values):
    shapes = module.entry.signature.parameters
    return [values(shape.dims).astype(dtype_of(shape.element_type)) for shape in shapes]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_kernels_are_exact_on_small_integers(case, target, plan_for):
    plan_for(TARGETS[target])
    module, rng = hlotool.load(case), np.random.default_rng(0)
    arguments = arguments_for(module, lambda dims: rng.integers(-3, 4, dims))
    wanted = flatten(hlotool.compile(module, backend="numpy")(*arguments))
    executable = hlotool.compile(module, backend="numba")
    for _ in range(2):  # the second run finds the first one's leftovers in its memory
        for at, (got, expected) in enumerate(zip(flatten(executable(*arguments)), wanted, strict=True)):
            np.testing.assert_array_equal(got, expected, f"output {at}", strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_the_bits_do_not_depend_on_the_cores(case, plan_for):
    module, rng = hlotool.load(case), np.random.default_rng(1)
    arguments, results = arguments_for(module, rng.standard_normal), set()
    for cores, threads in ((host_target().cores, 1), (host_target().cores, 5), (13, 3)):
        plan_for(host_target()._replace(cores=cores))
        outputs = flatten(hlotool.compile(module, backend="numba", threads=threads)(*arguments))
        results.add(b"".join(each.tobytes() for each in outputs))
    assert len(results) == 1


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_random_modules_with_every_kernel_tiled_and_shared(seed, plan_for, monkeypatch):
    plan_for(TARGETS["wide" if seed % 2 else "this"]._replace(cores=2), b"eager")
    for name, value in (("_PARALLEL_CYCLES", 0), ("_CHUNK_CYCLES", 1), ("_WORTH_TILING_BYTES", 0), ("_TILE_BYTES", 64)):
        monkeypatch.setattr(tasks, name, value)
    case = random_case(seed)
    assert failure(case, "numba") is None, shrunk(case, "numba").text


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("pattern", PATTERNS)
def test_random_patterns_that_have_their_own_kernels(pattern, seed, plan_for):
    plan_for([*TARGETS.values(), WITHOUT_AVX512, host_target(), host_target()][seed])
    assert failure(random_case(seed, pattern), "numba") is None


@pytest.mark.parametrize(("left", "right"), [(2.0**-130, 2.0**10), (2.0**-70, 2.0**-70), (2.0**-56, 2.0**-56)])
def test_a_product_of_bf16_keeps_denormal_factors_and_sums(left, right):
    text = "ENTRY e { a = bf16[128,512] parameter(0)  b = bf16[512,128] parameter(1)\n"
    text += " ROOT c = f32[128,128] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0} }"
    a, b = np.zeros((128, 512), ml_dtypes.bfloat16), np.full((512, 128), right, ml_dtypes.bfloat16)
    a[77, 300:303] = left
    wanted = np.zeros((128, 128), np.float32)
    wanted[77] = 3 * left * right
    assert wanted.any() and (hlotool.compile(hlotool.parse(text), backend="numba")(a, b) == wanted).all()


@pytest.mark.parametrize("type", [np.float32, np.float64])
def test_remainders_are_exact_beside_whole_quotients(type):
    rng, shape = np.random.default_rng(0), f"f{np.finfo(type).bits}[30000]"
    y = (rng.standard_normal(30000) * 2.0 ** rng.integers(np.finfo(type).minexp - 10, 40, 30000)).astype(type)
    x = y * np.floor(2.0 ** rng.uniform(0, 60, 30000)).astype(type)
    x = np.nextafter(x, rng.choice([-np.inf, np.inf], 30000).astype(type), where=rng.random(30000) < 0.7, out=x)
    text = f"ENTRY e {{ x = {shape} parameter(0)  y = {shape} parameter(1)  ROOT r = remainder(x, y) }}"
    with np.errstate(invalid="ignore"):
        assert_same(hlotool.compile(hlotool.parse(text), backend="numba")(x, y), np.fmod(x, y))


def test_a_very_long_reducer_runs():
    steps = "".join(f" v{at + 1} = s32[] negate(v{at})\n" for at in range(600))
    reducer = f"r {{\n a = s32[] parameter(0)\n v0 = s32[] parameter(1)\n{steps} ROOT s = s32[] add(a, v600)\n}}\n"
    entry = "ENTRY e {\n x = s32[4] parameter(0)\n z = s32[] constant(0)\n"
    entry += " y = s32[] reduce(x, z), dimensions={0}, to_apply=r\n}"
    assert hlotool.compile(hlotool.parse(reducer + entry), backend="numba")(np.int32([1, 2, 3, 4])) == 10


def test_a_loop_that_changes_a_few_elements_copies_no_array():
    parameters, entry = lower(hlotool.load(ROOT / "testdata" / "engine" / "in_place.hlo"))
    schedule = Schedule(entry, host_target())
    (loop,) = (step for step in schedule.main.steps if step.node.op == "while")
    copies = Buffers(schedule, parameters).copies
    assert len(copies.pop(loop)) == 3  # the first state
    assert all(copy.target.size <= 4 for each in copies.values() for copy in each)


@pytest.mark.parametrize("trips", [10, 11])
def test_a_loop_of_stencils_copies_no_field(trips):
    text = (ROOT / "testdata" / "engine" / "stencils.hlo").read_text().replace("constant(11)", f"constant({trips})")
    parameters, entry = lower(hlotool.parse(text), Processor(masked_bytes=(4,)))
    schedule = Schedule(entry, host_target())
    (loop,) = (step for step in schedule.main.steps if step.node.op == "while")
    assert all(copy.target.size <= 4 for copy in Buffers(schedule, parameters).copies[loop.blocks[1]])


def test_a_stack_that_is_only_summed_is_never_written():
    slices = "".join(f" s{at} = s32[1,5000] slice(x), slice={{[0:1], [{at}:{at + 5000}]}}\n" for at in range(9))
    module = hlotool.parse(f"""
    sum {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }}
    ENTRY e {{
     x = s32[1,5008] parameter(0)
     {slices}
     stack = s32[9,5000] concatenate({", ".join(f"s{at}" for at in range(9))}), dimensions={{0}}
     squares = s32[9,5000] multiply(stack, stack)
     five = s32[] constant(5)
     ROOT total = s32[5000] reduce(squares, five), dimensions={{0}}, to_apply=sum
    }}""")
    _, entry = lower(module)
    assert len(Schedule(entry, host_target()).main.steps) == 1
    x = np.arange(5008, dtype=np.int32)
    total = hlotool.compile(module, backend="numba")(x[None])
    assert_same(total, np.convolve(x * x, np.ones(9, np.int32), "valid") + 5)
