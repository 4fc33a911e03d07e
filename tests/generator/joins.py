"""Finds where the paths of a kernel join, the type that the manual gives each value there, and which are live.

CPython sees only the path that it takes, so this follows all of them, with a 1 of the right type in place of each
number. NumPy gives every result type. Nothing here comes from hal_core.
"""

import ast
import itertools
import operator

import numpy as np

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
}


class LeftOut(Exception):
    """The manual does not say what must happen. The argument is the reason."""


def _one(value):
    if isinstance(value, tuple):
        return tuple(map(_one, value))
    return type(value)(1) if isinstance(value, int | float | np.generic) else value


def promoted(*values):
    """A 1 of the type that these values promote to, in which Python's numbers adapt to NumPy's."""
    if len({type(value) for value in values}) == 1 and not isinstance(values[0], tuple):
        return values[0]
    if isinstance(values[0], tuple):
        return tuple(promoted(*items) for items in zip(*values, strict=True))
    return np.result_type(*values).type(1) if any(isinstance(v, np.generic) for v in values) else _one(sum(values))


def _merged(*paths):
    """The variables where paths meet. A path that has jumped away is None."""
    paths = [path for path in paths if path is not None]
    if not paths:
        return None
    everywhere = [name for name in paths[0] if all(name in path for path in paths)]
    return {name: promoted(*(path[name] for path in paths)) for name in everywhere}


def _types(variables):
    return {name: type(value) for name, value in variables.items()}


def names(node, context=ast.Load):
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


