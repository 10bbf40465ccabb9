"""The child process of the xla backend: `python -m hlotool.jax.runner CONNECTION DEVICES`.

It answers each request with whether it succeeded, and then the answer or XLA's message.
"""

import os
import sys
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array

_KEPT = 16  # executables. The parent asks for a compile before each run, so one that was dropped is made again.


class _Runner:
    def __init__(self, devices: int) -> None:
        os.environ.update(
            JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="2", JAX_ENABLE_X64="1", JAX_NUM_CPU_DEVICES=str(devices)
        )
        import jax
        from jaxlib.cpu import _lapack

        _lapack.initialize()
        self._devices = jax.devices()
        self._executables: dict[int, Any] = {}

    def compile(self, key: int, text: str, replicas: int, partitions: int, is_global: bool) -> bytes | None:
        """Gives the optimised module, unless it was compiled already."""
        from jaxlib import xla_client

        if key in self._executables:
            return None
        if "cpu_csr_" in text:  # JAX registers the target with this module
            import jax.experimental.sparse  # noqa: F401
        devices, options = self._devices[: replicas * partitions], xla_client.CompileOptions()
        options.num_replicas, options.num_partitions = replicas, partitions
        options.device_assignment = xla_client.DeviceAssignment.create(
            np.arange(len(devices)).reshape(replicas, partitions)
        )
        build = options.executable_build_options
        build.use_spmd_partitioning = partitions > 1
        build.use_shardy_partitioner = is_global and "sdy.mesh" in text
        if partitions > 1 and not is_global:
            options.env_option_overrides = [("xla_disable_hlo_passes", "spmd-partitioning,sharding-propagation")]
        executable = devices[0].client.compile_and_load(text, xla_client.DeviceList(tuple(devices)), options)
        self._executables = dict([*self._executables.items(), (key, executable)][-_KEPT:])
        return bytes(executable.hlo_modules()[0].as_serialized_hlo_module_proto())

    def run(self, key: int, arguments: list[list[Array]]) -> list[list[Array]]:
        """From the arrays of each device to those of each."""
        import jax

        devices = self._devices[: len(arguments)]
        everywhere = jax.sharding.NamedSharding(jax.sharding.Mesh(devices, "all"), jax.P())  # type: ignore[no-untyped-call]
        # XLA takes each device's buffer as it is, though the sharding calls them copies.
        placed = [
            jax.make_array_from_single_device_arrays(
                column[0].shape, everywhere, list(map(jax.device_put, column, devices))
            )
            for column in zip(*arguments, strict=True)
        ]
        results = self._executables[key].execute_sharded(placed).disassemble_into_single_device_arrays()
        return [[np.asarray(each[at]) for each in results] for at in range(len(devices))]


def _serve(connection: "Connection[Any, Any]", runner: _Runner) -> None:
    while True:
        try:
            name, *arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((True, getattr(runner, name)(*arguments)))
        except Exception as error:  # MLIR and XLA each have types of their own
            connection.send((False, str(error)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), _Runner(int(sys.argv[2])))
