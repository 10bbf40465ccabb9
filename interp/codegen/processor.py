"""What the lowering needs to know of the processor that will run its graph."""

from enum import Enum
from typing import NamedTuple


class WordProduct(Enum):
    """An instruction that multiplies the narrow numbers in two 32-bit words, and adds all the products to a third."""

    MIXED_BYTES = "four u8 on the left, and four s8 on the right"
    SIGNED_BYTES = "four s8"
    SHORTS = "two s16"
    BFLOATS = "two bf16"

    @property
    def per_word(self) -> int:
        return 4 if self in (WordProduct.MIXED_BYTES, WordProduct.SIGNED_BYTES) else 2


class Processor(NamedTuple):
    panel_bytes: int = 0  # the width of the matrix kernel's panels, if it can be given them ready
    word_products: tuple[WordProduct, ...] = ()
    masked_bytes: tuple[int, ...] = ()  # the sizes of the elements of which it loads part of a vector quickly
