"""The product of two small matrices, with a block of sums held in registers.

A matrix is (array, start, stride, stride). The left one's strides go from row to row and along a
row. Those of the right one and of the result go from row to row and from vector to vector.
"""

from itertools import product
from typing import Any

from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from fedsys.spiking.kernels.vectors import FLOATS, LANES, Array, filled, kernel, llvm

Matrix = tuple[Array, int, int, int]
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
ROWS, VECTORS = (8, 2) if "+avx512f" in _FEATURES else (6, 1)
"""The largest block whose sums fit the registers. No result depends on it."""


def _block(rows: int, vectors: int) -> Any:
    """Code for so many rows and vectors of the result, from a given row and vector on."""

    @intrinsic
    def block(_: Any, a: Any, b: Any, c: Any, row: Any, vector: Any, depth: Any, add: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            row, vector, depth, add = args[3:]

            def pointer(which: int, down: Any, across: Any) -> Any:
                array, start, *strides = cgutils.unpack_tuple(builder, args[which])
                for index, stride in zip((down, across), strides, strict=True):
                    start = builder.add(start, builder.mul(index, stride))
                data = context.make_array(signature.args[which][0])(context, builder, array).data
                place = builder.gep(data, [start])
                return builder.bitcast(place, FLOATS.as_pointer()) if which else place

            downs = [builder.add(row, row.type(i)) for i in range(rows)]
            acrosses = [builder.add(vector, row.type(j)) for j in range(vectors)]
            results = [pointer(2, i, j) for i, j in product(downs, acrosses)]
            sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in results]
            with builder.if_then(add):
                for total, result in zip(sums, results, strict=True):
                    builder.store(builder.load(result, align=4), total)
            with cgutils.for_range(builder, depth) as loop:
                rights = [builder.load(pointer(1, loop.index, j), align=4) for j in acrosses]
                lefts = (filled(builder, builder.load(pointer(0, i, loop.index))) for i in downs)
                for total, terms in zip(sums, product(lefts, rights), strict=True):
                    builder.store(llvm("llvm.fmuladd")(builder, *terms, builder.load(total)), total)
            for total, result in zip(sums, results, strict=True):
                builder.store(builder.load(total), result, align=4)

        return types.void(a, b, c, types.intp, types.intp, types.intp, types.boolean), emit

    return block


_wide, _wide_four, _wide_one = _block(ROWS, VECTORS), _block(4, VECTORS), _block(1, VECTORS)
_narrow, _narrow_one = _block(ROWS, 1), _block(1, 1)


def _multiply(
    a: Matrix, b: Matrix, c: Matrix, rows: int, depth: int, columns: int, add: bool
) -> None:
    """c ← a·b, or with `add` c + a·b. `a` is rows x depth, and `columns` is a multiple of LANES."""
    vectors = columns // LANES
    for vector in range(0, vectors, VECTORS):
        wide = vector + VECTORS <= vectors
        row = 0
        while row < rows:
            if wide and row + ROWS <= rows:
                _wide(a, b, c, row, vector, depth, add)
                row += ROWS
            elif wide and row + 4 <= rows:
                _wide_four(a, b, c, row, vector, depth, add)
                row += 4
            elif wide:
                _wide_one(a, b, c, row, vector, depth, add)
                row += 1
            elif row + ROWS <= rows:
                _narrow(a, b, c, row, vector, depth, add)
                row += ROWS
            else:
                _narrow_one(a, b, c, row, vector, depth, add)
                row += 1


# With no signature, numba would compile it anew for each caller's constants.
_MATRIX = "Tuple((float32[::1], intp, intp, intp))"
multiply = kernel(_multiply, f"void({_MATRIX}, {_MATRIX}, {_MATRIX}, intp, intp, intp, boolean)")
