"""Writes random kernels in the whole language, which have no races and whose results do not depend on the device."""

import contextlib
import math
import re
from dataclasses import dataclass, field, replace

from .mixed_rules import COMMON_RULES, DTYPES, FAMILIES, RULES, WIDEST
from .text import Text

PRELUDE = """import math

import numpy as np
from ml_dtypes import bfloat16

import hal_core as hal


def tame(x):
    return x if -100 < x < 100 else type(x)(1)
"""

TABLE = 200
"""The length of each table: more than any id plus any loop index."""


@dataclass(frozen=True)
class Scope:
    """`together`: the whole group is here. `loop`: whether the innermost loop runs together, or None outside loops."""

    variables: dict = field(default_factory=dict)
    fixed: tuple = ()
    depth: int = 0
    together: bool = False
    loop: bool | None = None
    may_leave: bool = False
    returns: tuple | None = None

    def inner(self, **changes):
        return replace(self, **{"variables": dict(self.variables), "depth": self.depth + 1, **changes})


class Writer(Text):
    def __init__(self, seed):
        super().__init__(seed)
        chance = self.random
        self.rank = chance.choice([1, 1, 1, 2, 2, 3, 4])
        self.cooperative = chance.random() < 0.55
        self.padded = chance.random() < 0.3
        self.faulty = chance.random() < 0.1
        self.overflowing = seed % 8 == 7 and not self.faulty  # One kind of fault a kernel, as any item may be first.
        self.group = (
            *[chance.choice([1, 2, 3]) for _ in range(self.rank - 1)],
            chance.choice([1, 3, 4, 7, 8, 16, 17, 33, 48, 64][: {1: 10, 2: 8, 3: 5, 4: 3}[self.rank]]),
        )
        self.ndrange = tuple(size * chance.choice([1, 2, 2 + (self.rank == 1 and size < 48)]) for size in self.group)
        if self.padded or not self.cooperative:
            self.ndrange = tuple(chance.randint(-(-extent // 2), extent) for extent in self.ndrange)
        self.grouped = self.cooperative or self.padded or chance.random() < 0.4
        self.calm = chance.random() < 0.4  # Simple arithmetic, which leaves the loops for the optimiser.
        self.families = chance.sample(FAMILIES, 2 if self.calm else 6)
        self.arrays = {}
        """For each array parameter: its dtype and shape, where None is the number of slots that were used."""
        self.slots = {}
        self.tiles = {}
        self.privates = {}
        self.helpers = []

    def fill(self, rule, scope, depth=1):
        """A rule with its choices made and its expressions written."""

        def part(found):
            if found[1] == "compare":
                return self.pick("<", "<=", ">", ">=", "==", "!=")
            if found[1] == "operand":
                value = self.expression("int", scope, depth)
                return value if self.overflowing else f"({value} & 127)"
            return self.pick(*DTYPES[found[1]]) if found[2] else self.expression(found[1], scope, depth)

        return re.sub(r"<([a-z]\w+)( dtype)?>", part, self.choose(rule))

    def stored(self, array, family, value):
        """A value for an array. An integer is cast, unless this kernel may overflow."""
        return value if self.overflowing or family not in ("int", "whole") else f"{array}.dtype.type({value})"

    # Expressions

    def expression(self, family, scope, depth=2):
        if depth <= 0 or self.random.random() < 0.2:
            return self.leaf(family, scope)
        if family == "bool" and self.random.random() < (0.8 if self.calm else 0.3) and scope.returns is None:
            return self.edge_test(scope)
        rules = RULES[family][:2] if self.calm else RULES[family] + COMMON_RULES * (family != "uniform")
        rule = self.pick(*rules).replace("<F>", f"<{family}>")
        return self.fill(rule.replace("<operand>", "<int>") if family == "int" else rule, scope, depth - 1)

    def leaf(self, family, scope):
        known = [name for name, its in scope.variables.items() if its == family or (its, family) == ("uniform", "int")]
        if known and (self.random.random() < 0.55 or (scope.returns and family in ("int", "uniform"))):
            return self.pick(*known)
        if scope.returns:
            return self.fill(f"<{family} dtype>(<int>)" if family in DTYPES else "(<int> * 0.1)", scope, 0)
        if family == "uniform":
            return self.uniform_leaf()
        if family == "int":
            ids = ["hal.global_id()", f"i{self.axis()}", f"i{self.rank - 1}", f"n{self.axis()}", "big"]
            return self.pick(*ids, *["me", f"hal.local_id({self.axis()})", "hal.num_groups()"] * self.grouped)
        if family == "float":
            return self.pick("scale", f"float({self.load('real', scope)})")
        return self.load(family, scope)

    def uniform_leaf(self):
        axis = self.axis()
        options = ["p", "q", f"(n{axis} % 4)"]
        if self.grouped:  # The last two are uniform in a way that a compiler is unlikely to see.
            options += ["(hal.group_id() % 4)", f"(i{axis} // hal.group_size({axis}))", "((me + q) % 5 - me % 5) % 5"]
        return f"({self.pick(*options)})"

    def axis(self):
        return self.random.randrange(self.rank)

    def edge_test(self, scope):
        axis = self.pick(self.axis(), self.rank - 1)
        rules = [
            f"(i{axis} [[ ; + 1 ; - 2 ; * 2]] <compare> [[0 ; 1 ; 5 ; n{axis} ; n{axis} - 1 ; <uniform> ; big]])",
            f"([[0 ; 2]] < i{axis} < n{axis} - [[1 ; 3]])",
            f"([[n{axis} ; <uniform> ; big]] [[- ; +]] i{axis} <compare> <int>)",
        ]
        local = f"([[me ; hal.local_id({axis}) ; 2 * me ; me + 3 ; 5 - me]] <compare> [[0 ; 2 ; <uniform> ; big]])"
        return self.fill(self.pick(*rules, *[local, local] * self.grouped), scope, 0)

    def array(self, prefix, dtype, shape):
        name = f"{prefix}_{dtype.removeprefix('np.').strip('_')}"
        self.arrays.setdefault(name, (dtype, shape))
        return name

    def index(self, axis, scope):
        """An index along an axis of the range, which is in bounds for padding items too."""
        i, n = f"i{axis}", f"n{axis}"
        rules = [
            f"min(max({i} [[+ ; -]] [[1 ; 2 ; <uniform>]], 0), {n} - 1)",
            f"({i} [[+ 1 ; - 1 ; + 3 ; - <uniform> ; * 2]]) % {n}",
            f"min({i} + 1, {n} - 1)",
            f"<int> % {n} [[ ; - {n}]]",
            "[[0 ; -1]]",
        ]
        if not self.padded:
            rules += [i, i, i, i, f"{i} - 1", f"{i} - {n}", f"-1 - {i}", f"{n} - 1 - {i}", f"max({i} - 1, 0)"]
        if self.faulty and self.random.random() < 0.15:
            rules = [f"{i} + 1", f"{i} - {n} - 1", f"{i} + <uniform>", f"2 * {i}", f"min({i} + 1, {n})", f"max({i}, q)"]
        return self.fill(self.pick(*rules), scope, 0)

    def load(self, family, scope):
        dtype, roll = self.pick(*DTYPES[family]), self.random.random()
        tiles = [name for name, its in self.tiles.items() if its == family]
        privates = [name for name, its in self.privates.items() if its == family]
        if tiles and roll < 0.35:
            size = math.prod(self.group)
            index = f"[[me ; -1 - me ; me - 1 ; 0 ; (me + 1) % {size} ; <int> % {size} ; <uniform> % {size}]]"
            return f"{self.pick(*tiles)}[{self.fill(index, scope, 0)}]"
        if privates and roll < 0.5:
            return f"{self.pick(*privates)}[{self.fill('[[0 ; -1 ; <int> % 4 ; <uniform> % 4]]', scope, 0)}]"
        if roll < 0.65:
            last, counter = f"i{self.rank - 1}", self.pick(*scope.fixed or ["p"])
            index = f"[[{counter} ; {last} + {counter} ; {counter} - {last} ; <uniform> ; <int> % {TABLE} ; {last}]]"
            view = self.pick("", "", "", "", "[::-1]", "[3:]")
            return f"{self.array('table', dtype, (TABLE,))}{view}[{self.fill(index, scope, 0)}]"
        name = self.array("field", dtype, self.ndrange)
        indices = [self.index(axis, scope) for axis in range(self.rank)]
        if roll < 0.72:
            axis, step = self.axis(), self.pick(-2, -1, 1, 2)
            indices[axis] = f"i{axis} + {step}"
            return f"({name}[{', '.join(indices)}] if 0 <= {indices[axis]} < n{axis} else {dtype}(me0))"
        return f"{name}[{self.pick(', ', ', ', '][').join(indices)}]"

    # Statements

    def block(self, scope, most=3):
        for _ in range(self.random.randint(1, most)):
            self.statement(scope)

    def statement(self, scope):
        kinds = [self.define, self.assign, self.assign, self.assign, self.swap]
        if scope.depth < 3 and len(self.lines) < 45:
            kinds += [self.branch, self.branch, self.counted_loop, self.counted_loop, self.open_loop, self.accumulate]
        if scope.loop is not None or scope.may_leave or scope.together:
            kinds += [self.jump] * (1 + 2 * (scope.loop is not None))
        if scope.returns is None:
            kinds += [self.store, self.store, self.atomic, self.private_store] + [self.call] * (not self.calm)
        if scope.together:
            kinds += [self.group_operation, self.exchange, self.exchange, self.tree] * (1 + (scope.depth > 0))
        self.pick(*kinds)(scope)

    def define(self, scope, family=None, value=None):
        family = family or self.pick(*self.families)
        value, name = value or self.expression(family, scope), self.name("v")
        self.emit(f"{name} = {value}")
        scope.variables[name] = family
        return name

    def assignable(self, scope):
        return [name for name, family in scope.variables.items() if name not in scope.fixed and family != "uniform"]

    def assign(self, scope):
        name = self.pick(*self.assignable(scope))
        family = scope.variables[name]
        operator = self.pick("=", "^=") if family == "bool" else self.pick("=", "+=", "+=", "-=", "*=")
        self.emit(f"{name} {operator} {self.expression(family, scope)}")

    def swap(self, scope):
        a = self.pick(*self.assignable(scope))
        b = self.pick(*[name for name in self.assignable(scope) if scope.variables[name] == scope.variables[a]])
        self.emit(f"{a}, {b} = {b}, {self.pick(a, self.expression(scope.variables[a], scope, 1))}")

    def condition(self, scope, uniform):
        rule = "<uniform> <compare> [[1 ; 2 ; <uniform>]]" if uniform else "[[<bool> ; <bool> ; <bool> and <whole>]]"
        return self.fill(rule, scope, 1 if uniform else 2)

    def is_uniform(self, scope):
        return scope.returns is None and self.random.random() < (0.65 if scope.together else 0.35)

    def branch(self, scope):
        uniform = self.is_uniform(scope)
        for header in self.pick(["if"], ["if"], ["if", "else"], ["if", "elif", "else"]):
            with self.under(header if header == "else" else f"{header} {self.condition(scope, uniform)}"):
                self.block(scope.inner(together=scope.together and uniform), 2)

    def loop_scope(self, scope, counter, uniform):
        together = scope.together and uniform
        inner = scope.inner(together=together, loop=together, fixed=(*scope.fixed, counter))
        inner.variables[counter] = "uniform" if uniform else "int"
        return inner

    def bounds(self, scope, uniform):
        small = "<uniform> % 6" if uniform else "[[<int> ; <int> ; int(<whole>)]] % 6"
        rules = [small, small, "[[0 ; 1 ; 3 ; 4]]", f"{small}, [[5 ; <uniform>]]" if scope.returns is None else small]
        rules += [f"{small} - 2, {small}", f"{small}, -2, -[[1 ; 2]]", f"1, 7, {small} + 1", f"{small}, 9, 3"]
        return self.fill(self.pick(*rules, *["35"] * (scope.depth == 0 and not scope.together)), scope, 0)

    def counted_loop(self, scope):
        counter, uniform = self.name("k"), self.is_uniform(scope)
        with self.under(f"for {counter} in range({self.bounds(scope, uniform)})"):
            self.block(self.loop_scope(scope, counter, uniform))

    def open_loop(self, scope):
        counter, uniform = self.name("w"), self.is_uniform(scope)
        self.emit(f"{counter} = {self.fill('[[3 ; <uniform> % 5]]' if uniform else '<int> % 5', scope, 0)}")
        inner = self.loop_scope(scope, counter, uniform)
        test = self.pick("True", f"{counter} > 0", f"{counter} > 0 and {self.condition(scope, uniform)}")
        with self.under(f"while {test}"):
            self.emit(self.pick(f"{counter} -= 1", f"{counter} = {counter} // 2 - 1"))
            if test == "True":
                self.emit(f"if {counter} < 0:", "    break")
            self.block(inner)

    def accumulate(self, scope):
        """A Python number that takes its type from what a loop adds."""
        family, dtype, start = self.pick(("whole", "np.int32", "0"), ("real", "np.float32", "0.1"))
        total, counter, uniform = self.name("total"), self.name("k"), self.is_uniform(scope)
        self.emit(f"{total} = {start}")
        with self.under(f"for {counter} in range({self.bounds(scope, uniform)})"):
            self.emit(f"{total} += {dtype}({self.expression(family, self.loop_scope(scope, counter, uniform), 1)})")
        self.define(scope, family, f"{dtype}({total} * 3)")

    def jump(self, scope):
        word = self.pick(*["break", "continue"] * (2 * (scope.loop is not None)), "return")
        for_all = not scope.may_leave if word == "return" else scope.loop
        if for_all and not scope.together:
            return self.assign(scope)
        with self.under(f"if {self.condition(scope, for_all or self.is_uniform(scope))}"):
            self.assign(scope)
            if word == "return":
                return self.leave(scope)
            self.emit(word)

    def leave(self, scope):
        if scope.returns is None:
            self.store(scope)
        self.emit(f"return {', '.join(self.expression(family, scope, 1) for family in scope.returns or ())}".strip())

    def own_element(self, dtype):
        """A new element of an output, which only this item touches."""
        name = self.array("out", dtype, (None, *self.ndrange))
        self.slots[name] = self.slots.get(name, 0) + 1
        indices = [self.pick(*[f"i{k}"] * 6, f"i{k} - n{k}", f"-1 - i{k}") for k in range(self.rank)]
        return name, f"{self.slots[name] - 1}, {', '.join(indices)}"

    def if_valid(self):
        return self.under("if hal.valid()") if self.padded else contextlib.nullcontext()

    def store(self, scope, name=None):
        family = scope.variables[name] if name else self.pick(*self.families)
        like = {"int": "whole", "float": "real"}.get(family, family)
        array, index = self.own_element(WIDEST[family] if name and family in WIDEST else self.pick(*DTYPES[like]))
        operator = "=" if name or like not in ("real", "complex") else self.pick("=", "+=")
        value = name or self.stored(array, family, self.expression(family, scope))
        with self.if_valid():
            self.emit(f"{array}[{index}] {operator} {value}")

    def private_store(self, scope):
        if not self.privates:
            return self.store(scope)
        name = self.pick(*self.privates)
        value = self.stored(name, self.privates[name], f"<{self.privates[name]}>")
        self.emit(self.fill(f"{name}[[[1 ; <int> % 4 ; <uniform> % 4]]] = {value}", scope))

    def atomic(self, scope):
        operation = self.pick("add", "add", "sub", "min", "max", "and", "or", "xor", "exchange", "cas")
        dtype = self.pick(*DTYPES["whole"], "np.uint64")
        if operation in ("exchange", "cas") or self.random.random() < 0.2:  # Only an item's own element has an order.
            array, index = self.own_element(dtype)
            operands = self.fill(
                ", ".join([self.stored(array, "whole", "<whole>")] * (1 + (operation == "cas"))), scope
            )
            call = f"hal.atomic_{operation}({array}, ({index}), {operands})"
            self.define(scope, "whole", f"np.int64({call})" + " if hal.valid() else np.int8(me0)" * self.padded)
            return
        family, value = "whole", "[[<whole> ; <int> ; 1]]"
        if operation in ("min", "max") and self.random.random() < 0.4:
            dtype, family, value = self.pick(*DTYPES["real"]), "real", "<real>"
        bins = self.array(f"bins_{operation}", dtype, (7,))
        value = self.stored(bins, family, value)
        self.emit(self.fill(f"hal.atomic_{operation}({bins}, [[0 ; <int> % 7 ; -1 - <int> % 7]], {value})", scope))

    def call(self, scope):
        name, results = self.name("helper"), tuple(self.random.choices(self.families, k=self.pick(1, 2)))
        parameters = {self.name("a"): family for family in ("int", *self.random.choices(self.families, k=2))}
        outer, self.lines, self.indent = (self.lines, self.indent), [f"def {name}({', '.join(parameters)}):"], 1
        inner = Scope(dict(parameters), depth=1, may_leave=True, returns=results)
        self.block(inner)
        self.leave(inner)
        self.helpers.append("\n".join(self.lines))
        self.lines, self.indent = outer
        arguments = ", ".join(self.expression(family, scope, 1) for family in parameters.values())
        names = {self.name("v"): family for family in results}
        self.emit(f"{', '.join(names)} = {name}({arguments})")
        scope.variables.update(names)

    def group_operation(self, scope):
        family, rule = self.pick(
            ("whole", "hal.group_[[sum ; scan ; min ; max]](<whole>)"),
            ("int", "hal.group_[[sum ; scan ; min ; max]](<int>)"),
            ("int", "int(hal.group_[[sum ; scan ; min ; max]](<bool>))"),
            ("real", "hal.group_[[min ; max]](<real>) + 0.0"),
            ("real", "hal.group_[[sum ; scan]](<real dtype>(<int> % 9))"),
            *[(f, f"hal.group_broadcast(<{f}>, [[0 ; -1 ; <uniform> % hal.group_size()]])") for f in self.families[:2]],
            *[("uniform", "hal.group_[[sum ; max]](<int>) % 5")] * (not self.padded),
        )
        self.define(scope, family, self.fill(rule, scope))

    def exchange(self, scope):
        """Tiles are written only between two barriers, so anything else may read them."""
        tile, size = self.pick(*self.tiles), math.prod(self.group)
        value = self.stored(tile, self.tiles[tile], self.define(scope, self.tiles[tile]))
        guard = self.define(scope, "bool")
        rules = [
            f"{tile}[[[me ; -1 - me ; (me + 1) % {size}]]] = {value}",
            f"if [[{guard} ; me < q ; me % 2 ; me >= p]]: {tile}[me] = {value}",
            f"if me == [[0 ; {size - 1} ; q]]: {tile}[p % {size}] = {value}",
            *[f"hal.atomic_[[add ; max ; xor]]({tile}, me // 3, {value})"] * (self.tiles[tile] == "whole"),
        ]
        self.emit("hal.barrier()", self.fill(self.pick(*rules), scope), "hal.barrier()")
        self.define(scope, self.tiles[tile], f"{tile}[me - 1]")

    def tree(self, scope):
        tile, size, step = self.pick(*self.tiles), math.prod(self.group), self.name("step")
        start = self.pick(1 << (size - 1).bit_length() >> 1, "p + 1")
        self.emit("hal.barrier()", f"{step} = {start}")
        with self.under(f"while {step} > 0"):
            self.emit(f"if me < {step} and me + {step} < {size}:", f"    {tile}[me] += {tile}[me + {step}]")
            self.emit("hal.barrier()", f"{step} //= 2")
        self.define(scope, self.tiles[tile], f"{tile}[0]")

    # The whole

    def scratch(self, space, scope):
        family = self.pick(*[family for family in self.families if family in DTYPES], "whole")
        name, dtype, value = self.name(space), self.pick(*DTYPES[family]), self.expression(family, scope, 1)
        value = self.stored(name, family, value)
        if space == "shared":
            self.emit(f"{name} = hal.shared(hal.group_size(), {dtype})", f"{name}[me] = {value}", "hal.barrier()")
            self.tiles[name] = family
        else:
            self.emit(f"{name} = hal.private(4, {dtype})", "for k in range(4):", f"    {name}[k] = {value}")
            self.privates[name] = family

    def body(self):
        scope = Scope(together=self.cooperative, may_leave=not self.cooperative)
        self.emit(f"{''.join(f'i{k}, ' for k in range(self.rank))}= hal.global_index()", "me0 = hal.global_id()")
        self.emit(*["me = hal.local_id()"] * self.grouped)
        sized = self.array("field", "np.int32", self.ndrange)
        self.emit(*[f"n{k} = {self.pick(f'hal.global_size({k})', f'{sized}.shape[{k}]')}" for k in range(self.rank)])
        for space in ["shared"] * (self.cooperative * self.pick(1, 2)) + ["private"] * self.pick(0, 0, 1):
            self.scratch(space, scope)
        for family in self.families[:3]:
            self.define(scope, family, self.expression(family, scope, 1))
        self.block(scope, 4)
        self.block(scope, 2)
        if self.cooperative:
            self.block(replace(scope, together=False, may_leave=True), 2)
        for name in self.assignable(scope):
            self.store(scope, name)

    def module(self):
        self.body()
        specs = {
            name: f"({dtype}, {tuple(extent or self.slots[name] for extent in shape)}, {self.random.getrandbits(16)})"
            for name, (dtype, shape) in self.arrays.items()
        }
        const = [name for name in specs if name.startswith(("field", "table")) and self.random.random() < 0.5]
        parameters = ", ".join(name + ": hal.Const" * (name in const) for name in specs)
        big = self.pick(-1, 9, 40, 2**31, -(2**40), 2**63 - 1, -(2**63), 2**62)
        scalars = {"p": self.pick(0, 1, 2, 3), "q": self.pick(1, 2, 3, 4), "big": big, "scale": self.pick(0.1, -2.5)}
        launch = {"ndrange": self.ndrange, "group": self.group if self.grouped else None, **scalars}
        kernel = ['@hal.kernel(math="exact")', f"def kernel({parameters}, {', '.join(scalars)}):", *self.lines]
        arrays = "".join(f"    {name!r}: {spec},\n" for name, spec in specs.items())
        parts = [PRELUDE.rstrip(), *self.helpers, "\n".join(kernel), f"ARRAYS = {{\n{arrays}}}\nLAUNCH = {launch}\n"]
        return "\n\n\n".join(parts)


def source(seed):
    """A module with `kernel`, the dtype, shape and seed of each of its `ARRAYS`, and the other keywords of `LAUNCH`."""
    return Writer(seed).module()
