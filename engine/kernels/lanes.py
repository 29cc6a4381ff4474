"""Eight float32 values that numba keeps in one vector register, for loops that it does not vectorise by itself.

Lanes support ``+ - * /``, ``<`` and ``>`` with each other and with numbers. They are LLVM's vector type, so they
compile for any CPU. Nothing here checks bounds, and an index counts elements from the start of a row-major array.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from deepvct.engine.kernels.jit import inline

LANES = 8


class _Vector(types.Type):
    def __init__(self, element: ir.Type) -> None:
        self.layout = ir.VectorType(element, LANES)
        super().__init__(f"lanes of {element}")


_LANES, _MASK = _Vector(ir.FloatType()), _Vector(ir.IntType(1))
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.layout))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), LANES)(order))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_LANES.layout(None), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [_as_lanes(context, builder, *pair) for pair in zip(values, signature.args, strict=True)]


def _pointer(context: Any, builder: Any, signature: Any, values: Any, layout: ir.Type) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [index]), layout.as_pointer())


def _holds(array: Any, *dtypes: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype in dtypes


def _define(function: Callable[..., Any], result: _Vector, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda first, second: result if _LANES in (first, second) else None)
    for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *pair)(lambda *call: emit(call[1], *_operands(*call)))


_define(operator.add, _LANES, ir.IRBuilder.fadd)
_define(operator.sub, _LANES, ir.IRBuilder.fsub)
_define(operator.mul, _LANES, ir.IRBuilder.fmul)
_define(operator.truediv, _LANES, ir.IRBuilder.fdiv)
_define(operator.lt, _MASK, lambda builder, first, second: builder.fcmp_ordered("<", first, second))
_define(operator.gt, _MASK, lambda builder, first, second: builder.fcmp_ordered(">", first, second))


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """Return a vector with the same number in every lane."""
    return _LANES(number), lambda *call: _operands(*call)[0]


@intrinsic
def choose(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Return ``yes if mask else no``, lane by lane."""
    return _LANES(mask, yes, no), lambda *call: call[1].select(*_operands(*call))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return eight consecutive values of a float32 array, starting at a flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, _LANES.layout), align=4)

    return (_LANES(array, index), emit) if _holds(array, types.float32) else None


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write eight values at a flat index of a float32 array, or of a uint8 array if they are integers up to 255."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = values[2]
        if array.dtype == types.uint8:
            whole = builder.fptosi(value, ir.VectorType(ir.IntType(32), LANES))
            value = builder.trunc(whole, ir.VectorType(ir.IntType(8), LANES))
        builder.store(value, _pointer(context, builder, signature, values, value.type), align=1)

    return (types.void(array, index, _LANES), emit) if _holds(array, types.float32, types.uint8) else None


@intrinsic
def transposed(_: Any, rows: Any) -> Any:
    """Return the eight columns of a tuple of eight rows."""
    square = types.UniTuple(_LANES, LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile = [builder.extract_value(values[0], row) for row in range(LANES)]
        for bit in (1, 2, 4):  # Each round swaps one bit of the row index with that bit of the lane index.
            low = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
            high = [lane + bit for lane in low]
            tile = [_shuffle(builder, tile[k & ~bit], tile[k | bit], high if k & bit else low) for k in range(LANES)]
        return context.make_tuple(builder, square, tile)

    return square(square), emit


@intrinsic
def unequal_bytes(_: Any, array: Any, first: Any, second: Any) -> Any:
    """Return a 64-bit word whose bit k is set if the bytes at ``first + k`` and ``second + k`` differ."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        layout = ir.VectorType(ir.IntType(8), 64)
        runs = (
            builder.load(_pointer(context, builder, signature, (values[0], at), layout), align=1) for at in values[1:]
        )
        return builder.bitcast(builder.icmp_unsigned("!=", *runs), ir.IntType(64))

    return (types.uint64(array, types.intp, types.intp), emit) if _holds(array, types.uint8) else None


@inline
def combine_runs(source: Any, starts: Any, weights: Any, count: int, length: int, target: Any, at: int) -> None:
    """Write the weighted sum of ``count`` runs of ``source`` to ``target`` at ``at``. This filters along any axis."""
    stride = 4 * LANES
    if length < stride:
        for x in range(length):
            total = np.float32(0)
            for k in range(count):
                total += weights[k] * source.flat[starts[k] + x]
            target.flat[at + x] = total
        return
    for chunk in range(0, length, stride):
        x = min(chunk, length - stride)  # The last chunk overlaps the one before it.
        a = b = c = d = spread(0)
        for k in range(count):
            weight, start = weights[k], starts[k] + x
            a = a + weight * load(source, start)
            b = b + weight * load(source, start + LANES)
            c = c + weight * load(source, start + 2 * LANES)
            d = d + weight * load(source, start + 3 * LANES)
        store(target, at + x, a)
        store(target, at + x + LANES, b)
        store(target, at + x + 2 * LANES, c)
        store(target, at + x + 3 * LANES, d)
