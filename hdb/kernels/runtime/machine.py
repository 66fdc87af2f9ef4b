"""Machine operations that numba does not offer, as portable LLVM. None checks its bounds."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.cpython.unsafe import numbers

# Untyped, since callers do not pass the first argument that an intrinsic is written with.
intrinsic: Any = extending.intrinsic
leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: ir.Type) -> Any:
    """A pointer to element `args[1]` of the array `args[0]`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), to.as_pointer())


def _call(builder: Any, name: str, result: ir.Type, args: list[Any], **options: Any) -> Any:
    shape = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args, **options)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = ir.VectorType(value.type, lanes)
    first = builder.insert_element(vector(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _pointer(context, builder, signature, args, _BYTE)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.int64), emit


def _loader(bits: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(_pointer(context, builder, signature, args, ir.IntType(bits)), align=1)
            return builder.sext(value, _WORD)

        return types.int64(array, types.int64), emit

    return load


def _peeker(bits: int) -> Any:
    @intrinsic
    def peek(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], ir.IntType(bits).as_pointer())
            return builder.sext(builder.load(pointer, align=1), _WORD)

        return types.int64(types.int64), emit

    return peek


def _storer(bits: int) -> Any:
    @intrinsic
    def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            address = _pointer(context, builder, signature, args, ir.IntType(bits))
            builder.store(builder.trunc(args[2], ir.IntType(bits)), address, align=1)

        return types.void(array, types.int64, types.int64), emit

    return store


# Signed integers at any byte of a byte array, so that one compiled loop serves every column width.
load8, load16, load32, load64 = (_loader(bits) for bits in (8, 16, 32, 64))
peek8, peek16, peek32, peek64 = (_peeker(bits) for bits in (8, 16, 32, 64))  # at an address
store8, store16, store32, store64 = (_storer(bits) for bits in (8, 16, 32, 64))


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def shifted(typing: Any, time: Any, by: Any) -> Any:
    """`time + by`, stopping at the ends of int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "llvm.sadd.sat.i64", _WORD, list(args))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def equal_bytes(typing: Any, data: Any, index: Any, byte: Any, fold: Any) -> Any:
    """A bit for each of the 64 bytes from `data[index]`: whether it, ORed with `fold`, equals `byte`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(_pointer(context, builder, signature, args, ir.VectorType(_BYTE, 64)), align=1)
        wanted, folding = (_splat(builder, arg, 64) for arg in args[2:])
        return builder.bitcast(builder.icmp_unsigned("==", builder.or_(block, folding), wanted), _WORD)

    return types.int64(data, types.int64, types.uint8, types.uint8), emit


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice that LLVM must not turn into a branch, which would be mispredicted half the time."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), emit


def _float_operation(emit_value: Any) -> Any:
    @intrinsic
    def operation(typing: Any, first: Any, second: Any) -> Any:
        shape = types.float64(types.float64, types.float64)
        return shape, lambda context, builder, signature, args: emit_value(builder, list(args))

    return operation


# These let LLVM vectorise a reduction, while the rest of the loop keeps NaN's meaning (`fastmath` does not).
# The maximum and minimum are meaningless once they have met a NaN; the sum is then NaN, which tells.
_NO_NAN = {"fastmath": ("nnan", "nsz")}
vector_add = _float_operation(lambda builder, args: builder.fadd(*args, flags=("reassoc",)))
vector_max = _float_operation(lambda b, args: _call(b, "llvm.maxnum.f64", ir.DoubleType(), args, **_NO_NAN))
vector_min = _float_operation(lambda b, args: _call(b, "llvm.minnum.f64", ir.DoubleType(), args, **_NO_NAN))
