"""A float32 SIMD vector type, for kernels whose accumulators must stay in registers.

The compiler vectorises simple loops well, but keeps an array of accumulators in memory. These
values are LLVM vectors, which it maps to the registers of the target processor.
"""

from typing import Any

from llvmlite import binding, ir
from numba import extending, types

from sbou_dist.kernels.numba_internals import emit_data_pointer, get_cpu_features_override

# numba declares the typing context as an argument, but callers do not pass it.
intrinsic: Any = extending.intrinsic
_INT32 = ir.IntType(32)


def _detect_register_width() -> int:
    features = get_cpu_features_override()
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 16 if "+avx512f" in features else 8


WIDTH = _detect_register_width()
"""Number of float32 values per register. numba keys its cache by the same CPU features."""


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(name=f"float32x{width}")
        self.llvm = ir.VectorType(ir.FloatType(), width)


@extending.register_model(_Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _is_contiguous(array: Any, dtype: Any) -> bool:
    return array.dtype == dtype and array.layout == "C"


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    """Emit a pointer to the `vector` at the flat offset `args[1]` of the array `args[0]`."""
    data = emit_data_pointer(context, builder, signature.args[0], args[0])
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def _emit_broadcast(builder: Any, value: Any, vector: Any) -> Any:
    source = builder.insert_element(vector(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(source, source, ir.VectorType(_INT32, vector.count)(None))


@intrinsic(prefer_literal=True)
def load_vector(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Load `width` values of a contiguous `array` from the flat `offset`."""
    if not (isinstance(width, types.IntegerLiteral) and _is_contiguous(array, types.float32)):
        return None
    vector = _Vector(width.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, args, vector.llvm), align=4)

    return vector(array, types.intp, width), emit_code


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    if not _is_contiguous(array, types.float32):
        return None

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, args, vector.llvm)
        builder.store(args[2], pointer, align=4)

    return types.none(array, types.intp, vector), emit_code


@intrinsic(prefer_literal=True)
def broadcast_scalar(_: Any, value: Any, width: Any) -> Any:
    """Return a vector of `width` copies of `value`."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = _Vector(width.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_broadcast(builder, args[0], vector.llvm)

    return vector(types.float32, width), emit_code


@intrinsic
def add_vectors(_: Any, left: Any, right: Any) -> Any:
    return left(left, right), lambda context, builder, signature, args: builder.fadd(*args)


@intrinsic
def clip_magnitude(_: Any, vector: Any, limit: Any) -> Any:
    """Return min(|`vector`|, `limit`)."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(vector.llvm, [vector.llvm])
        name = f"llvm.fabs.v{vector.llvm.count}f32"
        size = builder.call(builder.module.declare_intrinsic(name, fnty=function_type), args[:1])
        return builder.select(builder.fcmp_ordered("<", size, args[1]), size, args[1])

    return vector(vector, limit), emit_code


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, total: Any) -> Any:
    """Return `left` × `right` + `total`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(total.llvm, [total.llvm] * 3)
        name = f"llvm.fmuladd.v{total.llvm.count}f32"
        return builder.call(builder.module.declare_intrinsic(name, fnty=function_type), args)

    return total(left, right, total), emit_code


@intrinsic
def add_totals(_: Any, array: Any, offset: Any, weight: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add `weight` × the sums of four vectors to four consecutive entries of a float64 `array`."""
    if not _is_contiguous(array, types.float64):
        return None

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add_pairs(left: Any, right: Any, indices: list[int], distance: int) -> Any:
            mask_type = ir.VectorType(_INT32, len(indices))
            masks = mask_type(indices), mask_type([index + distance for index in indices])
            return builder.fadd(*(builder.shuffle_vector(left, right, mask) for mask in masks))

        width = a.llvm.count
        # Adjacent elements in each group of four are added first, as those shuffles are cheapest.
        pairs = [i + j for i in range(0, width, 4) for j in (0, 2, width, width + 2)]
        ab, cd = add_pairs(args[3], args[4], pairs, 1), add_pairs(args[5], args[6], pairs, 1)
        sums = add_pairs(ab, cd, pairs, 1)
        while width > 4:
            width //= 2
            sums = add_pairs(sums, sums, list(range(width)), width)
        float64x4 = ir.VectorType(ir.DoubleType(), 4)
        pointer = _emit_pointer(context, builder, signature, args, float64x4)
        sums = builder.fpext(sums, float64x4)
        weighted = builder.fmul(sums, _emit_broadcast(builder, args[2], float64x4))
        builder.store(builder.fadd(builder.load(pointer, align=8), weighted), pointer, align=8)

    return types.none(array, types.intp, types.float64, a, b, c, d), emit_code
