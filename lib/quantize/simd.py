"""Short vectors for numba kernels.

numba's auto-vectoriser neither keeps a tile of sums in registers nor emits the 8-bit dot product, so the
kernels say what they want with these operations. All but the 8-bit product are portable LLVM instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
_AVX512 = "+avx512f" in _FEATURES
_VNNI = ("+avx512vnni" if _AVX512 else "+avxvnni") in _FEATURES
HAS_INT8 = _VNNI or ("+avx512bw" if _AVX512 else "+avx2") in _FEATURES
# Without VNNI, two products are first added in 16 bits. Centroids of 7 bits keep that sum from overflowing.
CENTROID_ZERO = 128 if _VNNI else 64
LANES = 16  # 32-bit words in a cache line
TILE = 64 if _AVX512 else 16  # centroids whose sums, for six rows, fit in the registers
_REGISTER = 16 if _AVX512 else 8
_INT = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.width))


def _operation(define: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def _call(builder: Any, name: str, returns: Any, *arguments: Any, fast: bool = False) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, fastmath=("fast",) if fast else ())


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes)))


def _splat(builder: Any, value: Any, width: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, _INT(0))
    return _pick(builder, one, one, [0] * width)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, element: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), element.as_pointer())


@_operation
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """`width` values of a contiguous array, from a flat offset."""
    vector = Vector(array.dtype, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, context.get_value_type(vector)), align=1)

    return vector(array, types.intp, width), emit


@_operation
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, arguments[2].type), align=1)

    return types.void(array, types.intp, vector), emit


@_operation
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line at a flat offset."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.intp), emit


@_operation
def repeat(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """One value of a contiguous array, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, context.get_value_type(array.dtype))
        return _splat(builder, builder.load(address), width.literal_value)

    return Vector(array.dtype, width.literal_value)(array, types.intp, width), emit


@_operation
def splat(_: Any, value: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _splat(builder, arguments[0], width.literal_value)

    return Vector(value, width.literal_value)(value, width), emit


@_operation
def lane_numbers(_: Any) -> Any:
    return Vector(types.int32, LANES)(), lambda *_: ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))


def _add_byte_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """For one register: add to each lane the four products of its bytes."""
    if _VNNI:
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _REGISTER}", sums.type, sums, unsigned, signed)
    by_bytes = "avx2.pmadd.ub.sw"
    by_halves = "avx2.pmadd.wd"
    if _AVX512:
        by_bytes = "avx512.pmaddubs.w.512"
        by_halves = "avx512.pmaddw.d.512"
    as_bytes = ir.VectorType(ir.IntType(8), 4 * _REGISTER)
    as_halves = ir.VectorType(ir.IntType(16), 2 * _REGISTER)
    factors = builder.bitcast(unsigned, as_bytes), builder.bitcast(signed, as_bytes)
    pairs = _call(builder, f"llvm.x86.{by_bytes}", as_halves, *factors)
    ones = ir.Constant(as_halves, [1] * as_halves.count)
    return builder.add(sums, _call(builder, f"llvm.x86.{by_halves}", sums.type, pairs, ones))


@_operation
def multiply_add(_: Any, sums: Any, centroids: Any, rows: Any) -> Any:
    """`sums + centroids * rows`. An int32 lane holds four bytes: unsigned in `centroids`, signed in `rows`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if sums.dtype == types.float32:
            return _call(builder, f"llvm.fmuladd.v{sums.width}f32", arguments[0].type, *arguments[::-1])
        parts = []
        for start in range(0, sums.width, _REGISTER):
            registers = [_pick(builder, value, value, range(start, start + _REGISTER)) for value in arguments]
            parts.append(_add_byte_products(builder, *registers))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_pick(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
        return parts[0]

    return sums(sums, centroids, rows), emit


@_operation
def to_float(_: Any, vector: Any) -> Any:
    result = Vector(types.float32, vector.width)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[0] if vector == result else builder.sitofp(arguments[0], context.get_value_type(result))

    return result(vector), emit


@_operation
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(left, right, then, otherwise), emit


@_operation
def lanes_not_above(_: Any, left: Any, right: Any) -> Any:
    """A bit for each lane where `left > right` is false, as it is for NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("<=", *arguments), ir.IntType(left.width))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, right), emit


@_operation
def made_distinct(_: Any, vector: Any) -> Any:
    """Finite floats with their last four bits replaced by the lane's number, so that no two are equal."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(_INT, LANES)
        high = builder.and_(builder.bitcast(arguments[0], words), ir.Constant(words, [-LANES] * LANES))
        return builder.bitcast(builder.or_(high, ir.Constant(words, list(range(LANES)))), arguments[0].type)

    return vector(vector), emit


@_operation
def total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if vector.dtype == types.int32:
            return _call(builder, f"llvm.vector.reduce.add.v{vector.width}i32", _INT, arguments[0])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        return _call(builder, name, ir.FloatType(), ir.FloatType()(0), arguments[0], fast=True)

    return vector.dtype(vector), emit


@_operation
def smallest(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.vector.reduce.fmin.v{vector.width}f32", ir.FloatType(), arguments[0], fast=True)

    return types.float32(vector), emit


@_operation
def larger(_: Any, left: Any, right: Any) -> Any:
    """The maximum of two finite float32 values, in the form that a loop can vectorise."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.maxnum.f32", ir.FloatType(), *arguments, fast=True)

    return types.float32(types.float32, types.float32), emit


def _define(python_operator: Any, on_floats: str, on_integers: str) -> None:
    @_operation
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if left.dtype == types.int32:
                return getattr(builder, on_integers)(*arguments)
            return getattr(builder, on_floats)(*arguments, flags=("contract",))

        return left(left, right), emit

    @overload(python_operator)
    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) and left == right else None


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
