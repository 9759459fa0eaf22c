"""The Layers in training, in saved files and in containers. `tests/peers` checks their values."""

import copy
import math
import pickle
import warnings

import numpy as np
import pytest

import tostatic
from support.agreement import assert_agrees
from support.layer_cases import FEATURES, MODELS, lstm, normalised, trained
from support.models import batch
from tostatic import InputSpec, ParamAttr, jit, nn, optimizer, static, to_static, to_tensor
from tostatic.nn import functional, initializer


def on(backend):
    return lambda function: to_static(function, backend=backend)


def ones(*shape):
    return tostatic.ones(shape)


@pytest.mark.parametrize(
    ("make_model", "backend"),
    [
        (normalised, "reference"),
        *(pytest.param(make, "cpu", marks=pytest.mark.slow) for make in MODELS),
    ],
)
def test_a_compiled_step_agrees_with_the_eager_one(make_model, backend):
    eager, losses, _ = trained(make_model)
    ours, our_losses, step = trained(make_model, on(backend))
    assert our_losses == pytest.approx(losses, rel=1e-4) and step.cache_info().misses == 2
    for name, value in eager.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[name], value, 1e-4, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("make_model", MODELS)
def test_a_saved_model_takes_any_batch(make_model, tmp_path):
    model = trained(make_model)[0].eval()
    jit.save(model, tmp_path / "model", [InputSpec([None, *FEATURES])])
    loaded = jit.load(tmp_path / "model")
    for size in (0, 1, 3):
        x = batch((size, *FEATURES))[0]
        np.testing.assert_allclose(loaded(x), model(x).numpy(), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("make_model", MODELS)
def test_a_program_that_is_built_by_hand_agrees_with_the_eager_model(make_model):
    model, x = make_model().eval(), batch((3, *FEATURES))[0]
    main, startup, scope = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup):
        y = model(static.data("x", [None, *FEATURES]))
    executor = static.Executor(backend="reference")
    executor.run(startup, scope=scope)
    np.testing.assert_allclose(executor.run(main, {"x": x}, [y], scope)[0], model(x), 1e-4, 1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_the_loop_over_time_stays_rolled(kind):
    layer = kind(2, 3)
    program = to_static(lambda x: layer(x)[0].sum().backward()).get_program(ones(2, 40, 2))
    types = [op.type for op in program.global_block().walk()]
    assert types.count("while") == 2 and types.count("matmul") <= 6


def test_a_long_sequence_has_the_same_gradients_eagerly_and_compiled():
    layer, found = nn.GRU(1, 2), []
    for run in (layer, on("reference")(layer)):
        x = to_tensor(batch((1, 35, 1))[0], stop_gradient=False)
        run(x)[0].sum().backward()
        found.append(x.grad.numpy())
    np.testing.assert_allclose(*found, 1e-4, 1e-6)


def test_a_recurrent_layer_loads_the_names_of_paddles_cells():
    source, target = lstm(), lstm()
    state = source.state_dict()
    state["body.0.cell_fw.weight_ih"] = state["body.weight_ih_l0"]
    state["body.0.cell_bw.bias_hh"] = state.pop("body.bias_hh_l0_reverse")
    target.set_state_dict(state)
    assert [x.tolist() for x in target.parameters()] == [x.tolist() for x in source.parameters()]


@pytest.mark.slow
def test_an_encoder_with_a_cache_takes_a_sequence_piece_by_piece():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8), 2).eval()
    assert encoder.layers[0].linear1.weight.tolist() != encoder.layers[1].linear1.weight.tolist()
    x = batch((2, *FEATURES))[0]

    def piecewise(x):
        cache, outputs = encoder.gen_cache(x), []
        for position in range(2):
            output, cache = encoder(x[:, position : position + 1], cache=cache)
            outputs.append(output)
        return tostatic.concat(outputs, 1)

    wanted = encoder(x, tostatic.tril(ones(4, 4)) > 0)[:, :2].numpy()
    for run in (piecewise, on("reference")(piecewise)):
        np.testing.assert_allclose(run(x).numpy(), wanted, 1e-4, 1e-5)
    attention = encoder.layers[0].self_attn
    fixed = attention.gen_cache(x, x, nn.MultiHeadAttention.StaticCache)
    assert attention(x * 2, cache=fixed)[0].tolist() == attention(x * 2, x, x).tolist()


