"""Asking for memory ahead of its use, where the processor would wait for it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from pyg_spectral.ops.cpu.runtime import helper

_CACHE_LINE = 64


@intrinsic
def _prefetch_line(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        # For reading, into every level of the cache, as data.
        operands = [builder.gep(data, [args[1]]), *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(array, types.intp), emit


@helper
def prefetch(array: ndarray, start: int, count: int) -> None:
    """Asks for values by their place in memory, which may lie outside the array."""
    for offset in range(0, count, _CACHE_LINE // array.itemsize):
        _prefetch_line(array, start + offset)
