"""Thirty-two floats handled as one value inside Numba kernels, and the decorator that compiles those kernels.

The hot loops run over a pixel's few dozen channels, which is too short for Numba to vectorise by itself. `Vector`
is LLVM's own vector type, so it becomes the widest instructions that the CPU has, on any CPU.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic, models, overload, register_model

from dfunnel.version import source_digest

WIDTH = 32  # floats in a vector
KERNEL_PACKAGES = (
    "geometry",
    "features",
    "dense",
    "congeal",
    "ftsm",
)  # all the code and constants that a kernel may use
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a hot loop on first use. It releases the GIL, and is cached on disk wherever a folder is writable."""
    # Numba's cache watches only the function's own file. It names its files after the function, so this makes a change
    # to anything that the function inlines start a new one.
    function.__qualname__ += f"_{source_digest(*KERNEL_PACKAGES)}"
    compiled = numba.njit(nogil=True, forceinline=True, error_model="numpy", fastmath={"contract"})(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def padded_length(length: int) -> int:
    """Rounded up to whole vectors."""
    return length + -length % WIDTH


@contextmanager
def on_compiling(tell: Callable[[], None]) -> Iterator[None]:
    """Call `tell` once if a kernel has to be compiled."""
    once = functools.cache(tell)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            once()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:run_pass", Listener()):
        yield


class Vector(types.Type):
    """The type that Numba gives to WIDTH floats."""


_VECTOR = Vector("Vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a kernel-only function from `emit(builder, *values)`. Numbers become vectors, (array, index) a pointer."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
                pairs = list(zip(kinds, cgutils.unpack_tuple(builder, packed[0]), strict=True))
                values = [_pointer(context, builder, *pairs.pop(0), *pairs.pop(0))] if _is_array(kinds[0]) else []
                return emit(builder, *values, *(_spread(context, builder, *pair) for pair in pairs))

            return result(StarArgTuple.from_types(kinds)), generate

        return intrinsic(typer)

    return decorate


def _is_array(kind: Any) -> bool:
    return isinstance(kind, types.Array)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any) -> tuple[Any, Any]:
    """Where WIDTH elements start, counted through a C-contiguous array's memory, and their type."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), WIDTH)
    start = builder.gep(data, [context.cast(builder, index, index_kind, types.intp)])
    return builder.bitcast(start, vector.as_pointer()), vector


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _VECTOR:
        return value
    first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, values, fastmath=("reassoc", "nnan", "nsz"))


@_instruction(_VECTOR)
def splat(builder: Any, value: Any) -> Any:
    """`splat(number)`: that number in every lane."""
    return value


@_instruction(_VECTOR)
def load(builder: Any, place: tuple[Any, Any]) -> Any:
    """`load(array, index)`: WIDTH elements of a float32 or unsigned array from a flat index. Bounds are not checked."""
    pointer, vector = place
    value = builder.load(pointer, align=1, typ=vector)
    return value if vector == _FLOATS else builder.uitofp(value, _FLOATS)


@_instruction(types.none)
def store(builder: Any, place: tuple[Any, Any], value: Any) -> Any:
    """`store(array, index, vector)`: the reverse of `load`. Values must fit an integer array, and are rounded down."""
    pointer, vector = place
    builder.store(value if vector == _FLOATS else builder.trunc(builder.fptosi(value, _INTS), vector), pointer, align=1)
    return cgutils.voidptr_t(None)


@_instruction(_VECTOR)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_instruction(_VECTOR)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_instruction(_VECTOR)
def root(builder: Any, value: Any) -> Any:
    return _call(builder, "sqrt", _FLOATS, value)


@_instruction(types.float32)
def total(builder: Any, value: Any) -> Any:
    """The sum of the lanes."""
    return _call(builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), value)


def _overload(operators: tuple[Any, ...], name: str) -> None:
    instruction = _instruction(_VECTOR)(lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",)))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: instruction(a, b)) if _VECTOR in (a, b) else None)


_overload((operator.add, operator.iadd), "fadd")
_overload((operator.sub, operator.isub), "fsub")
_overload((operator.mul, operator.imul), "fmul")
_overload((operator.truediv, operator.itruediv), "fdiv")
