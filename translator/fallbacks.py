"""The table of fallbacks: the changes of strategy with which a failed trace is tried again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, NamedTuple

from tostatic.runtime.base.errors import Location, TranslationError
from tostatic.runtime.gradients.activity import NoGradientError
from tostatic.runtime.staging.storage import AliasingError

from .tracing.functions import RecursionRefusal
from .tracing.records import MaybeOneItemError
from .tracing.rows import MixedItemsError
from .tracing.shared_memory import Group, OverlapFound
from .tracing.strategy import Hint, Request, Retry, Strategy
from .tracing.trace import LimitError, Trace, UnavoidableError

PATIENCE = 400_000
"""The units of work after which the driver gives up sooner.

Past it, an attempt is the last if it is refused at the same line as an earlier one, or if it hits a
limit after an earlier refusal.
"""


@dataclass(frozen=True)
class Plan:
    """How to make the next attempt, and which earlier error to report if no attempt succeeds."""

    strategy: Strategy
    shared: tuple[Group, ...] = ()
    """The groups of the caller's arrays that overlap in memory."""
    clearest: TranslationError | None = None
    """The latest refusal, preferring any other to a `LimitError`, which unrolling often causes."""
    pinned: TranslationError | None = None
    """The refusal to report once an unlikely fallback is tried, whose own errors would mislead."""
    refused_at: frozenset[Location | None] = frozenset()
    """The lines at which attempts have been refused."""
    retreat: Plan | None = None
    """The plan to take at the first refusal, if this one is only an attempt to do better."""


class FailedAttempt:
    """A trace that was refused or asked to be retried, with the plan that it followed."""

    def __init__(self, trace: Trace, signal: Retry | TranslationError, plan: Plan) -> None:
        self.trace, self.signal, self.strategy = trace, signal, plan.strategy
        self.hit_limit = isinstance(signal, LimitError)
        self.found_overlap = isinstance(signal, OverlapFound) and not plan.shared
        self.is_final = isinstance(signal, UnavoidableError)
        if isinstance(signal, TranslationError) and not self.found_overlap:
            is_expensive = trace.budget.spent + trace.watchdog.spent > PATIENCE
            is_repeated = signal.location in plan.refused_at
            self.is_final |= is_expensive and (
                is_repeated or (self.hit_limit and bool(plan.refused_at))
            )
            plan = replace(plan, refused_at=plan.refused_at | {signal.location})
            if plan.clearest is None or not self.hit_limit:
                plan = replace(plan, clearest=signal)
        self.plan = plan

    def changing(self, **changes: Any) -> Plan:
        """The plan, with these fields of its strategy changed."""
        return replace(self.plan, strategy=replace(self.strategy, **changes))

    def error_to_report(self) -> TranslationError:
        """The refusal that the user sees when no fallback is left."""
        is_own = self.strategy.any_layout or isinstance(self.signal, UnavoidableError)
        error = self.signal if is_own else self.plan.pinned or self.plan.clearest
        assert isinstance(error, TranslationError)
        return error


class Fallback(NamedTuple):
    """A row of the table. `name` is what `explain()` and the log show."""

    name: str
    applies: Callable[[FailedAttempt], bool]
    change: Callable[[FailedAttempt], Plan]

    def describe(self, failed: FailedAttempt) -> str:
        """The name, with the refusal that led to it if there was one."""
        if failed.found_overlap or not failed.signal.cause:
            return self.name
        return f"{self.name}, because {failed.signal.cause}"


def choose(failed: FailedAttempt) -> Fallback | None:
    """The first fallback in the table that applies."""
    # A trace with unknown layouts asks whether one given strategy works, so its refusal is final.
    table = _ON_REQUEST if failed.strategy.any_layout or failed.is_final else FALLBACKS
    return next((each for each in table if each.applies(failed)), None)


def _asks_for(request: Request) -> Callable[[FailedAttempt], bool]:
    return lambda failed: isinstance(failed.signal, Retry) and failed.signal.request is request


def _adding_site(field: str) -> Callable[[FailedAttempt], Plan]:
    """The change that adds the site of a `Retry` to one of the strategy's sets."""

    def change(failed: FailedAttempt) -> Plan:
        assert isinstance(failed.signal, Retry)
        sites = getattr(failed.strategy, field) or frozenset()
        return failed.changing(**{field: sites | {failed.signal.site}})

    return change


def _share_memory(failed: FailedAttempt) -> Plan:
    assert isinstance(failed.signal, OverlapFound)
    return replace(failed.plan, shared=tuple(failed.signal.groups))


def _try_tail_loops(failed: FailedAttempt) -> Plan:
    return replace(failed.changing(loops_tails=True), retreat=failed.changing(specialize=True))


def _retreat(failed: FailedAttempt) -> Plan:
    assert failed.plan.retreat is not None
    return failed.plan.retreat


