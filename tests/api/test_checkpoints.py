"""`save` and `load` of state dicts, and the names of the dtypes."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tostatic
from support import old_pickles
from tostatic import InputSpec, jit, nn, optimizer


def test_training_resumes_from_a_file(tmp_path):
    wanted, resumed = old_pickles.trained(), old_pickles.new_training()
    states = {"model": wanted[0].state_dict(), "adam": wanted[1].state_dict()}
    tostatic.save(states, tmp_path / "new" / "checkpoint")
    found = tostatic.load(tmp_path / "new" / "checkpoint")
    for owner, name in zip(resumed, states, strict=True):
        assert [*found[name]] == [*states[name]]
        owner.set_state_dict(found[name])
    for _ in range(2):
        assert old_pickles.step(*resumed) == old_pickles.step(*wanted)


class Halving(optimizer.lr.LRScheduler):
    """A schedule whose rate follows from the one before, and not from the epoch alone."""

    def get_lr(self):
        return self.last_lr / 2 if self.last_epoch else self.base_lr


@pytest.mark.parametrize("schedule_first", [True, False])
def test_a_run_with_a_schedule_and_dropout_resumes_exactly(tmp_path, schedule_first):
    def start():
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1D(4), nn.Dropout())
        schedule = optimizer.lr.LinearWarmup(Halving(0.1), 1, 0, 0.1)
        return model, optimizer.AdamW(schedule, parameters=model.parameters()), schedule

    def train(model, adam, schedule):
        tostatic.seed(schedule.last_epoch)
        adam.minimize(model(tostatic.randn([3, 2])).square().sum())
        adam.clear_grad()
        schedule.step()
        return schedule(), [x.tolist() for x in model.state_dict().values()]

    running, resumed = start(), start()
    for _ in range(3):
        train(*running)
    tostatic.save([each.state_dict() for each in running], tmp_path / "state")
    pairs = [*zip(resumed, tostatic.load(tmp_path / "state"), strict=True)]
    for owner, state in pairs[::-1] if schedule_first else pairs:
        owner.set_state_dict(state)
    assert [train(*resumed) for _ in range(2)] == [train(*running) for _ in range(2)]


def test_other_programs_read_the_file_and_write_one(tmp_path):
    layer, path = nn.Linear(2, 3), tmp_path / "weights.safetensors"
    tostatic.save({**layer.state_dict(), "turned": layer.weight.T}, path)
    arrays = load_file(path)
    assert arrays["weight"].tolist() == arrays["turned"].T.tolist() == layer.weight.tolist()
    save_file({"weight": np.ones((2, 3), np.float32), "bias": np.ones(3, np.float32)}, path)
    layer.set_state_dict(tostatic.load(path))
    assert layer(tostatic.ones([2])).tolist() == [3, 3, 3]
    assert type(tostatic.load(path, return_numpy=True)["bias"]) is np.ndarray


def test_nests_and_plain_values_come_back_as_they_were(tmp_path):
    plain = {3: [None, True, "text"], "pair": (2**70, float("inf")), "empty": {}}
    arrays = {"a.b": np.array(1.5), "a": {"b": np.zeros((0, 2), np.int8)}}
    arrays["__metadata__"] = np.array([1, 2], ">i4")
    tostatic.save([plain, arrays], tmp_path / "state")
    found, loaded = tostatic.load(tmp_path / "state")
    assert found == plain and loaded["a.b"].tolist() == 1.5 and loaded["a"]["b"].shape == (0, 2)
    loaded["__metadata__"][0] = 5
    assert loaded["__metadata__"].tolist() == [5, 2]


@pytest.mark.parametrize("state", [nn.ReLU(), {"a": {1}}, {(1, 2): 3}, np.array([1j])])
def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, state):
    tostatic.save({"epoch": 1}, tmp_path / "state")
    with pytest.raises(TypeError, match="cannot be saved|keys"):
        tostatic.save(state, tmp_path / "state")
    assert tostatic.load(tmp_path / "state") == {"epoch": 1}


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "state"
    tostatic.save({"a": np.ones(4)}, path)
    good = path.read_bytes()
    jit.save(lambda x: x + 1, path, [InputSpec([1])])
    header = json.dumps({"a": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}).encode()
    for contents, message in [
        (path.read_bytes(), "jit.load"),
        (good[:-1], "damaged"),
        (good[:-1] + b"\0", "checksum"),
        (good.replace(b"state_dict.1", b"state_dict.9"), "later release"),
        (pickle.dumps({}), "no safetensors file"),
        (len(header).to_bytes(8, "little") + header + b"\0\0", "BF16"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            tostatic.load(path)
    with pytest.raises(FileNotFoundError):
        tostatic.load(tmp_path / "missing")


def test_compiled_code_neither_saves_nor_loads(tmp_path):
    path = str(tmp_path / "state")
    for function in (lambda x: tostatic.save({"x": x}, path), lambda x: tostatic.load(path)):
        with pytest.raises(tostatic.TranslationError, match="not available in compiled code"):
            tostatic.to_static(function)(tostatic.ones([1]))


def test_the_names_of_the_dtypes():
    def convert(x):
        return x.astype(tostatic.bool) if x.dtype == tostatic.float32 else x

    compiled = tostatic.to_static(convert, backend="reference")
    assert compiled(tostatic.ones([1])).dtype == tostatic.bool
    assert compiled(tostatic.ones([1], tostatic.int32)).dtype == "int32"


def test_a_checkpoint_of_layout_1_loads_whole():
    """Never write this file again: it stands for those that users have saved."""
    state = tostatic.load(Path(__file__).with_name("fixtures") / "checkpoint_1.safetensors")
    assert state["plain"] == {3: [None, True, "text"], "pair": (2**70, 0.5)}
    assert state["weight"].dtype == "float16" and state["weight"].tolist() == [[1, 2]]
    assert (state["table"].rows().tolist(), state["table"].height()) == ([7, -1], 9)
    assert state["table"].numpy().tolist() == [[1], [2]]
