"""Turning MLIR bytecode into text with jaxlib, whose MLIR knows the encoding of each dialect."""

from typing import Any

from hlotool.ir.errors import UnsupportedError

_LONGEST_REASON = 300


def print_bytecode(bytecode: bytes) -> str:
    """The module as StableHLO text, with its locations. Raises ImportError without jaxlib."""
    from jaxlib import version

    try:
        return _printed(bytecode, version.__version__)
    except (AttributeError, ImportError) as error:
        raise UnsupportedError(
            f"hlotool does not know the MLIR bindings of jaxlib {version.__version__} ({error}); upgrade hlotool, "
            "or print the module as text with `stablehlo-translate --deserialize`"
        ) from None


def _printed(bytecode: bytes, version: str) -> str:
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

    builtin_dialects = ir.DialectRegistry()  # func and arith among them
    _jax_mlir_ext.register_dialects(builtin_dialects)
    with ir.Context() as context:
        context.enable_multithreading(False)
        context.append_dialect_registry(builtin_dialects)
        context.allow_unregistered_dialects = True  # for the reader to refuse by name
        for register in (
            stablehlo.register_dialect,
            chlo.register_dialect,
            mhlo.register_mhlo_dialect,
            sdy.register_dialect,
        ):
            register(context)
        reasons: list[str] = []

        def remember(diagnostic: ir.Diagnostic) -> bool:
            reasons.append(diagnostic.message)
            return True

        handler: Any = context.attach_diagnostic_handler(remember)
        try:
            module = stablehlo.deserialize_portable_artifact(context, bytecode)
        except (ValueError, ir.MLIRError) as error:
            reason = (reasons[0] if reasons else str(error))[:_LONGEST_REASON]
            raise UnsupportedError(
                f"jaxlib {version} cannot read: {reason}. If it is not damaged, it takes a newer jaxlib, "
                "or printing as text with `stablehlo-opt` or `stablehlo-translate --deserialize`"
            ) from None
        finally:
            handler.detach()
        return str(module.operation.get_asm(enable_debug_info=True))
