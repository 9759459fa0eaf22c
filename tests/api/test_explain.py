import collections
import logging
import runpy
import sys

import numpy as np
import pytest

from tostatic import InputSpec, TranslationError, grad, hessian, nn, to_static, to_tensor, vmap
from tostatic.runtime.tensor.lod_tensor import LoDTensor
from tostatic.translator import driver

X = np.ones((40, 300))


def explain(function, *args):
    return to_static(function, backend="reference").explain(*args)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def test_a_kernel_lists_the_lines_fused_into_it():
    text = explain(softmax, X)
    assert "Kernels (1):" in text
    assert "e = np.exp(x - x.max(axis=1, keepdims=True))" in text
    assert "return e / e.sum(axis=1, keepdims=True)" in text
    assert "results: 93.8 KiB in 1 array" in text
    assert "x is float64[40, 300]" in text
    assert repr(text) == text


def test_specs_stand_for_arrays_and_nothing_is_built():
    compiled = to_static(softmax)
    assert "softmax(x: float32[?, 8])" in compiled.explain(InputSpec([None, 8]))
    assert compiled.cache_info().misses == 0


def test_specs_may_be_in_a_named_tuple():
    pair = collections.namedtuple("Pair", "a b")(InputSpec([3]), InputSpec([3]))
    assert "pair[1] is float32[3]" in explain(lambda pair: pair.a + pair.b, pair)


def test_with_no_arguments_there_must_have_been_a_call():
    with pytest.raises(TypeError, match="softmax has not been compiled yet, so give `explain`"):
        explain(softmax)


def test_why_neighbours_are_not_fused():
    assert "finished reduction" in explain(lambda x: x / (x.sum() + 1), X)
    assert "a matrix product runs between" in explain(lambda x: np.exp(np.exp(x) @ x.T), X)


def test_host_ops_and_checks_have_their_lines():
    def noisy(x, index):
        print(x.sum())
        return x[index[0]]

    text = explain(noisy, X, np.array([1]))
    assert "print at test_explain.py" in text
    assert "IndexError at test_explain.py" in text


def test_each_recompile_has_its_cause():
    compiled = to_static(lambda x, mode: x if mode == "same" else -x, backend="reference")
    compiled(X, "same"), compiled(X, "negated"), compiled(X.astype("float32"), "negated")
    first, second = compiled.explain().partition("Recompiles:\n")[2].splitlines()
    assert first == "  Program 2: `mode` changed from 'same' to 'negated'"
    assert second == "  Program 3: `x` changed from float64[40, 300] to float32[40, 300]"


