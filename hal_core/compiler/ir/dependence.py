"""Which variables depend on which: the basis of uniformity, and of knowing what a kernel writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from hal_core.compiler.ir.statements import Atomic, Block, Collective, If, Load, Loop, Reduce, Shuffle, Stmt, walk
from hal_core.compiler.ir.values import Value, Var, free_of


def _flows(stmt: Stmt) -> Iterator[tuple[Var, tuple[Value, ...]]]:
    """Each variable that a statement defines, with the values that decide it."""
    if isinstance(stmt, If):
        for k, result in enumerate(stmt.results):
            yield result, (*stmt.operands, *(block.yields[k] for block in stmt.blocks))
    elif isinstance(stmt, Loop):
        block = stmt.block
        yield block.params[0], stmt.operands[:1]
        for k, result in enumerate(stmt.results):
            yield block.params[k + 1], (stmt.operands[k + 2], block.yields[k + 1])
            yield result, (block.params[k + 1], *stmt.control)
    elif not isinstance(stmt, Reduce) and not (isinstance(stmt, Collective) and stmt.operation != "scan"):
        for result in stmt.results:
            yield result, stmt.operands


def dependents(body: Block, seeds: Iterable[Var]) -> set[Var]:
    """The seeds, and every variable that may differ between two items that reach it together if the seeds do."""
    users: defaultdict[Var, list[Var]] = defaultdict(list)
    for stmt in walk(body.body):
        for var, inputs in _flows(stmt):
            for source in free_of(inputs):
                users[source].append(var)
    found = set(seeds)
    pending = list(found)
    while pending:
        fresh = set(users[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


def varying(body: Block, ids: Iterable[Var]) -> set[Var]:
    """The variables that may differ between items whose `ids` differ.

    A load from one address gives all of them the same value, since a kernel in which it did not would have a race.
    """
    seeds = set(ids)
    for stmt in walk(body.body):
        if isinstance(stmt, Atomic | Shuffle) or (isinstance(stmt, Load) and stmt.pointer.type.space == "private"):
            seeds.update(stmt.results)
    return dependents(body, seeds)


def pointer_origins(body: Block) -> Callable[[Value], set[Var]]:
    """A function from a pointer to the arguments and allocations that it may be."""
    sources = {var: inputs for stmt in walk(body.body) for var, inputs in _flows(stmt) if var.type.kind == "p"}

    def origins(pointer: Value) -> set[Var]:
        seen: set[Var] = set()
        pending = [pointer]
        while pending:
            fresh = {var for var in pending.pop().free if var.type is pointer.type} - seen
            seen |= fresh
            pending += [value for var in fresh for value in sources.get(var, ())]
        return seen - sources.keys()

    return origins
