"""Times ResNet-18 and MiniLM on our kernels, under ONNX Runtime and under torch.

Each contender runs in a process of its own, and counts only if it agrees with torch.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from contenders import load
from report import machine_text, table, write_section
from run import describe_machine, run_or_exit

EXAMPLES = Path(__file__).parents[1] / "examples"
MODELS = {
    "resnet18": ("classify_picture.py", "ResNet-18, one picture"),
    "minilm": ("embed_sentences.py", "MiniLM, 128 tokens"),
}
CONTENDERS = {
    "torch": "eager torch",
    "torch_export": "ONNX Runtime on torch's export",
    "export": "ONNX Runtime on our export",
    "engine": "`enable_onnxruntime()`",
    "tostatic": "our kernels",
}
SECONDS = 4
Model = Callable[[np.ndarray], np.ndarray]


def input_of(name: str) -> np.ndarray:
    random = np.random.default_rng(0)
    if name == "minilm":
        return random.integers(1000, 20_000, (1, 128))
    return random.standard_normal((1, 3, 224, 224), np.float32)


def session_of(path: Path) -> Model:
    """An ONNX file of one input, run by ONNX Runtime on as many threads as tostatic uses."""
    import onnxruntime

    from tostatic.kernels.cpu import thread_count

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def torch_model(name: str, contender: str, folder: Path, spec: Any, path: Path) -> Model:
    import torch
    import torch_models

    model = getattr(torch_models, name)(folder)
    if contender == "torch":
        return torch.inference_mode()(lambda x: model(torch.from_numpy(x)).numpy())
    varying = {"x": [axis for axis, size in enumerate(spec.shape) if size is None]}
    given = (torch.from_numpy(input_of(name)),)
    torch.onnx.export(model, given, path, input_names=["x"], dynamic_axes=varying, dynamo=False)
    return session_of(path)


def model_of(name: str, contender: str, path: Path) -> Model:
    import tostatic

    example = load(EXAMPLES / MODELS[name][0])
    folder = example.model_folder(example.DEFAULT_MODEL)
    if contender.startswith("torch"):
        return torch_model(name, contender, folder, example.SPECS[0], path)
    if contender == "export":
        tostatic.onnx.export(example.load_model(folder), path, example.SPECS)
        return session_of(path)
    tostatic.jit.save(example.load_model(folder), path, example.SPECS)
    config = tostatic.inference.Config(path)
    if contender == "engine":
        config.enable_onnxruntime()
    predictor = tostatic.inference.create_predictor(config)
    return lambda x: predictor.run([x])[0]


def measure(name: str, contender: str, scratch: Path) -> dict[str, float]:
    model, x = model_of(name, contender, scratch / f"{name}_{contender}"), input_of(name)
    result, answer = model(x), scratch / f"{name}.npy"
    if contender == "torch":
        np.save(answer, result)
    wanted = np.load(answer)
    np.testing.assert_allclose(result, wanted, atol=1e-4 * np.abs(wanted).max())
    # The calls span several seconds, since a new process's threads may share a core at first.
    times: list[float] = []
    while sum(times) < SECONDS:
        started = time.perf_counter()
        model(x)
        times.append(time.perf_counter() - started)
    return {"seconds": statistics.median(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="also update docs/performance.md")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        name, contender, scratch = options.measure
        print(json.dumps(measure(name, contender, Path(scratch))))
        return
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for contender, title in CONTENDERS.items():
            results = [
                run_or_exit(f"{name}: {title}", "models.py", "--measure", name, contender, scratch)
                for name in MODELS
            ]
            rows.append([title, *(f"{1e3 * each['seconds']:.1f}" for each in results)])
    heading = ["Contender", *(f"{title}, ms" for _, title in MODELS.values())]
    machine = describe_machine(["numpy", "torch", "transformers", "onnxruntime"])
    text = f"{table(heading, rows)}\n\n{machine_text(machine)}"
    print(text)
    if options.write:
        write_section("models", text)


if __name__ == "__main__":
    main()
