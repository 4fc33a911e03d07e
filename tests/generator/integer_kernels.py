"""Writes random kernels without groups, which mix run-time Python ints, narrow dtypes and joins.

Each starts with a gate, `if not on[i]: return`, so that a judge can launch the items that fault apart from the rest.
A module has `kernel`, the dtype, shape and seed of each of its `ARRAYS`, and the `NUMBERS` of each launch.
"""

import contextlib
import itertools
import re
from dataclasses import dataclass, replace

import numpy as np

from .cpython import Oracle
from .joins import LeftOut
from .text import Text

# A kernel's dtypes come from one of these, as uint64 and a signed integer would promote to a float.
SIGNED = ["int8", "int8", "uint8", "uint8", "uint8", "int16", "uint16", "int32", "int32", "uint32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64", "uint64"]
EDGES = [sign * 2**bits + step for bits in (7, 8, 15, 16, 31, 32) for sign in (1, -1) for step in (-1, 0)]
EDGES += [-1, -2, 200, 300, 512, 1000, 2**40 + 3, 2**53 + 1, 2**63 - 1, -(2**63)]

# <int> is a Python int, <typed> a NumPy integer, <any> either, and <other> may also be a constant that fits any dtype.
_ARITHMETIC = [
    "(<F> [[+ ; + ; - ; * ; & ; | ; ^]] <G>)",
    "(<F> [[+ ; - ; *]] <G>)",
    "(<G> [[+ ; - ; * ; &]] <F>)",
    "(<F> [[// ; %]] [[<G> ; (<G> | 1) ; 7]])",
    "[[(<G> // (<F> | 1)) ; (<G> % <F>) ; divmod(<F>, <G>)[0] ; divmod(<G>, <F> | 1)[1] ]]",
    "[[(<F> << (<G> & 15)) ; (<F> >> (<G> & 63)) ; (<F> ** (<G> & 3)) ; (<G> << (<F> & 7))]]",
    "[[(-<F>) ; (~<F>) ; abs(<F>)]]",
    "[[min ; max]]([[<F>, <G> ; <G>, <F> ; <F>, <G> ; <G>, <G>, <F>]])",
    "[[min ; max]](<F>, <G>)",
    "(<F> if <bool> else <G>)",
    "(<G> if <bool> else <F>)",
    "[[(<F> and <G>) ; (<F> or <G>) ; (<F>, <G>)[<int> % 2] ]]",
]
RULES = {
    "int": [
        *(rule.replace("<F>", "<int>").replace("<G>", "<weak>") for rule in _ARITHMETIC),
        "int([[<typed> ; <any> ; <bool>]])",
        "(<int> [[+ ; - ; * ; % ; &]] [[100 ; 128 ; 255 ; 256 ; 257 ; 65536]])",  # Ranges that end beside a dtype's.
        "[[min(<int>, 255) ; min(<int>, 128) ; max(<int>, 0) ; max(<int>, -1) ; min(max(<int>, 0), 256)]]",
        "int(np.clip(<int>, <other>, <other>))",
    ],
    "typed": [
        *(rule.replace("<F>", "<typed>").replace("<G>", "<other>") for rule in _ARITHMETIC),
        "np.<dtype>([[<int> ; <int> ; <any> ; <foreign>]])",
        "np.clip(<typed>, <other>, <other>)",
        "np.[[minimum ; maximum]](<typed>, <other>)",
        "<table>[ [[<any> ; <typed> + <int> ; <any> % 100 ; <int> % 300]] ]",
        "((<any> <compare> <other>) * <typed>)",
    ],
    "bool": [
        "(<any> <compare> <other>)",
        "(<typed> <compare> [[<int> ; <int> ; <foreign> ; -1 ; 300]])",
        "(<int> <compare> <typed> <compare> <int>)",
        "(<any> [[% 2 == 0 ; & 2 != 0 ; % 3 == 1]])",
        "(<bool> [[and ; or]] <bool>)",
        "(not <any>)",
    ],
    "real": [
        "(<any> / (<other> | 1))",
        "(np.[[float32 ; float64]](<typed>) [[+ ; - ; *]] <other>)",
        "(np.[[float32 ; float64]](<any>) if <bool> else <other>)",
    ],
}
CONDITIONS = ["<bool>"] * 6 + ["<typed> [[and ; or]] <int>", "<any>"]
TABLE = 300


@dataclass(frozen=True)
class Scope:
    """`variables` has the family of each. One of `any` is assigned both Python ints and NumPy integers."""

    variables: dict
    counters: tuple = ()
    depth: int = 0
    in_helper: bool = False

    def inner(self, **changes):
        return replace(self, variables=dict(self.variables), depth=self.depth + 1, **changes)


