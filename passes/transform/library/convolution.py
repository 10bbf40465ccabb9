"""cuDNN's and MIOpen's convolutions. The window and the labels of each call are those of the forward convolution."""

import re
from collections.abc import Callable, Iterator

from hlotool.ir import attrs as a
from hlotool.ir.cursor import result_shape
from hlotool.ir.ops import OPS
from hlotool.ir.types import ElementType
from hlotool.ir.values import ConvDims, WindowDim
from hlotool.passes.transform.library import activations
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.config import Config
from hlotool.passes.transform.library.tensor import Tensor, accumulator_for

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "kNone": lambda x: x,
    "kRelu": activations.relu,
    "kRelu6": lambda x: activations.relu(x).apply("minimum", 6),
    "kElu": activations.elu,
    "kSigmoid": lambda x: x.apply("logistic"),
    "kTanh": lambda x: x.apply("tanh"),
}
_GRAPH_NODE = re.compile(r"(\d+):\[\w+\](\w+)\(([\d,]*)\)")
_GRAPH_UNARY = {"relu": activations.relu, "elu": activations.elu}
_GRAPH_BINARY = {"add": "add", "scale": "multiply", "invscale": "divide", "min": "minimum", "max": "maximum"}


def _config(call: Call) -> Config:
    config = call.config.section_or_self("cudnn_conv_backend_config")
    if config.flag("reordered_int8_nchw_vect"):
        call.refuse("a filter that is reordered for int8x32")
    return config


def _labels(call: Call, *arrays: Tensor) -> ConvDims:
    labels = call.inst.attrs.dim_labels
    call.require(labels, "dim_labels")
    assert labels
    spatial, ranks = len(labels.input_spatial), {call.result().rank, *(each.rank for each in arrays)}
    if ranks == {spatial + 3}:
        call.refuse("the layout NCHW_VECT_C")
    call.require(ranks == {spatial + 2} and len(call.inst.attrs.window) == spatial, "labels and a window that fit")
    return labels


def _convolve(call: Call, lhs: Tensor, rhs: Tensor, attrs: a.Convolution) -> Tensor:
    """The sum is in at least 32 bits, and is then scaled as a float."""
    wide = accumulator_for(lhs.type)
    if lhs.type is not rhs.type or (lhs.type.is_float and lhs.type.bits <= 8):
        lhs, rhs = lhs.to(wide), rhs.to(wide)
    shape = result_shape(OPS["convolution"], [lhs.inst, rhs.inst], attrs).with_type(wide)
    call.require(shape.dims == call.result().dims, f"a result of dimensions {list(shape.dims)}")
    total = call.op("convolution", lhs, rhs, attrs=attrs, shape=shape)
    if wide.is_integer and call.result().element_type is not wide:
        total = total.to(ElementType.F32)
    return total * _config(call).number("conv_result_scale", 1)


def _forward_sum(call: Call, x: Tensor, kernel: Tensor) -> Tensor:
    given = call.inst.attrs
    attrs = a.Convolution(
        window=given.window,
        dim_labels=_labels(call, x, kernel),
        feature_group_count=given.feature_group_count,
        batch_group_count=given.batch_group_count,
    )
    return _convolve(call, x, kernel, attrs)


def _forward(call: Call) -> list[Tensor]:
    """A convolution with any window, and feature groups. Refused, in all of cuDNN's convolutions: the layout
    NCHW_VECT_C, and reordered filters.
    """
    return [_forward_sum(call, *call.arrays(2)).saturated(call.result().element_type)]


def _bias_activation(call: Call) -> list[Tensor]:
    """A convolution with a scale, a side input, a bias, and ReLU, ReLU6, leaky ReLU, ELU, sigmoid or tanh. Refused:
    other activations.

    `activation(scale * convolution + side_scale * side + bias)`, with a bias for each output feature.
    """
    config, (x, kernel, bias, *side) = _config(call), call.arrays(3, 4)
    total = _forward_sum(call, x, kernel)
    if side and (side_scale := config.number("side_input_scale")):
        total = total + side[0].to(total.type) * side_scale
    total = total + bias.to(total.type).spread(total.dims, [_labels(call).output_feature])
    mode = config.text("activation_mode", "kNone")
    if mode == "kLeakyRelu":
        total = activations.leaky_relu(total, config.number("leakyrelu_alpha"))
    elif mode in _ACTIVATIONS:
        total = _ACTIVATIONS[mode](total)
    else:
        call.refuse(f"the activation {mode}")
    return [total.saturated(call.result().element_type)]


