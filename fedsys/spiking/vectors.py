"""Values for numba that are several floats in vector registers, and their arithmetic.

numba keeps arrays in memory, so a running sum would be loaded and stored for each term, and whether
it vectorises a loop changes with the processor. LLVM splits these vectors into whatever registers
there are: AVX2, AVX-512 or NEON. Nothing here checks a bound, and it all serves in compiled code
only. Positions are flat. An array is float32, or bf16 as its uint16 bits.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 32
"""The floats of a convolution's vector."""
NARROW = 16
"""Those of a vector of neurons, which a thin layer can fill too."""

Array = np.ndarray
inlined = njit(inline="always")
uncached: list[str] = []
"""The kernels that every process has to compile anew."""


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled on first use, and cached beside its source or in the user's home if possible."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # numba finds no folder that it can write
        uncached.append(function.__name__)
        return njit(function, **options)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"float32x{width}")
        self.width = width

    def of(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.width)

    def filled(self, builder: Any, value: Any) -> Any:
        """`value` in every place, unless it is a vector already."""
        if isinstance(value.type, ir.VectorType):
            return value
        alone = builder.insert_element(self.of(FLOAT)(None), value, BITS(0))
        return builder.shuffle_vector(alone, alone, self.of(BITS)(None))


FLOAT, BITS, UPPER_BITS = ir.FloatType(), ir.IntType(32), ir.IntType(16)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.of(FLOAT))


def _pointer(context: Any, builder: Any, array: Any, args: Any, kind: Vector) -> Any:
    start = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
    return builder.bitcast(start, kind.of(context.get_data_type(array.dtype)).as_pointer())


def _makers(kind: Vector) -> tuple[Any, Any]:
    @intrinsic
    def zeros(_: Any) -> Any:
        return kind(), lambda *_: kind.of(FLOAT)(None)

    @intrinsic
    def load(_: Any, array: Any, position: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            stored = builder.load(_pointer(context, builder, array, args, kind), align=2)
            if array.dtype == types.float32:
                return stored
            bits = builder.shl(builder.zext(stored, kind.of(BITS)), kind.of(BITS)(16))
            return builder.bitcast(bits, kind.of(FLOAT))

        return kind(array, types.intp), emit

    return zeros, load


zeros, load = _makers(Vector(WIDTH))
narrow_zeros, narrow_load = _makers(Vector(NARROW))


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value, words = args[2], vector.of(BITS)
        if array.dtype == types.uint16:  # rounded to the nearest, and ties to even
            bits = builder.bitcast(value, words)
            odd = builder.and_(builder.lshr(bits, words(16)), words(1))
            rounded = builder.add(builder.add(bits, words(0x7FFF)), odd)
            value = builder.trunc(builder.lshr(rounded, words(16)), vector.of(UPPER_BITS))
        builder.store(value, _pointer(context, builder, array, args, vector), align=2)

    return types.void(array, types.intp, vector), emit


def _elementwise(build: Callable[..., Any], *operands: Any) -> Any:
    """The signature and code of an operation on vectors. A number among them fills a vector."""
    kind = next(operand for operand in operands if isinstance(operand, Vector))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *(kind.filled(builder, arg) for arg in args))

    return kind(*(kind if operand == kind else types.float32 for operand in operands)), emit


def _llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, *args: Any) -> Any:
        floats = args[0].type
        kind, title = ir.FunctionType(floats, [floats] * len(args)), f"{name}.v{floats.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, title), args)

    return build


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor·vector, in one instruction"""
    fused = _llvm("llvm.fmuladd")
    return _elementwise(lambda builder, t, f, v: fused(builder, f, v, t), total, factor, vector)


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return _elementwise(_llvm("llvm.fabs"), vector)


@intrinsic
def where_reached(_: Any, vector: Any, level: Any, value: Any) -> Any:
    """value·[vector ≥ level]"""

    def build(builder: Any, vector: Any, level: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", vector, level), value, value.type(None))

    return _elementwise(build, vector, level, value)


def _define(symbol: Callable[..., Any], build: Callable[..., Any]) -> None:
    apply = intrinsic(lambda _, a, b: _elementwise(build, a, b))

    @overload(symbol)
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
