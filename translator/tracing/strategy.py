"""The options of an attempt at tracing, and the hints and requests that lead to other options."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass
from types import CodeType

from tostatic.runtime.base.errors import TraceSignal


@dataclass(frozen=True)
class Recursions:
    """How recursive functions are traced. One in no set is inlined until it goes too far."""

    staged: frozenset[CodeType] = frozenset()
    """The callees that become functions of the Program."""
    inlined: frozenset[CodeType] = frozenset()
    """The callees that are inlined whatever that takes, since staging them was refused."""
    too_deep: frozenset[CodeType] = frozenset()
    """The callees in `staged` whose inlining has run into a limit."""


@dataclass(frozen=True)
class Strategy:
    """The options of one attempt at tracing, which the fallbacks change.

    Each avoids some refusals, at the cost of a slower or more specialised Program.
    """

    exact: bool = False
    """Merged arrays keep their identities, and every operation on one dispatches on which it is."""
    unroll: bool = False
    """Loops of moderate length are unrolled."""
    packs_lists: bool = True
    """The caller's lists of numbers, once they vary, are inputs of run-time length."""
    stages_constants: bool = True
    """The caller's bytes, dates and durations may be inputs."""
    packs_rows: bool = True
    """The caller's lists of lists of numbers, once they are large or vary, are inputs."""
    picks: bool = True
    """A loop over a list of like arrays, dicts or objects may be rolled."""
    columns: frozenset[Hashable] | None = frozenset()
    """The attributes for which the caller's lists of objects need columns. None: none may."""
    whole_dicts: frozenset[Hashable] = frozenset()
    """The paths of the caller's dicts that must be captured whole, and not entry by entry."""
    specialize: bool = False
    """Numbers and sizes are constants."""
    joins_on_host: bool = False
    """Text that is concatenated in a rolled loop is made by a host op."""
    searches: bool = False
    """`next` and `islice` consume a generator: it may branch on the data, but not be resumed."""
    pushes_inner: bool = False
    """A loop inlines a generator that the traced code defined, as it does any other."""
    loops_tails: bool = False
    """A function that returns a call of itself is traced as a loop.

    Unlike a function of the Program, a loop has gradients and an ONNX form, and may be in a `try`.
    """
    boxes_items: bool = False
    """The arrays in a list that grows with the data are boxed, so their sizes may differ."""
    checks_identities: bool = False
    """An item of a staged list is taken not to be another object, and each run checks that."""
    merges_records: bool = True
    """Where paths meet, older tuples and Tensors are merged by their parts, and lose identity."""
    splits_types: bool = True
    """A call whose result's type depends on the data is traced for each type, under a branch."""
    resized: frozenset[Hashable] = frozenset()
    """The bytearrays that are held as lists, by the line that makes each or the caller's path."""
    following: frozenset[Hashable] = frozenset()
    """The bodies of `for` loops that change the list which they run over."""
    hashed: frozenset[Hashable] | None = frozenset()
    """The lines whose dicts and sets are hash tables in the Program. None: no line's may be."""
    tables: bool | None = None
    """Nested lists of numbers are stored as arrays. None: once one is indexed at run time."""
    recursions: Recursions = Recursions()
    any_layout: frozenset[str] = frozenset()
    """The declared inputs whose layout is unknown. A trace that depends on one is refused."""


class Hint(enum.Enum):
    """Something that a trace did. If it is then refused, this says which fallback may help."""

    SPLIT_TYPES = enum.auto()
    """The trace ran a call once for each type of its result."""
    ROLLED_SHORT_LOOP = enum.auto()
    """The trace staged a loop or an iterator that could have been unrolled."""
    ROLLED_COUNTED_LOOP = enum.auto()
    """The trace staged a loop whose trip count is known on entry."""
    STAGED_CONSTANT = enum.auto()
    """The trace made an input of the caller's bytes, date or duration."""
    PICKED_ITEMS = enum.auto()
    """The trace prepared to roll a loop over a list of like arrays, dicts or objects."""
    TAIL_CALLS = enum.auto()
    """The trace called a function that returns a call of itself."""
    ADVANCED_GENERATOR = enum.auto()
    """The trace took items from a generator one by one, with `next` or `islice`."""
    INNER_GENERATOR = enum.auto()
    """The trace called a generator function that the traced code defined."""
    JOINED_TEXT_IN_LOOP = enum.auto()
    """The trace concatenated run-time text inside a staged loop."""


class Request(enum.Enum):
    """A fallback that a trace asks for itself, without waiting to be refused."""

    SPECIALIZE = enum.auto()
    HASH_TABLE = enum.auto()
    NESTED_LISTS_AS_ARRAYS = enum.auto()
    JOIN_TEXT_ON_HOST = enum.auto()
    RESIZE_BYTEARRAY = enum.auto()
    FOLLOW_CHANGING_LIST = enum.auto()
    BOX_ITEMS = enum.auto()
    WHOLE_DICT = enum.auto()
    ATTRIBUTE_COLUMNS = enum.auto()
    SEPARATE_ROWS = enum.auto()
    STAGE_RECURSION = enum.auto()
    LOOP_TAIL_CALLS = enum.auto()
    KEEP_IDENTITIES = enum.auto()


class Retry(TraceSignal):
    """Abandons the trace for a fallback. `site` identifies the line or loop that it concerns.

    `cause` is for `explain()`, where the fallback's name does not tell the user what to change.
    """

    def __init__(self, request: Request, site: Hashable = None, cause: str = "") -> None:
        self.request, self.site, self.cause = request, site, cause
