"""Sparse gradients and optimizers: eagerly, under `to_static`, and in Programs built by hand."""

import copy
import functools
import pickle

import numpy as np
import pytest

import tostatic
from tostatic import nn, optimizer, static

HEIGHT, WIDTH = 12, 3
FIRST = np.random.default_rng(0).normal(size=(HEIGHT, WIDTH)).astype(np.float32)
BATCHES = [[[1, 5, 1], [], [7]], [[0], [5, 5, 5, 2], [11, 1]], [[], [], []], [[3, 7], [7], [1]]]
TARGET = np.arange(9, dtype=np.float32).reshape(3, 3) / 4
TABLE = static.VarType.SELECTED_ROWS

OPTIMIZERS = {
    "sgd": functools.partial(optimizer.SGD, 0.1),
    "momentum": functools.partial(optimizer.Momentum, 0.1, 0.5, weight_decay=0.01),
    "adam": functools.partial(optimizer.Adam, 0.1),
}


def ragged(batch):
    return static.create_lod_tensor(batch, [[len(ids) for ids in batch]])


def loss_of(rows):
    return ((static.sequence_pool(rows, "sum") - TARGET) ** 2).sum()


def trained_by_loops(kind):
    """Each rule from its definition, applied to the rows of a batch and to no others."""
    weights, first, second = FIRST.astype(float), np.zeros(FIRST.shape), np.zeros(FIRST.shape)
    for step, batch in enumerate(BATCHES, 1):
        errors = [2 * (weights[ids].sum(0) - y) for ids, y in zip(batch, TARGET, strict=True)]
        for row in set(sum(batch, [])):
            gradient = sum(ids.count(row) * e for ids, e in zip(batch, errors, strict=True))
            if kind == "sgd":
                weights[row] -= 0.1 * gradient
            elif kind == "momentum":
                first[row] = 0.5 * first[row] + gradient + 0.01 * weights[row]
                weights[row] -= 0.1 * first[row]
            else:
                first[row] = 0.9 * first[row] + 0.1 * gradient
                second[row] = 0.999 * second[row] + 0.001 * gradient**2
                spread = np.sqrt(second[row] / (1 - 0.999**step))
                weights[row] -= 0.1 * first[row] / (1 - 0.9**step) / (spread + 1e-8)
    return weights


def make_layer(kind):
    if kind == "table":
        layer = nn.SparseEmbedding(WIDTH)
        layer.set_state_dict({"weight": static.SelectedRows(np.arange(HEIGHT), FIRST)})
    else:
        layer = nn.Embedding(HEIGHT, WIDTH, sparse=kind == "sparse")
        layer.set_state_dict({"weight": FIRST})
    return layer


def train(layer, trainer, mode, backend="reference", place=None):
    def forward(ids):
        return loss_of(layer(ids))

    def step(ids):
        loss = loss_function(ids)
        loss.backward()
        trainer.step()
        trainer.clear_grad()
        return loss

    compiled = tostatic.to_static(step if mode == "step" else forward, backend=backend)
    loss_function = compiled if mode == "forward" else forward
    for batch in BATCHES:
        ids = static.create_lod_tensor(batch, [[*map(len, batch)]], place)
        (compiled if mode == "step" else step)(ids)
    assert compiled.cache_info().misses == (mode != "eager")
    return layer.weight.numpy()


