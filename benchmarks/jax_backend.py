#!/usr/bin/env python3
"""Time the back end `xhlo` beside XLA's `cpu`.

    python jax_backend.py                  all three parts
    python jax_backend.py calls            what a call costs, also through xhlo.jit
    python jax_backend.py scripts          whole scripts, from an empty cache
    python jax_backend.py workloads [NAME...]    the scoreboard's, beside xhlo.compile

The scripts need flax, optax and numpyro. Every measurement has a process of its own.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np

REPEATS = 3


def cost_of_calls(jit_of):
    """The least microseconds for each kind of call."""
    jit = jax.jit if jit_of == "jax" else __import__("xhlo").jit

    def least(function, state, count):
        def run():
            nonlocal state
            for _ in range(count):
                state = function(state)
            jax.block_until_ready(state)

        return min(timeit.repeat(run, number=1, repeat=30)) / count * 1e6

    def many():
        return [jnp.full(8, float(k)) for k in range(100)]

    def bump(arrays):
        return [x + 1 for x in arrays]

    return {
        "x + 1": least(jit(lambda x: x + 1), jnp.ones(8), 300),
        "x + 1, donated": least(jit(lambda x: x + 1, donate_argnums=0), jnp.ones(8), 300),
        "a key": least(jit(lambda key: jax.random.fold_in(key, 1)), jax.random.key(0), 300),
        "100 arrays": least(jit(bump), many(), 20),
        "100 arrays, donated": least(jit(bump, donate_argnums=0), many(), 20),
    }


def flax_training():
    import optax
    from flax import nnx

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(1, 16, (3, 3), rngs=rngs)
            self.norm = nnx.LayerNorm(16, rngs=rngs)
            self.hidden = nnx.Linear(16 * 14 * 14, 64, rngs=rngs)
            self.out = nnx.Linear(64, 10, rngs=rngs)

        def __call__(self, x):
            x = nnx.avg_pool(nnx.relu(self.norm(self.conv(x))), (2, 2), (2, 2))
            return self.out(nnx.relu(self.hidden(x.reshape(len(x), -1))))

    @nnx.jit
    def step(model, optimizer, images, labels):
        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        value, gradient = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradient)
        return value

    model = Model(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
    images = jax.random.normal(jax.random.key(0), (32, 28, 28, 1))
    labels = jax.random.randint(jax.random.key(1), (32,), 0, 10)
    return float([step(model, optimizer, images, labels) for _ in range(200)][-1])


def numpyro_nuts():
    import numpyro
    from numpyro.distributions import Bernoulli, Normal
    from numpyro.infer import MCMC, NUTS

    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 10), np.float32)
    y = (rng.random(1000) < 1 / (1 + np.exp(-x.sum(1)))).astype(np.int32)

    def model():
        weights = numpyro.sample("weights", Normal().expand([10]))
        numpyro.sample("y", Bernoulli(logits=x @ weights), obs=y)

    sampler = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
    sampler.run(jax.random.key(0))
    return float(sampler.get_samples()["weights"].mean())


def time_of_workload(name):
    """Milliseconds through the back end, and through `xhlo.compile`."""
    from scoreboard import TURNS, one_turn
    from workloads import WORKLOADS

    import xhlo

    function, arguments = WORKLOADS[name].build(np.random.default_rng(0))
    jitted, placed = jax.jit(function, keep_unused=True), jax.device_put(arguments)
    direct, views = xhlo.compile(jitted.lower(*arguments).as_text()), [*map(np.asarray, placed)]
    calls = lambda: jax.block_until_ready(jitted(*placed)), lambda: direct(*views)
    turns = [[one_turn(call) for call in calls] for _ in range(TURNS)]
    return [statistics.median(times) * 1e3 for times in zip(*turns, strict=True)]


def apart(platform, function, *arguments):
    """What the function gives in a new process with an empty cache, and that process's seconds."""
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"JAX_PLATFORMS": platform, "XHLO_CACHE_DIR": cache}
        command = [sys.executable, __file__, "--child", function.__name__, *arguments]
        start = time.perf_counter()
        done = subprocess.run(command, env=settings, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout), time.perf_counter() - start


def calls():
    sides = ("cpu", "jax"), ("xhlo", "jax"), ("cpu", "xhlo")
    xla, plugin, guest = (apart(platform, cost_of_calls, jit)[0] for platform, jit in sides)
    print(
        f"{'µs for a call of':24}{'XLA':>9}{'back end':>9}{'ratio':>7}{'xhlo.jit':>9}{'ratio':>7}"
    )
    for name, theirs in xla.items():
        ours = (f"{side[name]:9.1f}{side[name] / theirs:7.2f}" for side in (plugin, guest))
        print(f"{name:24}{theirs:9.1f}{''.join(ours)}")


def scripts():
    print(f"{'seconds for':24}{'XLA':>9}{'xhlo':>9}{'ratio':>7}   results")
    for script in flax_training, numpyro_nuts:
        runs = [[apart(platform, script) for platform in ("cpu", "xhlo")] for _ in range(REPEATS)]
        theirs, ours = (min(run[side][1] for run in runs) for side in (0, 1))
        results = ", ".join(f"{result:.4g}" for result, _ in runs[0])
        print(f"{script.__name__:24}{theirs:9.2f}{ours:9.2f}{ours / theirs:7.2f}   {results}")


def workloads(*names):
    from workloads import WORKLOADS

    print(f"{'ms for':24}{'back end':>10}{'compile':>10}{'ratio':>7}")
    for name in names or WORKLOADS:
        (plugin, direct), _ = apart("xhlo", time_of_workload, name)
        print(f"{name:24}{plugin:10.3f}{direct:10.3f}{plugin / direct:7.2f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, scripts, workloads)}
    match sys.argv[1:]:
        case ["--child", name, *arguments]:
            print(json.dumps(globals()[name](*arguments)))
        case [name, *arguments] if name in parts:
            parts[name](*arguments)
        case []:
            for part in parts.values():
                part()
        case _:
            sys.exit(__doc__)
