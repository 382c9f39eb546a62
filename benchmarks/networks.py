"""Whole networks from the Transformers library, at their usual sizes and with random weights.

    python scoreboard.py --suite networks.py --format mlir --timeout 900
    python networks.py DIR [NAME ...]     dumps them in f32 and bf16, for `gpu.py --networks DIR`

It needs the packages in `requirements.txt`.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import transformers
from workloads import Suite, integers, normal

WORKLOADS = Suite()
workload = WORKLOADS.add


def flat(function, *trees):
    """The same program as a function of plain arrays."""
    leaves, shape = jax.tree.flatten(trees)

    def call(*arrays):
        return tuple(jax.tree.leaves(function(*shape.unflatten(arrays))))

    return call, tuple(np.asarray(leaf) for leaf in leaves)


def weights(rng, shapes):
    """Random parameters that keep activations near one."""

    def draw(path, leaf):
        name = jax.tree_util.keystr(path[-1:])
        if any(word in name for word in ("scale", "var", "weight")) and leaf.ndim == 1:
            return 1 + normal(rng, *leaf.shape, scale=0.05)
        fan_in = np.prod(leaf.shape[:-1]) if "kernel" in name else 400
        return normal(rng, *leaf.shape, scale=fan_in**-0.5)

    return jax.tree_util.tree_map_with_path(draw, shapes)


def hub_model(rng, name, config, dtype):
    transformers.logging.set_verbosity_error()
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**config), _do_init=False, dtype=dtype)
    return model, jax.tree.map(lambda x: x.astype(dtype), weights(rng, model.params_shape_tree))


def train_step(loss, parameters, *batch):
    """One step of AdamW, from a state that is some steps old."""
    optimiser = optax.adamw(1e-4)
    state = jax.tree.map(
        lambda s: np.full(s.shape, 1, s.dtype), jax.eval_shape(optimiser.init, parameters)
    )

    def step(parameters, state, *batch):
        value, gradient = jax.value_and_grad(loss)(parameters, *batch)
        updates, state = optimiser.update(gradient, state, parameters)
        return value, optax.apply_updates(parameters, updates), state

    return flat(step, parameters, state, *batch)


SMOL_LM = {
    "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152,
    "num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 2048,
}  # fmt: skip
RESNET_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
MINI_LM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}

VIT_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
BART_SMALL = {
    "vocab_size": 8000, "d_model": 512, "encoder_layers": 4, "decoder_layers": 4,
    "encoder_attention_heads": 8, "decoder_attention_heads": 8,
    "encoder_ffn_dim": 2048, "decoder_ffn_dim": 2048,
}  # fmt: skip

PEERS = {
    "resnet50": ("ResNetModel", {}),
    "regnet": ("RegNetModel", {}),
    "vit_small": ("ViTModel", VIT_SMALL),
    "bert_base": ("BertModel", {}),
    "llama_prefill_1024": ("LlamaModel", SMOL_LM),
}
"""The same model for PyTorch, and its configuration. The input is the workload's last argument."""


@workload("network", tolerance=1e-3)
def resnet50(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxResNetModel", {}, dtype)
    return flat(
        lambda p, x: model(x, params=p).pooler_output, parameters, normal(rng, 1, 3, 224, 224)
    )


@workload("network", tolerance=1e-3)
def bert_base(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxBertModel", {}, dtype)
    tokens = integers(rng, 30000, 1, 128)
    return flat(lambda p, x: model(x, params=p).last_hidden_state, parameters, tokens)


@workload("network", tolerance=1e-3)
def llama_prefill_1024(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxLlamaModel", SMOL_LM, dtype)
    tokens = integers(rng, 30000, 1, 1024)
    return flat(lambda p, x: model(x, params=p).last_hidden_state, parameters, tokens)


@workload("network", tolerance=1e-3)
def regnet(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxRegNetModel", {}, dtype)
    images = normal(rng, 1, 3, 224, 224)
    return flat(lambda p, x: model(x, params=p).pooler_output, parameters, images)


@workload("network", tolerance=1e-3)
def vit_small(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxViTModel", VIT_SMALL, dtype)
    images = normal(rng, 1, 3, 224, 224)
    return flat(lambda p, x: model(x, params=p).last_hidden_state, parameters, images)


@workload("network", tolerance=1e-3)
def whisper_tiny_encoder(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxWhisperModel", {}, dtype)
    sound = normal(rng, 1, 80, 3000)
    return flat(lambda p, x: model.encode(x, params=p).last_hidden_state, parameters, sound)


@workload("network", tolerance=1e-3)
def bart_small(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxBartModel", BART_SMALL, dtype)

    def translate(p, source, target):
        return model(source, decoder_input_ids=target, params=p).last_hidden_state

    return flat(translate, parameters, integers(rng, 8000, 2, 256), integers(rng, 8000, 2, 48))


@workload("network", tolerance=1e-3)
def minilm_train_step(rng, dtype=np.float32):
    model, parameters = hub_model(rng, "FlaxBertModel", MINI_LM, dtype)

    def loss(p, x, target):
        return ((model(x, params=p).pooler_output - target) ** 2).mean()

    return train_step(loss, parameters, integers(rng, 30000, 8, 128), normal(rng, 8, 384))


@workload("network", tolerance=2e-2)
def resnet18_train_step(rng, dtype=np.float32):
    model, variables = hub_model(rng, "FlaxResNetModel", RESNET_18, dtype)

    def loss(p, statistics, x):
        features, _ = model.module.apply(
            {"params": p, "batch_stats": statistics},
            x,
            deterministic=False,
            mutable=["batch_stats"],
        )
        return (features.pooler_output**2).mean()

    return train_step(
        loss, variables["params"], variables["batch_stats"], normal(rng, 16, 64, 64, 3)
    )


def dump(folder, name, dtype):
    """Writes a network as `jax.export` does, and the mean and deviation of each argument."""
    function, arguments = WORKLOADS[name].build(np.random.default_rng(0), dtype)
    with jax.default_matmul_precision("highest" if dtype == "float32" else "default"):
        exported = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments)
    samples = [x.ravel()[:10_000].astype(float) for x in arguments]
    stem = f"{name}_{dtype.replace('loat', '')}"
    (folder / f"{stem}.exported").write_bytes(exported.serialize())
    (folder / f"{stem}.json").write_text(json.dumps([(x.mean(), x.std()) for x in samples]))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or WORKLOADS:
        for dtype in ("float32", "bfloat16"):
            dump(folder, name, dtype)
