"""The GPT-2 example against transformers, on the real weights, which it downloads."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tostatic
from support.gpt2 import SCRIPT, SPECS, deployed_logits, example
from support.processes import run_python

TEXT, COUNT = "The compiler turned the loop into", 24


@pytest.fixture(scope="module")
def folder():
    return example().model_folder(example().DEFAULT_MODEL)


@pytest.fixture(scope="module")
def prompt(folder):
    return np.array(example().load_tokenizer(folder).encode(TEXT).ids)


@pytest.fixture(scope="module")
def theirs(folder, prompt):
    """The logits of the prompt, and the greedy tokens after it."""
    with pytest.MonkeyPatch.context() as patch:
        # Our `kernels` folder would hide the package of that name that transformers needs.
        root = SCRIPT.resolve().parents[1]
        patch.setattr(sys, "path", [entry for entry in sys.path if Path(entry).resolve() != root])
        from transformers import GPT2LMHeadModel

        model = GPT2LMHeadModel.from_pretrained(folder).eval()
    batch = torch.from_numpy(prompt)[None]
    with torch.inference_mode():
        text = model.generate(batch, max_new_tokens=COUNT, do_sample=False)
        return model(batch).logits[0].numpy(), text[0, len(prompt) :].tolist()


@pytest.mark.parametrize("way", ["compiled", "loaded", "onnx", "engine"])
def test_logits(folder, prompt, theirs, way, tmp_path):
    model = example().GPT2.from_folder(folder)
    if way == "compiled":
        logits = tostatic.to_static(model.logits, input_spec=SPECS[:1])
    else:
        logits = deployed_logits(model, way, tmp_path, "cpu")
    np.testing.assert_allclose(logits(prompt), theirs[0], 1e-4, 1e-3, strict=True)


def test_the_script_prints_the_greedy_text_and_saves_its_program(folder, prompt, theirs, tmp_path):
    path = tmp_path / "model"
    finished = run_python(SCRIPT, TEXT, "--tokens", str(COUNT), "--model", folder, "--save", path)
    wanted = TEXT + example().load_tokenizer(folder).decode(theirs[1])
    assert finished.stdout.startswith(f"{wanted}\n"), finished.stderr
    assert tostatic.jit.load(path)(prompt, COUNT).tolist() == theirs[1]
