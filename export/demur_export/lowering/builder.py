"""What the writer of a float file provides, so that the rest is written once for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Literal, Protocol, TypeVar

from numpy.typing import NDArray

from demur_runtime.arrays import Floats, Integers
from demur_runtime.graph.operations import Operation

ROWS = -1  # in a shape

Constant = NDArray[Any] | float
Function = Literal[
    "abs", "add", "ceil", "exp", "floor", "max", "min", "mul", "sigmoid", "sqrt", "sub", "where"
]
Test = Literal["and", "equal", "greater", "is_nan", "or"]


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


T = TypeVar("T", bound=Shaped)


class Builder(ABC, Generic[T]):
    """Each method adds a format's operators to a file, and returns the tensor of their result."""

    format: str  # its name in messages

    @abstractmethod
    def operation(self, node: Operation, sources: list[T], shape: tuple[int, ...]) -> T | None:
        """An operation as the format's own operators, or None if it has none for it."""

    @abstractmethod
    def apply(self, function: Function, *operands: T | Constant, relu: bool = False) -> T:
        """Number by number, broadcast. `relu` may follow `add` and `sub`."""

    @abstractmethod
    def test(self, test: Test, *operands: T | Constant) -> T:
        """Flags, number by number."""

    @abstractmethod
    def as_float(self, flags: T) -> T: ...

    @abstractmethod
    def reduce(self, function: Literal["max", "sum"], x: T) -> T:
        """Over the last axis, which is kept."""

    @abstractmethod
    def argmax(self, x: T) -> T:
        """The index of the first largest number of each row."""

    @abstractmethod
    def gather(self, x: T, indexes: Integers) -> T:
        """Along the last axis."""

    @abstractmethod
    def concatenate(self, parts: Sequence[T], axis: int = -1) -> T: ...

    @abstractmethod
    def reshape(self, x: T, shape: tuple[int, ...]) -> T: ...

    @abstractmethod
    def dense(self, x: T, weights: Floats, bias: Floats, relu: bool = False) -> T:
        """`x @ weights + bias`, for `x` of rows × inputs."""

    @abstractmethod
    def member_dense(self, x: T, weights: Floats, bias: Floats, relu: bool) -> T:
        """The same, where all three have the members as their first axis."""

    @abstractmethod
    def member_mean(self, x: T) -> T:
        """Removes the first axis."""

    @abstractmethod
    def transpose(self, x: T, axes: tuple[int, ...]) -> T: ...

    def network_input(self, inputs: T) -> T:
        """From channels last to the layout in which `operation` takes its sources."""
        return inputs


def broadcast_shape(operands: Sequence[Shaped]) -> tuple[int, ...]:
    axes = max(len(each.shape) for each in operands)
    shapes = [(1,) * (axes - len(each.shape)) + each.shape for each in operands]
    return tuple(ROWS if ROWS in sizes else max(sizes) for sizes in zip(*shapes, strict=True))