def test_batch_norm_tracks_the_biased_variance_and_skips_an_empty_batch():
    layer = nn.BatchNorm1D(1, momentum=0.5)
    layer(to_tensor([[1.0], [5.0]]))
    on("reference")(layer)(ones(0, 1))
    state = {name: value.item() for name, value in layer.state_dict().items()}
    assert state == {"weight": 1, "bias": 0, "_mean": 1.5, "_variance": 2.5}
    assert nn.BatchNorm(1, "relu", is_test=True)(to_tensor([[-1.0], [0.0]])).tolist() == [[0], [0]]


def test_batch_norm_writes_to_plain_arrays():
    def normalise(x, mean, variance):
        return functional.batch_norm(x, mean, variance, training=True)

    assert_agrees(normalise, np.array([[1.0], [5.0]]), np.zeros(1), np.ones(1))


def test_batch_norm_in_a_program_that_is_cloned_for_testing():
    main, startup, scope = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup):
        layer = nn.BatchNorm1D(1, momentum=0.0, epsilon=0.0)
        y = layer(static.data("x", [None, 1]))
    executor = static.Executor(backend="reference")
    executor.run(startup, scope=scope)

    def run(program, *values):
        return executor.run(program, {"x": np.float32(values)[:, None]}, [y], scope)[0][:, 0]

    assert run(main, 1, 5).tolist() == [-1, 1]
    for _ in range(2):
        assert run(main.clone(for_test=True), 7, 9).tolist() == [2, 3]


def test_dropout_along_axes_and_downscaled():
    layer, x = nn.Dropout(0.5, axis=1, mode="downscale_in_infer"), ones(3, 200)
    dropped = layer(x).numpy()
    assert set(dropped.flat) == {0, 1} and (dropped == dropped[0]).all()
    assert (layer.eval()(x).numpy() == 0.5).all()


def test_a_loss_with_only_ignored_labels_is_zero():
    logits = to_tensor([[0.0, 1.0]], stop_gradient=False)
    loss = nn.CrossEntropyLoss(ignore_index=7)(logits, to_tensor([7]))
    loss.backward()
    assert loss.item() == 0 and not logits.grad.numpy().any()


# Parameters


def test_create_parameter_takes_paddles_order_and_the_first_releases():
    create, three = nn.Layer().create_parameter, initializer.Constant(3)
    for made in (
        create([2], "float64", True),
        create([2], np.float64, is_bias=True),
        create([2], dtype="float64", is_bias=True),
        create([2], None, "float64", True),
    ):
        assert type(made) is nn.Parameter and made.dtype == np.float64 and not made.numpy().any()
    assert create([1], default_initializer=three).tolist() == [3] and create([1], False) is None
    assert create([1], three, default_initializer=initializer.Constant(4)).tolist() == [3]
    assert not create([1], ParamAttr(trainable=False)).trainable
    assert create([1], "b").dtype == np.float32  # a name
    with pytest.raises(TypeError, match="int32"):
        create([1], "int32")


@pytest.mark.parametrize(
    ("made", "shape", "mean", "variance"),
    [
        (initializer.Uniform(1, 4), [60, 100], 2.5, 0.75),
        (initializer.Normal(2, 3), [60, 100], 2, 9),
        (initializer.TruncatedNormal(), [60, 100], 0, 0.7737),
        (initializer.TruncatedNormal(0, 1, 10, 11), [60, 100], 10.098, 0.00942),
        (initializer.XavierUniform(), [60, 100], 0, 2 / 160),
        (initializer.XavierNormal(gain=2), [30, 20, 3, 3], 0, 8 / 450),
        (initializer.KaimingNormal(), [60, 100], 0, 2 / 60),
        (initializer.KaimingUniform(), [30, 20, 3, 3], 0, 2 / 180),
        (initializer.KaimingNormal(None, 1, "leaky_relu", "fan_out"), [60, 100], 0, 1 / 100),
    ],
)
def test_initializers_have_their_moments(made, shape, mean, variance):
    tostatic.seed(0)
    values = nn.Layer().create_parameter(shape, ParamAttr(initializer=made)).numpy()
    assert values.dtype == np.float32 and values.var() == pytest.approx(variance, rel=0.1)
    assert values.mean() == pytest.approx(mean, abs=0.05 * math.sqrt(variance))