def _consume_generators(failed: FailedAttempt) -> Plan:
    plan = failed.changing(searches=True)
    return replace(plan, pinned=plan.pinned or plan.clearest)


def _keep_bytes_and_dates_constant(failed: FailedAttempt) -> Plan:
    plan = failed.changing(stages_constants=False, unroll=False, specialize=False)
    # Bytes that a gradient reaches are not constant, so the next refusal would hide the cause.
    is_about_gradients = isinstance(failed.signal, NoGradientError)
    return replace(plan, pinned=plan.pinned or plan.clearest) if is_about_gradients else plan


def _restart_without_picking(failed: FailedAttempt) -> Plan:
    """Unrolls the loops that picked list items by a run-time index.

    It forgets the refused lines, since the same refusal must still get the other fallbacks if
    picking was not its cause.
    """
    return replace(failed.changing(picks=False, columns=None), refused_at=frozenset())


def _restart_with_separate_rows(failed: FailedAttempt) -> Plan:
    plan = failed.changing(packs_rows=False, exact=False, tables=None)
    return replace(plan, clearest=None, refused_at=frozenset())


def _restart_with_fixed_lists(failed: FailedAttempt) -> Plan:
    """Starts again with the lengths of lists as constants, which leaves other numbers as inputs."""
    old = failed.strategy
    strategy = Strategy(packs_lists=False, splits_types=old.splits_types, recursions=old.recursions)
    return replace(failed.plan, strategy=strategy, clearest=None)


def _restart_without_hash_tables(failed: FailedAttempt) -> Plan:
    """Starts again with no hash tables, which a dict that never gains a key does not need."""
    plan, old = failed.plan, failed.strategy
    strategy = Strategy(hashed=None, packs_lists=old.packs_lists, splits_types=old.splits_types)
    strategy = replace(strategy, recursions=old.recursions)
    return replace(plan, strategy=strategy, pinned=plan.pinned or plan.clearest)


def _stage_recursion(failed: FailedAttempt) -> Plan:
    old, signal = failed.strategy.recursions, failed.signal
    code: Any = signal.site if isinstance(signal, Retry) else failed.trace.calls.runaway()
    too_deep = old.too_deep | {code} if failed.hit_limit else old.too_deep
    new = replace(old, staged=old.staged | {code}, too_deep=too_deep)
    return failed.changing(recursions=new)


def _not_yet_inlined(failed: FailedAttempt) -> frozenset[CodeType]:
    """The staged functions that may be the cause of a refusal, and that inlining may serve."""
    recursions, blamed = failed.strategy.recursions, failed.trace.calls.refused
    candidates = recursions.staged - recursions.too_deep
    return candidates & {blamed} or candidates


def _restart_inlining(failed: FailedAttempt) -> Plan:
    """Starts again with the staged functions inlined.

    It drops the other fallbacks that were taken, which would only harm an inlined function.
    """
    old, codes = failed.strategy.recursions, _not_yet_inlined(failed)
    new = replace(old, staged=old.staged - codes, inlined=old.inlined | codes)
    return replace(failed.plan, strategy=Strategy(recursions=new), pinned=None)


_SPECIALIZE = "make numbers and sizes constants"
_LOOP_TAIL_CALLS = "turn tail calls into loops"
_STAGE_RECURSION = "make a recursion a function of the Program"
_INLINE_RECURSION = "inline a recursion"
_SEPARATE_ROWS = "capture the rows of a list of lists one by one"
_BOX_ITEMS = "keep a list's arrays on the host"

_ON_REQUEST = (
    Fallback(_SPECIALIZE, _asks_for(Request.SPECIALIZE), lambda x: x.changing(specialize=True)),
    Fallback(
        "make a dict or set a hash table", _asks_for(Request.HASH_TABLE), _adding_site("hashed")
    ),
    Fallback(
        "make nested lists arrays",
        _asks_for(Request.NESTED_LISTS_AS_ARRAYS),
        lambda x: x.changing(tables=True),
    ),
    Fallback(
        "join text on the host",
        _asks_for(Request.JOIN_TEXT_ON_HOST),
        lambda x: x.changing(joins_on_host=True),
    ),
    Fallback(
        "hold a bytearray as a list", _asks_for(Request.RESIZE_BYTEARRAY), _adding_site("resized")
    ),
    Fallback(
        "follow a list that its loop changes",
        _asks_for(Request.FOLLOW_CHANGING_LIST),
        _adding_site("following"),
    ),
    Fallback(_BOX_ITEMS, _asks_for(Request.BOX_ITEMS), lambda x: x.changing(boxes_items=True)),
    Fallback(_STAGE_RECURSION, _asks_for(Request.STAGE_RECURSION), _stage_recursion),
    Fallback(_LOOP_TAIL_CALLS, _asks_for(Request.LOOP_TAIL_CALLS), _try_tail_loops),
    Fallback(
        "keep the identities of tuples and Tensors",
        _asks_for(Request.KEEP_IDENTITIES),
        lambda x: x.changing(merges_records=False),
    ),
    Fallback("capture a dict whole", _asks_for(Request.WHOLE_DICT), _adding_site("whole_dicts")),
    Fallback(
        "make arrays of the attributes in a list of objects",
        _asks_for(Request.ATTRIBUTE_COLUMNS),
        _adding_site("columns"),
    ),
    Fallback(
        _SEPARATE_ROWS, _asks_for(Request.SEPARATE_ROWS), lambda x: x.changing(packs_rows=False)
    ),
    Fallback("give overlapping arrays one buffer", lambda x: x.found_overlap, _share_memory),
)
"""The fallbacks that the trace calls for itself, knowing that it needs them."""

