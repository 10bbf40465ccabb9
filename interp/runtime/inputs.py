"""What goes into a run: arguments and the infeed."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter

import numpy as np

from hlotool.interp.base import array_files
from hlotool.interp.base.arguments import as_array, parameter_name
from hlotool.interp.base.values import Array, Value, dtype_of, unflatten
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.ir.wording import counted
from hlotool.passes.analysis.names import known_name, output_names, parameter_names
from hlotool.passes.placing.placement import Placement, place
from hlotool.passes.spmd.grid import Grid

FILLS = ("random", "zeros", "ones", "iota", "device-id")
_RANDOM_INTEGERS = 8  # small, since an integer is often an index or a trip count


def make_arguments(
    module: Module | Placement,
    fill: str = "random",
    seed: int = 0,
    *,
    device: int = 0,
    inputs: Sequence[str] = (),
    cast: bool = False,
) -> list[Value]:
    """One device's arguments for a module: those that `hlotool run` would give it.

    `fill` is "random", "zeros", "ones", "iota" or "device-id". `inputs` gives the first parameters instead, each as a
    .npy file or a literal, or all of them as one .npz file or snapshot. With `cast`, their values may be rounded.
    """
    if seed < 0 or device < 0:
        raise InputError(f"the seed and the device must not be negative, but are {seed} and {device}")
    placement = place(module)
    grid = placement.grid._replace(replicas=max(placement.grid.replicas, device // placement.grid.partitions + 1))
    return device_arguments(
        placement.module, grid, range(device, device + 1), list(map(os.fspath, inputs)), fill, seed, cast
    )[0]


def device_arguments(
    module: Module, grid: Grid, devices: range, given: Sequence[str], fill: str, seed: int, cast: bool = False
) -> list[list[Value]]:
    """The arguments of some of a grid's devices. Those that get equal arrays share them."""
    if fill not in FILLS:
        raise InputError(f"there is no fill {fill!r}; the fills are {', '.join(FILLS)}")
    parameters = module.entry.parameters
    supplied = supplied_arrays(module, given)
    columns = []
    for number, parameter in enumerate(parameters):
        leaves: list[list[Value]] = []
        own = iter(supplied.get(parameter, ()))
        for position, leaf in enumerate(parameter.shape.leaves()):
            if not leaf.is_array:
                leaves.append([None] * len(devices))
            elif parameter in supplied:
                leaves.append(_dealt(next(own), module, parameter, position, grid, devices, cast))
            elif fill in ("random", "device-id"):
                leaves.append([filled(leaf, fill, device, (seed, number, position)) for device in devices])
            else:
                leaves.append([filled(leaf, fill, 0, ())] * len(devices))
        columns.append([unflatten(parameter.shape, [leaf[at] for leaf in leaves]) for at in range(len(devices))])
    return [[column[at] for column in columns] for at in range(len(devices))]


def _array_leaves(shape: Shape) -> list[Shape]:
    return [leaf for leaf in shape.leaves() if leaf.is_array]


def supplied_arrays(module: Module, given: Sequence[str]) -> dict[Inst, list[Array]]:
    """The arrays that the inputs give to each parameter of the entry. A tuple takes one for each array in it.

    An export has its weights in files, so the inputs are the model's own arguments.
    """
    parameters = [each for each in module.entry.parameters if _array_leaves(each.shape)]
    if not module.bindings:
        return _supplied(parameters, given)
    bindings = [(each, module.bindings.get(each.name)) for each in parameters]
    files = {each: path for each, path in bindings if isinstance(path, str)}
    weights = {each: list(array_files.read(path, "the weight").values()) for each, path in files.items()}
    by_position = dict(sorted(((at, each) for each, at in bindings if isinstance(at, int)), key=itemgetter(0)))
    # The export has no parameter for an argument that the model does not use, and the caller may give it or not.
    count = sum(isinstance(each, int) for each in module.bindings.values())
    if len(given) == 1 and array_files.is_archive(given[0]):
        arrays = array_files.read(given[0], "the input")
        if len(arrays) == count > len(by_position) and array_files.has_no_names(arrays):
            return weights | {by_position[at]: [each] for at, each in enumerate(arrays.values()) if at in by_position}
    elif len(given) > len(by_position):
        given = [text for at, text in enumerate(given) if at in by_position or at >= count]
    return weights | _supplied(list(by_position.values()), given)


