"""Writes LLVM IR as text, which is several times quicker than building llvmlite's objects and printing them."""

import struct
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from nbnn.backends.cpu.target import IS_LLVM_15

Key = TypeVar("Key", bound=Hashable)

_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}


class Value(NamedTuple):
    element: str
    lanes: int
    """0 for a scalar."""
    name: str

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """Its type, as the names of intrinsics spell it."""
        return (f"v{self.lanes}" if self.lanes else "") + _SUFFIXES.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def literal(number: float, element: str, lanes: int = 0) -> Value:
    if element in ("float", "double"):
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", np.float32(number) if element == "float" else number).hex()
    else:
        text = str(int(number))
    if lanes and IS_LLVM_15:
        return Value(element, lanes, "<" + ", ".join([f"{element} {text}"] * lanes) + ">")
    return Value(element, lanes, f"splat ({element} {text})" if lanes else text)


def word(number: int) -> Value:
    return Value("i64", 0, str(number))


def vector(numbers: Sequence[int], element: str) -> Value:
    return Value(element, len(numbers), "<" + ", ".join(f"{element} {int(number)}" for number in numbers) + ">")


class Code:
    """One function."""

    def __init__(self) -> None:
        self.locals: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.block = "start"
        self._count = 0

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, text: str) -> None:
        self.lines.append(text)

    def let(self, element: str, lanes: int, text: str) -> Value:
        name = self._name("%v")
        self.lines.append(f"{name} = {text}")
        return Value(element, lanes, name)

    def binary(self, op: str, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else literal(b, a.element, a.lanes)
        return self.let("i1" if "cmp " in op else a.element, a.lanes, f"{op} {a}, {b.name}")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.let(a.element, a.lanes, f"select {condition}, {a}, {b}")

    def convert(self, op: str, x: Value, element: str) -> Value:
        return self.let(element, x.lanes, f"{op} {x} to {vector_type(element, x.lanes)}")

    def intrinsic(self, name: str, element: str, lanes: int, *args: Value) -> Value:
        result = vector_type(element, lanes)
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(arg.type for arg in args)})")
        call = f"call {result} @llvm.{name}({', '.join(map(str, args))})"
        if element == "void":
            self.do(call)
            return Value(element, 0, "")
        return self.let(element, lanes, call)

    def math(self, name: str, x: Value, *others: Value) -> Value:
        return self.intrinsic(f"{name}.{x.suffix}", x.element, x.lanes, x, *others)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        return self.let(a.element, len(lanes), f"shufflevector {a}, {b}, {vector(lanes, 'i32')}")

    def splat(self, x: Value, lanes: int) -> Value:
        kind = vector_type(x.element, lanes)
        first = self.let(x.element, lanes, f"insertelement {kind} poison, {x}, i32 0")
        return self.let(x.element, lanes, f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer")

    def offset(self, pointer: Value, element: str, count: Value | int) -> Value:
        """A pointer `count` elements on, or a vector of them."""
        if count == 0:
            return pointer
        count = word(count) if isinstance(count, int) else count
        return self.let("ptr", count.lanes, f"getelementptr {element}, {pointer}, {count}")

    def field(self, pointer: Value, index: Value | int, element: str = "i64") -> Value:
        """One of a table of 64-bit words."""
        return self.let(element, 0, f"load {element}, {self.offset(pointer, 'i64', index)}")

    def local(self, element: str, count: int) -> Value:
        name = self._name("%v")
        self.locals.append(f"{name} = alloca [{count} x {element}], align 64")
        return Value("ptr", 0, name)

    def label(self) -> str:
        return self._name("b")

    def enter(self, label: str) -> None:
        self.block = label
        self.do(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, taken: str, otherwise: str | None = None) -> None:
        """Without `otherwise`, writing goes on where the branch is not taken."""
        onward = otherwise or self.label()
        self.do(f"br {condition}, label %{taken}, label %{onward}")
        if otherwise is None:
            self.enter(onward)

    @contextmanager
    def when(self, condition: Value, carried: dict[Key, Value] | None = None) -> Iterator[None]:
        """The body may replace the entries of `carried`."""
        carried = {} if carried is None else carried
        before, inside, after, initial = self.block, self.label(), self.label(), dict(carried)
        self.branch(condition, inside, after)
        self.enter(inside)
        yield
        last = self.block
        self.jump(after)
        self.enter(after)
        for key, old in initial.items():
            merged = f"phi {old.type} [{old.name}, %{before}], [{carried[key].name}, %{last}]"
            carried[key] = self.let(old.element, old.lanes, merged)

    @contextmanager
    def loop(self, turns: Value | int, carried: dict[Key, Value] | None = None) -> Iterator[Value]:
        """Repeat a body at least once, and yield its counter. The body replaces the entries of `carried`."""
        if turns == 1:
            yield word(0)
            return
        carried = {} if carried is None else carried
        before, head, after, initial = self.block, self.label(), self.label(), dict(carried)
        self.jump(head)
        self.enter(head)
        counter, phis_at = Value("i64", 0, self._name("%v")), len(self.lines)
        phis = {key: value._replace(name=self._name("%v")) for key, value in initial.items()}
        carried.update(phis)
        yield counter
        following = self.binary("add nuw nsw", counter, 1)
        self.branch(self.binary("icmp ult", following, turns), head, after)
        self.lines[phis_at:phis_at] = [
            f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{later.name}, %{self.block}]"
            for phi, first, later in [(counter, word(0), following), *((phis[k], initial[k], carried[k]) for k in phis)]
        ]
        self.enter(after)

    def define(self, name: str, parameters: str, lanes: int) -> str:
        # Without these attributes LLVM halves 512-bit vectors on Intel's processors.
        attributes = f'nounwind "min-legal-vector-width"="{lanes * 32}" "prefer-vector-width"="{lanes * 32}"'
        return "\n".join(
            [f"define void @{name}({parameters}) {attributes} {{", "start:", *self.locals, *self.lines, "ret void", "}"]
        )
