"""Random graphs, full of things that look like faults and are not. Half of them have one that is."""

import random

import pytest
from graphs import by_step, node, normal, trained

GRAPHS = 200
STEPS = 4


class Graph:
    """Every result in `pool` is a finite [rows, width] matrix of moderate size, until a fault is planted."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows, self.width = self.random.randint(12, 24), self.random.randint(3, 6)
        self.inputs = {"x": normal(self.rows, self.width)}
        self.parameters = {}
        self.nodes = []
        self.pool = [self.dense("x")]

    def add(self, op, *inputs, **attributes):
        name = f"n{len(self.nodes)}"
        self.nodes.append(node(name, op, *inputs, attributes=attributes))
        return name

    def input(self, tensor):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = tensor
        return name

    def pick(self):
        return self.random.choice(self.pool)

    def dense(self, x):
        name = f"w{len(self.parameters)}"
        self.parameters[name] = {"shape": [self.width, self.width], "normal": [0, 0.5]}
        return self.add("MatMul", x, name)

    def mask(self):
        return self.random.sample(["-inf"] + [0] * (self.width - 1), self.width)

    def permutation(self):
        return self.input({"values": self.random.sample(range(self.rows), self.rows), "dtype": "int64"})

    def repeating(self):
        return self.input({"shape": [self.rows], "integers": [0, 2]})

    def harmless(self, x):
        add, wild = self.add, lambda: self.input(normal(self.rows, self.width))
        choices = [
            lambda: add(self.random.choice(["Tanh", "Sigmoid", "Gelu", "Softplus", "Erf"]), x),
            lambda: self.dense(x),
            lambda: add(self.random.choice(["Add", "Sub", "Max"]), x, self.pick()),
            lambda: add("Mul", x, add("Tanh", self.pick())),
            lambda: add("Dropout", x, 0.1, True),
            lambda: add("Softmax", add("Add", x, self.mask())),
            lambda: add("Exp", add("Add", add("Tanh", x), self.mask())),
            lambda: add("Clip", add("Add", x, self.mask()), -3, 3),
            lambda: add("Where", add("IsNaN", root := add("Sqrt", wild())), x, root),
            lambda: add("Add", x, add("Sigmoid", add("Div", wild(), 0))),
            lambda: add("Gather", x, self.permutation()),
            lambda: add("UnsortedSegmentSum", x, self.permutation(), self.rows),
            lambda: add("Add", x, add("Tanh", self.counts())),
        ]
        return self.random.choice(choices)()

    def counts(self):
        """Sums of small whole numbers are exact in any order."""
        whole = self.input({"shape": [self.rows, self.width], "integers": [0, 5], "dtype": "float32"})
        return self.add("UnsortedSegmentSum", whole, self.repeating(), self.rows)

    def fault(self, x):
        """Gives the kind of finding, its phase and its node."""
        step = self.random.randrange(STEPS)

        def positive_until(value):
            switch = self.input(by_step(*[value if i == step else 1 for i in range(STEPS)]))
            return self.add("Mul", self.add("Add", self.add("Sigmoid", x), 1), switch)

        def shaken():
            return self.add("Mul", x, self.input(normal(self.rows, self.width)))

        choices = [
            lambda: ("nonfinite", "forward", self.add("Sqrt", positive_until(-1))),
            lambda: ("nonfinite", "forward", self.add("Log", positive_until(-1))),
            lambda: ("nonfinite", "forward", self.add("Div", zero := positive_until(0), zero)),
            lambda: ("nonfinite", "forward", self.add("Softmax", self.add("Add", x, self.closing(step)))),
            lambda: ("nonfinite", "backward", self.add("Sqrt", positive_until(0))),
            lambda: (
                "nondeterministic",
                "forward",
                self.add("UnsortedSegmentSum", shaken(), self.repeating(), self.rows),
            ),
            lambda: ("nondeterministic", "backward", self.add("Gather", x, self.repeating())),
        ]
        return self.random.choice(choices)()

    def closing(self, step):
        """A mask that leaves nothing open in one step."""
        return self.input(
            by_step(*[["-inf"] * self.width if i == step else self.mask() for i in range(STEPS)])
        )

    def grow(self, is_faulty):
        blocks = self.random.randint(3, 10)
        where = self.random.randrange(blocks) if is_faulty else None
        planted = None
        for block in range(blocks):
            if block == where:
                planted = self.fault(self.pick())
            self.pool.append(planted[2] if block == where else self.harmless(self.pick()))
        total = self.pool[0]
        for result in self.pool[1:]:
            total = self.add("Add", total, result)
        # Its gradient shows every element of the total, whose rounding the mean could absorb.
        self.parameters["gain"] = {"shape": [self.rows, self.width], "fill": 1}
        self.add("Mul", self.add("Mul", total, "gain"), self.input(normal(self.rows, self.width)))
        return planted

    def model(self):
        optimizer = {"type": self.random.choice(["SGD", "Adam", "RMSprop", "Adagrad", "LAMB"]), "lr": 0.01}
        keys = {"inputs": self.inputs, "parameters": self.parameters, "seed": self.random.randrange(1000)}
        return trained(self.nodes, steps=STEPS, optimizer=optimizer, **keys)


@pytest.mark.parametrize("is_faulty", [True, False], ids=["planted", "healthy"])
@pytest.mark.slow
def test_the_planted_node_is_blamed_and_no_other(detcheck, is_faulty):
    wrong = {}
    for seed in range(GRAPHS):
        graph = Graph(seed if is_faulty else GRAPHS + seed)
        planted = graph.grow(is_faulty)
        result = detcheck("run", graph.model(), "--threads", 1)
        assert result.report, result.stderr
        found = (result.status, result.blamed("kind", "phase", "node"))
        if found != ((1, [planted]) if planted else (0, [])):
            wrong[seed] = (planted, found)
    assert wrong == {}
