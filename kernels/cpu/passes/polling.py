"""Decides how often each `While` counts its work, by which a long run notices Ctrl-C."""

from __future__ import annotations

from dataclasses import replace

from tostatic.kernels.ir import (
    Assign,
    HostCall,
    If,
    Let,
    Polling,
    Schedule,
    Statement,
    Store,
    While,
    walk,
)
from tostatic.kernels.transforms import map_branches

STATEMENT_WORK = 8
"""The work of one scalar statement, in the units of `cost.work_of`."""
_SCALAR_INTERVAL = 4096


def place_polls(schedule: Schedule) -> Schedule:
    """Sets `While.polling`. A loop of scalar code polls seldom, to keep its values in registers."""
    return replace(schedule, body=list(map(_with_polling, schedule.body)))


def _with_polling(statement: Statement) -> Statement:
    if isinstance(statement, If):
        return map_branches(statement, lambda side: list(map(_with_polling, side)))
    if not isinstance(statement, While):
        return statement
    nested = list(walk(statement.body))
    interval = _SCALAR_INTERVAL if all(map(_is_scalar_code, nested)) else 1
    polling = Polling(STATEMENT_WORK * (1 + len(nested)), interval)
    return replace(statement, body=list(map(_with_polling, statement.body)), polling=polling)


def _is_scalar_code(statement: Statement) -> bool:
    if isinstance(statement, HostCall):
        return statement.raises
    return isinstance(statement, Let | Assign | Store | If)