def _supplied(parameters: list[Inst], given: Sequence[str]) -> dict[Inst, list[Array]]:
    needs = {parameter: len(_array_leaves(parameter.shape)) for parameter in parameters}
    if len(given) == 1 and array_files.is_archive(given[0]):
        named = array_files.read(given[0], "the input")
        names = [parameter_names(each) for each, count in needs.items() for _ in range(count)]
        what = f"the names in {given[0]} fit the module's parameters"
        by_name = array_files.in_order(named, names, what) if len(names) == len(parameters) else None
        if len(named) != sum(needs.values()):
            found, wanted = counted(len(named), "array"), sum(needs.values())
            raise InputError(f"the input {given[0]} holds {found}, but the module's parameters take {wanted}")
        if not by_name and not array_files.has_no_names(named):
            _refuse_swappable(parameters, named, given[0])
        remaining: Iterator[Array] = iter(by_name or named.values())
        return {parameter: list(islice(remaining, count)) for parameter, count in needs.items()}
    if len(given) > len(parameters):
        times, wanted_count = counted(len(given), "time"), counted(len(parameters), "parameter")
        raise InputError(f"an input is given {times}, but the module has {wanted_count}")
    supplied = {}
    for parameter, text in zip(parameters, given, strict=False):
        supplied[parameter] = list(array_files.read(text, "the input", parameter.shape).values())
        if len(supplied[parameter]) != needs[parameter]:
            found = counted(len(supplied[parameter]), "array")
            raise InputError(f"{parameter_name(parameter)} is {parameter.shape}, but the input {text} holds {found}")
    return supplied


def _refuse_swappable(parameters: list[Inst], named: array_files.Named, path: str) -> None:
    """Arrays whose names say nothing are taken in order, which is safe only if no other order would fit too."""
    leaves = [(parameter, leaf) for parameter in parameters for leaf in _array_leaves(parameter.shape)]
    alike: dict[tuple[int, ...], list[tuple[str, Inst, ElementType | None]]] = {}
    for (name, array), (parameter, leaf) in zip(named.items(), leaves, strict=True):
        exact_type = leaf.element_type if _has_type(array, leaf.element_type) else None
        for other, owner, other_type in alike.setdefault(leaf.dims, []):
            if None in (exact_type, other_type) or exact_type is other_type:
                first, second = known_name(owner), known_name(parameter)
                raise InputError(
                    f"no name in {path} is a parameter's, and `{other}` and `{name}` would fit `{first}` and "
                    f"`{second}` in either order; name the arrays after the parameters, or save them without names"
                )
        alike[leaf.dims].append((name, parameter, exact_type))


def _dealt(
    array: Array, module: Module, parameter: Inst, position: int, grid: Grid, devices: range, cast: bool
) -> list[Value]:
    """Each device's value of one leaf of a parameter. A global array is cut by the leaf's sharding."""
    leaves, name = list(parameter.shape.leaves()), parameter_name(parameter)
    shape, sharding = leaves[position], module.parameter_sharding(parameter)
    is_global = grid.partitions > 1 and sharding and array.ndim == shape.rank and array.shape != shape.dims
    if not is_global:
        return _spread(array, shape, name, grid.size, devices, cast)
    from hlotool.interp.devices.regions import split
    from hlotool.passes.spmd.tilings import parameter_tiling

    whole = Shape(shape.element_type, array.shape)
    tiling = parameter_tiling(parameter, sharding, position, whole, grid.partitions)
    tiles = split(as_array(array_files.typed(array, shape.element_type), whole, name, cast), tiling, grid.partitions)
    return [tiles[device % grid.partitions] for device in devices]


