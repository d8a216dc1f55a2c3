"""Seeded random cases for each GPU kernel, with their results from NumPy in double precision."""

from .attention import attention, split_attention
from .cases import Cases
from .layers import direct_conv, gemm, gemv, split_gemm, transposed_conv
from .others import elementwise, gather, normalize, pool, reduce, resize, softmax

PLAIN = {
    "attention": attention,
    "col2im": transposed_conv,
    "direct_conv": direct_conv,
    "elementwise": elementwise,
    "gather": gather,
    "gemm": gemm,
    "gemv": gemv,
    "merge_attention": split_attention,
    "normalize": normalize,
    "pool": pool,
    "reduce": reduce,
    "resize": resize,
    "softmax": softmax,
    "sum_parts": split_gemm,
}
MATRIX = {"attention_matrix": attention, "gemm_matrix": gemm}

__all__ = ["MATRIX", "PLAIN", "Cases"]
