"""Times GPT-2 under NumPy, tostatic, transformers and ONNX Runtime, and prints Markdown tables.

Each contender runs in a process of its own, and counts only if it agrees with NumPy.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from contenders import load
from models import session_of
from report import machine_text, table, write_section
from run import describe_machine, run_or_exit

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "gpt2.py"
CONTENDERS = {
    "numpy": "NumPy",
    "tostatic": "tostatic",
    "transformers": "transformers on torch",
    "onnxruntime": "ONNX Runtime",
    "engine": "tostatic with the `engine` op",
}
# "Alan Turing was a brilliant mathematician, and he"
PROMPT = np.array([36235, 39141, 373, 257, 10457, 48251, 11, 290, 339])
NEW_TOKENS = 64
LENGTHS = (16, 128)


def functions_of(name: str, folder: Path, scratch: Path) -> tuple[Callable | None, Callable]:
    """A contender's `generate(prompt)`, or None if it has none, and its `logits(tokens)`."""
    import tostatic
    from tostatic.kernels.cpu import thread_count

    if name == "transformers":
        return functions_of_transformers(folder, thread_count())
    model = load(EXAMPLE).GPT2.from_folder(folder)
    specs = [tostatic.InputSpec([None], "int64"), tostatic.InputSpec([], "int64")]
    limit, path = np.array(NEW_TOKENS), scratch / name
    if name == "numpy":
        return lambda prompt: model.generate(prompt, NEW_TOKENS), model.logits
    if name == "tostatic":
        generate = tostatic.to_static(model.generate, input_spec=specs)
        forward = tostatic.to_static(model.logits, input_spec=specs[:1])
        return lambda prompt: generate(prompt, limit), forward
    if name == "engine":
        tostatic.jit.save(model.logits, path, specs[:1])
        config = tostatic.inference.Config(path)
        config.enable_onnxruntime()
        predictor = tostatic.inference.create_predictor(config)
        return None, lambda tokens: predictor.run([tokens])[0]
    tostatic.onnx.export(model.logits, path, specs[:1])
    return None, session_of(path)


def functions_of_transformers(folder: Path, threads: int) -> tuple[Callable, Callable]:
    # Our `kernels` folder would hide the package of that name that transformers needs.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT.resolve()]
    import torch
    from transformers import GPT2LMHeadModel

    torch.set_num_threads(threads)
    model = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()

    @torch.inference_mode()
    def generate(prompt: np.ndarray) -> np.ndarray:
        options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": model.config.eos_token_id}
        text = model.generate(torch.from_numpy(prompt)[None], do_sample=False, **options)
        return text[0, len(prompt) :].numpy()

    @torch.inference_mode()
    def forward(tokens: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(tokens)[None], use_cache=False).logits[0].numpy()

    return generate, forward


def timed(function: Callable, argument: np.ndarray, repeats: int) -> tuple[Any, float, float]:
    """The result, the time of the first call, and the median of the later ones."""
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        result = function(argument)
        times.append(time.perf_counter() - started)
    return result, times[0], statistics.median(times[1:])


def measure(name: str, folder: Path, scratch: Path) -> dict[str, Any]:
    generate, forward = functions_of(name, folder, scratch)
    figures: dict[str, Any] = {"forward": [], "error": 0.0}

    def expected(key: str, found: np.ndarray) -> np.ndarray:
        if name == "numpy":
            np.save(scratch / f"{key}.npy", found)
        return np.load(scratch / f"{key}.npy")

    if generate is not None:
        tokens, figures["first"], seconds = timed(generate, PROMPT, 3)
        np.testing.assert_array_equal(tokens, expected("tokens", tokens))
        figures["rate"] = len(tokens) / seconds
    for length in LENGTHS:
        logits, _, seconds = timed(forward, np.resize(PROMPT, length), 7)
        wanted = expected(f"logits{length}", logits)
        error = float(np.abs(logits - wanted).max() / np.abs(wanted).max())
        if not error < 1e-4:
            raise ValueError(f"the logits differ from NumPy's by {error:.1e}")
        figures["forward"].append(seconds)
        figures["error"] = max(figures["error"], error)
    return figures


def markdown(results: dict[str, Any]) -> str:
    generation = [
        [
            CONTENDERS[name],
            f"{figures['rate']:.1f}",
            f"{figures['rate'] / results['transformers']['rate']:.2f}",
            f"{figures['first']:.1f}",
        ]
        for name, figures in results.items()
        if "rate" in figures
    ]
    forward = [
        [
            CONTENDERS[name],
            *(f"{1e3 * x:.1f}" for x in figures["forward"]),
            f"{figures['error']:.0e}",
        ]
        for name, figures in results.items()
    ]
    task = f"{NEW_TOKENS} new tokens after {len(PROMPT)}"
    lengths = [f"{length} tokens, ms" for length in LENGTHS]
    machine = describe_machine(["numpy", "torch", "transformers", "onnxruntime"])
    parts = [
        table([task, "tokens/s", "against transformers", "first call, s"], generation),
        table(["forward pass", *lengths, "relative error against NumPy"], forward),
        machine_text(machine),
    ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--write", action="store_true", help="also update docs/performance.md")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        name, scratch = options.measure
        print(json.dumps(measure(name, Path(options.model), Path(scratch))))
        return
    folder, results = load(EXAMPLE).model_folder(options.model), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in CONTENDERS:
            arguments = "--model", folder, "--measure", name, scratch
            results[name] = run_or_exit(name, "gpt2.py", *arguments)
    text = markdown(results)
    print(text)
    if options.write:
        write_section("gpt2", text)


if __name__ == "__main__":
    main()