def test_initializers_overwrite_tensors_and_serve_programs():
    layer = nn.Linear(2, 5)
    initializer.Orthogonal(2)(layer.weight)
    np.testing.assert_allclose((layer.weight @ layer.weight.T).numpy(), 4 * np.eye(2), atol=1e-5)
    table = nn.Embedding(2, 1, 0, True, initializer.Assign([[3], [4]]))
    assert table.weight.tolist() == [[0], [4]]
    startup, scope = static.Program(), static.Scope()
    with static.program_guard(static.Program(), startup):
        static.create_parameter([2], "float64", "w", initializer.Constant(3))
    static.Executor(backend="reference").run(startup, scope=scope)
    assert np.asarray(scope["w"]).tolist() == [3, 3]


def test_a_copy_of_a_parameter_keeps_its_settings():
    layer = nn.Linear(1, 1, ParamAttr(None, initializer.Constant(0), learning_rate=0.5))
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):

        @on("reference")
        def descend(twin):
            optimizer.SGD(1.0, twin.parameters()).minimize(twin(ones(1, 1)).sum())

        descend(twin)
        assert (twin.weight.item(), twin.bias.item()) == (-0.5, -1)


# Containers


def test_children_with_names():
    model = normalised()
    assert [name for name, _ in model.named_children()] == ["first", "norm", "2", "3", "4", "5"]
    assert model.first is model["first"] is model[0] and model[:2].norm is model.norm
    model.first = nn.Identity()
    model["5"] = nn.Linear(24, 2, bias_attr=False)
    last = model.add_sublayer("last", nn.Linear(2, 1, bias_attr=False))
    names = ["norm.weight", "norm.bias", "norm._mean", "norm._variance", "5.weight", "last.weight"]
    assert [*model.state_dict()] == names and model[-1] is last
    assert model(ones(2, *FEATURES)).shape == (2, 1)
    assert [*nn.Sequential({"a": nn.Linear(1, 1)}).state_dict()] == ["a.weight", "a.bias"]


def test_a_layer_dict():
    layers = nn.LayerDict([("keys", nn.Linear(1, 1, bias_attr=False)), ("b", nn.ReLU())])
    layers.update({"c": nn.Dropout()})
    assert [*layers] == [*layers.keys()] == ["keys", "b", "c"] and "b" in layers
    assert [*layers.state_dict()] == ["keys.weight"] and not layers.eval()["c"].training
    del layers["c"]
    assert type(layers.pop("keys")) is nn.Linear and len(layers) == 1 and not layers.parameters()


def test_apply_visits_children_before_their_owners():
    inner = nn.Sequential(nn.ReLU(), nn.Tanh())
    model, visited = nn.Sequential(inner, nn.Sigmoid()), []
    assert model.apply(visited.append) is model
    assert visited == [*inner, *model, model]


@pytest.mark.parametrize(
    "hide",
    [lambda x: [x], lambda x: {"a": x}, lambda x: (1, [nn.Sequential(x)]), lambda x: [x.bias]],
)
def test_a_layer_in_a_plain_container_gives_a_warning(hide):
    owner, hidden = nn.Layer(), nn.Linear(1, 1)
    owner.blocks = hide(hidden)
    with pytest.warns(UserWarning, match="`0.blocks` of Sequential is a plain") as caught:
        assert nn.Sequential(owner).parameters() == []
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert len(nn.Sequential(owner, hidden).parameters()) == 2
        hidden.weight.trainable = hidden.bias.trainable = False
        assert owner.parameters() == []
        assert owner.add_sublayer("1_a", hidden) is hidden and "1_a.bias" in owner.state_dict()


# Numbers


@pytest.mark.parametrize("convert", [int, float, complex, math.sqrt, math.floor])
def test_a_tensor_with_one_element_is_a_number(convert):
    def converted(x):
        return convert(to_tensor(x))

    assert converted(np.array([[6.25]])) == convert(6.25)
    assert_agrees(converted, np.array([[6.25]]))
    assert_agrees(converted, np.ones(2), raises=TypeError)


