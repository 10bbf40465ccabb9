"""cuDNN's layer norm, over all dimensions but the first."""

from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.tensor import Tensor, accumulator_for


def _mean(rows: Tensor) -> Tensor:
    return rows.sum(1) / rows.dims[1]


def _forward(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> list[Tensor]:
    mean = _mean(x)
    centred = x - mean
    factor = (_mean(centred * centred) + epsilon).apply("rsqrt")
    return [centred * factor * scale.reshape(1, x.dims[1]) + bias.reshape(1, x.dims[1]), mean, factor]


def _backward(x: Tensor, scale: Tensor, gradient: Tensor, mean: Tensor, factor: Tensor) -> list[Tensor]:
    """The gradients of x, the scale and the bias."""
    gradient, mean, factor = gradient.reshape(*x.dims), mean.reshape(x.dims[0], 1), factor.reshape(x.dims[0], 1)
    normalised, scaled = (x - mean) * factor, gradient * scale.reshape(1, x.dims[1])
    of_x = (scaled - _mean(scaled) - normalised * _mean(scaled * normalised)) * factor
    return [of_x, (gradient * normalised).sum(0), gradient.sum(0)]


def _norm(call: Call) -> list[Tensor]:
    """Layer norm for inference and training, and its gradients."""
    config = call.config.section_or_self("cudnn_norm_backend_config")
    # Before there were kinds, only the number of results told training from inference.
    kind = config.text("kind", "LAYER_FWD_TRAIN" if len(call.results) > 2 else "LAYER_FWD_INFER")
    if kind not in ("LAYER_FWD_INFER", "LAYER_FWD_TRAIN", "LAYER_BWD"):
        call.refuse(f"the norm {kind}")
    operands = call.arrays(5 if kind == "LAYER_BWD" else 3)
    call.require(operands[0].rank and operands[0].type.is_float, "an array of floats")
    x, scale, *rest = (each.to(accumulator_for(operands[0].type)) for each in operands)
    rows = x.reshape(x.dims[0], -1)
    if kind == "LAYER_BWD":
        results = _backward(rows, scale, *rest)
    else:
        results = _forward(rows, scale, rest[0], config.number("epsilon"))[: 3 if kind == "LAYER_FWD_TRAIN" else 1]
    return [result.reshape(*call.result(index).dims) for index, result in enumerate(results)]


EXPANSIONS: dict[str, Expansion] = {"__cudnn$norm": _norm}
