"""What a conversion shows, hands to the operators and keeps from the original function."""

import gc
import re
import traceback
import types
import weakref

import pytest

from support.plain_operators import Operators, converted
from tostatic.runtime.base.errors import TranslationError
from tostatic.translator.syntax import convert, is_converted

LOG = []


def live_sets(function):
    found = re.findall(r"live=\((.*?)\)", convert(function).code)
    return [set(re.findall(r"\w+", names)) for names in found]


def operators_used(function, *arguments):
    used = []

    class Recording:
        def __getattr__(self, name):
            used.append(name)
            return getattr(plain, name)

    plain = Operators()
    convert(function).instantiate(function, Recording())(*arguments)
    return used


def test_code_reads_as_written_by_hand():
    def func(x):
        if sum(x) > 0:
            x_v = x - 1
        else:
            x_v = x + 1
        return x_v

    assert [line for line in convert(func).code.splitlines() if line] == [
        "def func(x):",
        "    x_v: object",
        "    def if_true():",
        "        nonlocal x_v",
        "        x_v = x - 1",
        "    def if_false():",
        "        nonlocal x_v",
        "        x_v = x + 1",
        "    _ts.convert_if(_ts.convert_call(sum)(x) > 0, if_true, if_false, live=('x_v',))",
        "    return x_v",
    ]


def test_temporaries_stay_local_and_are_not_carried():
    def function(rows):
        total = 0
        for row in rows:
            square = row * row
            total += sum(square * v for v in row)
        return total

    assert live_sets(function) == [{"total"}]
    assert "nonlocal total\n" in convert(function).code


def test_liveness_follows_the_original_jumps():
    def function(x):
        while True:
            result = x / 2
            if result < 1:
                break
            x = result
        return result

    assert live_sets(function) == [{"stopped", "x"}, {"result", "stopped", "x"}]


def test_live_names_all_have_cells():
    def function(x):
        if x:
            if LOG:
                x = "too large"
                print(x)
            raise ValueError
        return x

    assert live_sets(function) == []


def test_early_return_needs_no_flag():
    def function(x):
        if x < 0:
            return 0
        y = x * x
        return y

    code = convert(function).code
    assert "return _ts.convert_if(" in code
    assert "UNDEFINED" not in code


def test_endless_loop_does_not_fall_off_the_end():
    def function(x):
        while True:
            if x < 1:
                return x
            x /= 2

    assert convert(function).code.endswith("\n    return return_value\n")


def test_only_tested_operands_give_a_bool():
    def function(a, b):
        return (a or b) if a and b else None

    code = convert(function).code
    assert "convert_all(a" in code
    assert "convert_or(a" in code


def test_tracer_is_told_of_ownership_and_handlers():
    def function(**options):
        total = 0

        def add():
            nonlocal total
            total = 1

        try:
            add()
        except KeyError:
            pass
        finally:
            import math  # noqa: F401

    used = operators_used(function)
    assert set(used[:2]) == {"own_cells", "new"}
    assert {"convert_finally", "convert_try", "cells", "imported"} <= set(used)


def test_receivers_of_append_are_loaded_apart():
    class Receivers(Operators):
        def attributes(self, owner):
            return {"append": print} if owner == "receiver" else self

        def global_names(self, namespace):
            return self

        def receiver(self, name):
            seen.append(name)
            return "receiver"

    def function(owner):
        LOG.append(1)
        owner.rows.append(2)

    seen = []
    convert(function).instantiate(function, Receivers())(None)
    assert seen == ["LOG", "rows"]


def test_append_only():
    history, both = [], []

    def function(log, rebound, unused):
        log.append(1)
        history.extend([len(both)])
        both.append(1)
        rebound = []
        rebound.append(1)

    assert convert(function).append_only == {"log", "history"}


def test_cells_are_shared_unless_replaced():
    scale = 2

    def function(x, offset=1, *, power=1):
        return (x * scale + offset) ** power

    shared = converted(function)
    replaced = convert(function).instantiate(function, Operators(), {"scale": types.CellType(10)})
    scale = 3
    assert (shared(1), replaced(1)) == (4, 11)


def test_traceback_shows_the_users_function_and_line():
    def function(x):
        for _ in range(1):
            if x:
                return x and 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        converted(function)(1)
    frames = [frame for frame in traceback.extract_tb(caught.tb)[1:] if frame.filename == __file__]
    assert {frame.name for frame in frames} == {"function"}
    assert frames[0].line == "for _ in range(1):"
    assert frames[-1].line == "return x and 1 / 0"


def test_nested_functions_are_converted_with_their_parent():
    def function():
        return lambda: 1

    assert is_converted(converted(function).__code__)
    assert is_converted(converted(function)().__code__)
    assert not is_converted(function.__code__)


def test_cache_is_by_identity_and_weak():
    def function():
        return 1

    twin = types.FunctionType(function.__code__.replace(), globals())
    assert convert(function) is convert(function)
    assert convert(twin) is not convert(function)
    conversion = weakref.ref(convert(twin))
    del twin
    gc.collect()
    assert conversion() is None


async def coroutine():
    pass


def exception_group():
    try:
        pass
    except* KeyError:
        pass


def global_import():
    global os
    import os.path


@pytest.mark.parametrize(
    ("function", "cause", "offset"),
    [(coroutine, "async", 0), (exception_group, r"except\*", 1), (global_import, "`os`", 2)],
)
def test_refusals_point_at_the_line(function, cause, offset):
    with pytest.raises(TranslationError, match=cause) as caught:
        convert(function)
    line = function.__code__.co_firstlineno + offset
    assert caught.value.location == (__file__, line, function.__name__)