def test_accuracy():
    scores, labels = (
        np.float32([[1, 3, 2], [5, 4, 3], [0, 1, 2], [1, 1, 0]]),
        np.array([1, 1, 0, 0]),
    )
    main = static.Program()
    with static.program_guard(main):
        x, y = static.data("x", [None, 3]), static.data("y", [None, 1], "int64")
        fetched = [static.accuracy(x, y), static.accuracy(input=x, label=y, k=2)]
    feed = {"x": scores, "y": labels[:, None]}
    assert static.Executor(backend="reference").run(main, feed, fetched) == [0.5, 0.75]
    for run in (static.accuracy, on("reference")(lambda *x: static.accuracy(*x))):
        assert run(to_tensor(scores), to_tensor(labels), 2).item() == 0.75
        with pytest.raises(ValueError, match="one label each"):
            run(to_tensor(scores), to_tensor(labels[:1]))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.BatchNorm2D(3)(ones(2, 3)), ValueError, "takes 4 axes"),
        (lambda: nn.BatchNorm1D(1)(ones(2, 3)), ValueError, "3 channels"),
        (lambda: nn.BatchNorm2D(3, data_format="CHWN"), ValueError, "data_format"),
        (lambda: nn.BatchNorm(3, act="rulu"), ValueError, "none of the activations"),
        (lambda: nn.MultiHeadAttention(6, 4), ValueError, "equal heads"),
        (lambda: nn.MultiHeadAttention(6, 2)(ones(2, 6)), ValueError, "batch, length"),
        (lambda: nn.LSTM(2, 3, direction="backward"), ValueError, "direction"),
        (lambda: nn.LSTM(2, 3)(ones(1, 0, 2)), ValueError, "at least one step"),
        (lambda: nn.GRU(2, 3)(ones(2, 1, 2), ones(1, 1, 3)), ValueError, "initial state"),
        (lambda: nn.GRU(2, 3)(ones(2, 1, 2), None, ones(1)), ValueError, "2 lengths"),
        (lambda: nn.Dropout(mode="upscale"), ValueError, "mode"),
        (lambda: functional.dropout(ones(2), axis=1), ValueError, "axis=1"),
        (lambda: nn.Linear(1, 1, False), ValueError, "needs a weight"),
        (lambda: nn.Linear(1, 1, 0.5), TypeError, "ParamAttr"),
        (lambda: nn.Linear(2, 1, initializer.Assign([1])), ValueError, "does not fit"),
        (lambda: ParamAttr(initializer.Constant()), TypeError, "by keyword"),
        (lambda: nn.Layer().add_sublayer("a.b", nn.ReLU()), ValueError, "no dot"),
        (lambda: nn.Layer().add_sublayer("a", 3), TypeError, "not a int"),
        (lambda: nn.Sequential(("eval", nn.ReLU())), ValueError, "is taken"),
        (lambda: nn.Sequential(("1", nn.ReLU()), nn.ReLU()), ValueError, "is taken"),
        (lambda: nn.Sequential(*[("a", nn.ReLU())] * 2), ValueError, "exactly one"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_the_first_releases_arguments_keep_their_meaning():
    bias = nn.Layer().create_parameter([2], None, True)
    assert (bias.dtype, bias.tolist()) == (np.float64, [0, 0])
    assert nn.Linear(2, 3, bias_attr=0).bias.shape == (3,)


def test_inserting_into_a_layer_list():
    first, last, named = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.LayerList([last])
    layers.insert(0, first)
    layers.add_sublayer("2", named)
    assert layers.named_children() == [("0", first), ("1", last), ("2", named)]
    with pytest.raises(ValueError, match="'2' is taken"):
        layers.insert(-2, nn.ReLU())
    assert len(layers) == 3


def test_softmax_casts_to_its_dtype_first():
    x = to_tensor([0, 0])
    assert functional.softmax(x, -1, "float64", name="unused").tolist() == [0.5, 0.5]
    assert functional.log_softmax(x, dtype="float32").dtype == "float32"
