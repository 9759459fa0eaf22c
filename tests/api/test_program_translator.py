import dataclasses
import inspect
import logging

import numpy as np
import pytest

import tostatic
from support.processes import output_of, run_python
from tostatic import InputSpec, ProgramTranslator, static, to_static

translator = ProgramTranslator()


def func(x):
    """One step towards zero."""
    if tostatic.mean(x) > 0:
        x_v = x - 1
    else:
        x_v = x + 1
    return x_v


def test_the_first_example():
    assert str(to_static(func)(tostatic.ones([1, 2])).numpy()) == "[[0. 0.]]"


def test_there_is_one_translator():
    assert ProgramTranslator() is ProgramTranslator.get_instance() is translator


def test_switched_off_it_builds_nothing():
    compiled = to_static(lambda x: x + 1, backend="reference")
    translator.enable(False)
    try:
        assert compiled(np.zeros(1)) == [1]
    finally:
        translator.enable(True)
    assert compiled.cache_info().misses == 0
    with pytest.raises(TypeError, match="True or False"):
        translator.enable(1)


def test_get_output_tells_equal_callables_apart():
    @dataclasses.dataclass(frozen=True)
    class Scale:
        factor: object

        def __call__(self, x):
            return x * self.factor

    x = np.arange(2)
    for scale in Scale(1), Scale(1.0), Scale(np.ones(2, "float32")):
        np.testing.assert_array_equal(translator.get_output(scale, x), scale(x), strict=True)


def test_get_output_builds_one_program_for_repeated_calls():
    def double(x):
        return x * 2

    cache = translator.get_program_cache()
    cache.clear()
    for _ in range(2):
        assert translator.get_output(double, np.ones(2)).tolist() == [2, 2]
    (entry,) = cache
    assert len(cache) == 1
    assert entry.input_specs == (InputSpec([2], "float64", "x"),)
    cache.clear()
    assert len(cache) == 0


def test_cached_programs_and_nested_blocks_are_public_objects():
    cache = translator.get_program_cache()
    before, compiled = set(cache), to_static(func, backend="reference")
    compiled(np.ones((1, 2), "float32"))
    (entry,) = set(cache) - before
    program, block = entry.program, entry.program.global_block()
    assert isinstance(program, static.Program) and program is entry.program
    takes_either_branch(program, block.vars[block.parameters[0].name], block.results[0])
    (branch,) = (op for op in block.ops if op.blocks)
    assert branch.type == "cond" and branch in block.walk() and branch.outputs[0].producer == branch
    assert branch.blocks == program.blocks[1:] and branch.blocks[0].vars


def test_get_code_is_short_python():
    code = translator.get_code(func)
    assert len(code.splitlines()) <= 14
    assert code == to_static(func).code
    compile(code, "converted", "exec")


def takes_either_branch(program, feed, fetch):
    executor = static.Executor()
    for given, wanted in ((3, 2), (-3, -2)):
        value = np.full((1, 2), given, "float32")
        (result,) = executor.run(program, feed={feed.name: value}, fetch_list=[fetch])
        assert result.tolist() == [[wanted, wanted]]


@pytest.mark.parametrize("argument", [np.ones((1, 2), "float32"), InputSpec([None, 2])])
def test_get_program_runs_in_an_executor(argument):
    main, startup, (feed,), (fetch,) = translator.get_program(func, argument)
    static.Executor().run(startup)
    assert "cond" in [op.type for op in main.global_block().ops]
    takes_either_branch(main, feed, fetch.name)


def test_get_func_appends_to_a_program():
    main = static.Program()
    with static.program_guard(main):
        x = static.data("x", [None, 2])
        result = translator.get_func(func)(x)
    takes_either_branch(main, x, result)


def test_an_input_spec_keeps_one_program_and_checks_calls():
    compiled = to_static(lambda x: x.sum(0), input_spec=[InputSpec([-1, 2])], backend="reference")
    for rows in (3, 1, 0, 7):
        assert compiled(np.ones((rows, 2), "float32")).tolist() == [rows, rows]
    assert compiled.cache_info()[:2] == (3, 1)
    with pytest.raises(ValueError, match=r"`x` has shape \(3, 3\)"):
        compiled(np.ones((3, 3), "float32"))
    with pytest.raises(TypeError, match="`x` has dtype float64"):
        compiled(np.ones((3, 2)))


@pytest.mark.parametrize(
    "arguments", [(3,), ([2.0],), ([-2],), ([2], "str"), ([2], "float32", 1)], ids=str
)
def test_a_wrong_input_spec(arguments):
    with pytest.raises((TypeError, ValueError), match="not"):
        InputSpec(*arguments)


def test_wrong_options_are_named_at_once():
    with pytest.raises(ValueError, match="unknown backend 'gpu'"):
        to_static(func, backend="gpu")
    with pytest.raises(TypeError, match="write `input_spec="):
        to_static([InputSpec([2])])


def test_a_compiled_function_keeps_its_identity():
    compiled = to_static(func)
    assert (compiled.__name__, compiled.__doc__) == ("func", "One step towards zero.")
    assert compiled.__wrapped__ is func
    assert inspect.signature(compiled) == inspect.signature(func)


def test_cache_clear_starts_afresh():
    compiled = to_static(lambda x: -x, backend="reference")
    compiled(np.ones(1)), compiled(np.ones(1))
    assert compiled.cache_info() == (1, 1, 64, 1)
    compiled.cache_clear()
    assert compiled.cache_info() == (0, 0, 64, 0)


def test_a_recompile_is_logged_with_its_cause(caplog):
    compiled = to_static(lambda x: -x, backend="reference")
    with caplog.at_level(logging.INFO, "tostatic"):
        compiled(np.ones(2)), compiled(np.ones(2, "float32"))
    assert "`x` changed from float64[2] to float32[2]" in caplog.text


def test_importing_loads_neither_scipy_nor_an_extra():
    finished = run_python("-c", "import sys, tostatic; print(*sys.modules)")
    loaded = {name.partition(".")[0] for name in finished.stdout.split()}
    assert "tostatic" in loaded
    assert not loaded & {"scipy", "cupy", "cuda", "onnx", "onnxruntime", "dask", "pygments"}


def test_the_environment_can_switch_compiling_off(tmp_path):
    script = """
        import numpy as np, tostatic
        double = tostatic.to_static(lambda x: x * 2)
        print(double(np.ones(1)), double.cache_info().misses)
    """
    assert output_of(tmp_path, script, TOSTATIC_DISABLE=1) == "[2.] 0\n"


def test_cuda_without_cupy_says_what_to_install(tmp_path):
    script = """
        import sys
        sys.modules["cupy"] = None
        import numpy as np, tostatic
        try:
            tostatic.to_static(lambda x: x * 2, backend="cuda")(np.ones(1))
        except RuntimeError as error:
            print(error)
    """
    assert 'pip install ".[cuda13]"' in output_of(tmp_path, script)
