"""Compiled factorisations and Fourier transforms against the reference, at the sizes where the method changes."""

import ctypes

import numpy as np
import pytest

import hlotool
from hlotool.interp.base.values import element_type_of, flatten
from hlotool.interp.codegen import lapack_library

LETTERS = {"f32": "s", "f64": "d", "c64": "c", "c128": "z"}
DTYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}
REAL = {"f32": "f32", "f64": "f64", "c64": "f32", "c128": "f64"}


def shape(type, *dims):
    return f"{type}[{','.join(map(str, dims))}]"


def shape_of(array):
    return shape(element_type_of(array.dtype), *array.shape)


class Program:
    """Many instructions in one module, which is compiled once."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.arguments, self.lines, self.results = [], [], []

    def random(self, type, *dims):
        values = self.rng.normal(size=dims)
        return (values + 1j * self.rng.normal(size=dims) if type[0] == "c" else values).astype(DTYPES[type])

    def add(self, result, opcode, operands, attributes=""):
        names = []
        for array in operands:
            names.append(f"p{len(self.arguments)}")
            self.lines.append(f"{names[-1]} = {shape_of(array)} parameter({len(self.arguments)})")
            self.arguments.append(array)
        self.lines.append(
            f"r{len(self.results)} = {result} {opcode}({', '.join(names)}){attributes and ', '}{attributes}"
        )
        self.results.append((result, self.lines[-1]))

    def call(self, target, results, operands, **options):
        entries = (
            f"{key} = {f'{ord(x)} : ui8' if isinstance(x, str) else str(x).lower()}" for key, x in options.items()
        )
        result = results if isinstance(results, str) else f"({', '.join(results)})"
        self.add(
            result, "custom-call", operands, f'custom_call_target="{target}", backend_config={{{", ".join(entries)}}}'
        )

    def lapack(self, names, results, operands, **options):
        type = str(element_type_of(operands[0].dtype))
        name = names.split()[-1 if type[0] == "c" else 0]
        self.call(f"lapack_{LETTERS[type]}{name}_ffi", results, operands, **options)

    def module(self):
        names = ", ".join(f"r{at}" for at in range(len(self.results)))
        root = f"ROOT all = ({', '.join(result for result, _ in self.results)}) tuple({names})"
        return hlotool.parse("HloModule m\nENTRY main {\n" + "\n".join([*self.lines, root]) + "\n}")

    def check(self, ulps):
        """Errors are measured against the largest element of each result. Threads must not change a bit."""
        module = self.module()
        with np.errstate(all="ignore"):
            wanted = hlotool.compile(module, backend="numpy")(*self.arguments)
        executable = hlotool.compile(module, backend="numba", threads=3)
        assert not executable._program.engine.compiled.handovers
        executable(*self.arguments)  # the next run finds this one's leftovers
        got, alone = executable(*self.arguments), hlotool.compile(module, backend="numba", threads=1)(*self.arguments)
        for (_, line), *results in zip(self.results, got, alone, wanted, strict=True):
            for ours, single, theirs in zip(*map(flatten, results), strict=True):
                assert ours.tobytes() == single.tobytes(), line
                scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
                bound = ulps * np.finfo(theirs.dtype).eps * scale if theirs.dtype.kind in "fc" else 0
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=line)


def adjoint(x):
    return x.mT.conj()


def positive_definite(program, type, *dims):
    x = program.random(type, *dims, dims[-1])
    return x @ adjoint(x) / dims[-1] + np.eye(dims[-1], dtype=x.dtype)


# The batch and the order: alone in registers, in lanes, on the stack, in place, and in panels.
METHODS = [("f32", (), 3), ("f64", (3, 7), 6), ("c64", (2,), 5), ("f32", (), 70), ("f64", (2,), 170), ("c64", (), 161)]


@pytest.mark.parametrize(("type", "batch", "n"), METHODS)
def test_cholesky_lu_and_solves(type, batch, n):
    program, square, status = Program(), shape(type, *batch, n, n), shape("s32", *batch)
    matrix = positive_definite(program, type, *batch, n)
    indefinite, with_nan = matrix.copy(), matrix.copy()
    indefinite.reshape(-1, n, n)[0, n - 2, n - 2], with_nan.reshape(-1, n, n)[-1, 1, 1] = -1, np.nan
    program.add(square, "cholesky", [np.tril(matrix)], "lower=true")
    program.add(square, "cholesky", [indefinite], "lower=false")
    program.add(square, "cholesky", [with_nan], "lower=true")
    program.lapack("potrf", [square, status], [matrix], uplo="U")
    for rows, columns in ((n, n + n // 2), (n + 1, n)):
        x = program.random(type, *batch, rows, columns)
        x[..., n - 2] *= rows > columns  # a zero pivot
        results = [shape_of(x), shape("s32", *batch, n)]
        if rows > columns:
            program.call("LuDecomposition", [*results, shape("s32", *batch, rows)], [x])
        else:
            program.lapack("getrf", [*results, status], [x])
    tall, wide = program.random(type, *batch, n, 1), program.random(type, *batch, 2 * n, n)
    program.add(shape_of(tall), "triangular-solve", [matrix, tall], "left_side=true, lower=true, transpose_a=ADJOINT")
    program.add(shape_of(wide), "triangular-solve", [matrix, wide], "lower=true, transpose_a=NO_TRANSPOSE")
    program.lapack("trsm", square, [matrix, matrix], side="L", uplo="U", trans_x="N", diag="U")
    program.lapack("trsm", shape_of(wide), [matrix, wide], side="R", uplo="U", trans_x="T", diag="N")
    program.check(ulps=30 * n)


@pytest.mark.parametrize(("type", "batch", "n"), METHODS)
def test_qr(type, batch, n):
    program = Program()
    for rows, columns in ((n + 2, n), (n, n + n // 2)):
        x = program.random(type, *batch, rows, columns)
        x[..., 1:, 0] = 0  # nothing to reflect
        program.lapack("geqrf", [shape_of(x), shape(type, *batch, n)], [x])
    reflectors, scales = np.linalg.qr(program.random(type, *batch, n + 2, n), "raw")
    reflectors, scales = np.ascontiguousarray(reflectors.mT), np.ascontiguousarray(scales[..., :-1])
    program.lapack("orgqr ungqr", shape_of(reflectors), [reflectors, scales])
    x = program.random(type, *batch, 4, n + 2)
    program.lapack("ormqr unmqr", shape_of(x), [reflectors, scales, x], left=False, transpose=True)
    program.check(ulps=30 * n)


def test_qr_of_huge_and_tiny_columns():
    program = Program()
    x = program.random("f32", 4, 3)
    for scale in (1e30, 1e-30):
        program.lapack("geqrf", [shape_of(x), "f32[3]"], [x * np.float32(scale)])
    program.check(ulps=30)


@pytest.mark.parametrize(("type", "batch", "n"), [("f32", (40,), 3), ("c128", (2,), 6), ("f64", (2,), 66)])
def test_iterative_and_rarer_routines(type, batch, n):
    program, real, status = Program(), REAL[type], shape("s32", *batch)
    matrix, x = positive_definite(program, type, *batch, n), program.random(type, *batch, n + 2, n)
    matrix[0, 0, 1], matrix[1, 1, 0], x[1, 1, 1] = np.nan, np.inf, np.inf  # the first is in the unread triangle
    values = shape(real, *batch, n)
    program.lapack("syevd heevd", [shape_of(matrix), values, status], [matrix], mode="V", uplo="L")
    for mode, columns in (("S", n), ("A", n + 2)):
        results = [shape_of(x), values, shape(type, *batch, n + 2, columns), shape_of(matrix), status]
        program.lapack("gesdd", results, [x], mode=mode)
    x, fixed = program.random(type, *batch, n + 2, n), np.zeros((*batch, n), np.int32)
    program.lapack("geqp3", [shape_of(x), shape_of(fixed), shape(type, *batch, n)], [x, fixed])
    bands = [program.random(type, *batch, n + 2) + offset for offset in (0, 6, 0)]
    program.lapack("gtsv", [*map(shape_of, bands), shape_of(x), status], [*bands, x])
    program.check(ulps=100 * n)


@pytest.mark.parametrize(("type", "n"), [("f64", 5), ("c128", 4), ("f64", 65)])
def test_unsymmetric_eigenproblems_and_condensed_forms(type, n):
    program, status = Program(), "s32[2]"
    x = program.random(type, 2, n, n)
    square, values, scales = shape_of(x), [shape(type, 2, n)] * (1 if type[0] == "c" else 2), shape(type, 2, n - 1)
    program.lapack("gehrd", [square, scales, status], [x], low=1, high=n)
    bands = [shape("f64", 2, n), shape("f64", 2, n - 1)]
    program.lapack("sytrd hetrd", [square, *bands, scales, status], [x + adjoint(x)], uplo="L")
    vectors = [shape("c128", 2, n, n)] * 2
    program.lapack("geev", [*values, *vectors, status], [x], compute_left="N", compute_right="V")
    with_nan = x.copy()
    with_nan[0, 1, 2] = np.nan
    program.lapack("gees", [square, square, *values, status, status], [with_nan], mode="V", sort="N")
    program.check(ulps=1e5)


def test_sparse_products_and_threefry_calls():
    program = Program()
    narrow = [(type, (columns,)) for type in ("f32", "f64") for columns in (2, 8, 16, 17, 31)]
    for type, width in (("f32", ()), ("f32", (70,)), ("f64", (70,)), ("f64", (3,)), *narrow, ("c64", (9,))):
        starts = np.sort(program.rng.integers(0, 3000, 301)).astype(np.int32)  # entries before and after are padding
        columns = program.rng.integers(-1, 42, 3000).astype(np.int32)
        operands = [program.random(type, 3000), starts, columns, program.random(type, 40, *width)]
        program.call("cpu_csr_sparse_dense_ffi", shape(type, 300, *width), operands)
    program.call("cu_threefry2x32_ffi", ["u32[9]"] * 2, list(program.rng.integers(0, 1 << 32, (4, 9), np.uint32)))
    program.check(ulps=8)


@pytest.mark.parametrize(
    ("result", "operands"),
    [
        ("(f32[3,3], s32[4], s32[])", [(3, 3)]),
        ("(f32[3], s32[3], s32[])", [(3,)]),
        ("(f32[3,3], s32[3], s32[])", [(3, 3), (3, 3)]),
        ("f32[3,3]", [(3, 3)]),
    ],
)
def test_a_misshapen_call_is_an_error(result, operands):
    program = Program()
    program.lapack("getrf", result, [program.random("f32", *dims) for dims in operands])
    with pytest.raises(hlotool.HloError, match="cannot be called as"):
        hlotool.compile(program.module(), backend="numba")(*program.arguments)


def test_a_users_function_wins_over_cached_code():
    program = Program()
    program.lapack("potrf", ["f32[1,1]", "s32[]"], [np.full((1, 1), 4, np.float32)], uplo="L")
    assert hlotool.compile(program.module(), backend="numba")(*program.arguments)[0][0] == 2
    own = {"lapack_spotrf_ffi": lambda call, x: (x + 1, np.int32(0))}
    assert hlotool.compile(program.module(), backend="numba", custom_calls=own)(*program.arguments)[0][0] == 5


def test_the_library_gets_its_threads_back():
    threads = ctypes.CFUNCTYPE(ctypes.c_int)(lapack_library.address_of(lapack_library.GET_THREADS))
    program, before = Program(), threads()
    program.add("f32[20,20]", "cholesky", [positive_definite(program, "f32", 20)], "lower=true")
    program.check(ulps=20)
    assert threads() == before


@pytest.fixture
def use_library(monkeypatch):
    def use(library):
        monkeypatch.setattr(lapack_library, "_library", lambda: library)
        monkeypatch.setattr(lapack_library, "spelling", lapack_library.spelling.__wrapped__)

    return use


def test_a_library_with_32_bit_integers(use_library):
    from scipy.linalg import cython_lapack

    use_library(ctypes.CDLL(cython_lapack.__file__))
    assert lapack_library.spelling().integer_bits == 32
    program = Program()
    for n in (12, 170):
        x = program.random("f64", n, n)
        program.lapack("getrf", [shape_of(x), shape("s32", n), "s32[]"], [x])
    program.check(ulps=5000)


def test_without_a_library_the_reference_steps_in(use_library):
    use_library(None)
    program = Program()
    program.add("f32[20,20]", "cholesky", [4 * np.eye(20, dtype=np.float32)], "lower=true")
    executable = hlotool.compile(program.module(), backend="numba")
    assert len(executable._program.engine.compiled.handovers) == 1
    np.testing.assert_array_equal(executable(*program.arguments)[0], 2 * np.eye(20))


def transforms(program, type, dims, rank):
    lengths, complex = ",".join(map(str, dims[-rank:])), {"f32": "c64", "f64": "c128"}[type]
    halved = (*dims[:-1], dims[-1] // 2 + 1)
    for kind, result, operand in (
        ("FFT", shape(complex, *dims), program.random(complex, *dims)),
        ("IFFT", shape(complex, *dims), program.random(complex, *dims)),
        ("RFFT", shape(complex, *halved), program.random(type, *dims)),
        ("IRFFT", shape(type, *dims), program.random(complex, *halved)),
    ):
        program.add(result, "fft", [operand], f"fft_type={kind}, fft_length={{{lengths}}}")


@pytest.mark.parametrize(
    ("type", "dims", "rank"),
    [
        ("f32", (1,), 1),
        ("f32", (3, 2), 1),
        ("f32", (90, 1024), 1),
        ("f64", (2, 360), 1),
        ("f32", (3 * 11 * 13,), 1),
        ("f32", (2, 34), 1),
        ("f64", (101,), 1),
        ("f32", (2, 20, 3), 2),
        ("f32", (7, 19, 40), 3),
        ("f32", (81920,), 1),
    ],
)
def test_fourier_transforms(type, dims, rank):
    program = Program()
    transforms(program, type, dims, rank)
    program.check(ulps=8)


@pytest.mark.parametrize("algorithm", ["rng_three_fry", "rng_philox"])
def test_random_bits(algorithm):
    program = Program()
    for words, result in ((2, "u32[5,3]"), (3, "u64[33]"), (3, "u8[3,4,9]"), (2, "u16[]"), (3, "u32[70,300]")):
        state = np.array([0x123456789ABCDEF, (1 << 64) - 3, 7][:words], np.uint64)  # the counter is about to carry
        program.add(f"({shape_of(state)}, {result})", "rng-bit-generator", [state], f"algorithm={algorithm}")
    program.check(ulps=0)


@pytest.mark.parametrize(
    ("result", "left", "right", "sizes", "dimensions"),
    [
        ("f32[100,20]", (100, 12), (5, 12, 20), [0, 37, -2, 9, 50], ("", 1, 0, "", 1, 0)),
        ("f32[5,3]", (2, 5), (3, 2, 2), [2, 1 << 30], ("", 0, 1, "", 1, 2)),
        ("f32[2,30,6]", (2, 30, 7), (3, 2, 7, 6), [[1, 20, 3], [12, 0, 18]], (0, 2, 1, 1, 2, 0)),
        ("f32[4,9,10]", (9, 70), (70, 10), [30, 0, 33, 2], ("", 1, 1, "", 0, "")),
        ("f32[2,2,3,4]", (2, 3, 21), (2, 21, 4), [[9, 12], [20, 0]], (0, 2, 2, 0, 1, "")),
        ("f32[4,3,2]", (4, 3, 5), (4, 5, 2), [1, 3], (0, 2, 0, 0, 1, "")),
    ],
)
def test_ragged_dots(result, left, right, sizes, dimensions):
    program = Program()
    names = "lhs_batch", "lhs_contracting", "lhs_ragged", "rhs_batch", "rhs_contracting", "rhs_group"
    attributes = ", ".join(f"{name}_dims={{{axis}}}" for name, axis in zip(names, dimensions, strict=True))
    operands = [program.random("f32", *left), program.random("f32", *right), np.array(sizes, np.int32)]
    operands[1].flat[-1] = np.nan  # which must stay in its group
    program.add(result, "ragged-dot", operands, attributes)
    program.check(ulps=20)


def test_each_device_knows_its_numbers():
    text = """HloModule m, replica_count=2, num_partitions=3
    ENTRY main {
      replica = u32[] replica-id()
      partition = u32[] partition-id()
      product = u32[] multiply(replica, partition)
      ROOT all = (u32[], u32[], u32[]) tuple(replica, partition, product)
    }"""
    executable = hlotool.compile(hlotool.parse(text), backend="numba")
    assert not executable._program.engine.compiled.handovers
    results = [tuple(map(int, each)) for each in executable.run_devices([[]] * 6)]
    assert results == [(replica, partition, replica * partition) for replica in range(2) for partition in range(3)]