def _spread(array: Array, shape: Shape, name: str, count: int, devices: range, cast: bool) -> list[Value]:
    """One array for all devices, or with an extra leading axis one for each."""
    array = array_files.typed(array, shape.element_type)
    if array.ndim != shape.rank + 1 or (len(array) != count and array.shape[1:] != shape.dims):
        return [as_array(array, shape, name, cast)] * len(devices)
    if len(array) != count:
        raise InputError(
            f"the input for {name} has values for {counted(len(array), 'device')}, but the run has {count}"
        )
    return [as_array(array[device, ...], shape, name, cast) for device in devices]


def filled(shape: Shape, fill: str, device: int, seed: tuple[int, ...]) -> Array:
    """Random floats lie in [-1, 1), and random integers in [0, 8). Counting wraps around as a convert does."""
    element_type, dtype = shape.element_type, dtype_of(shape.element_type)
    values: Array
    if fill == "random":
        values = _random(shape, np.random.default_rng((*seed, device)))
    elif fill == "iota":
        values = np.arange(shape.size) % 2 if element_type.is_pred else np.arange(shape.size)
    else:
        values = np.array({"zeros": 0, "ones": 1, "device-id": device}[fill])
    with np.errstate(all="ignore"):
        values = values.astype(dtype, copy=False)
    return values.reshape(shape.dims) if values.ndim else np.full(shape.dims, values)


def _random(shape: Shape, generator: "np.random.Generator") -> Array:
    element_type = shape.element_type
    if not (element_type.is_float or element_type.is_complex):
        least, greatest = element_type.limits
        high = min(greatest + 1, _RANDOM_INTEGERS)
        return generator.integers(0 if greatest else least, high, shape.size, np.int8)
    is_double = element_type.component is ElementType.F64
    values: Array = generator.random(
        shape.size * (1 + element_type.is_complex), np.float64 if is_double else np.float32
    )
    if not element_type.is_unsigned_float:
        values *= 2
        values -= 1
    return values.view(dtype_of(element_type)) if element_type.is_complex else values


def infeeds(placement: Placement, devices: range, given: Sequence[str], cast: bool = False) -> list[list[Value]]:
    """The arrays in each device's infeed."""
    found = [array for text in given for array in array_files.read(text, "the infeed").values()]
    takers = (inst for inst in placement.module.instructions() if inst.opcode in ("infeed", "recv")) if found else ()
    shapes = [
        leaf
        for inst in takers
        if inst.opcode == "infeed" or inst.attrs.is_host_transfer
        for leaf in _array_leaves(inst.shape.elements[0])
    ]
    columns = []
    for index, array in enumerate(found):
        name, count = f"array {index} of the infeed", placement.grid.size
        # The order in which the module will read is not known, so an array goes to the shape that suits it best.
        fitting = [each for each in shapes if array.shape in (each.dims, (count, *each.dims))]
        if not fitting:
            taken = ", ".join(dict.fromkeys(map(str, shapes))) or "nothing"
            raise InputError(f"{name} has the dimensions {list(array.shape)}, but the module reads {taken}")
        best = max(fitting, key=lambda each: (_has_type(array, each.element_type), each.dims == array.shape))
        columns.append(_spread(array, best, name, count, devices, cast))
    return [[column[at] for column in columns] for at in range(len(devices))]


def _has_type(array: Array, element_type: ElementType) -> bool:
    return bool(array_files.typed(array, element_type).dtype.name == element_type.numpy_name)


def expected_results(module: Module, given: str) -> array_files.Named:
    """The arrays of a file or a literal, in the order of the outputs. A .npz file may use the outputs' names."""
    shape = module.entry.root.shape
    named = array_files.read(given, "the expected result", shape)
    names = [[name] for name, leaf in zip(output_names(module), shape.leaves(), strict=True) if not leaf.is_token]
    is_named = all(name for (name,) in names)
    by_name = array_files.in_order(named, names, f"the names in {given} fit the module's outputs") if is_named else None
    return {str(at): array for at, array in enumerate(by_name or named.values())}