def _graph(call: Call) -> list[Tensor]:
    """A convolution with the graph ops `add`, `scale`, `invscale`, `min`, `max`, `relu`, `elu` and `amax`. Refused:
    other ops.

    A convolution and pointwise ops, as in `1:[f32]conv();2:[f32]scale(1);3:[f32]amax(2);`.

    A node names only the inputs that are nodes, and takes any other from the call's next operand. The last node that is
    no `amax` gives the first result, and each `amax` gives one more.
    """
    x, kernel, *others = call.arrays(2, max(len(call.operands), 2))
    result = _forward_sum(call, x, kernel)
    nodes: dict[str, Tensor] = {}
    maxima: list[Tensor] = []
    unread = iter(others)
    for text in filter(None, _config(call).text("serialized_graph").split(";")):
        node = _GRAPH_NODE.fullmatch(text)
        sources = node[3].split(",") if node and node[3] else []
        if not node or not nodes.keys() >= set(sources):
            call.refuse(f"the graph node {text!r}")
        inputs = [nodes[source] for source in sources]
        if node[2] == "amax" and len(inputs) == 1:
            maxima.append(inputs[0].apply("abs").max(*range(result.rank)).reshape())
            continue
        if nodes or node[2] != "conv":
            result = _pointwise(call, node[2], inputs, unread)
        nodes[node[1]] = result
    call.require(next(unread, None) is None, "no operands but those that its graph reads")
    return [result.saturated(call.result().element_type), *maxima]


def _pointwise(call: Call, name: str, inputs: list[Tensor], unread: Iterator[Tensor]) -> Tensor:
    if name in _GRAPH_UNARY and len(inputs) == 1:
        return _GRAPH_UNARY[name](inputs[0])
    if name not in _GRAPH_BINARY or len(inputs) not in (1, 2):
        call.refuse(f"the graph op {name} with {len(inputs)} inputs")
    other = inputs[1] if len(inputs) == 2 else next(unread, None)
    call.require(other, f"an operand for {name}")
    assert other
    return inputs[0].apply(_GRAPH_BINARY[name], other.to(inputs[0].type))


def _backward_labels(call: Call) -> ConvDims:
    attrs = call.inst.attrs
    if attrs.batch_group_count != 1 or any(dim.base_dilation != 1 for dim in attrs.window):
        call.refuse("the gradient of a convolution with batch groups or a dilated input")
    call.require(attrs.feature_group_count >= 1, "a positive feature_group_count")
    return _labels(call, *call.arrays(2))


def _backward_input(call: Call) -> list[Tensor]:
    """The gradient of a convolution's input.

    The result's gradient, spread out by the strides, under the mirrored kernel with its features exchanged.
    """
    labels, groups = _backward_labels(call), call.inst.attrs.feature_group_count
    gradient, kernel = call.operands
    kernel = kernel.transpose(labels.kernel_output_feature, labels.kernel_input_feature, *labels.kernel_spatial)
    outputs, inputs, *taps = kernel.dims
    kernel = kernel.reshape(groups, outputs // groups, inputs, *taps).transpose(1, 0, *range(2, kernel.rank + 1))
    kernel = kernel.reshape(outputs // groups, groups * inputs, *taps)
    window = []
    for dim, axis, gradient_axis in zip(
        call.inst.attrs.window, labels.input_spatial, labels.output_spatial, strict=True
    ):
        low = (dim.size - 1) * dim.window_dilation - dim.pad_low
        high = call.result().dims[axis] + dim.pad_low - 1 - (gradient.dims[gradient_axis] - 1) * dim.stride
        window.append(WindowDim(dim.size, 1, low, high, dim.stride, dim.window_dilation, not dim.reversed))
    exchanged = ConvDims(
        *(labels.output_batch, labels.output_feature, labels.output_spatial),
        *(0, 1, tuple(range(2, kernel.rank))),
        *(labels.input_batch, labels.input_feature, labels.input_spatial),
    )
    attrs = a.Convolution(window=tuple(window), dim_labels=exchanged, feature_group_count=groups)
    return [_convolve(call, gradient, kernel, attrs)]


def _backward_filter(call: Call) -> list[Tensor]:
    """The gradient of a convolution's kernel.

    The input under the result's gradient, summed over the batch. Strides and dilations change places.
    """
    labels, forward = _backward_labels(call), call.inst.attrs
    x, gradient = call.operands
    window = []
    for dim, axis, gradient_axis in zip(forward.window, labels.input_spatial, labels.output_spatial, strict=True):
        size = gradient.dims[gradient_axis]
        high = (dim.size - 1) * dim.window_dilation + (size - 1) * dim.stride + 1 - x.dims[axis] - dim.pad_low
        window.append(WindowDim(size, dim.window_dilation, dim.pad_low, high, 1, dim.stride))
    exchanged = ConvDims(
        *(labels.input_feature, labels.input_batch, labels.input_spatial),
        *(labels.output_batch, labels.output_feature, labels.output_spatial),
        *(labels.kernel_input_feature, labels.kernel_output_feature, labels.kernel_spatial),
    )
    attrs = a.Convolution(window=tuple(window), dim_labels=exchanged, batch_group_count=forward.feature_group_count)
    result = _convolve(call, x, gradient, attrs)
    mirrored = tuple(axis for axis, dim in zip(labels.kernel_spatial, forward.window, strict=True) if dim.reversed)
    return [call.op("reverse", result, attrs=a.Dimensions(dimensions=mirrored)) if mirrored else result]


EXPANSIONS: dict[str, Expansion] = {
    "__cudnn$convBackwardFilter": _backward_filter,
    "__cudnn$convBackwardInput": _backward_input,
    "__cudnn$convBiasActivationForward": _bias_activation,
    "__cudnn$convForward": _forward,
    "__cudnn$convForwardGraph": _graph,
}
