"""A vector of 16 floats for Numba kernels.

Kernels that say which axis fills the vector registers do not depend on the auto-vectoriser, which
gives up on library calls such as ``exp``. LLVM maps the vector onto whatever the CPU has.
Arithmetic and comparisons take vectors or scalars; integers can be loaded and compared.
The other functions are intrinsics: callers leave out their first argument.

Numba has no bfloat16, so an array of ``uint16`` stands for it. Loads widen it to float32, and
stores round to it, which takes a processor with ``FAST_BFLOAT16``.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
BFLOAT16 = types.uint16
_ALIGNMENT = 2
INT16, INT32, INT64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def emit_splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    blank = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(INT32, lanes)(None))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, dtype: Any) -> Any:
    if isinstance(given, Vector):
        return value
    return emit_splat(builder, context.cast(builder, value, given, dtype))


def emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def is_single(vector_type: Any) -> bool:
    return isinstance(vector_type.element, ir.FloatType)


def _suffix(vector_type: Any) -> str:
    if isinstance(vector_type.element, ir.IntType):
        return f"v{LANES}{vector_type.element}"
    return f"v{vector_type.count}f{32 if is_single(vector_type) else 64}"


def emit_constant(like: Any, value: float) -> Any:
    return like.type([value] * LANES)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.{_suffix(a.type)}", a.type, a, b, c)


def emit_paired_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Adds two products to each lane of ``c``. A lane of ``a`` or ``b`` holds two bfloat16."""
    a, b = (builder.bitcast(x, ir.VectorType(_BFLOAT, 2 * LANES)) for x in (a, b))
    return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", c.type, c, a, b)


def emit_larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def emit_smaller(builder: Any, a: Any, b: Any) -> Any:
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


_define_binary(maximum, emit_larger)
_define_binary(minimum, emit_smaller)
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


def _vector_of(array: Any) -> Vector:
    return Vector(types.float32 if array.dtype == BFLOAT16 else array.dtype)


def _widened(builder: Any, stored: Any) -> Any:
    if stored.type.element != INT16:
        return stored
    words = builder.zext(stored, ir.VectorType(INT32, LANES))
    shifted = builder.shl(words, emit_constant(words, 16))
    return builder.bitcast(shifted, ir.VectorType(ir.FloatType(), LANES))


def _narrowed(builder: Any, value: Any, array: Any) -> Any:
    if array.dtype != BFLOAT16:
        return value
    name = "llvm.x86.avx512bf16.cvtneps2bf16.512"
    rounded = emit_call(builder, name, ir.VectorType(_BFLOAT, LANES), value)
    return builder.bitcast(rounded, ir.VectorType(INT16, LANES))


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
    lanes = ir.VectorType(INT32, LANES)(list(range(LANES)))
    inside = builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(remaining, INT32)))
    whole = builder.icmp_signed(">=", remaining, INT64(LANES))
    return builder.bitcast(address, vector_type.as_pointer()), whole, inside


def _addresses_rows(array: Any, index: Any) -> bool:
    return array.layout == "C" and len(index) == array.ndim


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from ``array[index]`` on along the last axis, with zeros past its end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, inside = _locate(context, builder, signature, args)
        vector_type = context.get_value_type(Vector(signature.args[0].dtype))
        result = cgutils.alloca_once(builder, vector_type)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(address, align=_ALIGNMENT), result)
            with otherwise:
                name = f"llvm.masked.load.{_suffix(vector_type)}.p0"
                operands = address, INT32(_ALIGNMENT), inside, vector_type(None)
                builder.store(emit_call(builder, name, vector_type, *operands), result)
        return _widened(builder, builder.load(result))

    return (_vector_of(array)(array, index), emit) if _addresses_rows(array, index) else None


@intrinsic
def load_whole(_: Any, array: Any, index: Any) -> Any:
    """:func:`load` without the check, for rows that are padded to whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _locate(context, builder, signature, args)[0]
        return _widened(builder, builder.load(address, align=_ALIGNMENT))

    return (_vector_of(array)(array, index), emit) if _addresses_rows(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes from ``array[index]`` on along the last axis, and not past its end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, whole, inside = _locate(context, builder, signature, args)
        stored = _narrowed(builder, args[2], signature.args[0])
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(stored, address, align=_ALIGNMENT)
            with otherwise:
                name = f"llvm.masked.store.{_suffix(stored.type)}.p0"
                emit_call(builder, name, ir.VoidType(), stored, address, INT32(_ALIGNMENT), inside)

    fits = _addresses_rows(array, index) and value == _vector_of(array)
    return (types.void(array, index, value), emit) if fits else None


@intrinsic
def store_whole(_: Any, array: Any, index: Any, value: Any) -> Any:
    """:func:`store` without the check, for rows that are padded to whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = _narrowed(builder, args[2], signature.args[0])
        builder.store(stored, _locate(context, builder, signature, args)[0], align=_ALIGNMENT)

    fits = _addresses_rows(array, index) and value == _vector_of(array)
    return (types.void(array, index, value), emit) if fits else None


@intrinsic
def paired(_: Any, first: Any, second: Any) -> Any:
    """Both float32 vectors, rounded to bfloat16, in one of ``int32``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
        both = emit_call(builder, name, ir.VectorType(_BFLOAT, 2 * LANES), *reversed(args))
        both = builder.bitcast(both, ir.VectorType(INT16, 2 * LANES))
        turns = [i // 2 + i % 2 * LANES for i in range(2 * LANES)]
        both = builder.shuffle_vector(both, both, ir.VectorType(INT32, 2 * LANES)(turns))
        return builder.bitcast(both, ir.VectorType(INT32, LANES))

    return Vector(types.int32)(first, second), emit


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
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), INT64)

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
            swap = ir.VectorType(INT32, LANES)([i ^ half for i in range(LANES)])
            value = combine(builder, value, builder.shuffle_vector(value, value, swap))
        return builder.extract_element(value, INT32(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


def elementwise(emit: Callable) -> Any:
    return intrinsic(lambda _, x: (x(x), lambda context, builder, s, args: emit(builder, args[0])))


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(emit_larger)
sqrt = elementwise(lambda builder, x: emit_call(builder, f"llvm.sqrt.{_suffix(x.type)}", x.type, x))
