"""What one work-item of a kernel must do, by CPython, NumPy and the manual. Nothing here comes from hal_core.

The undecorated function runs as it is written, with ids of our own and with written casts wrapping. The manual departs
from that only where paths join, so a copy runs too, in which each join converts its value to the promoted type:

| In the copy                                              | A device must                             |
|----------------------------------------------------------|-------------------------------------------|
| all goes as in the function                              | give CPython's values, or CPython's error |
| a Python int does not fit a join, and is then read       | raise OverflowError                       |
| it does not fit, and only a path not taken would read it | either raise OverflowError or carry on    |
| it does not fit, and no path would read it               | carry on                                  |
| arithmetic after a join differs in the promoted type     | give the copy's values, or its error      |
| a Python int passes 64 bits                              | nothing: the item is left out             |
"""

import ast
import traceback
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .joins import Joins, LeftOut, names

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
MOST_VALUES = 50_000
"""How many values an item may compute. Only a loop that shrinking has robbed of its end gets there."""


class Outcome(NamedTuple):
    """How an item ends: with its column of each output, or with an error at a line."""

    columns: dict | None
    error: type | None = None
    line: int = 0
    basis: str = "as in CPython"
    may_overflow: bool = False

    def matches(self, other):
        if self.error or other.error:
            return self.error is other.error
        return all(np.array_equal(self.columns[name], its, equal_nan=True) for name, its in other.columns.items())


class Misfit:
    """Stands for a Python int that did not fit a join."""


class JoinOverflow(OverflowError):
    pass


def _wrapping(dtype):
    return lambda value: dtype(value) if isinstance(value, float) else np.asarray(value).astype(dtype)[()]


def _clip(value, low, high):
    """np.clip in NumPy's dtype, on true values. NumPy's own raises for some bounds that lose, by version."""
    dtype = type(np.clip(*(type(each)(1) for each in (value, low, high))))
    return dtype(min(max(value, low), high))


class Table(np.ndarray):
    """Raises IndexError, as the manual asks, for a uint64 index from 2**63 too. NumPy raises OverflowError there."""

    def __getitem__(self, index):
        return super().__getitem__(min(int(index), len(self)))


NUMPY = SimpleNamespace(
    **{dtype.__name__: _wrapping(dtype) for dtype in INTEGERS},
    **{name: getattr(np, name) for name in ("float32", "float64", "minimum", "maximum", "sign")},
    clip=_clip,
)


