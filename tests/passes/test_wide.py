"""Random programs around a wide product keep their values when they are laid out in rows.

Inputs are small integers, so that no order of a sum rounds.
"""

from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from machines import pipeline_on
from nvptx.checks import text_of

import xhlo


class Drawing:
    """Values with a letter for each dimension: batches b and h, rows g and q, and keys k."""

    def __init__(self, seed):
        rng = self.rng = Random(seed)
        self.sizes = {d: rng.choice([1, 2, 3]) for d in "bhg"}
        self.sizes |= {"q": rng.choice([20, 53]), "k": rng.choice([32, 53]), "d": 10, "e": 12}
        self.names = [self.shuffled(d) for d in ("bhgqd", "bhkd", "bhke", "bhgqe", "qk")]

    def shuffled(self, letters):
        return "".join(self.rng.sample(letters, len(letters)))

    def product(self, a, b, letters):
        (x, left), (y, right) = self.rng.sample([a, b], 2)
        result = self.shuffled(letters)
        return jnp.einsum(f"{left},{right}->{result}", x, y), result

    def like(self, value, letters):
        x, own = value
        x = jnp.einsum(f"{own}->{''.join(d for d in letters if d in own)}", x)
        return x.reshape([self.sizes[d] if d in own else 1 for d in letters])

    def step(self, wide, arguments, results):
        rng, (x, letters), (_, _, v, o, bias) = self.rng, self.rng.choice(wide[-2:]), arguments
        match rng.randrange(8):
            case 0:
                return self.like((x, letters), order := self.shuffled(letters)), order
            case 1:
                merged = x.reshape(
                    rng.choice([(-1, *x.shape[2:]), (*x.shape[:3], -1), (x.shape[-1], -1)])
                )
                return abs(merged).reshape(x.shape), letters
            case 2:
                axis = letters.index(rng.choice("kkkq"))
                return jnp.clip(x - x.max(axis, keepdims=True) + 3, 0, 9), letters
            case 3:
                return jnp.where(self.like(bias, letters) > 0, x, -2), letters
            case 4:
                return jnp.minimum(x, self.like(rng.choice(wide), letters)), letters
            case 5:
                return jnp.clip(x + self.like(self.product(v, o, "bhgqk"), letters), -9, 9), letters
            case 6:
                results.append(rng.choice([x, x.sum(letters.index(rng.choice(letters)))]))
            case _:
                results.append(
                    self.product((x, letters), *rng.choice([(v, "bhgqe"), (o, "bhke")]))[0]
                )
        return x, letters

    def __call__(self, *arrays):
        arguments, results = list(zip(arrays, self.names, strict=True)), []
        wide = [self.product(arguments[0], arguments[1], "bhgqk")]
        for _ in range(self.rng.randint(2, 9)):
            wide.append(self.step(wide, arguments, results))
        return *results, self.product(wide[-1], arguments[2], "bhgqe")[0]


def check(seed):
    drawing, values = Drawing(seed), np.random.default_rng(seed)
    shapes = ([drawing.sizes[d] for d in letters] for letters in drawing.names)
    arguments = [values.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
    text = text_of(lambda *arrays: drawing(*arrays), arguments)
    passes = pipeline_on(l2_bytes=drawing.rng.choice([8 << 10, 512 << 10]), fork_cycles=20)
    np.testing.assert_equal(
        xhlo.compile(text, passes=passes)(*arguments), xhlo.compile(text, "interpreter")(*arguments)
    )


@pytest.mark.parametrize("seed", [*range(25), 1054])
def test_a_family_of_a_wide_product(seed):
    check(seed)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 20, 6, 64), 1), ((50, 400), 0), ((4, 3, 17, 1, 192), 2), ((12, 3700), 0)],
)
def test_strips_of_a_normalisation(shape, axis):
    def normalise(x, gain):
        centred = x - x.max(axis, keepdims=True)
        y = centred * gain + (x * x).sum(axis, keepdims=True)
        return y + x, centred.argmin(axis), y.sum(-1)

    rng = np.random.default_rng(0)
    arguments = [rng.integers(-5, 6, each).astype(np.float32) for each in (shape, shape[-1:])]
    run = xhlo.compile(text_of(normalise, arguments), passes=pipeline_on(l2_bytes=32 << 10))
    np.testing.assert_equal(run(*arguments), jax.device_get(normalise(*arguments)))


def test_a_reduction_whose_first_input_is_no_relative():
    def function(q, k, other):
        scores, zero = k @ q.T, np.float32(0)
        tops = scores.max(0)
        sums = jax.lax.reduce(
            (other, tops), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), [0]
        )
        return (scores - tops).T @ k, *sums

    rng, shapes = np.random.default_rng(0), [(53, 10), (64, 10), (53,)]
    arguments = [rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
    run = xhlo.compile(text_of(function, arguments))
    np.testing.assert_equal(run(*arguments), jax.device_get(function(*arguments)))
