"""Tuples whose type is written in C are constants, which no step of the tracer takes apart."""

import copy
import dataclasses
import os
import sys
import time

import numpy as np
import pytest

from support.agreement import assert_agrees, assert_calls_agree

LATER = time.gmtime(10**6)


@dataclasses.dataclass
class Stamped:
    when: object


def printed_and_returned(x, when):
    print(when, x[0], sys.version_info)
    return x + 1, when, f"{when} {x[0]}"


def merged_at_a_branch(x, when):
    return when if x[0] > 0 else LATER


def copied_and_hashed(x, when):
    return {when: x[0]}[when], copy.deepcopy([when]), dataclasses.astuple(Stamped(when))


def carried_by_a_loop(x, when):
    state, log = (x, when), []
    while state[0].sum() < 100:
        state = (state[0] * 2, state[1])
        log.append((state[0][0], when))
    return state, log


@pytest.mark.parametrize(
    "function", [printed_and_returned, merged_at_a_branch, copied_and_hashed, carried_by_a_loop]
)
def test_agrees(function):
    assert_agrees(function, np.arange(1.0, 4.0), time.gmtime(0))


def test_fields_that_are_not_items_are_guarded():
    def aged(x, status):
        return x - status.st_mtime

    statuses = [os.stat_result((1,) * 10, {"st_mtime": when}) for when in (1.25, 1.5)]
    assert_calls_agree(aged, [(np.ones(2), status) for status in statuses])
