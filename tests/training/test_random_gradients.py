"""Random branches, loops and writes: every mode gives the slope, and reaches the same leaves."""

import random
import runpy

import numpy as np
import pytest

import tostatic
from support.differences import assert_close, by_differences

VARIABLES = ["u", "v", "w"]
VECTORS = "a b c u[::-1] M[0] M[:,1] M.T[2] (M@v) v[[0,0,2]] np.cumsum(w)".split()
FORMULAS = [
    "np.tanh({} * {})",
    "np.sin({}) + 0.5 * {}",
    "{} * 0.7",
    "{} * np.cos({}.sum())",
    "np.where({0} > 0.11, {0}, {1} * 0.3)",
    "np.tanh({}[1] * {})",
]
ENDINGS = ["(v * w).sum()", "M.sum() * w[0]", "(np.stack(kept) ** 2).sum()"]
TEMPLATE = """import numpy as np
def function(a, b, c, m, k):
    u, v, w, M, kept = a * 1, a * a, np.cos(a), m * 1, [a * 1]
{}
    return (u * u).sum() + {}
"""


class Writer(random.Random):
    """`counters` are those of the loops around a statement."""

    def vector(self, counters):
        rows = [f"M[{counter} % 3]" for counter in counters]
        return self.choice(VARIABLES if self.random() < 0.5 else VECTORS + rows)

    def formula(self, counters):
        return self.choice(FORMULAS).format(self.vector(counters), self.vector(counters))

    def condition(self, counters):
        on_data = f"{self.vector(counters)}[0] > {self.uniform(-0.3, 0.6):.3f}"
        return self.choice([on_data, "k > 1", *(f"{counter} % 2 == 0" for counter in counters)])

    def block(self, depth, counters):
        count = self.randint(1, 3) if depth else self.randint(3, 5)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth, counters)]

    def statement(self, depth, counters):
        kind = self.random()
        if kind < 0.2 and depth < 3:
            jumps = [f"return ({self.formula(counters)}).sum()", *["pass"] * 6]
            jump = self.choice(jumps + ["break", "continue"] * 2 * bool(counters))
            first, second = (self.block(depth + 1, counters) for _ in range(2))
            branch = [f"if {self.condition(counters)}:", *first, f"    {jump}"]
            return branch + self.choice([[], ["else:", *second]])
        if kind < 0.38 and depth < 2:
            counter = f"i{depth}"
            counted = [f"for {counter} in range({self.choice(['k', 'k - 1', '11', '2'])}):"]
            test = f"while {counter} < 4 and {self.condition(counters)}:"
            heading = self.choice([counted, [f"{counter} = 0", test, f"    {counter} += 1"]])
            return heading + self.block(depth + 1, [*counters, counter])
        target, value = self.choice(VARIABLES), self.formula(counters)
        position = self.choice(["0", "k % 3", *(f"{counter} % 3" for counter in counters)])
        simple = [
            *[f"{target} = {value}"] * 4,
            f"{target} {self.choice('+-*')}= np.tanh({value})",
            f"{target}[{position}] = ({value})[1]",
            f"{target}[1:] = {self.choice(VARIABLES)}[:-1]",
            f"M[{self.choice(['', ':, '])}{position}] = {value}",
            "u, v = v, u",
            f"kept.append({value})",
        ]
        return [self.choice(simple)]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))]
)
def test_every_mode_agrees(seed, tmp_path):
    writer, path = Writer(seed), tmp_path / "program.py"
    path.write_text(TEMPLATE.format("\n".join(writer.block(0, [])), writer.choice(ENDINGS)))
    function = runpy.run_path(str(path))["function"]

    def step(*args):
        function(*args).backward()

    call, whole = (tostatic.to_static(each, backend="reference") for each in (function, step))
    generator = np.random.default_rng(seed)
    for k in map(np.int64, (0, 1, 3)):
        arrays = [generator.normal(size=shape) for shape in (3, 3, 3, (3, 3))]
        slopes = by_differences(lambda *args, k=k: function(*args, k), *arrays)
        reached = set()
        for run in (step, whole, lambda *args: call(*args).backward()):
            leaves = [tostatic.to_tensor(array, stop_gradient=False) for array in arrays]
            run(*leaves, k)
            reached.add(tuple(x.grad is not None for x in leaves))
            found = [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in leaves]
            assert_close(found, slopes, 1e-4)
        assert len(reached) == 1
