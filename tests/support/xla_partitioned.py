"""Has XLA:CPU partition and run the export of each global program that is named, and prints those whose results differ.

It is a process of its own, because JAX's device count is fixed when JAX starts.
"""

import os
import sys

os.environ |= {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}

import jax
import numpy as np
from jax._src.sharding_impls import GSPMDSharding
from jaxlib import xla_client

import hlotool


def on_xla(module, arguments, shapes):
    count = module.header.num_partitions
    devices, options = jax.devices()[:count], xla_client.CompileOptions()
    options.num_partitions = count
    options.device_assignment = xla_client.DeviceAssignment.create(np.arange(count).reshape(1, count))
    options.executable_build_options.use_spmd_partitioning = True
    options.executable_build_options.use_shardy_partitioner = True
    executable = devices[0].client.compile_and_load(hlotool.to_mlir(module), devices, options)
    pairs = zip(arguments, executable.get_parameter_shardings() or [], strict=True)
    placed = [jax.device_put(argument, GSPMDSharding(devices, sharding)) for argument, sharding in pairs]
    parts = executable.execute_sharded(placed).disassemble_into_single_device_arrays()
    shardings = (GSPMDSharding(devices, each) for each in executable.get_output_shardings())
    return list(map(jax.make_array_from_single_device_arrays, shapes, shardings, parts))


for path in sys.argv[1:]:
    module = hlotool.load(path)
    arguments = hlotool.make_arguments(module)
    expected = jax.tree.leaves(hlotool.compile(module, backend="numpy")(*arguments))
    found = on_xla(module, arguments, [each.shape for each in expected])
    if not all(np.allclose(*pair, rtol=1e-4, atol=1e-4) for pair in zip(found, expected, strict=True)):
        print(path)
