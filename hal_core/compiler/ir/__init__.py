"""The typed IR: pure values that form a graph, and statements in structured, single-assignment blocks.

Values have no position. Every operation on them is total, so a pass may evaluate one early, late or twice. Equal
operations are one object; `ops` makes them. Statements hold the effects and the control flow, which is `If` and one
kind of `Loop`: the front end has already turned `break`, `continue` and `return` into those.

A program's body has `Let`, `Load`, `Store`, `Atomic`, `Check`, `Print`, `Barrier`, `Collective`, `If` and `Loop`. The
other statements come from the passes. Each class says what it means, and `EFFECTS` what it may do.
"""

from hal_core.compiler.ir.sites import Piece as Piece
from hal_core.compiler.ir.sites import Site as Site
from hal_core.compiler.ir.statements import EFFECTS as EFFECTS
from hal_core.compiler.ir.statements import Access as Access
from hal_core.compiler.ir.statements import Assign as Assign
from hal_core.compiler.ir.statements import Atomic as Atomic
from hal_core.compiler.ir.statements import AtomicOperation as AtomicOperation
from hal_core.compiler.ir.statements import Barrier as Barrier
from hal_core.compiler.ir.statements import Block as Block
from hal_core.compiler.ir.statements import Check as Check
from hal_core.compiler.ir.statements import Collective as Collective
from hal_core.compiler.ir.statements import CollectiveOperation as CollectiveOperation
from hal_core.compiler.ir.statements import Effect as Effect
from hal_core.compiler.ir.statements import If as If
from hal_core.compiler.ir.statements import Let as Let
from hal_core.compiler.ir.statements import Load as Load
from hal_core.compiler.ir.statements import Loop as Loop
from hal_core.compiler.ir.statements import LoopMode as LoopMode
from hal_core.compiler.ir.statements import Poll as Poll
from hal_core.compiler.ir.statements import Print as Print
from hal_core.compiler.ir.statements import Reduce as Reduce
from hal_core.compiler.ir.statements import Region as Region
from hal_core.compiler.ir.statements import Shuffle as Shuffle
from hal_core.compiler.ir.statements import Stmt as Stmt
from hal_core.compiler.ir.statements import Store as Store
from hal_core.compiler.ir.statements import Verbatim as Verbatim
from hal_core.compiler.ir.statements import defined as defined
from hal_core.compiler.ir.statements import operations as operations
from hal_core.compiler.ir.statements import walk as walk
from hal_core.compiler.ir.values import BF16 as BF16
from hal_core.compiler.ir.values import BOOL as BOOL
from hal_core.compiler.ir.values import F16 as F16
from hal_core.compiler.ir.values import F32 as F32
from hal_core.compiler.ir.values import F64 as F64
from hal_core.compiler.ir.values import I8 as I8
from hal_core.compiler.ir.values import I16 as I16
from hal_core.compiler.ir.values import I32 as I32
from hal_core.compiler.ir.values import I64 as I64
from hal_core.compiler.ir.values import TYPES as TYPES
from hal_core.compiler.ir.values import U8 as U8
from hal_core.compiler.ir.values import U16 as U16
from hal_core.compiler.ir.values import U32 as U32
from hal_core.compiler.ir.values import U64 as U64
from hal_core.compiler.ir.values import Const as Const
from hal_core.compiler.ir.values import Id as Id
from hal_core.compiler.ir.values import IdKind as IdKind
from hal_core.compiler.ir.values import Op as Op
from hal_core.compiler.ir.values import Table as Table
from hal_core.compiler.ir.values import Type as Type
from hal_core.compiler.ir.values import Value as Value
from hal_core.compiler.ir.values import Var as Var
from hal_core.compiler.ir.values import free_of as free_of
from hal_core.compiler.ir.values import ordered as ordered
from hal_core.compiler.ir.values import pointer as pointer