@pytest.mark.parametrize(
    ("first", "second", "change"),
    [
        (3, 4, "`value` changed from 3 to 4"),
        (3, 4.0, "`value` changed from type int to type float"),
        (X, X[:7], "`value` changed from float64[40, 300] to float64[7, 300]"),
        (["a"], ["a", "b"], "`value` changed from 1 item to 2 items"),
        ({"rate": None}, {"rate": "high"}, "`value['rate']` changed from None to 'high'"),
        ({"a": 1}, {"b": 1}, "`value` changed from the keys ['a'] to the keys ['b']"),
        (X, np.asfortranarray(X), "`value` changed from C-contiguous to Fortran-contiguous"),
        (X, X[0], "`value` changed from float64[40, 300] to float64[300]"),
        (np.sin, np.cos, "`value` changed from numpy.sin to numpy.cos"),
        (None, to_tensor([1.5]), "`value` changed from None to float32[1]"),
        ([None], [LoDTensor()], "changed from None to an instance of LoDTensor"),
        (frozenset([1]), frozenset([2]), "`value` changed from {1} to {2}"),
        (np.zeros(1, "M8[s]"), np.zeros(1, "M8[D]"), "datetime64[s] to dtype datetime64[D]"),
        (np.sum, np.mean, "`value` changed from numpy.sum to numpy.mean"),
        (None, 10**5000, "`value` changed from None to an int of 16610 bits"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_recompile_says_what_changed(first, second, change):
    compiled = to_static(lambda value: value, backend="reference")
    compiled(first), compiled(second)
    assert change in compiled.explain()


def test_a_recompile_is_compared_with_the_closest_program():
    compiled = to_static(lambda x, mode, *, axis=0: x, backend="reference")
    compiled(X, "a"), compiled(X.astype("float32"), "b"), compiled(X, "c")
    compiled(X[:3], "c"), compiled(X[:4, :2], "c"), compiled(X, "c", axis=1)
    text = compiled.explain()
    assert "Program 3: `mode` changed from 'a' to 'c'" in text
    assert "Program 5: `x` changed from float64[?, 300] to float64[4, 2]" in text
    assert "the argument list changed from (x, mode) to (x, mode, axis=...)" in text


@pytest.mark.parametrize("is_bound", [False, True])
def test_the_attributes_of_a_compiled_object_go_by_self(is_bound):
    class Signed:
        def __call__(self, x):
            return -x if getattr(self, "sign", None) == "minus" else x

    signed = Signed()
    compiled = to_static(signed.__call__ if is_bound else signed, backend="reference")
    compiled(X)
    for signed.sign in ("minus", "plus"):
        compiled(X)
    assert "`self.sign` was set to 'minus'" in compiled.explain()
    assert "`self.sign` changed from 'minus' to 'plus'" in compiled.explain()


def test_the_summary_says_what_to_change():
    def chatty(x):
        for row in x:
            print(row[0])

    summary = explain(chatty, X).split("\n\n")[1]
    assert "A loop returns to Python at test_explain.py" in summary
    assert "print(row[0])" in summary
    assert explain(softmax, X).split("\n\n")[1].splitlines() == [
        "Summary:",
        "  Compiled whole, to 1 kernel, 0 matrix products and 0 host ops.",
        "  Memory for temporaries: none.",
        "  Nothing here needs changing.",
    ]


def test_the_summary_says_when_there_is_no_c_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    summary = to_static(softmax).explain(X).split("\n\n")[1]
    assert summary.count("the slow `reference` back end") == 1
    assert "no-such-compiler" in summary and "tostatic[compiler]" in summary


def test_a_loop_that_picks_its_weights_lists_each_step_once():
    def layers(x, blocks):
        for block in blocks:
            scaled = (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + 1)
            x = x + softmax(np.tanh(scaled @ block["up"])) @ block["down"]
        return x

    blocks = [{"up": np.eye(40), "down": np.eye(40)} for _ in range(12)]
    text = explain(layers, np.eye(40), blocks)
    assert text.count("one of 12 branches that are alike:") == text.count("matrix product:") == 2
    assert "branch, if" not in text


def test_the_sides_of_a_branch_that_differ_are_both_listed():
    text = explain(lambda x: x @ x if x.sum() > 0 else np.sort(x), np.eye(40))
    assert "branch, if true:\n    matrix product" in text and "branch, if false:\n    sort" in text


def test_a_spec_may_be_given_by_keyword():
    compiled = to_static(lambda x, *, bias: x + bias.sum())
    assert "(x: float64[40, 300], bias: float32[?])" in compiled.explain(X, bias=InputSpec([None]))


@pytest.mark.parametrize("transform", [grad, hessian, lambda f: vmap(grad(f))])
def test_a_transformed_function_has_the_users_parameter_names(transform):
    compiled = to_static(transform(lambda weights, fn: (weights * fn).sum()), backend="reference")
    for dtype in ("float64", "float32"):
        compiled(np.ones(3), np.ones(3, dtype))
    text = compiled.explain()
    assert "(weights: float64[3], fn: float32[3])" in text and "`fn` changed from" in text


def test_a_recompile_says_how_the_overlap_of_arrays_changed():
    def add_to(target, source):
        target += source

    compiled, x = to_static(add_to, backend="reference"), np.ones(9)
    compiled(x[:4], x[4:8]), compiled(x[:4], x[1:5]), compiled(x[1:5], x[:4])
    text = compiled.explain()
    assert "the overlap of written arrays changed from none to `target` with `source`" in text
    assert "the offset of `target` in the shared memory changed from 0 to 1" in text


def gcd(a, b):
    return a if b == 0 else gcd(b, a % b)


def test_tail_calls_on_numpy_scalars_are_one_loop():
    compiled, limit = to_static(gcd, backend="reference"), sys.getrecursionlimit()
    for a, b in np.array([(12, 18), (1071, 462), (17, 5), (9, 0)]):
        assert repr(compiled(a, b)) == repr(gcd(a, b))
    assert compiled.cache_info().misses == 1 and "tail calls into loops" in compiled.explain()
    sys.setrecursionlimit(limit + 1)
    try:
        compiled(a, b)
    finally:
        sys.setrecursionlimit(limit)
    assert f"the recursion limit changed from {limit} to {limit + 1}" in compiled.explain()


def nested(x, n):
    return x if n == 0 else nested(x[None], n - 1)


def doubled(x, n):
    return x if n == 0 else doubled(2 * x, n - 1)


def test_tail_calls_that_a_loop_cannot_serve_are_inlined():
    compiled = to_static(nested, backend="reference")
    assert [compiled(X, n).ndim for n in np.arange(2, 5)] == [4, 5, 6]
    compiled = to_static(doubled, backend="reference")
    assert [compiled(2**62, n) for n in (2, 3)] == [2**64, 2**65]
    assert "constants, because they decide the depth of a recursion" in compiled.explain()


def test_two_globals_of_a_script_that_are_one_array_go_by_their_bare_names(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import numpy\na = b = numpy.ones(3)\ndef f(x):\n    return x + a + b\n")
    text = explain(runpy.run_path(str(script), run_name="__main__")["f"], np.ones(3))
    assert "b is the same object as a" in text and "__main__" not in text


def test_layers_and_their_guards_are_folded():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0), 2)
    text = explain(model, np.ones((2, 10, 32), np.float32))
    assert "steps above run 1 more time" in text
    assert "  self.layers[*].linear1.weight is float32[32, 64] (2 times)" in text
    assert "is missing" not in text and "call it under `no_grad`" in text
    assert len(text.splitlines()) < 100
    assert text.startswith("TransformerEncoder(src: float32[2, 10, 32]), which also reads 32 ")


def test_a_last_layer_is_folded_though_its_end_fuses_with_what_follows():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0), 2)

    def pooled(x, scale):
        return encoder(x).mean(axis=1) * scale

    text = explain(pooled, to_tensor(np.ones((2, 10, 32), np.float32)), 3)
    assert "the first 11 of the 12 steps above run again" in text
    assert "matrix product: float32[20, 32] @ float32[32, 32] (3 times)" in text
    assert "  scale is 3" in text and "._" not in text.partition("Guards:")[2]


