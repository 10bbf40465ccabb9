"""Removing what says where instructions came from."""

from hlotool.ir.common import Common
from hlotool.ir.graph import Module
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.values import Sharding


def strip_metadata(module: Module) -> Module:
    """Return the module without metadata, that of shardings included, and without its stack-frame tables."""
    edit = Rewriter(module)
    edit.module.stack_frames = None
    stripped: dict[Common, Common] = {}
    for inst in edit.instructions():
        common = inst.common
        if common.metadata or common.sharding:
            if common not in stripped:
                stripped[common] = common.replace(metadata=None, sharding=common.sharding and _bare(common.sharding))
            edit.change(inst, common=stripped[common])
    return edit.finish()


def _bare(sharding: Sharding) -> Sharding:
    return sharding.replace(metadata=(), elements=tuple(map(_bare, sharding.elements)))
