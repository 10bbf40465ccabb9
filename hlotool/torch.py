"""The front door for PyTorch-XLA users. It is the only part of hlotool that imports PyTorch."""

import os
from typing import Any

from hlotool.formats.proto.files import from_proto
from hlotool.interp.base.values import Array, dtype_of
from hlotool.interp.runtime.saving import save_call
from hlotool.ir.errors import InputError, UnsupportedError
from hlotool.ir.shape import Shape


def save(folder: str | os.PathLike[str], tensors: Any) -> None:
    """Write the pending graph of some XLA tensors as `module.hlo`, and its real inputs as `inputs.npz`.

    `tensors` is one, or any nest of lists and dicts. Call this before `torch_xla.sync()`, or whatever else computes
    them. The graph is not run, so `hlotool run` can search it even if it would hang or abort.
    """
    try:
        import torch
        import torch_xla
    except ImportError as error:
        raise UnsupportedError(f"hlotool.torch needs PyTorch-XLA: {error}") from None
    results = [each for each in torch.utils._pytree.tree_leaves(tensors) if isinstance(each, torch.Tensor)]
    if not results or any(each.device.type != "xla" for each in results):
        raise InputError("hlotool.torch.save needs one or more tensors, all on an XLA device")
    context = torch_xla._XLAC.lowering.LoweringContext()
    context.build(results)
    module, inputs = from_proto(context.hlo()), context.parameter_id_tensor_mapping()
    shapes = module.entry.signature.parameters
    save_call(folder, module, [_as_array(torch, inputs[at], shape) for at, shape in enumerate(shapes)])


def _as_array(torch: Any, tensor: Any, shape: Shape) -> Array:
    """NumPy cannot take PyTorch's narrow floats, but f32 holds them all."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    array: Array = (tensor.detach().to(torch.float32) if is_narrow else tensor.detach()).cpu().numpy()
    return array.astype(dtype_of(shape.element_type)).reshape(shape.dims)
