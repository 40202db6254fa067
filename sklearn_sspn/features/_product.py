"""A small matrix product, written in LLVM's portable vectors so that its sums stay in registers.

The network's products are too short for BLAS, which spends most of its time on packing them, and
Numba vectorises innermost loops only.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The rows and columns of the result that are summed together: 8 of AVX2's 16 registers.
UNITS, LANES = 4, 16

_MATRIX = types.Array(types.float32, 2, "C")
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


@intrinsic  # type: ignore[untyped-decorator]
def multiply(
    typing: Any, weights: Any, inputs: Any, x: Any, floor: Any, out: Any, out_x: Any
) -> Any:
    """Write ``maximum(weights.T @ inputs[:, x : x + LANES], floor)`` to `out`, from `out_x` on.

    The columns of `weights` are a multiple of UNITS. Only kernels can call this.
    """
    arguments = _MATRIX, _MATRIX, types.intp, types.float32, _MATRIX, types.intp
    return types.void(*arguments), _generate


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    weights, inputs, x, floor, out, out_x = arguments
    weights, inputs, out = (
        context.make_array(_MATRIX)(context, builder, matrix) for matrix in (weights, inputs, out)
    )

    def at(matrix: Any, row: Any, column: Any) -> Any:
        return cgutils.get_item_pointer(context, builder, _MATRIX, matrix, [row, column])

    def lanes_at(matrix: Any, row: Any, column: Any) -> Any:
        return builder.bitcast(at(matrix, row, column), _VECTOR.as_pointer())

    def spread(number: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    n_inputs, n_units = cgutils.unpack_tuple(builder, weights.shape)
    sums = [cgutils.alloca_once(builder, _VECTOR) for _ in range(UNITS)]
    with cgutils.for_range_slice(builder, x.type(0), n_units, x.type(UNITS)) as (first, _):
        units = [builder.add(first, x.type(i)) for i in range(UNITS)]
        for total in sums:
            builder.store(_VECTOR(None), total)
        with cgutils.for_range(builder, n_inputs) as loop:
            values = builder.load(lanes_at(inputs, loop.index, x), align=4)
            for unit, total in zip(units, sums, strict=True):
                weight = spread(builder.load(at(weights, loop.index, unit)))
                term = builder.fmul(weight, values, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for unit, total in zip(units, sums, strict=True):
            value, least = builder.load(total), spread(floor)
            value = builder.select(builder.fcmp_ordered(">", value, least), value, least)
            builder.store(value, lanes_at(out, unit, out_x), align=4)