class _Copy(ast.NodeTransformer):
    """Passes each value through `_seen`, and each that meets another path's through `_join`."""

    def __init__(self, joins):
        self.joins, self.ones, self.loops, self.elifs = joins, [], [], set()

    def join(self, node, one, optional=False):
        self.ones.append(one)
        return ast.Call(ast.Name("_join", ast.Load()), [node, *map(ast.Constant, (len(self.ones) - 1, optional))], [])

    def join_variables(self, node, ones, live, optional=False):
        changed = sorted(live & names(node, ast.Store) & set(ones or ()))
        values = [self.join(ast.Name(name, ast.Load()), ones[name], optional) for name in changed]
        assignments = [ast.Assign([ast.Name(name, ast.Store())], v) for name, v in zip(changed, values, strict=True)]
        return [ast.copy_location(assignment, node) for assignment in assignments]

    def unread(self, node):
        """An expression whose value is only passed on, so that it may be a misfit."""
        self.generic_visit(node)
        return self.join(node, self.joins.values[node]) if node in self.joins.values else node

    def visit(self, node):
        if not isinstance(node, ast.expr):
            return super().visit(node)
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return self.generic_visit(node)
        return ast.copy_location(ast.Call(ast.Name("_seen", ast.Load()), [self.unread(node)], []), node)

    def visit_FunctionDef(self, node):
        self.result = self.joins.values.get(node)
        return self.generic_visit(node)

    def visit_Return(self, node):
        node.value = node.value and self.join(self.visit(node.value), self.result)
        return node

    def visit_Assign(self, node):
        value, [target] = node.value, node.targets
        named = all(isinstance(part, ast.Name) for part in getattr(target, "elts", [target]))
        helper = isinstance(value, ast.Call) and getattr(value.func, "id", None) in self.joins.functions
        if named and (helper or isinstance(value, ast.IfExp | ast.BoolOp)):
            node.value = self.unread(value)
            return node
        return self.generic_visit(node)

    def visit_AugAssign(self, node):
        target = ast.parse(ast.unparse(node.target), mode="eval").body
        value = ast.copy_location(ast.BinOp(ast.increment_lineno(target, node.lineno - 1), node.op, node.value), node)
        return self.generic_visit(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_If(self, node):
        # A chain of `elif` may be read as one join or as nested ones, so only its outermost type must be met.
        self.elifs.update(node.orelse if len(node.orelse) == 1 else ())
        end = self.join_variables(node, self.joins.ends.get(node), self.joins.live_at_end[node], node in self.elifs)
        return [self.generic_visit(node), *end]

    def at_head(self, loop):
        return self.join_variables(loop, self.joins.heads.get(loop), self.joins.live_at_head[loop])

    def visit_For(self, node):
        self.loops.append(node)
        self.generic_visit(node).body += self.at_head(node)
        self.loops.pop()
        end = self.join_variables(node, self.joins.ends.get(node), self.joins.live_at_end[node])
        if isinstance(node, ast.While):
            return [*self.at_head(node), node, *end]
        # The range is computed before the loop's paths join.
        first = ast.copy_location(ast.Assign([ast.Name("_range", ast.Store())], node.iter), node)
        node.iter = ast.Name("_range", ast.Load())
        return [first, *self.at_head(node), node, *end]

    visit_While = visit_For

    def visit_Continue(self, node):
        return [*self.at_head(self.loops[-1]), node]


def _functions(text):
    """A module's functions, without decorators."""
    functions = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
    functions["kernel"].decorator_list = []
    return functions


def _define(functions, namespace):
    module = ast.fix_missing_locations(ast.Module(list(functions), []))
    exec(compile(module, "generated", "exec"), namespace)
    return namespace["kernel"]


class Oracle:
    """Runs the items of a kernel with one axis, each of which writes only its own column of the `out_` arrays."""

    def __init__(self, text, arguments):
        self.item, self.size = 0, len(arguments["on"])
        ids = SimpleNamespace(global_id=lambda: self.item, global_size=lambda: self.size)
        namespace = {"np": NUMPY, "hal": ids}
        self.undecorated = _define(_functions(text).values(), dict(namespace))
        functions = _functions(text)
        copier = _Copy(Joins(functions, namespace, arguments))
        self.ones = copier.ones
        self.copy = _define(map(copier.visit, functions.values()), namespace | {"_seen": self.seen, "_join": self.join})

    def seen(self, value):
        self.count += 1
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise LeftOut("a Python int passes 64 bits")
        if self.count > MOST_VALUES:
            raise LeftOut("a loop does not end")
        if value is Misfit:
            raise JoinOverflow
        if type(value) is tuple:
            for item in value:
                self.seen(item)
        return value

    def join(self, value, site, optional):
        return self.convert(value, self.ones[site], optional) if self.promoting else value

    def convert(self, value, one, optional):
        if isinstance(one, tuple):
            return tuple(self.convert(*pair, optional) for pair in zip(value, one, strict=True))
        if value is Misfit or type(value) is type(one):
            return value
        if type(value) is int and isinstance(one, np.integer) and not np.iinfo(one).min <= value <= np.iinfo(one).max:
            self.misfit = True
            return value if optional else Misfit
        return type(one)(value)

    def run(self, function, arguments, promoting=False):
        self.count, self.misfit, self.promoting = 0, False, promoting
        outputs = {name: array.copy() for name, array in arguments.items() if name.startswith("out_")}
        try:
            with np.errstate(all="ignore", divide="raise"):
                function(**arguments | outputs)
        except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
            *_, line = (
                n for frame, n in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "generated"
            )
            if isinstance(error, JoinOverflow):
                return Outcome(None, OverflowError, line, "as a Python int does not fit a join")
            # NumPy only warns of an integer division by zero, which the manual makes an error.
            return Outcome(None, ZeroDivisionError if isinstance(error, FloatingPointError) else type(error), line)
        except TypeError:  # Unjoined, a Python int can reach `np.clip` with a uint64, and come out as a float.
            if promoting:
                raise
            return Outcome(None, TypeError)
        return Outcome({name: array[:, self.item] for name, array in outputs.items()})

    def outcome(self, item, arguments):
        """What a device must do for one item. Raises LeftOut if the manual does not say."""
        self.item = item
        arguments = {name: x.view(Table) if name.startswith("table_") else x for name, x in arguments.items()}
        joined = self.run(self.copy, arguments, promoting=True)
        if joined.basis != "as in CPython":
            return joined
        may_overflow = self.misfit and joined.error is not OverflowError
        self.run(self.copy, arguments)  # Leaves the item out before the function itself can make a huge int.
        plain = self.run(self.undecorated, arguments)
        outcome = plain if plain.matches(joined) else joined._replace(basis="after a join promotes, unlike CPython")
        return outcome._replace(may_overflow=may_overflow)