class Joins:
    """The joins of `kernel` and of the functions that it calls, each of which must have one caller."""

    def __init__(self, functions, namespace, arguments):
        self.functions, self.namespace = functions, namespace
        self.values = {}
        """For each expression that selects a value, and each function that returns one: a 1 of its type."""
        self.heads, self.ends = {}, {}
        """A 1 for each variable, at the head of each loop and at the end of each loop and `if`."""
        self.live_at_head, self.live_at_end = {}, {}
        self._callers, self._returns, self._loops = {}, [], []
        with np.errstate(all="ignore"):
            self.call(functions["kernel"], {name: _one(value) for name, value in arguments.items()})
        for function in functions.values():
            self.live(function.body, set(), None)

    # Types

    def call(self, function, variables):
        self._returns.append([])
        end, returns = self.block(function.body, variables), self._returns.pop()
        if end is not None and returns:
            raise LeftOut("a function returns nothing on some path")
        self.values[function] = promoted(*returns) if returns else None
        return self.values[function]

    def test(self, node, variables):
        """Only the truth of a condition is used, so its `and` and `or` join nothing."""
        if isinstance(node, ast.BoolOp):
            for value in node.values:
                self.test(value, variables)
        elif not names(node):
            raise LeftOut("a constant condition")
        else:
            self.value(node, variables)

    def value(self, node, variables):
        def each(*nodes):
            return [self.value(part, variables) for part in nodes]

        match node:
            case ast.Constant(value):
                return _one(value)
            case ast.Name(name):
                return variables[name] if name in variables else eval(name, self.namespace)
            case ast.Attribute(value, name):
                return _one(getattr(*each(value), name))
            case ast.Tuple(items):
                return tuple(each(*items))
            case ast.Subscript(ast.Tuple(options), index) if names(index):
                each(index)
                self.values[node] = promoted(*each(*options))
            case ast.Subscript(value, index):
                whole, _ = each(value, index)
                return whole[ast.literal_eval(index)] if isinstance(whole, tuple) else whole.dtype.type(1)
            case ast.UnaryOp(ast.Not(), operand):
                self.test(operand, variables)
                return True
            case ast.UnaryOp(op, operand):
                return _one(OPERATORS[type(op)](*each(operand)))
            case ast.BinOp(left, op, right):
                return _one(OPERATORS[type(op)](*each(left, right)))
            case ast.Compare(left, _, others):
                return promoted(*(_one(a == b) for a, b in itertools.pairwise(each(left, *others))))
            case ast.Call(ast.Name(name), arguments) if name in self.functions:
                if self._callers.setdefault(name, node) is not node:
                    raise LeftOut("a function with two callers")
                parameters = [parameter.arg for parameter in self.functions[name].args.args]
                return self.call(self.functions[name], dict(zip(parameters, each(*arguments), strict=True)))
            case ast.Call(function, arguments) if ast.unparse(function) not in ("min", "max"):
                return _one(self.value(function, variables)(*each(*arguments)))
            case ast.Call(_, options) | ast.BoolOp(_, options):
                self.values[node] = promoted(*each(*options))
            case ast.IfExp(test, body, orelse):
                self.test(test, variables)
                self.values[node] = promoted(*each(body, orelse))
            case _:
                raise LeftOut(f"{type(node).__name__} is beyond the judge")
        return self.values[node]

    def assign(self, target, value, variables):
        if isinstance(target, ast.Name):
            variables[target.id] = value
        elif isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item, variables)
        else:
            self.value(target, variables)

    def block(self, statements, variables):
        """The variables after some statements, or None if no path gets there."""
        variables = dict(variables)
        for node in statements:
            match node:
                case ast.Assign([target], value):
                    self.assign(target, self.value(value, variables), variables)
                case ast.AugAssign(target, op, value):
                    self.assign(target, self.value(ast.BinOp(target, op, value), variables), variables)
                case ast.Assert(test):
                    self.test(test, variables)
                case ast.If(test, body, orelse):
                    self.test(test, variables)
                    self.ends[node] = _merged(self.block(body, variables), self.block(orelse, variables))
                    if self.ends[node] is None:
                        return None
                    variables = dict(self.ends[node])
                case ast.For(orelse=[]) | ast.While(orelse=[]):
                    variables = dict(self.loop(node, variables))
                case ast.Break() | ast.Continue():
                    self._loops[-1][type(node)].append(variables)
                    return None
                case ast.Return(value):
                    self._returns[-1] += [self.value(value, variables)] if value else []
                    return None
                case _:
                    raise LeftOut(f"{type(node).__name__} is beyond the judge")
        return variables

    def loop(self, node, start):
        head, before = start, None
        while before is None or _types(head) != _types(before):
            self._loops.append({ast.Break: [], ast.Continue: []})
            if isinstance(node, ast.For):
                self.value(node.iter, head)
                end = self.block(node.body, head | {node.target.id: 1})
            else:
                self.test(node.test, head)
                end = self.block(node.body, head)
            jumps = self._loops.pop()
            head, before = _merged(head, end, *jumps[ast.Continue]), head
        self.heads[node], self.ends[node] = head, _merged(head, *jumps[ast.Break])
        if _types(head) != _types(self.ends[node]):
            raise LeftOut("a break widens a variable, and the manual does not say whether it does so inside the loop")
        for name, value in head.items():
            if type(start[name]) in (int, float) and isinstance(value, np.generic) and value.itemsize < 4:
                raise LeftOut("a Python number would end a loop under 32 bits wide")
        return self.ends[node]

    # Liveness

    def live(self, statements, after, loop):
        """The variables that some path from the start of these statements reads before it assigns them."""
        for node in reversed(statements):
            match node:
                case ast.If(test, body, orelse):
                    self.live_at_end[node] = after
                    after = names(test) | self.live(body, after, loop) | self.live(orelse, after, loop)
                case ast.For() | ast.While():
                    counted = isinstance(node, ast.For)
                    self.live_at_end[node] = after
                    self.live_at_head[node] = after if counted else after | names(node.test)
                    for _ in range(2):  # The second pass tells the inner joins what the next iteration reads.
                        inside = self.live(node.body, self.live_at_head[node], node)
                        self.live_at_head[node] = self.live_at_head[node] | inside - {counted and node.target.id}
                    after = self.live_at_head[node] | (names(node.iter) if counted else set())
                case ast.Break():
                    after = self.live_at_end[loop]
                case ast.Continue():
                    after = self.live_at_head[loop]
                case ast.Return():
                    after = names(node)
                case ast.AugAssign():
                    after = after | names(node) | names(node, ast.Store)
                case _:
                    after = after - names(node, ast.Store) | names(node)
        return after
