"""A value for numba that is WIDTH floats in vector registers.

numba keeps arrays in memory, so a sum over events would load and store its total for each one.
LLVM splits this vector into whatever registers the processor has: AVX2, AVX-512 or NEON.
Nothing here checks a bound, and the functions serve in compiled code only.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 32
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)


class Vector(types.Type):
    pass


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, _FLOATS)


VECTOR = Vector(name=f"float32x{WIDTH}")


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """To the vector at the flat position args[1] of the float32 array args[0]."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _FLOATS.as_pointer())


@intrinsic
def zeros(_: Any) -> Any:
    return VECTOR(), lambda *_: ir.Constant(_FLOATS, None)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=4)

    return VECTOR(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args), align=4)

    return types.void(array, types.intp, VECTOR), emit


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor·vector"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)
        alone = builder.insert_element(ir.Constant(_FLOATS, None), args[1], ir.IntType(32)(0))
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32")
        return builder.call(fused, [builder.shuffle_vector(alone, alone, first), args[2], args[0]])

    return VECTOR(VECTOR, types.float32, VECTOR), emit
