"""Finds which variables may still be read where a function's paths join. The others need no common type there."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence

Names = frozenset[str]


class Liveness:
    """`after` has the live names after each `if` and loop, and `inside` those at the start of a loop's iteration."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.AST, Names] = {}
        self.inside: dict[ast.AST, Names] = {}
        while True:
            earlier = dict(self.inside)
            self._block(body, Names(), (Names(), Names()))
            if self.inside == earlier:
                return

    def _block(self, body: Sequence[ast.stmt], live: Names, jumps: tuple[Names, Names]) -> Names:
        """What is live before `body`. `jumps` has what is live after a `break`, and after a `continue`."""
        for node in reversed(body):
            if isinstance(node, ast.If):
                chain = elif_chain(node)
                self.after.update(dict.fromkeys(chain, live))
                live = self._block(chain[-1].orelse, live, jumps)
                for link in reversed(chain):
                    live = _before(link.test, live | self._block(link.body, self.after[link], jumps))
            elif isinstance(node, ast.For | ast.While):
                live = self._loop(node, live)
            elif isinstance(node, ast.Break | ast.Continue):
                live = jumps[isinstance(node, ast.Continue)]
            else:
                live = _before(node, Names() if isinstance(node, ast.Return) else live)
        return live

    def _loop(self, node: ast.For | ast.While, after: Names) -> Names:
        self.after[node] = after
        again = self.inside.get(node, Names()) | (after if isinstance(node, ast.For) else Names())
        body = self._block(node.body, again, (after, again))
        if isinstance(node, ast.For):
            self.inside[node] = _before(node.target, body)
            return _before(node.iter, self.inside[node] | after)
        endless = isinstance(node.test, ast.Constant) and node.test.value
        self.inside[node] = _before(node.test, body if endless else body | after)
        return self.inside[node]


@functools.lru_cache(maxsize=1024)
def liveness(tree: ast.FunctionDef | ast.Lambda) -> Liveness:
    return Liveness(tree.body if isinstance(tree, ast.FunctionDef) else ())


def elif_chain(node: ast.If) -> list[ast.If]:
    """An `if` and its `elif`s, which Python nests too deeply to recurse on."""
    chain = [node]
    while len(rest := chain[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        chain.append(rest[0])
    return chain


def _before(node: ast.AST, after: Names) -> Names:
    """What is live before an expression or a simple statement."""
    live = set(after)
    for name, read in _accesses_from_last(node):
        (live.add if read else live.discard)(name)
    return Names(live)


def _accesses_from_last(root: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each read of a name (True), and each assignment that cannot be skipped (False)."""
    pending = [(root, True)]
    while pending:
        node, certain = pending.pop()
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name) and (certain or isinstance(node.ctx, ast.Load)):
            yield node.id, isinstance(node.ctx, ast.Load)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            children = [ast.Name(node.target.id, ast.Load()), node.value]
        elif isinstance(node, ast.AnnAssign):
            children = [node.value, node.target] if node.value else []
        elif isinstance(node, ast.Assign | ast.NamedExpr):
            children = [node.value, *children[:-1]]
        skips = isinstance(node, ast.BoolOp | ast.IfExp | ast.Assert) or len(getattr(node, "ops", ())) > 1
        operands = [child for child in children if isinstance(child, ast.expr | ast.keyword)]
        pending += [(child, certain and not (skips and k)) for k, child in enumerate(operands)]