def test_a_long_listing_folds_steps_of_differing_sizes():
    def chain(x, weights):
        for w in weights:
            x = np.tanh(x @ w)
        return x

    text = explain(chain, np.ones((40, 40)), [np.ones((k, k + 1)) for k in range(40, 70)])
    assert "the 2 steps above run 29 more times, on arrays of these or other sizes" in text
    assert len(text.splitlines()) < 60


def test_a_layer_that_always_raises_is_located_at_the_users_line():
    text = explain(nn.Sequential(nn.Linear(4, 2)), np.ones((2, 10), np.float32))
    assert "Every such call raises" in text and "ValueError at test_explain.py" in text


def test_a_refusal_of_a_layers_result_names_its_forward():
    class Lazy(nn.Layer):
        def forward(self, x):
            return iter([x])

    with pytest.raises(TranslationError) as caught:
        explain(Lazy(), X)
    assert caught.value.location[::2] == (__file__, "forward")


def test_a_matrix_product_has_its_line():
    def gram(x):
        return x @ x.T

    assert "float64[300, 40]\n    test_explain.py:" in explain(gram, X)


def test_a_method():
    class Model:
        scale = 2.0

        @to_static
        def forward(self, x):
            return x * self.scale

    assert "return x * self.scale" in Model().forward.explain(X)


def test_a_global_of_a_script_goes_by_its_bare_name(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("MODE = 'a'\ndef pick(x):\n    return x if MODE == 'a' else -x\n")
    pick = runpy.run_path(str(script), run_name="__main__")["pick"]
    compiled = to_static(pick, backend="reference")
    for pick.__globals__["MODE"] in "abcd":
        compiled(X)
    text = compiled.explain()
    assert "It keeps being compiled again, last because `MODE` changed from 'c' to 'd'." in text
    assert "\n  MODE is 'd'" in text


def count_values(x):
    counts = {}
    for value in x:
        counts[value] = counts.get(value, 0) + 1
    return len(counts)


def write_to_either(x):
    first, second = x + 1, x + 2
    chosen = first if x.sum() > 0 else second
    chosen += 1
    return first, second


def test_a_function_that_needs_no_fallback_lists_none():
    assert "Fallbacks: none" in explain(softmax, X)


@pytest.mark.parametrize(
    ("function", "fallback"),
    [
        (count_values, "make a dict or set a hash table"),
        (write_to_either, "track aliases exactly, because "),
    ],
)
def test_each_fallback_is_explained_and_logged(function, fallback, caplog):
    with caplog.at_level(logging.INFO, "tostatic"):
        text = explain(function, np.array([1, 2, 1]))
    assert f"Fallbacks:\n  {fallback}" in text
    assert f"tracing {function.__name__} again with a fallback: {fallback}" in caplog.text


def test_the_number_of_attempts_is_limited(monkeypatch):
    monkeypatch.setattr(driver, "MOST_ATTEMPTS", 1)
    with pytest.raises(TranslationError, match="traced 1 times, the last to make a dict"):
        explain(count_values, np.array([1, 2, 1]))
