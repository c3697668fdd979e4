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

LANES = 16
"""The floats of a vector, which fill a cache line."""

Array = np.ndarray
inlined = njit(forceinline=True, error_model="numpy")
uncached: list[str] = []
"""The kernels that every process has to compile anew."""


def kernel(function: Callable[..., Any], signature: str | None = None) -> Any:
    """Compiled on first use, and cached beside its source or in the user's home if possible."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return njit(signature, cache=True, **options)(function)
    except RuntimeError:  # numba finds no folder that it can write
        uncached.append(function.__name__)
        return njit(signature, **options)(function)


FLOAT, BITS, MARKS = ir.FloatType(), ir.IntType(32), ir.IntType(LANES)
FLOATS, WORDS, HALVES = (ir.VectorType(kind, LANES) for kind in (FLOAT, BITS, ir.IntType(16)))


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


VECTOR = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, FLOATS)


def filled(builder: Any, value: Any) -> Any:
    """`value` in every place, unless it is a vector already."""
    if isinstance(value.type, ir.VectorType):
        return value
    alone = builder.insert_element(FLOATS(None), value, BITS(0))
    return builder.shuffle_vector(alone, alone, WORDS(None))


def _pointer(context: Any, builder: Any, array: Any, args: Any) -> Any:
    start = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
    kind = FLOATS if array.dtype == types.float32 else HALVES
    return builder.bitcast(start, kind.as_pointer())


@inlined
def scratch(count: int) -> Array:
    """Room for so many floats. It begins at a cache line, so that no vector straddles two."""
    room = np.empty(count + LANES, np.float32)
    skipped = -(np.int64(room.ctypes.data) // 4) % LANES
    return room[skipped : skipped + count]


@intrinsic
def zeros(_: Any) -> Any:
    return VECTOR(), lambda *_: FLOATS(None)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_pointer(context, builder, array, args), align=2)
        if array.dtype == types.float32:
            return stored
        return builder.bitcast(builder.shl(builder.zext(stored, WORDS), WORDS(16)), FLOATS)

    return VECTOR(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring a cache line near. The position may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = builder.bitcast(_pointer(context, builder, array, args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [line.type, BITS, BITS, BITS])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [line, BITS(0), BITS(2), BITS(1)])  # to read data, in the second level

    return types.void(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = args[2]
        if array.dtype == types.uint16:  # rounded to the nearest, and ties to even
            bits = builder.bitcast(value, WORDS)
            odd = builder.and_(builder.lshr(bits, WORDS(16)), WORDS(1))
            rounded = builder.add(builder.add(bits, WORDS(0x7FFF)), odd)
            value = builder.trunc(builder.lshr(rounded, WORDS(16)), HALVES)
        builder.store(value, _pointer(context, builder, array, args), align=2)

    return types.void(array, types.intp, vector), emit


def _elementwise(build: Callable[..., Any], *operands: Any) -> Any:
    """The signature and code of an operation on vectors. A number among them fills a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *(filled(builder, arg) for arg in args))

    return VECTOR(*(VECTOR if operand == VECTOR else types.float32 for operand in operands)), emit


def llvm(name: str) -> Callable[..., Any]:
    """Builds a call of one of LLVM's functions on vectors."""

    def build(builder: Any, *args: Any) -> Any:
        kind = ir.FunctionType(FLOATS, [FLOATS] * len(args))
        title = f"{name}.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, title), args)

    return build


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor·vector, in one instruction"""
    fused = llvm("llvm.fmuladd")
    return _elementwise(lambda builder, t, f, v: fused(builder, f, v, t), total, factor, vector)


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return _elementwise(llvm("llvm.fabs"), vector)


@intrinsic
def where_reached(_: Any, vector: Any, level: Any, value: Any) -> Any:
    """value·[vector ≥ level]"""

    def build(builder: Any, vector: Any, level: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", vector, level), value, value.type(None))

    return _elementwise(build, vector, level, value)


@intrinsic
def add_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [builder.extract_element(args[0], BITS(lane)) for lane in range(LANES)]
        while len(lanes) > 1:
            lanes = list(map(builder.fadd, lanes[::2], lanes[1::2]))
        return lanes[0]

    return types.float32(VECTOR), emit


@intrinsic
def mark_nonzero(_: Any, vector: Any) -> Any:
    """A bit for each value that is not zero, the first one lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered("!=", args[0], FLOATS(None)), MARKS)

    return types.uint16(VECTOR), emit


@intrinsic
def spread_marks(_: Any, marks: Any) -> Any:
    """1 for each set bit, and else 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(bits, FLOATS(1), FLOATS(None))

    return VECTOR(types.uint16), emit


_PLACES = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable")
"""For each byte, the places of its set bits, and then those of the others."""


@intrinsic
def append_places(_: Any, entries: Any, count: Any, marks: Any, first: Any) -> Any:
    """After `count` int32 entries, `first` + the place of each set bit. It returns the new count.

    With no branch to mispredict, it writes eight entries for a byte, and keeps those that it needs.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count, marks, first = args[1:]
        kind = types.Array(types.uint8, 2, "C")
        table = context.make_constant_array(builder, kind, _PLACES.astype(np.uint8))
        rows = context.make_array(kind)(context, builder, table).data
        rows = builder.bitcast(rows, ir.VectorType(ir.IntType(8), 8).as_pointer())
        data = context.make_array(entries)(context, builder, args[0]).data
        eight = ir.VectorType(BITS, 8)
        origin = builder.insert_element(eight(None), builder.trunc(first, BITS), BITS(0))
        origin = builder.shuffle_vector(origin, origin, eight(None))
        for skipped in range(0, LANES, 8):
            byte = builder.and_(builder.lshr(marks, marks.type(skipped)), marks.type(255))
            places = builder.zext(builder.load(builder.gep(rows, [byte]), align=1), eight)
            target = builder.bitcast(builder.gep(data, [count]), eight.as_pointer())
            builder.store(builder.add(builder.add(origin, eight(skipped)), places), target, align=4)
            count = builder.add(count, builder.ctpop(byte))
        return count

    return types.intp(entries, types.intp, types.intp, types.intp), emit


def _define(symbol: Callable[..., Any], build: Callable[..., Any]) -> None:
    apply = intrinsic(lambda _, a, b: _elementwise(build, a, b))

    @overload(symbol)
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
