"""A vector of 16 floats for Numba kernels.

Kernels that say which axis fills the vector registers do not depend on the auto-vectoriser, which
gives up on library calls such as ``exp``. LLVM maps the vector onto whatever the CPU has.
Arithmetic and comparisons take vectors or scalars; integers can be loaded and compared.
The other functions are intrinsics: callers leave out their first argument.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import exprel

LANES = 16
LOG2_E = math.log2(math.e)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def emit_splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    blank = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT32, lanes)(None))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, dtype: Any) -> Any:
    if isinstance(given, Vector):
        return value
    return emit_splat(builder, context.cast(builder, value, given, dtype))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _is_single(vector_type: Any) -> bool:
    return isinstance(vector_type.element, ir.FloatType)


def _suffix(vector_type: Any) -> str:
    if isinstance(vector_type.element, ir.IntType):
        return f"v{LANES}{vector_type.element}"
    return f"v{vector_type.count}f{32 if _is_single(vector_type) else 64}"


def _constant(like: Any, value: float) -> Any:
    return like.type([value] * LANES)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.{_suffix(a.type)}", a.type, a, b, c)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = _constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = emit_fma(builder, total, x, _constant(x, coefficient))
    return total


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _compare(builder: Any, a: Any, b: Any, symbol: str) -> Any:
    is_integer = isinstance(a.type.element, ir.IntType)
    return (builder.icmp_signed if is_integer else builder.fcmp_ordered)(symbol, a, b)


def _define_binary(function: Any, emit: Callable, compares: bool = False) -> None:
    @type_callable(function)
    def _typing(context: Any) -> Callable:
        def typer(a: Any, b: Any) -> Any:
            vector = a if isinstance(a, Vector) else b
            if not isinstance(vector, Vector):
                return None
            return Vector(types.boolean) if compares else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = next(kind.dtype for kind in signature.args if isinstance(kind, Vector))
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, dtype) for pair in pairs))

    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *kinds)(lower)


def maximum(a: Any, b: Any) -> Any:
    """The larger value in each lane; ``b`` where either is NaN."""


def minimum(a: Any, b: Any) -> Any:
    """The smaller value in each lane; ``b`` where either is NaN."""


_define_binary(maximum, _larger)
_define_binary(minimum, _smaller)
for _name, _emit in {
    "and_": ir.IRBuilder.and_,
    "or_": ir.IRBuilder.or_,
    "add": ir.IRBuilder.fadd,
    "sub": ir.IRBuilder.fsub,
    "mul": ir.IRBuilder.fmul,
    "truediv": ir.IRBuilder.fdiv,
}.items():
    _define_binary(getattr(operator, _name), _emit)
    _define_binary(getattr(operator, f"i{_name}".rstrip("_")), _emit)
for _name, _symbol in {"gt": ">", "le": "<=", "eq": "=="}.items():
    _define_binary(
        getattr(operator, _name),
        partial(_compare, symbol=_symbol),
        compares=True,
    )


def _locate(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """The address of array[index], whether 16 values follow it in its row, and which do."""
    kind, index_kinds = signature.args[:2]
    array = context.make_array(kind)(context, builder, args[0])
    index = [
        context.cast(builder, value, given, types.intp)
        for value, given in zip(cgutils.unpack_tuple(builder, args[1]), index_kinds, strict=True)
    ]
    address = cgutils.get_item_pointer(context, builder, kind, array, index)
    vector_type = context.get_value_type(Vector(kind.dtype))
    remaining = builder.sub(builder.extract_value(array.shape, kind.ndim - 1), index[-1])
    lanes = ir.VectorType(_INT32, LANES)(list(range(LANES)))
    inside = builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(remaining, _INT32)))
    whole = builder.icmp_signed(">=", remaining, _INT64(LANES))
    return builder.bitcast(address, vector_type.as_pointer()), whole, inside


def _addresses_rows(array: Any, index: Any) -> bool:
    return array.layout == "C" and len(index) == array.ndim


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from ``array[index]`` on along the last axis, with zeros past its end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, inside = _locate(context, builder, signature, args)
        vector_type = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, vector_type)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(address, align=4), result)
            with otherwise:
                name = f"llvm.masked.load.{_suffix(vector_type)}.p0"
                operands = address, _INT32(4), inside, vector_type(None)
                builder.store(_call(builder, name, vector_type, *operands), result)
        return builder.load(result)

    return (Vector(array.dtype)(array, index), emit) if _addresses_rows(array, index) else None


@intrinsic
def load_whole(_: Any, array: Any, index: Any) -> Any:
    """:func:`load` without the check, for rows that are padded to whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_locate(context, builder, signature, args)[0], align=4)

    return (Vector(array.dtype)(array, index), emit) if _addresses_rows(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes from ``array[index]`` on along the last axis, and not past its end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, whole, inside = _locate(context, builder, signature, args)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(args[2], address, align=4)
            with otherwise:
                name = f"llvm.masked.store.{_suffix(args[2].type)}.p0"
                _call(builder, name, ir.VoidType(), args[2], address, _INT32(4), inside)

    fits = _addresses_rows(array, index) and value == Vector(array.dtype)
    return (types.void(array, index, value), emit) if fits else None


@intrinsic
def store_whole(_: Any, array: Any, index: Any, value: Any) -> Any:
    """:func:`store` without the check, for rows that are padded to whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _locate(context, builder, signature, args)[0], align=4)

    fits = _addresses_rows(array, index) and value == Vector(array.dtype)
    return (types.void(array, index, value), emit) if fits else None


@intrinsic
def full(_: Any, array: Any, value: Any) -> Any:
    """``value`` in every lane, in the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[1], signature.args[1], array.dtype)

    return Vector(array.dtype)(array, value), emit


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = _as_vector(context, builder, args[1], signature.args[1], b.dtype)
        return builder.select(args[0], chosen, args[2])

    return b(mask, a, b), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A comparison's result as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), _INT64)

    return types.int64(mask), emit


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, args: b.cttz(args[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, args: b.ctpop(args[0])


@intrinsic
def lane(_: Any, vector: Any, position: Any) -> Any:
    return vector.dtype(vector, types.int64), lambda c, b, s, args: b.extract_element(*args)


def _reduction(combine: Callable) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for half in 8, 4, 2, 1:
            swap = ir.VectorType(_INT32, LANES)([i ^ half for i in range(LANES)])
            value = combine(builder, value, builder.shuffle_vector(value, value, swap))
        return builder.extract_element(value, _INT32(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


def _elementwise(emit: Callable) -> Any:
    return intrinsic(lambda _, x: (x(x), lambda context, builder, s, args: emit(builder, args[0])))


# (2^f - 1) / f on [-1/2, 1/2], for each precision. Interpolation saves a term over Taylor's series.
_SINGLE_SERIES = Chebyshev.interpolate(
    lambda f: math.log(2) * exprel(math.log(2) * f), 4, domain=[-0.5, 0.5]
).convert(kind=Polynomial)
_DOUBLE_SERIES = [math.log(2) ** i / math.factorial(i) for i in range(1, 14)]


def _exp(builder: Any, x: Any) -> Any:
    return _exp2(builder, builder.fmul(x, _constant(x, LOG2_E)))


def _exp2(builder: Any, x: Any) -> Any:
    """2^n · 2^f, with the integer n written into the exponent's bits and a series for f."""
    width, mantissa, bias = (32, 23, 127) if _is_single(x.type) else (64, 52, 1023)
    power = _smaller(builder, _constant(x, bias + 1), _larger(builder, _constant(x, -bias), x))
    # Adding this rounds to an integer and leaves n + bias in the low bits.
    shifter = _constant(x, 1.5 * 2**mantissa + bias)
    shifted = builder.fadd(power, shifter)
    fraction = builder.fsub(power, builder.fsub(shifted, shifter))
    integers = ir.VectorType(ir.IntType(width), LANES)
    scale = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * LANES))
    series = [1.0, *(_SINGLE_SERIES.coef.tolist() if width == 32 else _DOUBLE_SERIES)]
    return builder.fmul(_polynomial(builder, fraction, series), builder.bitcast(scale, x.type))


def _sigmoid(builder: Any, x: Any) -> Any:
    one = _constant(x, 1)
    return builder.fdiv(one, builder.fadd(one, _exp(builder, builder.fneg(x))))


def _softplus(builder: Any, x: Any) -> Any:
    """max(x, 0) + log(1 + e) with e = exp(-|x|), where log(1 + e) = 2 atanh(e / (2 + e))."""
    small = _exp(builder, _smaller(builder, x, builder.fneg(x)))
    ratio = builder.fdiv(small, builder.fadd(small, _constant(x, 2)))
    series = [2 / (2 * i + 1) for i in range(7 if _is_single(x.type) else 17)]
    odd_part = _polynomial(builder, builder.fmul(ratio, ratio), series)
    return emit_fma(builder, ratio, odd_part, _larger(builder, _constant(x, 0), x))


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(_larger)
exp = _elementwise(_exp)
exp2 = _elementwise(_exp2)
sigmoid = _elementwise(_sigmoid)
softplus = _elementwise(_softplus)
sqrt = _elementwise(lambda builder, x: _call(builder, f"llvm.sqrt.{_suffix(x.type)}", x.type, x))
