"""Integer expressions over run-time scalars: sizes, offsets and subscripts.

An `Index` is an int or a polynomial in a canonical form, so equal expressions compare equal.
Its atoms are symbols, floor quotients, minima and maxima. A remainder is written
`a - b * (a // b)`, which makes the two halves of a reshape cancel when an index is flattened.
Division by zero has an unspecified result: it arises only from sizes of empty arrays.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

_serials = itertools.count()


class Expression:
    """An integer that is not known until the Program runs."""

    __slots__ = ()
    symbols: frozenset[Symbol]

    def __add__(self, other: Index) -> Index:
        return _add_multiple(self, 1, other)

    def __mul__(self, other: Index) -> Index:
        if type(other) is int:
            return (
                self if other == 1 else from_terms({x: k * other for x, k in terms(self).items()})
            )
        total: dict[Monomial, int] = {}
        for left, first in terms(self).items():
            for right, second in terms(other).items():
                monomial = tuple(sorted(left + right, key=lambda atom: atom.order))
                total[monomial] = total.get(monomial, 0) + first * second
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return _add_multiple(self, -1, other)

    def __rsub__(self, other: Index) -> Index:
        return _add_multiple(other, -1, self)

    def __floordiv__(self, other: Index) -> Index:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return floor_divide(other, self)

    def __mod__(self, other: Index) -> Index:
        return self - other * floor_divide(self, other)

    def __rmod__(self, other: Index) -> Index:
        return other - self * floor_divide(other, self)


Index: TypeAlias = int | Expression
Shape: TypeAlias = tuple[Index, ...]


class Atom(Expression):
    """A factor of a monomial: a symbol, a quotient, a minimum or a maximum."""

    __slots__ = ()
    order: tuple[int, int, str]
    """The sort key. Later atoms sort last, and their bounds mention only earlier ones."""


class Symbol(Atom):
    """A named integer, equal only to itself. Its inclusive bounds hold wherever it is in scope."""

    def __init__(self, name: str, lower: Index | None = None, upper: Index | None = None) -> None:
        self.name = name
        self.lower = lower
        self.upper = upper
        self.order = (next(_serials), 0, "")

    @property
    def symbols(self) -> frozenset[Symbol]:  # type: ignore[override]
        return frozenset((self,))

    def __repr__(self) -> str:
        return self.name


class Compound(Atom):
    """A "floor_divide", "minimum" or "maximum" of two indices, made by the function so named."""

    __slots__ = ("_hash", "kind", "left", "order", "right", "symbols")

    def __init__(self, kind: str, left: Index, right: Index) -> None:
        self.kind, self.left, self.right = kind, left, right
        self.symbols = symbols_in((left, right))
        serial, depth, _ = max(atom.order for atom in atoms(left) | atoms(right))
        self.order = (serial, depth + 1, repr((kind, _spelling(left), _spelling(right))))
        self._hash = hash((kind, left, right))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compound) and self.order == other.order

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return show(self)


Monomial: TypeAlias = tuple[Atom, ...]


class Polynomial(Expression):
    """A sum of monomials with integer coefficients, in canonical order. Made by `from_terms`."""

    __slots__ = ("_hash", "_symbols", "terms")

    def __init__(self, coefficients: dict[Monomial, int]) -> None:
        if len(coefficients) > 1:
            coefficients = dict(sorted(coefficients.items(), key=_term_order))
        self.terms = coefficients
        # Most polynomials are intermediate results, of which neither is ever asked.
        self._symbols: frozenset[Symbol] | None = None
        self._hash: int | None = None

    @property
    def symbols(self) -> frozenset[Symbol]:  # type: ignore[override]
        if self._symbols is None:
            self._symbols = symbols_in([atom for monomial in self.terms for atom in monomial])
        return self._symbols

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(tuple(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        return show(self)


def _term_order(term: tuple[Monomial, int]) -> tuple[bool, list[tuple[int, int, str]]]:
    return not term[0], [atom.order for atom in term[0]]


def _spelling(index: Index) -> str:
    """A text that identifies an index, and sorts by the age of its symbols."""
    return show(index, lambda symbol: f"s{symbol.order[0]:012}")


def terms(index: Index) -> Mapping[Monomial, int]:
    """The coefficients of an index by monomial. The empty monomial is the constant term."""
    if isinstance(index, Polynomial):
        return index.terms
    if isinstance(index, Atom):
        return {(index,): 1}
    if not isinstance(index, int):
        raise TypeError(f"an index is an int or an Expression, not {type(index).__name__}")
    return {(): index} if index else {}


def from_terms(coefficients: Mapping[Monomial, int]) -> Index:
    """The canonical index with these coefficients: an int, an atom or a polynomial."""
    kept = {monomial: value for monomial, value in coefficients.items() if value}
    if not kept:
        return 0
    if len(kept) == 1:
        ((monomial, value),) = kept.items()
        if not monomial:
            return value
        if len(monomial) == 1 and value == 1:
            return monomial[0]
    return Polynomial(kept)


def _add_multiple(left: Index, factor: int, right: Index) -> Index:
    """`left + factor * right`, with no polynomial made on the way."""
    total, added = dict(terms(left)), terms(right)
    if not added:
        return left
    for monomial, coefficient in added.items():
        total[monomial] = total.get(monomial, 0) + factor * coefficient
    return from_terms(total)


def atoms(index: Index) -> set[Atom]:
    """The factors of an index's terms, without those nested in a `Compound`."""
    return {atom for monomial in terms(index) for atom in monomial}