_ON_REFUSAL = (
    Fallback(_SPECIALIZE, lambda x: x.plan.retreat is not None, _retreat),
    Fallback(
        "unroll loops over lists of arrays and objects",
        lambda x: (
            (Hint.PICKED_ITEMS in x.trace.hints or bool(x.strategy.columns)) and not x.hit_limit
        ),
        _restart_without_picking,
    ),
    Fallback(
        _LOOP_TAIL_CALLS,
        lambda x: x.hit_limit and Hint.TAIL_CALLS in x.trace.hints and not x.strategy.loops_tails,
        lambda x: x.changing(loops_tails=True),
    ),
    Fallback(
        _STAGE_RECURSION,
        lambda x: x.hit_limit and x.trace.calls.runaway() is not None,
        _stage_recursion,
    ),
    # The last row would do the same, but only after the rows between had been tried in vain.
    Fallback(
        _INLINE_RECURSION,
        lambda x: isinstance(x.signal, RecursionRefusal) and bool(_not_yet_inlined(x)),
        _restart_inlining,
    ),
    Fallback(
        "inline local generators into their loops",
        lambda x: Hint.INNER_GENERATOR in x.trace.hints and not x.strategy.pushes_inner,
        lambda x: x.changing(pushes_inner=True),
    ),
    Fallback(
        "keep nested lists as lists",
        lambda x: bool(x.strategy.tables),
        lambda x: x.changing(tables=False),
    ),
    Fallback(
        "track aliases exactly",
        lambda x: isinstance(x.signal, AliasingError) and not x.strategy.exact,
        lambda x: x.changing(exact=True),
    ),
    Fallback(_SEPARATE_ROWS, lambda x: bool(x.trace.inputs.tables), _restart_with_separate_rows),
    Fallback(
        "check the types of results at run time",
        lambda x: Hint.SPLIT_TYPES in x.trace.hints,
        lambda x: replace(x.changing(splits_types=False), clearest=None),
    ),
    Fallback(
        "unroll short loops",
        lambda x: (
            Hint.ROLLED_SHORT_LOOP in x.trace.hints and not (x.strategy.unroll or x.hit_limit)
        ),
        lambda x: x.changing(unroll=True),
    ),
    Fallback(
        "let `next` and `islice` use up their generators",
        lambda x: Hint.ADVANCED_GENERATOR in x.trace.hints and not x.strategy.searches,
        _consume_generators,
    ),
    Fallback(
        "fix the lengths of the caller's lists",
        lambda x: x.trace.inputs.has_lists,
        _restart_with_fixed_lists,
    ),
    Fallback(
        _SPECIALIZE,
        lambda x: x.trace.inputs.has_optional and not x.strategy.specialize,
        lambda x: x.changing(specialize=True),
    ),
    Fallback(
        "make bytes and dates constants",
        lambda x: Hint.STAGED_CONSTANT in x.trace.hints,
        _keep_bytes_and_dates_constant,
    ),
    Fallback(
        _BOX_ITEMS,
        lambda x: isinstance(x.plan.clearest, MixedItemsError) and not x.strategy.boxes_items,
        lambda x: x.changing(boxes_items=True, unroll=False, specialize=False),
    ),
    Fallback(
        "check at run time that two objects are not one",
        lambda x: (
            isinstance(x.plan.clearest, MaybeOneItemError) and not x.strategy.checks_identities
        ),
        lambda x: x.changing(checks_identities=True, exact=False, unroll=False, specialize=False),
    ),
    Fallback(
        "do without hash tables", lambda x: bool(x.strategy.hashed), _restart_without_hash_tables
    ),
    Fallback(_INLINE_RECURSION, lambda x: bool(_not_yet_inlined(x)), _restart_inlining),
)
"""The fallbacks that may avoid a refusal, in the order in which they are tried."""

FALLBACKS = _ON_REQUEST + _ON_REFUSAL
