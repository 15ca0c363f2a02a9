"""Products of small matrices inside a kernel, with a tile of the result held in registers."""

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from pyg_spectral.ops.cpu.runtime import helper
from pyg_spectral.ops.cpu.simd import LANES, emit_fma, emit_splat

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]  # Set where Numba is restricted.
_WIDE_REGISTERS = "+avx512f" in (
    binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
)
# A tile's sums fill most of the registers: 16 of AVX-512's 32, and 12 of AVX2's 16.
_ROWS, _VECTORS = (8, 2) if _WIDE_REGISTERS else (6, 1)
_FEW_ROWS = 4


def _tile(height: int, vectors: int, whole: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # Float64 takes twice the registers, so narrow ones hold the sums of half a tile at a time.
        lanes = LANES if _WIDE_REGISTERS else LANES * 32 // signature.args[0].dtype.bitwidth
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
        with cgutils.for_range(builder, inner) as loop:
            right = [builder.load(vector_at(2, loop.index, v), align=4) for v in range(vectors)]
            for row, totals in zip(rows, sums, strict=True):
                left = emit_splat(builder, builder.load(at(1, row, loop.index)), lanes)
                for total, factor in zip(totals, right, strict=True):
                    builder.store(emit_fma(builder, left, factor, builder.load(total)), total)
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
