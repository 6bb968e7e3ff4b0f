"""Quantise a linear layer of distilgpt2 to MXFP4, and run it fused with its bias and GELU as one kernel.

pip install huggingface_hub safetensors. The first run downloads the model, 350 MB.
"""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import rrfunc as rr

MODEL, HEADS = "distilbert/distilgpt2", 12
TEXT = "A kernel that reads four bits for each weight moves a quarter of the bytes of one that reads sixteen"


def layer(x, weight, bias):
    """The first half of GPT-2's feed-forward block. It runs on NumPy arrays, and compiles, as it stands."""
    return rr.gelu(x @ weight + bias, approximate="tanh")


def layer_input(read):
    """What reaches that layer in the model's first block: TEXT embedded, attended to and normalised."""

    def normalise(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * read(f"h.0.{name}.weight") + read(f"h.0.{name}.bias")

    def project(x, name):
        return x @ read(f"h.0.attn.{name}.weight") + read(f"h.0.attn.{name}.bias")

    vocabulary = json.loads(Path(hf_hub_download(MODEL, "vocab.json")).read_bytes())
    tokens = [vocabulary[f"\u0120{word}"] for word in TEXT.split()]  # Each word is one token, marked as after a space.
    x = read("wte.weight")[tokens] + read("wpe.weight")[: len(tokens)]
    q, k, v = project(normalise(x, "ln_1"), "c_attn").reshape(len(tokens), 3, HEADS, -1).transpose(1, 2, 0, 3)
    scores = np.where(np.tri(len(tokens), dtype=bool), q @ k.mT * q.shape[-1] ** -0.5, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    attended = (shares / shares.sum(-1, keepdims=True)) @ v
    return normalise(x + project(attended.transpose(1, 0, 2).reshape(x.shape), "c_proj"), "ln_2")


def relative_error(result, reference):
    return np.linalg.norm(result - reference) / np.linalg.norm(reference)


def main():
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as checkpoint:

        def read(name):
            return checkpoint.get_tensor(f"transformer.{name}")

        x, weight, bias = layer_input(read), read("h.0.mlp.c_fc.weight"), read("h.0.mlp.c_fc.bias")

    weight4 = rr.quantize(weight, rr.fp4, axis=0)
    size = weight4.data.nbytes + weight4.scales.nbytes
    print(f"{len(x)} tokens; weight {weight.shape}: {weight.nbytes:,} bytes as f32, {size:,} as MXFP4")
    print(f"{'activations':<14}{'against the float layer':>25}{'against NumPy, same inputs':>30}")

    fused, exact = rr.jit(layer), layer(x, weight, bias)
    inputs = {"bf16": x.astype(rr.bf16.numpy), "MXFP8": rr.quantize(x, rr.fp8), "MXFP4": rr.quantize(x, rr.fp4)}
    for name, activations in inputs.items():
        result = fused(activations, weight4, bias)
        values = activations.astype(np.float32) if name == "bf16" else activations.dequantize()
        kernel_error = relative_error(result, layer(values, weight4.dequantize(), bias))
        print(f"{name:<14}{relative_error(result, exact):>25.1%}{kernel_error:>30.1e}")
        assert kernel_error < 1e-5, "the kernel adds an error of its own to that of quantisation"
    print(fused.kernel(inputs["MXFP4"], weight4, bias).report)


if __name__ == "__main__":
    main()