class Writer(Text):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtypes = self.random.choices(self.pick(SIGNED, SIGNED, SIGNED, UNSIGNED), k=self.pick(1, 2, 2, 3))
        self.items = self.pick(16, 16, 16, 260)
        self.arrays, self.helpers = {}, []

    def fill(self, rule, scope, depth=1):
        return re.sub(r"<([a-z]+)>", lambda found: self.expression(found[1], scope, depth), self.choose(rule))

    def array(self, prefix, dtype, *shape):
        self.arrays[f"{prefix}_{dtype}"] = (dtype, shape)
        return f"{prefix}_{dtype}"

    def expression(self, family, scope, depth):
        match family:
            case "compare":
                return self.pick("<", "<=", ">", ">=", "==", "!=")
            case "dtype":
                return self.pick(*self.dtypes)
            case "table":
                return self.array("table", self.dtypes[0], TABLE)
            case "foreign" if scope.in_helper:
                return self.fill("np.[[int8 ; uint64 ; int64]](<int>)", scope, 0)
            case "foreign":
                return self.array("x", self.pick("int8", "uint64", "int64"), self.items) + "[i]"
            case "weak" | "other" if self.random.random() < 0.2:
                return self.pick("1", "2", "3", "100", "127")
            case "weak":
                return self.expression("int", scope, depth)
            case "any" | "other":
                mixed = [name for name, its in scope.variables.items() if its == "any"]
                if mixed and self.random.random() < 0.35:
                    return self.pick(*mixed)
                return self.expression(self.pick("int", "typed"), scope, depth)
            case "int" | "typed" if depth <= 0 or self.random.random() < 0.3:
                return self.leaf(family, scope)
        rules = RULES[family][: 4 if depth <= 0 and family == "bool" else None]
        return self.fill(self.pick(*(r for r in rules if not (scope.in_helper and "<table>" in r))), scope, depth - 1)

    def leaf(self, family, scope):
        known = [name for name, its in scope.variables.items() if its == family]
        if scope.in_helper or (known and self.random.random() < 0.5):
            return self.pick(*known)
        if family == "typed":
            return self.array("x", self.pick(*self.dtypes), self.items) + "[i]"
        leaf = self.pick("i", "m", "m", "n", "n", "int({}[i])", "int({}[i])", self.pick("len(on)", "hal.global_size()"))
        return leaf.format(self.array("x", "int64", self.items)) if "{" in leaf else leaf

    # Statements

    def block(self, scope, most=2):
        for _ in range(self.random.randint(1, most)):
            kinds = [self.assign] * 4 + [self.define] + [self.jump] * (2 * bool(scope.counters) + scope.in_helper)
            if scope.depth < 2 and len(self.lines) < 14:
                kinds += [self.branch, self.branch, self.loop, self.loop] * (2 - scope.depth)
            if not scope.in_helper:
                kinds += [self.store, self.store] + [self.call] * (not self.helpers)
            self.pick(*kinds)(scope)

    def define(self, scope, family=None):
        family, name = family or self.pick("int", "typed", "any"), self.name("v")
        self.emit(self.fill(f"{name} = <{family}>", scope))
        scope.variables[name] = family

    def assignable(self, scope):
        return [name for name in scope.variables if name not in scope.counters]

    def assign(self, scope):
        name = self.pick(*[n for n in self.assignable(scope) for _ in range(1 + 2 * (scope.variables[n] == "any"))])
        family = scope.variables[name]
        operand = "<weak>" if family == "int" else "<other>"
        rules = [f"= <{family}>", f"= <{family}>", f"[[+= ; += ; -= ; *= ; ^=]] {operand}"]
        self.emit(self.fill(f"{name} {self.pick(*rules)}", scope, self.pick(0, 1, 1, 2)))

    def condition(self, scope):
        return self.fill(self.pick(*CONDITIONS), scope)

    def branch(self, scope):
        for header in self.pick(["if"], ["if"], ["if", "else"], ["if", "elif", "else"]):
            with self.under(header if header == "else" else f"{header} {self.condition(scope)}"):
                self.block(scope.inner())

    def loop(self, scope):
        counter = self.name("k")
        if self.random.random() < 0.75:
            bounds = "[[3 ; <any> % 5 ; <any> & 3 ; 125, 131, 2 ; 254, 258 ; 2, -2, -1 ; 0, <int> % 400, 90]]"
            header, step = f"for {counter} in range({self.fill(bounds, scope, 0)})", []
        else:
            self.emit(self.fill(f"{counter} = <int> % 5", scope, 0))
            header, step = f"while {counter} > 0{self.pick('', f' and ({self.condition(scope)})')}", [f"{counter} -= 1"]
        inner = scope.inner(counters=(*scope.counters, counter))
        inner.variables[counter] = "int"
        with self.under(header):
            self.emit(*step)
            self.block(inner, 3)

    def jump(self, scope):
        word = self.pick(*["break", "continue"] * bool(scope.counters), *["return <other>"] * scope.in_helper)
        with self.under(f"if {self.condition(scope)}"):
            if self.random.random() < 0.6:
                self.assign(scope)
            self.emit(self.fill(word, scope))

    def column(self, dtype):
        """A new element of an output, which only this item touches."""
        _, (rows, _) = self.arrays.get(f"out_{dtype}", (dtype, (0, 0)))
        return f"{self.array('out', dtype, rows + 1, self.items)}[{rows}, i]"

    def store(self, scope):
        dtype = self.pick(*self.dtypes)
        rules = [(dtype, "= <int>"), (dtype, "= <any>"), (dtype, "[[+= ; -= ; |=]] <int>"), ("float64", "= <real>")]
        dtype, rule = self.pick(*rules)
        self.emit(f"{self.column(dtype)} {self.fill(rule, scope)}")

    def call(self, scope):
        name, result = self.name("helper"), self.name("v")
        inner = Scope({self.name("a"): family for family in ("int", "typed", "any")}, depth=1, in_helper=True)
        arguments = ", ".join(self.expression(family, scope, 0) for family in inner.variables.values())
        outer, self.lines, self.indent = (self.lines, self.indent), [f"def {name}({', '.join(inner.variables)}):"], 1
        self.jump(inner)
        self.block(inner)
        self.emit(self.fill("return <any>", inner))
        self.helpers.append("\n".join(self.lines))
        self.lines, self.indent = outer
        self.emit(f"{result} = {name}({arguments})")
        scope.variables[result] = "any"

    def module(self):
        scope = Scope({})
        self.emit("i = hal.global_id()", "if not on[i]:", "    return")
        for family in ("any", self.pick("int", "typed", "any")):
            self.define(scope, family)
        self.pick(self.branch, self.loop, self.call)(scope)
        self.block(scope, 3)
        for name in scope.variables:
            if self.random.random() < 0.85:  # The others show that a dead variable does not fault.
                self.emit(f"{self.column('int64')} = np.int64({name})")
        specs = [
            f"    {n!r}: ({d!r}, {shape}, {self.random.getrandbits(16)}),\n" for n, (d, shape) in self.arrays.items()
        ]
        small, edge = (lambda: self.random.randrange(1, 12)), (lambda: self.pick(*EDGES))
        numbers = [{"m": m(), "n": n()} for m, n in [(small, small), (small, edge), (edge, small), (edge, edge)]]
        kernel = ['@hal.kernel(math="exact")', f"def kernel({', '.join(['on', *self.arrays])}, m, n):", *self.lines]
        inputs = f"ARRAYS = {{\n{''.join(specs)}}}\nITEMS, NUMBERS = {self.items}, {numbers}\n"
        return "\n\n\n".join(["import numpy as np\n\nimport hal_core as hal", *self.helpers, "\n".join(kernel), inputs])


def make_array(dtype, shape, seed):
    """Small numbers, with some from the ends of this and every narrower dtype, and some from anywhere."""
    random = np.random.default_rng(seed)
    options = [random.integers(0, 10, shape), random.choice(EDGES, shape), random.integers(-(2**63), 2**63, shape)]
    return np.choose(random.choice(3, shape, p=[0.6, 0.33, 0.07]), options).astype(dtype)


def launches(text):
    """The arguments of each launch of a module's kernel, with every item on."""
    inputs = {}
    exec(text[text.rindex("ARRAYS = ") :], inputs)
    for k, numbers in enumerate(inputs["NUMBERS"]):
        arrays = {name: make_array(dtype, shape, (seed, k)) for name, (dtype, shape, seed) in inputs["ARRAYS"].items()}
        yield {"on": np.ones(inputs["ITEMS"], bool), **arrays, **numbers}


def source(seed):
    """The first draft for a seed of which the manual says what it computes."""
    for draft in itertools.count():
        text = Writer(f"{seed}.{draft}").module()
        with contextlib.suppress(LeftOut):
            Oracle(text, next(launches(text)))
            return text