def symbols_in(indices: Iterable[Index]) -> frozenset[Symbol]:
    found: set[Symbol] = set()
    for index in indices:
        if isinstance(index, Symbol):
            found.add(index)
        elif isinstance(index, Expression):
            found |= index.symbols
    return frozenset(found)


def product(indices: Iterable[Index]) -> Index:
    result: Index = 1
    for index in indices:
        result = result * index
    return result


def dot(left: Sequence[Index], right: Sequence[Index]) -> Index:
    result: Index = 0
    for first, second in zip(left, right, strict=True):
        result = result + first * second
    return result


def contiguous_strides(shape: Sequence[Index]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def split_multiples(index: Index, divisor: Index) -> tuple[Index, Index]:
    """Splits an index into `(q, r)` with `index == q * divisor + r`.

    `q` gathers the terms that divide evenly.
    """
    if len(terms(divisor)) != 1:
        return (1, 0) if index == divisor else (0, index)
    ((factors, scale),) = terms(divisor).items()
    quotient: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms(index).items():
        remaining = list(monomial)
        for factor in factors:
            if factor in remaining:
                remaining.remove(factor)
        if coefficient % scale == 0 and len(remaining) == len(monomial) - len(factors):
            quotient[tuple(remaining)] = coefficient // scale
        else:
            rest[monomial] = coefficient
    return from_terms(quotient), from_terms(rest)


def floor_divide(left: Index, right: Index) -> Index:
    """The simplified `left // right`. Division by zero gives an unspecified, harmless result."""
    if isinstance(left, int) and isinstance(right, int):
        return left // right if right else 0
    if right == 0:
        return 0
    quotient, rest = split_multiples(left, right)
    if rest == 0 or (at_least(rest, 0) and at_least(right, rest + 1)):
        return quotient
    if isinstance(rest, int) and isinstance(right, int):
        return quotient + rest // right
    if isinstance(rest, Compound) and rest.kind == "floor_divide" and at_least(right, 0):
        return quotient + floor_divide(rest.left, rest.right * right)
    return quotient + Compound("floor_divide", rest, right)


def minimum(left: Index, right: Index) -> Index:
    if at_least(right, left):
        return left
    if at_least(left, right):
        return right
    return Compound("minimum", *sorted((left, right), key=_spelling))


def maximum(left: Index, right: Index) -> Index:
    if at_least(left, right):
        return left
    if at_least(right, left):
        return right
    return Compound("maximum", *sorted((left, right), key=_spelling))


COMPOUNDS = {"floor_divide": floor_divide, "minimum": minimum, "maximum": maximum}
"""The function that builds and simplifies each kind of `Compound`."""

Simplified: TypeAlias = dict[tuple[str, Index, Index], Index]
"""The simplified forms of compounds, by kind and operands, each of which costs a proof to find."""


def substitute(
    index: Index, values: Mapping[Symbol, Index], known: Simplified | None = None
) -> Index:
    """Replace symbols, all at once, and simplify. With ints for all of them, this evaluates.

    A caller that substitutes in many indices may keep one `known` for all, which is filled here.
    """
    if isinstance(index, int):
        return index
    if isinstance(index, Symbol):
        return values.get(index, index)
    if not any(map(values.__contains__, index.symbols)):
        return index
    known = {} if known is None else known
    if isinstance(index, Compound):
        left, right = (substitute(side, values, known) for side in (index.left, index.right))
        if (key := (index.kind, left, right)) not in known:
            known[key] = COMPOUNDS[index.kind](left, right)
        return known[key]
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms(index).items():
        factors = [substitute(atom, values, known) for atom in monomial]
        for new, factor in terms(product(factors)).items():
            total[new] = total.get(new, 0) + factor * coefficient
    return from_terms(total)


def stride_of(index: Index, symbol: Symbol) -> Index | None:
    """The change in `index` when `symbol` grows by one, or None if that depends on `symbol`."""
    stride, rest = split_multiples(index, symbol)
    return None if symbol in symbols_in((stride, rest)) else stride


def at_least(left: Index, right: Index) -> bool:
    """Whether `left >= right` follows from the symbols' bounds. False means "not proved"."""
    return _Prover().nonnegative(left - right)


class _Prover:
    """Proves an index nonnegative by replacing its latest atom with a bound, until none is left."""

    def __init__(self) -> None:
        self.steps_left = 200  # the search branches at every minimum and maximum

    def nonnegative(self, index: Index) -> bool:
        if isinstance(index, int):
            return index >= 0
        self.steps_left -= 1
        if self.steps_left < 0:
            return False
        atom = max(atoms(index), key=lambda candidate: candidate.order)
        factor, rest = split_multiples(index, atom)
        growing = self.nonnegative(factor)
        if not growing and not self.nonnegative(-factor):
            return False
        if isinstance(atom, Symbol):
            bound = atom.lower if growing else atom.upper
            return bound is not None and self.nonnegative(factor * bound + rest)
        assert isinstance(atom, Compound)
        if atom.kind == "floor_divide":
            return self._without_quotient(atom, factor, rest, growing)
        cases = (self.nonnegative(factor * side + rest) for side in (atom.left, atom.right))
        return any(cases) if growing == (atom.kind == "maximum") else all(cases)

    def _without_quotient(self, atom: Compound, factor: Index, rest: Index, growing: bool) -> bool:
        """Proves `factor * atom + rest` nonnegative. `growing` is whether `factor` is."""
        dividend, divisor = atom.left, atom.right
        if self.nonnegative(divisor - 1):
            # dividend - divisor + 1 <= divisor * atom <= dividend, and the index is an integer.
            bound = dividend - divisor + 1 if growing else dividend
            whole, part = split_multiples(factor, divisor)
            if part == 0 and self.nonnegative(whole * bound + rest):
                return True
            if self.nonnegative(factor * bound + rest * divisor + divisor - 1):
                return True
        if self.nonnegative(dividend) and self.nonnegative(divisor):
            return self.nonnegative(rest if growing else factor * dividend + rest)
        return False


def show(
    index: Index,
    name: Callable[[Symbol], str] = lambda symbol: symbol.name,
    compound: Mapping[str, str] = {
        "floor_divide": "(({}) // ({}))",
        "minimum": "min({}, {})",
        "maximum": "max({}, {})",
    },
) -> str:
    """An index as infix text. `compound` holds a format for each kind of `Compound`."""
    if isinstance(index, int):
        return str(index)
    if isinstance(index, Symbol):
        return name(index)
    if isinstance(index, Compound):
        sides = (show(side, name, compound) for side in (index.left, index.right))
        return compound[index.kind].format(*sides)
    text = ""
    for monomial, coefficient in terms(index).items():
        factors = [show(atom, name, compound) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        if text:
            text += " - " if coefficient < 0 else " + "
        elif coefficient < 0:
            text = "-"
        text += "*".join(factors)
    return text
