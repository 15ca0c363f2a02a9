"""Exponentials of the kernels' vectors, as series that stay in the registers."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import exprel

from pyg_spectral.ops.cpu.processor import WIDE_REGISTERS
from pyg_spectral.ops.cpu.simd import (
    BFLOAT16,
    INT16,
    INT32,
    LANES,
    elementwise,
    emit_call,
    emit_constant,
    emit_fma,
    emit_larger,
    emit_smaller,
    is_single,
)

LOG2_E = math.log2(math.e)
_CURRENT_ROUNDING, _TO_NEAREST = 4, 8  # As AVX-512 encodes them.


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = emit_constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = emit_fma(builder, total, x, emit_constant(x, coefficient))
    return total


def _series(degree: int) -> list[float]:
    """(2^f - 1) / f on [-1/2, 1/2]. Interpolation saves a term over Taylor's series."""
    fitted = Chebyshev.interpolate(
        lambda f: math.log(2) * exprel(math.log(2) * f), degree, domain=[-0.5, 0.5]
    )
    return fitted.convert(kind=Polynomial).coef.tolist()


_ROUGH_SERIES, _SINGLE_SERIES = _series(2), _series(4)
_DOUBLE_SERIES = [math.log(2) ** i / math.factorial(i) for i in range(1, 14)]


def _exp(builder: Any, x: Any) -> Any:
    return _exp2(builder, builder.fmul(x, emit_constant(x, LOG2_E)))


def _exp2(builder: Any, x: Any, rough: bool = False) -> Any:
    """2^n · 2^f, with the integer n written into the exponent's bits and a series for f."""
    width, mantissa, bias = (32, 23, 127) if is_single(x.type) else (64, 52, 1023)
    series = [1.0, *(_ROUGH_SERIES if rough else _SINGLE_SERIES if width == 32 else _DOUBLE_SERIES)]
    if width == 32 and WIDE_REGISTERS:  # AVX-512 has an instruction for each step.
        blank, lanes, rounding = x.type(None), INT16(-1), INT32(_CURRENT_ROUNDING)

        def step(name: str, *operands: Any) -> Any:
            name = f"llvm.x86.avx512.mask.{name}.ps.512"
            return emit_call(builder, name, x.type, *operands, blank, lanes, rounding)

        whole, fraction = (step(name, x, INT32(_TO_NEAREST)) for name in ("rndscale", "reduce"))
        return step("scalef", _polynomial(builder, fraction, series), whole)
    power = emit_smaller(
        builder, emit_constant(x, bias + 1), emit_larger(builder, emit_constant(x, -bias), x)
    )
    # Adding this rounds to an integer and leaves n + bias in the low bits.
    shifter = emit_constant(x, 1.5 * 2**mantissa + bias)
    shifted = builder.fadd(power, shifter)
    fraction = builder.fsub(power, builder.fsub(shifted, shifter))
    integers = ir.VectorType(ir.IntType(width), LANES)
    scale = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * LANES))
    return builder.fmul(_polynomial(builder, fraction, series), builder.bitcast(scale, x.type))


def _sigmoid(builder: Any, x: Any) -> Any:
    one = emit_constant(x, 1)
    return builder.fdiv(one, builder.fadd(one, _exp(builder, builder.fneg(x))))


def _softplus(builder: Any, x: Any) -> Any:
    """max(x, 0) + log(1 + e) with e = exp(-|x|), where log(1 + e) = 2 atanh(e / (2 + e))."""
    small = _exp(builder, emit_smaller(builder, x, builder.fneg(x)))
    ratio = builder.fdiv(small, builder.fadd(small, emit_constant(x, 2)))
    series = [2 / (2 * i + 1) for i in range(7 if is_single(x.type) else 17)]
    odd_part = _polynomial(builder, builder.fmul(ratio, ratio), series)
    return emit_fma(builder, ratio, odd_part, emit_larger(builder, emit_constant(x, 0), x))


@intrinsic
def exp2(_: Any, x: Any, like: Any) -> Any:
    """2^x, for an ``x`` that comes from the array ``like``, and to no more than its precision."""
    rough = like.dtype == BFLOAT16
    return x(x, like), lambda context, builder, s, args: _exp2(builder, args[0], rough)


exp = elementwise(_exp)
sigmoid = elementwise(_sigmoid)
softplus = elementwise(_softplus)
