"""`hlotool.origin`, on programs whose layers and lines are known because they were generated."""

import gc
import random
import weakref

import pytest
from paths import TESTDATA
from pods import module

import hlotool
from hlotool.ir.values import PythonFrame
from hlotool.passes.analysis.origin import user_frame
from hlotool.passes.analysis.scopes import scope_of

# Each layer multiplies by a prime of its own, inside one of JAX's own jitted functions or not.
PRIMES = [101, 103, 107, 109, 113]
WRAPPERS = {
    "plain": "{f}(x)",
    "jit": "jax.jit({f})(x)",
    "remat": "jax.checkpoint({f})(x)",
    "scan": "jax.lax.scan(lambda c, _: ({f}(c), None), x, None, 2)[0]",
    "cond": "jax.lax.cond(x.sum() > 0, {f}, jnp.cos, x)",
    "vmap": "jax.vmap({f})(x)",
}


def generated(rng, path):
    """A program's file, and for each layer's prime its line and its scope."""
    lines, truth = ["import jax", "import jax.numpy as jnp"], {}
    scopes = [rng.choice(["attn", "mlp", "block"]) + f"_{at}" for at in range(len(PRIMES))]
    for at, prime in reversed(list(enumerate(PRIMES))):
        inner = rng.choice(list(WRAPPERS.values())[: 6 if at == 0 else 5]).format(f=f"layer{at + 1}")
        lines += [
            f"def layer{at}(x):",
            f"    with jax.named_scope({scopes[at]!r}):",
            f"        x = jnp.sin(x * {prime}.0)",
        ]
        truth[prime] = f"{path}:{len(lines)}", tuple(scopes[: at + 1])
        lines.append(f"        return {inner if at + 1 < len(PRIMES) else 'x'}")
    path.write_text("\n".join(lines))
    return truth


def factor(edit, inst):
    return next((value for value in map(edit.value, inst.operands) if value in PRIMES), None)


@pytest.mark.parametrize("form", ["stablehlo", "optimised"])
@pytest.mark.parametrize("seed", range(6))
def test_each_product_has_the_line_and_the_layers_that_made_it(tmp_path, seed, form):
    jax = pytest.importorskip("jax")
    path, code = tmp_path / "model.py", {}
    truth = generated(random.Random(seed), path)
    exec(compile(path.read_text(), path, "exec"), code)
    lowered = jax.jit(jax.value_and_grad(lambda x: code["layer0"](x).sum())).lower(jax.numpy.ones((2, 3)))
    is_mlir = form == "stablehlo"
    program = (
        hlotool.from_mlir(lowered.as_text(debug_info=True)) if is_mlir else hlotool.parse(lowered.compile().as_text())
    )
    edit, phases = hlotool.Rewriter(program), {prime: set() for prime in PRIMES}
    for inst in program.instructions():
        if inst.opcode == "multiply" and inst.common.metadata and (prime := factor(edit, inst)):
            found = hlotool.origin(program, inst)
            assert (found.user_line, found.scope) == truth[prime]
            phases[prime].add(found.phase)
    assert all({"forward", "backward"} <= each <= {"forward", "backward", "remat"} for each in phases.values())


@pytest.mark.parametrize(
    ("op_name", "names", "phase"),
    [
        ("jit(f)/transpose(jvp(enc))/while/body/checkpoint/body/down/dot_general", "enc body down", "backward"),
        ("jit(f)/transpose(jvp(a))/checkpoint/rematted_computation/b/vmap(BT,TS->BS)/mul", "a b", "remat"),
        (
            "pjit(f)/jit(main)/jvp(lm.apply)/lm/lm.predict/attn/attn._dot/reduce_sum[axes=(0,) a=b/c]",
            "lm attn",
            "forward",
        ),
        ("jit(f)/a/transpose;jit(f)/transpose(jvp(b))/mul", "a", None),
        ("jit(f)/layers/(wq/dot_general:wk/dot_general)", "layers", None),
        ("jit(f)/jvp()/jit(_where)/cond/branch_1_fun/select_n", "", "forward"),
        ("gradient_tape/net/down/MatMul/MatMul_1", "net down", "backward"),
        ("Net[model]/Linear[layers.0]/aten__addmm", "model layers.0", None),
        ("backward.3/attention.1/aten__mul.2/aten__mul", "attention", "backward"),
        ("jit(f)/transpose(jvp(a))/b/jvp(a)/b/checkpoint/c/c/mul", "a b c c", "backward"),
        ("jit(f)/jvp(a)/b/while/jit(f)/jvp(a)/closed_call", "a b", "forward"),
        ("broadcast.79", "", None),
    ],
)
def test_what_an_op_name_says(op_name, names, phase):
    assert scope_of(op_name) == (tuple(names.split()), phase)


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ("/v/site-packages/flax/linen/linear.py /v/site-packages/helpers/a.py /home/model.py /home/train.py", 2),
        ("/v/site-packages/flax/linen/linear.py /v/site-packages/bigmodel/a.py /usr/lib/python3.12/runpy.py", 1),
        ("/src/jax/_src/numpy/ufuncs.py /home/jax/model.py", 1),
        (r"C:\v\Lib\site-packages\torch\nn\linear.py <stdin>", 1),
        ("/v/dist-packages/optax/_src/base.py", None),
    ],
)
def test_the_user_s_frame(files, wanted):
    frame = user_frame(PythonFrame(file, at) for at, file in enumerate(files.split()))
    assert (frame and frame.line) == wanted


def test_an_instruction_without_metadata_borrows_an_origin():
    def at(line, name):
        return f'metadata={{op_name="jit(f)/jvp(Net)/{name}/op" source_file="/a/m.py" source_line={line}}}'

    fused = f"""fused {{ p = f32[2,2] parameter(0)
        d = f32[2,2] dot(p, p), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {at(1, "up")}
        ROOT n = f32[2,2] negate(d), {at(2, "act")} }}"""
    program = module(
        f"""w = f32[2,2] parameter(0), metadata={{op_name="params['w']"}}
        moved = f32[2,2] copy(w)
        kernel = f32[2,2] fusion(moved), kind=kLoop, calls=fused
        far = f32[2,2] copy(kernel)
        near = f32[2,2] abs(w), {at(3, "down")}
        ROOT sum = f32[2,2] add(far, near)""",
        fused,
    )
    found = {inst.name: hlotool.origin(program, inst) for inst in program.entry.instructions}
    assert found["w"] == (None, (), None, (), "params['w']") and str(found["moved"]) == "params['w']"
    assert str(found["kernel"]) == str(found["far"]) == "m.py:1, up, forward"
    assert found["sum"][:3] == ("/a/m.py:3", ("down",), "forward")
    gone = weakref.ref(program)
    del program
    gc.collect()
    assert gone() is None


def origins(name, opcode):
    program = hlotool.load(TESTDATA / "frameworks" / name)
    return [hlotool.origin(program, inst) for inst in program.instructions() if inst.opcode == opcode]


def test_pytorch_s_and_keras_s_own_lines_and_layers():
    assert {each.user_line for each in origins("torch_pretty.mlir", "dot")} == {"/project/block.py:8"}
    assert origins("torch_hlo.log", "dot")[0].user_line == "/project/block.py:19"  # from the log's header
    assert [each.argument for each in origins("torch_export", "parameter")][-2:] == ["up.weight", "args[0]"]
    found = {(each.scope, each.phase) for each in origins("tensorflow_step.hlo", "dot")}
    assert found == {(("net", layer), phase) for layer in ("up", "down") for phase in ("forward", "backward")}
