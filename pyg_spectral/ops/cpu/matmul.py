"""Products of small matrices inside a kernel, with a tile of the result held in registers.

A bfloat16 product takes two steps along the inner axis at once, so each factor must hold those
steps side by side. A left factor's rows do. Other factors are *paired*: each ``int32`` holds a
column's values from two rows. In wider precisions, a factor is the matrix itself.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy import ndarray

from pyg_spectral.ops.cpu.processor import WIDE_REGISTERS
from pyg_spectral.ops.cpu.runtime import helper, matrix
from pyg_spectral.ops.cpu.simd import (
    BFLOAT16,
    LANES,
    emit_fma,
    emit_paired_fma,
    emit_splat,
    full,
    load_whole,
    paired,
    store_whole,
)

_PAIRS = types.int32
_by_type = partial(overload, strict=False, jit_options={"forceinline": True})
# A tile's sums fill most of the registers: 16 of AVX-512's 32, and 12 of AVX2's 16.
_ROWS, _VECTORS = (8, 2) if WIDE_REGISTERS else (6, 1)
_FEW_ROWS = 4


def _tile(height: int, vectors: int, whole: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # Float64 takes twice the registers, so narrow ones hold the sums of half a tile at a time.
        lanes = LANES if WIDE_REGISTERS else LANES * 32 // signature.args[0].dtype.bitwidth
        for offset in range(0, LANES, lanes):
            emit_part(context, builder, signature.args[:3], args, offset, lanes)

    def emit_part(
        context: Any, builder: Any, kinds: Any, args: Any, offset: int, lanes: int
    ) -> None:
        arrays = [
            context.make_array(k)(context, builder, x) for k, x in zip(kinds, args, strict=False)
        ]
        first_row, first_column, num_rows, inner, add = args[3:]
        vector = ir.VectorType(context.get_value_type(kinds[0].dtype), lanes)

        def at(which: int, row: Any, column: Any) -> Any:
            return cgutils.get_item_pointer(
                context, builder, kinds[which], arrays[which], [row, column]
            )

        def vector_at(which: int, row: Any, index: int) -> Any:
            column = builder.add(first_column, first_column.type(index * LANES + offset))
            return builder.bitcast(at(which, row, column), vector.as_pointer())

        rows = [builder.add(first_row, first_row.type(i)) for i in range(height)]
        if not whole:  # Rows past the end repeat the last one.
            last = builder.sub(num_rows, num_rows.type(1))
            rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        sums = [
            [cgutils.alloca_once_value(builder, vector(None)) for _ in range(vectors)] for _ in rows
        ]
        slots = [(sums[i][v], row, v) for i, row in enumerate(rows) for v in range(vectors)]
        with builder.if_then(add):
            for total, row, v in slots:
                builder.store(builder.load(vector_at(0, row, v), align=4), total)
        in_pairs = kinds[2].dtype == _PAIRS
        fma = emit_paired_fma if in_pairs else emit_fma
        if in_pairs:
            inner = builder.lshr(builder.add(inner, inner.type(1)), inner.type(1))
        with cgutils.for_range(builder, inner) as loop:
            right = [builder.load(vector_at(2, loop.index, v), align=4) for v in range(vectors)]
            step = builder.mul(loop.index, inner.type(2 if kinds[1].dtype == BFLOAT16 else 1))
            for row, totals in zip(rows, sums, strict=True):
                address = builder.bitcast(at(1, row, step), vector.element.as_pointer())
                left = emit_splat(builder, builder.load(address, align=2), lanes)
                for total, factor in zip(totals, right, strict=True):
                    builder.store(fma(builder, left, factor, builder.load(total)), total)
        for total, row, v in slots:
            builder.store(builder.load(total), vector_at(0, row, v), align=4)

    def typer(
        _: Any, out: Any, a: Any, b: Any, row: Any, column: Any, rows: Any, inner: Any, add: Any
    ) -> Any:
        return types.void(out, a, b, *[types.intp] * 4, types.boolean), emit

    return intrinsic(typer)


_main_tile = _tile(_ROWS, _VECTORS, whole=True)
_low_tile = _tile(_FEW_ROWS, _VECTORS, whole=False)
_narrow_tile = _tile(_ROWS, 1, whole=False)


@helper
def multiply(out: ndarray, a: ndarray, b: ndarray, rows: int, inner: int, add: bool) -> None:
    """Sets ``out[:rows]`` to ``a[:rows, :inner] @ b[:inner]``, or adds that to it.

    ``a`` may be a transposed view. The rows of ``b`` and ``out`` are whole vectors.
    A bfloat16 ``a`` is read up to an even column.
    """
    width, step = b.shape[1], _VECTORS * LANES
    tall = rows // _ROWS * _ROWS
    if tall and rows - tall + _ROWS == 2 * _FEW_ROWS > _ROWS:  # Two low tiles waste no row.
        tall -= _ROWS
    for column in range(0, width - step + 1, step):
        for row in range(0, tall, _ROWS):
            _main_tile(out, a, b, row, column, rows, inner, add)
        for row in range(tall, rows, _FEW_ROWS):
            _low_tile(out, a, b, row, column, rows, inner, add)
    if step > LANES and width % step:
        for row in range(0, rows, _ROWS):
            _narrow_tile(out, a, b, row, width - LANES, rows, inner, add)


def left_factor(values: ndarray, like: ndarray) -> Any:
    """Room for the matrix as a left factor in the precision of ``like``; see :func:`fill`."""


def paired_factor(values: ndarray, like: ndarray) -> Any:
    """Room for the matrix as a right factor, or as a left one that is used transposed."""


def store_two(factor: ndarray, row: int, column: int, first: Any, second: Any) -> None:
    """Writes a vector to an even row of the factor's matrix, and one to the next row."""


def from_row(factor: ndarray, row: int) -> Any:
    """The factor from an even row of its matrix on."""


@_by_type(left_factor)
def _left_factor(values: Any, like: Any) -> Any:
    if like.dtype == BFLOAT16:
        return lambda values, like: matrix(like, len(values) + 1, values.shape[1])
    return lambda values, like: values


@_by_type(paired_factor)
def _paired_factor(values: Any, like: Any) -> Any:
    if like.dtype == BFLOAT16:
        return lambda values, like: matrix(values, (len(values) + 1) // 2, values.shape[1]).view(
            np.int32
        )
    return lambda values, like: values


@_by_type(store_two)
def _store_two(factor: Any, row: Any, column: Any, first: Any, second: Any) -> Any:
    def together(factor: Any, row: Any, column: Any, first: Any, second: Any) -> None:
        store_whole(factor, (row >> 1, column), paired(first, second))

    def apart(factor: Any, row: Any, column: Any, first: Any, second: Any) -> None:
        store_whole(factor, (row, column), first)
        store_whole(factor, (row + 1, column), second)

    return together if factor.dtype == _PAIRS else apart


@_by_type(from_row)
def _from_row(factor: Any, row: Any) -> Any:
    depth = 2 if factor.dtype == _PAIRS else 1
    return lambda factor, row: factor[row // depth :]


@helper
def fill(factor: ndarray, values: ndarray, rows: int) -> None:
    """Brings the first rows of a matrix into its factor, with zeros up to an even number."""
    for row in range(0, rows if factor.ctypes.data != values.ctypes.data else 0, 2):
        for c in range(0, values.shape[1], LANES):
            second = load_whole(values, (row + 1, c)) if row + 1 < rows else full(values, 0)
            store_two(factor, row, c, load_whole(values, (row, c)), second)