@pytest.mark.parametrize("mode", ["eager", "forward", "step"])
@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize("kind", ["table", "sparse"])
def test_layers_update_only_the_rows_that_were_used(kind, rule, mode):
    layer = make_layer(kind)
    weights = train(layer, OPTIMIZERS[rule](parameters=layer.parameters()), mode)
    np.testing.assert_allclose(weights, trained_by_loops(rule), rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(weights[[4, 6, 8]], FIRST[[4, 6, 8]])


@pytest.mark.parametrize("kind", ["table", "sparse"])
def test_sparse_and_dense_sgd_agree(kind):
    layers = make_layer(kind), make_layer("dense")
    sparse, dense = (
        train(layer, optimizer.SGD(0.1, layer.parameters()), "step", backend)
        for layer, backend in zip(layers, ("cpu", "reference"), strict=True)
    )
    np.testing.assert_allclose(sparse, dense, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kind", ["table", "sparse"])
def test_the_gradient_is_rows_plus_summed_values_without_padding(kind, compiled):
    is_table = kind == "table"
    layer = nn.SparseEmbedding(2, padding_idx=3) if is_table else nn.Embedding(9, 2, 3, sparse=True)
    function = tostatic.to_static(layer, backend="reference") if compiled else layer
    ids = tostatic.to_tensor([[8, 3], [8, 1]])
    assert layer.weight.grad is None
    for times in (1, 2):
        rows = function(ids)
        assert rows.shape == (2, 2, 2) and not rows.numpy()[0, 1].any()
        (rows * np.float32([1, 10])).sum().backward()
        gradient = layer.weight.grad
        assert isinstance(gradient, static.SelectedRows) and gradient.rows().tolist() == [8, 1]
        assert (gradient.numpy() / times).tolist() == [[2, 20], [1, 10]]
    layer.clear_gradients()
    with tostatic.no_grad():
        assert function(ids).stop_gradient
    layer.weight.stop_gradient = True
    assert function(ids).stop_gradient and layer.weight.grad is None


@pytest.mark.parametrize("compiled", [False, True])
def test_eval_adds_no_rows(compiled):
    layer = nn.SparseEmbedding(2, min=1, max=2)
    function = tostatic.to_static(layer, backend="reference") if compiled else layer
    known = function(np.array([2**40, -5])).numpy()
    layer.eval()
    rows = function(np.array([-5, 6]))
    assert rows.tolist() == [known[1].tolist(), [0, 0]]
    rows.sum().backward()
    assert (layer.table.rows().tolist(), layer.weight.grad.rows().tolist()) == ([2**40, -5], [-5])


def test_gradients_leave_loops_and_branches():
    def total(layer, ids):
        result = tostatic.zeros([])
        for position in range(len(ids)):
            if ids[position] % 2 == 0:
                result = result + (layer(ids[position : position + 1]) ** 2).sum()
        return result

    ids, gradients = np.arange(40) % HEIGHT, []
    compiled = tostatic.to_static(total, backend="reference")
    for function in (total, compiled):
        layer = make_layer("table")
        function(layer, ids).backward()
        gradient = layer.weight.grad
        gradients.append(static.SelectedRows(gradient.rows(), gradient.numpy(), HEIGHT).to_dense())
    assert "while" in str(compiled.get_program(layer, ids))
    np.testing.assert_allclose(*gradients, rtol=1e-5)
    assert gradients[0][::2].all() and not gradients[0][1::2].any()


def test_tied_weights_add_their_dense_gradient():
    gradients = []
    for kind in ("sparse", "dense"):
        layer = make_layer(kind)
        (layer(np.array([1, 1, 4])) @ layer.weight.T).sum().backward()
        gradients.append(layer.weight.grad)
    np.testing.assert_allclose(gradients[0].to_dense(), gradients[1].numpy(), rtol=1e-5)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("id", [-1, HEIGHT])
def test_a_dense_embedding_checks_its_ids(id, compiled):
    layer = make_layer("sparse")
    function = tostatic.to_static(layer, backend="reference") if compiled else layer
    with pytest.raises(IndexError, match=f"ids 0 to 11, but is given {id}"):
        function(np.array([0, id]))


def test_training_resumes_from_pickled_state():
    layers = make_layer("table"), nn.SparseEmbedding(WIDTH)
    trainers = [optimizer.Adam(0.1, parameters=layer.parameters()) for layer in layers]
    train(layers[0], trainers[0], "eager")
    for first, second in (layers, trainers):
        second.set_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
    twin = copy.deepcopy(layers[0])
    before = twin.weight.numpy()
    results = [train(*pair, "eager") for pair in zip(layers, trainers, strict=True)]
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(twin.weight.numpy(), before)
    with pytest.raises(ValueError, match="'weight' has rows of 5 items"):
        nn.SparseEmbedding(5).set_state_dict(layers[0].state_dict())


def test_a_trained_table_is_exported_and_saved(tmp_path):
    layer = nn.SparseEmbedding(WIDTH, seed=3)
    train(layer, optimizer.SGD(0.1, layer.parameters()), "eager")
    ids, spec = np.array([5, 2**50, 1]), tostatic.InputSpec([None], "int64")
    main, startup, inputs, outputs = tostatic.ProgramTranslator().get_program(layer, spec)
    tostatic.jit.save(layer, tmp_path / "model", [spec])
    executor, scope = static.Executor(backend="reference"), static.Scope()
    executor.run(startup, scope=scope)
    (exported,) = executor.run(main, {inputs[0].name: ids}, outputs, scope)
    loaded = tostatic.jit.load(tmp_path / "model")(ids)
    assert 2**50 not in layer.table.rows()
    for result in (exported, loaded):
        np.testing.assert_array_equal(result, layer(ids).numpy())


def test_a_training_step_is_exported():
    def exported(layer):
        trainer = OPTIMIZERS["adam"](parameters=layer.parameters())

        def step(ids):
            with tostatic.no_grad():
                unchanging = loss_of(layer(ids))
            (loss_of(layer(ids)) + unchanging).backward()
            trainer.step()
            trainer.clear_grad()

        return tostatic.ProgramTranslator().get_program(step, ragged(BATCHES[0]))

    main, startup, _, _ = exported(make_layer("table"))
    executor, scope = static.Executor(backend="reference"), static.Scope()
    executor.run(startup, scope=scope)
    for batch in BATCHES:
        executor.run(main, {"ids": ragged(batch)}, scope=scope)
    table = next(x for x in scope.values() if isinstance(x, static.SelectedRows))
    np.testing.assert_allclose(table.numpy(), trained_by_loops("adam"), rtol=1e-4, atol=1e-5)
    with pytest.raises(tostatic.TranslationError, match="cannot update an `Embedding"):
        exported(make_layer("sparse"))


def sparse_model():
    ids = static.data("ids", [None, 1], "int64", lod_level=1)
    table = static.create_parameter([HEIGHT, WIDTH], name="W", initializer=FIRST, type=TABLE)
    return loss_of(static.lookup_sparse_table(table, ids))


@pytest.mark.parametrize(
    ("rule", "each_session"),
    [("sgd", "cpu"), *((rule, "reference") for rule in OPTIMIZERS)],
    indirect=["each_session"],
)
def test_minimize_trains_a_table(each_session, rule, compilations):
    loss = sparse_model()
    OPTIMIZERS[rule]().minimize(loss)
    each_session.start()
    for batch in BATCHES:
        each_session.run({"ids": ragged(batch)}, loss, program=each_session.main.clone())
    weights = each_session.scope["W"].numpy()
    np.testing.assert_allclose(weights, trained_by_loops(rule), rtol=1e-4, atol=1e-5)
    assert len(compilations) == 1


def test_minimize_trains_the_chosen_dense_parameters_at_the_present_rate(session):
    x = static.data("x", [None])
    scale, shift, frozen = (
        static.create_parameter(shape, name=name, initializer=1.0)
        for name, shape in (("scale", [1]), ("shift", []), ("frozen", [1]))
    )
    loss = tostatic.sum(x * scale + shift + frozen)
    trainer = optimizer.SGD(0.5, [scale, shift])
    ops, pairs = trainer.minimize(loss)
    assert ops == session.block.ops[-len(ops) :] and [x for x, _ in pairs] == [scale, shift]
    session.start()
    results = session.run({"x": [1, 2]}, loss, scale, shift, frozen, pairs[0][1])
    assert [each.tolist() for each in results] == [7, [-0.5], 0, [1], [3]]
    trainer.set_lr(2.0)
    assert session.run({"x": [1]}, scale)[0].tolist() == [-2.5]


def test_a_clone_for_testing_trains_nothing(session, compilations):
    bias = static.create_parameter([1], name="bias", initializer=2.0)
    loss = sparse_model() * bias
    optimizer.Adam(0.1).minimize(loss)
    doubled = bias * 2
    session.start()
    before = copy.deepcopy(dict(session.scope))
    for _ in range(2):
        testing = session.main.clone(for_test=True)
        results = session.run({"ids": ragged([[99], [], []])}, loss, doubled, program=testing)
        assert [each.tolist() for each in results] == [[2 * (TARGET**2).sum()], [4]]
    assert repr(dict(session.scope)) == repr(before) and len(compilations) == 1


def test_layers_are_trained_in_a_program_built_by_hand(session):
    embedding, output = make_layer("table"), nn.Linear(WIDTH, WIDTH)
    ids = static.data("ids", [None, 1], "int64", lod_level=1)
    loss = loss_of(output(embedding(ids)))
    optimizer.Adam(0.05, parameters=embedding.parameters() + output.parameters()).minimize(loss)
    session.start()
    losses = [session.run({"ids": ragged(BATCHES[1])}, loss)[0] for _ in range(40)]
    assert losses[-1] < losses[0] / 10
    assert "rand" not in str(session.main)
    np.testing.assert_array_equal(embedding.weight.numpy(), FIRST)


def test_a_failed_run_leaves_the_scope_as_it_was(each_session):
    bias = static.create_parameter([1], name="bias", initializer=2.0)
    loss = sparse_model() * bias
    optimizer.Adam(0.1).minimize(loss)
    last = bias[static.data("position", [], "int64")]
    each_session.start()
    feed = {"ids": ragged(BATCHES[0]), "position": 0}
    each_session.run(feed, last)

    def contents():
        values = each_session.scope.items()
        return {k: v._to_arrays() if isinstance(v, static.SelectedRows) else v for k, v in values}

    before = copy.deepcopy(contents())
    with pytest.raises(IndexError):
        each_session.run({"ids": ragged([[1], [2**40], [7, 9]]), "position": 1}, last)
    np.testing.assert_equal(contents(), before)
    assert each_session.scope["W"]._table.gradient is None
    each_session.run(feed, last)
    assert len(each_session.scope["W"]) == HEIGHT


def test_minimize_goes_through_a_converted_loop(session):
    def grown(x, factor):
        while x.sum() < 10:
            x = x * factor + 1
        return x.sum()

    factor = static.create_parameter([], initializer=1.5)
    loss = tostatic.ProgramTranslator().get_func(grown)(static.data("x", [2]), factor)
    _, [(_, gradient)] = optimizer.SGD(0.01).minimize(loss)
    session.start()
    assert session.run({"x": [1, 1]}, loss, program=session.main.clone(for_test=True)) == [16.25]
    # Three steps give 2 * (f**3 + f**2 + f + 1).
    assert session.run({"x": [1, 1]}, gradient)[0].item() == 2 * (3 * 1.5**2 + 2 * 1.5 + 1)


def test_one_program_serves_every_table_of_a_width():
    compiled = tostatic.to_static(lambda layer, ids: layer(ids), backend="reference")
    for value in (1.0, 2.0, 3.0):
        layer = nn.SparseEmbedding(1)
        layer.set_state_dict({"weight": static.SelectedRows([7], [[value]])})
        assert compiled(layer, np.array([7])).item() == value
    assert compiled.cache_info().misses == 1


def test_minimize_needs_a_parameter(session):
    with pytest.raises(ValueError, match="depends on no parameter"):
        optimizer.SGD(0.1).minimize(static.data("x", [2]).sum())


@pytest.mark.parametrize("reads_gradient", [False, True])
def test_a_gradient_keeps_nothing_of_the_callers(reads_gradient):
    layer = nn.SparseEmbedding(1, min=0.0, max=1e-30)
    ids, weights = np.array([7, 9, 7]), np.float32([[1], [2], [4]])
    tostatic.to_static(lambda ids, w: layer(ids).backward(w), backend="reference")(ids, weights)
    ids[:] = weights[:] = 0
    assert not reads_gradient or layer.weight.grad.numpy().tolist() == [[5], [2]]
    optimizer.SGD(1.0, layer.parameters()).step()
    assert layer.table.rows().tolist() == [7, 9] and layer.table.numpy().tolist() == [[-5], [-2]]
