"""The GPT-2 example, and its forward pass by every way out of Python."""

from pathlib import Path

import onnx
import onnxruntime

import tostatic
from support.workloads import load_file

SCRIPT = Path(__file__).parents[2] / "examples" / "gpt2.py"
SPECS = [tostatic.InputSpec([None], "int64"), tostatic.InputSpec([], "int64")]


def example():
    return load_file(SCRIPT)


def deployed_logits(model, way, folder, backend):
    path = folder / way
    if way == "onnx":
        tostatic.onnx.export(model.logits, path, SPECS[:1])
        onnx.checker.check_model(path)
        session = onnxruntime.InferenceSession(path)
        return lambda tokens: session.run(None, {"tokens": tokens})[0]
    tostatic.jit.save(model.logits, path, SPECS[:1])
    if way == "loaded":
        return tostatic.jit.load(path, backend=backend)
    config = tostatic.inference.Config(path, backend=backend)
    config.enable_onnxruntime()
    predictor = tostatic.inference.create_predictor(config)
    assert "matmul" not in [op.type for op in predictor.program.global_block().ops]
    return lambda tokens: predictor.run([tokens])[0]
