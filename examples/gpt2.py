"""GPT-2 in plain JAX, generating text with a key-value cache under xhlo and under `jax.jit`.

    uv run --group gpt2 python examples/gpt2.py "A compiler is"

It downloads distilbert/distilgpt2 (350 MB) from Hugging Face, unless --model names a folder.
"""

import argparse
import timeit
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import xhlo

HEAD_WIDTH = 64


def norm(x, weights, name):
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def dense(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def forward(weights, cache, tokens, start):
    """Takes in `tokens` from position `start` on. Gives the next one's logits, and the cache."""
    positions = start + jnp.arange(tokens.shape[0])
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    updated = []
    for layer, (keys, values) in enumerate(cache):
        mixed = dense(norm(x, weights, f"h.{layer}.ln_1"), weights, f"h.{layer}.attn.c_attn")
        q, k, v = mixed.reshape(tokens.shape[0], 3, -1, HEAD_WIDTH).transpose(1, 2, 0, 3)
        keys = lax.dynamic_update_slice_in_dim(keys, k, start, 1)
        values = lax.dynamic_update_slice_in_dim(values, v, start, 1)
        updated.append((keys, values))
        scores = jnp.einsum("hqd,hkd->hqk", q, keys) / HEAD_WIDTH**0.5
        is_earlier = jnp.arange(keys.shape[1]) <= positions[:, None]
        attention = jax.nn.softmax(jnp.where(is_earlier, scores, -jnp.inf))
        heads = jnp.einsum("hqk,hkd->qhd", attention, values).reshape(x.shape)
        x += dense(heads, weights, f"h.{layer}.attn.c_proj")
        hidden = dense(norm(x, weights, f"h.{layer}.ln_2"), weights, f"h.{layer}.mlp.c_fc")
        x += dense(jax.nn.gelu(hidden), weights, f"h.{layer}.mlp.c_proj")
    return weights["wte.weight"] @ norm(x[-1], weights, "ln_f"), updated


def generate(weights, prompt, count):
    """The `count` tokens that follow `prompt`, chosen greedily, and the logits of each choice."""
    layers = sum(name.endswith("ln_1.weight") for name in weights)
    heads = weights["wte.weight"].shape[1] // HEAD_WIDTH
    empty = jnp.zeros((heads, len(prompt) + count, HEAD_WIDTH))

    def step(state, position):
        logits, cache = state
        token = jnp.argmax(logits)
        return forward(weights, cache, token[None], position), (token, logits)

    first = forward(weights, [(empty, empty)] * layers, prompt, 0)
    return lax.scan(step, first, len(prompt) + jnp.arange(count))[1]


def bound(weights, prompt, count):
    """`generate` under xhlo, as a function of a prompt of this length. It has its own weights."""
    lowered = jax.jit(generate, static_argnums=2, keep_unused=True).lower(weights, prompt, count)
    # JAX passes the arrays of a dict one by one, and the prompt comes after them.
    return xhlo.compile(lowered.as_text()).bind(dict(enumerate(jax.tree.leaves(weights))))


def load(model):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    def fetch(name):
        return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

    arrays = load_file(fetch("model.safetensors"))
    weights = {name.removeprefix("transformer."): array for name, array in arrays.items()}
    return jax.device_put(weights), Tokenizer.from_file(fetch("tokenizer.json")).compile()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="The best thing about a small compiler is")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    options = parser.parse_args()
    weights, tokenizer = load(options.model)
    prompt = np.array(tokenizer.encode(options.prompt).ids, np.int32)

    runs = {
        "xhlo": partial(bound(weights, prompt, options.tokens), prompt),
        "jax.jit": partial(jax.jit(generate, static_argnums=2), weights, prompt, options.tokens),
    }
    outputs = []
    for name, run in runs.items():
        outputs.append(run()[0].tolist())
        seconds = min(timeit.repeat(lambda run=run: run()[0].tolist(), number=1, repeat=3))
        print(f"{name}: {options.tokens / seconds:.1f} tokens a second")
    print(options.prompt + tokenizer.decode(outputs[0]))
    if outputs[0] != outputs[1]:
        raise SystemExit("xhlo and jax.jit chose different tokens")


if __name__ == "__main__":
    main()
