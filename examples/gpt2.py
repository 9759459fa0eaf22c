"""GPT-2 in plain NumPy. Generation, with its KV cache and its stopping rule, is one Program.

    python examples/gpt2.py "Alan Turing was"
    python examples/gpt2.py "Alan Turing was" --model path/to/folder --save model.tostatic

The model is a name on the Hugging Face hub, or a folder that holds config.json,
model.safetensors and tokenizer.json. This needs `pip install 'tostatic[examples]'`.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import tostatic

DEFAULT_MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def gelu(x):
    return 0.5 * x * (1.0 + np.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


class GPT2:
    def __init__(self, weights, config):
        self.weights = weights
        self.layers, self.heads = config["n_layer"], config["n_head"]
        self.width, self.context = config["n_embd"], config["n_positions"]
        self.epsilon, self.end_of_text = config["layer_norm_epsilon"], config["eos_token_id"]

    @classmethod
    def from_folder(cls, folder):
        stored = load_file(folder / "model.safetensors")
        weights = {name.removeprefix("transformer."): value for name, value in stored.items()}
        return cls(weights, json.loads((folder / "config.json").read_text()))

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def normalize(self, name, x):
        centred = x - x.mean(axis=-1, keepdims=True)
        scaled = centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + self.epsilon)
        return scaled * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, layer, x, start, cache):
        end = start + len(x)
        projected = self.linear(f"h.{layer}.attn.c_attn", x)
        size = self.width // self.heads
        queries, keys, values = projected.reshape(len(x), 3, self.heads, size).transpose(1, 2, 0, 3)
        if cache is not None:
            all_keys, all_values = cache[layer]
            all_keys[:, start:end], all_values[:, start:end] = keys, values
            keys, values = all_keys[:, :end], all_values[:, :end]
        scores = queries @ keys.transpose(0, 2, 1) / math.sqrt(size)
        visible = np.arange(end) <= np.arange(start, end)[:, None]
        mixed = softmax(np.where(visible, scores, -np.inf)) @ values
        merged = mixed.transpose(1, 0, 2).reshape(len(x), self.width)
        return self.linear(f"h.{layer}.attn.c_proj", merged)

    def hidden(self, tokens, start=0, cache=None):
        """The last layer's state at `tokens`, which follow the `start` tokens in `cache`."""
        positions = np.arange(start, start + len(tokens))
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][positions]
        for layer in range(self.layers):
            x = x + self.attend(layer, self.normalize(f"h.{layer}.ln_1", x), start, cache)
            inner = self.linear(f"h.{layer}.mlp.c_fc", self.normalize(f"h.{layer}.ln_2", x))
            x = x + self.linear(f"h.{layer}.mlp.c_proj", gelu(inner))
        return self.normalize("ln_f", x)

    def logits(self, tokens):
        """The forward pass: the scores of every next token, after each of `tokens`."""
        return self.hidden(tokens) @ self.weights["wte.weight"].T

    def generate(self, prompt, limit):
        """Up to `limit` greedy tokens that follow `prompt`, and fewer if the text ends."""
        longest = min(len(prompt) + limit, self.context)
        shape = (self.heads, longest, self.width // self.heads)
        cache = [
            (np.empty(shape, np.float32), np.empty(shape, np.float32)) for _ in range(self.layers)
        ]
        state = self.hidden(prompt, 0, cache)[-1]
        text = []
        for position in range(len(prompt), longest):
            token = np.argmax(self.weights["wte.weight"] @ state)
            text.append(token)
            if token == self.end_of_text or position == longest - 1:
                break
            state = self.hidden(np.array([token]), position, cache)[0]
        return np.array(text, np.int64)


def model_folder(model):
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=FILES))


def load_tokenizer(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since 1.0


def main():
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="Alan Turing was a")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
    parser.add_argument("--save", metavar="PATH", help="also save the Program, with its weights")
    options = parser.parse_args()

    if options.tokens < 1:
        parser.error("--tokens must be at least 1")

    folder = model_folder(options.model)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{options.model} has no {', '.join(missing)}")
    model, tokenizer = GPT2.from_folder(folder), load_tokenizer(folder)
    prompt = np.array(tokenizer.encode(options.prompt).ids or [model.end_of_text], np.int64)
    if len(prompt) >= model.context:
        parser.error(f"the prompt has {len(prompt)} tokens, and the model sees {model.context}")
    limit = np.array(options.tokens, np.int64)

    specs = [tostatic.InputSpec([None], "int64"), tostatic.InputSpec([], "int64")]
    generate = tostatic.to_static(model.generate, input_spec=specs)
    started = time.perf_counter()
    generate(prompt, np.array(1, np.int64))
    compiled = time.perf_counter()
    tokens = generate(prompt, limit)
    speed = len(tokens) / (time.perf_counter() - compiled)
    print(options.prompt + tokenizer.decode(tokens.tolist()))
    print(f"\nCompiled in {compiled - started:.1f} s; {len(tokens)} tokens at {speed:.1f} a second")
    if options.save:
        tostatic.jit.save(generate, options.save)


if __name__ == "__main__":
    main()
