"""The child process of `hlotool.dump`: `python -m hlotool.jax.compiler FOLDER`.

It reads `request.json` and `module.mlir` there, has XLA write into `dump`, and leaves `answer.json`.
"""

import json
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_GPUS_IN_A_NODE = 8
_PLUGIN = {"jax-cuda12-plugin": "jax_cuda{}_plugin", "jax-cuda12-pjrt": "jax_plugins.xla_cuda{}"}
_CUDA_VERSIONS = (12, 13)


def main(folder: Path) -> dict[str, Any]:
    request = json.loads((folder / "request.json").read_text())
    config, count = request["target_config"], request["replicas"] * request["partitions"]
    if missing := _missing_packages(for_gpu=config is not None):
        extra = "dump" if config else "jax"
        return {"missing": f"XLA needs {', '.join(missing)} for this target: install hlotool's extra `{extra}`"}
    # The user's own flags count, as they would in the job; but the dump goes where it was asked for.
    flags = [each for each in os.environ.get("XLA_FLAGS", "").split() if not each.startswith("--xla_dump_to")]
    os.environ.update(JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="1", XLA_FLAGS=" ".join(flags))
    try:
        devices = _gpus(config, count) if config else _cpus(count)
    except (RuntimeError, ValueError) as error:
        return {"bad_target": str(error)}
    try:
        return {"peak_bytes": _compile((folder / "module.mlir").read_bytes(), devices, request, folder / "dump")}
    except (AttributeError, ImportError, TypeError) as error:
        return {"missing": f"hlotool does not know the internals of this version of jax ({error}); upgrade hlotool"}
    except Exception as error:  # MLIR and XLA each have types of their own
        return {"error": str(error)}


def _is_installed(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def _missing_packages(for_gpu: bool) -> list[str]:
    missing = [name for name in ("jax", "jaxlib") if not _is_installed(name)]
    if for_gpu:
        for package, name in _PLUGIN.items():
            if not any(_is_installed(name.format(version)) for version in _CUDA_VERSIONS):
                missing.append(package)
        if _cuda_folder() is None:
            missing.append("nvidia-cuda-nvcc-cu12")
    return missing


def _cuda_folder() -> Path | None:
    """One that has ptxas and libdevice: that of the pip package, or an installed toolkit's."""
    spec = find_spec("nvidia") if _is_installed("nvidia") else None
    places = [
        Path(each, name) for each in (spec and spec.submodule_search_locations) or () for name in ("cuda_nvcc", "cu13")
    ]
    places += [Path(os.environ["CUDA_HOME"])] if "CUDA_HOME" in os.environ else []
    places += [Path(ptxas).resolve().parent.parent] if (ptxas := shutil.which("ptxas")) else []
    return next((each for each in places if (each / "bin/ptxas").exists() and (each / "nvvm/libdevice").exists()), None)


def _cpus(count: int) -> list[Any]:
    import jax
    from jaxlib.cpu import _lapack

    jax.config.update("jax_num_cpu_devices", count)  # type: ignore[no-untyped-call]
    _lapack.initialize()
    return list(jax.devices())


def _gpus(config: str, count: int) -> list[Any]:
    """Devices that can be compiled for, but not run on."""
    import jax
    from jax.experimental import topologies

    jax.devices()  # which loads the plugin
    in_a_node = _GPUS_IN_A_NODE if count % _GPUS_IN_A_NODE == 0 else count
    layout = f"{count // in_a_node}x1x{in_a_node}"
    return list(topologies.get_topology_desc("gpu", "cuda", target_config=config, topology=layout).devices)


def _compile(text: bytes, devices: list[Any], request: dict[str, Any], dump: Path) -> int:
    import numpy as np
    from jax._src.interpreters.mlir import make_ir_context
    from jaxlib import xla_client
    from jaxlib.mlir import ir

    flags = {"xla_dump_to": str(dump), "xla_dump_hlo_as_text": True, "xla_dump_hlo_as_proto": True}
    if request["every_pass"]:
        flags["xla_dump_hlo_pass_re"] = ".*"
    if request["target_config"]:
        flags["xla_gpu_cuda_data_dir"] = str(_cuda_folder())
    options = xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = grid = request["replicas"], request["partitions"]
    options.device_assignment = xla_client.DeviceAssignment.create(
        np.array([each.id for each in devices]).reshape(grid)
    )
    options.env_option_overrides = list(flags.items())
    with make_ir_context():
        module = ir.Module.parse(text)
        if request["partitions"] > 1:
            build = options.executable_build_options
            build.use_spmd_partitioning = True
            build.use_shardy_partitioner = any(each.operation.name == "sdy.mesh" for each in module.body)
            parameters, results = _unsharded(ir.SymbolTable(module.operation)["main"])
            build.allow_spmd_sharding_propagation_to_parameters = request["free_parameters"] or parameters
            build.allow_spmd_sharding_propagation_to_output = request["free_results"] or results
        client = devices[0].client
        compile_for = client.compile if request["target_config"] else client.compile_and_load  # the CPU has only this
        executable = compile_for(module, xla_client.DeviceList(tuple(devices)), options)
    sizes = executable.get_compiled_memory_stats()
    if request["target_config"]:
        return int(sizes.peak_memory_in_bytes)
    # XLA:CPU's own peak leaves the temporaries out.
    kept = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(kept + sizes.temp_size_in_bytes)


def _unsharded(function: Any) -> tuple[list[bool], list[bool]]:
    """Which parameters and which results have a sharding that is left to XLA, wholly or in part."""

    def flags(key: str, count: int) -> list[bool]:
        listed = list(function.attributes[key]) if key in function.attributes else [{}] * count
        return [
            "?" in str(each["sdy.sharding"]) if "sdy.sharding" in each else "mhlo.sharding" not in each
            for each in listed
        ]

    return flags("arg_attrs", len(function.type.inputs)), flags("res_attrs", len(function.type.results))


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    (scratch / "answer.json").write_text(json.dumps(main(scratch)))
