"""The intermediate representation."""

from rrfunc.ir import dimensions, edges, expressions, layouts, operations, tiles
from rrfunc.ir.dimensions import *
from rrfunc.ir.edges import *
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import *
from rrfunc.ir.graph import Hypergraph, KernelGraph, Program, Statement, statement, transform, walk
from rrfunc.ir.indexing import FORWARD, REVERSE, index_of
from rrfunc.ir.layouts import LDSLayout, TileLayout
from rrfunc.ir.operations import *
from rrfunc.ir.reindex import Reindexer, rewrite_expressions
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.simplify import simplify
from rrfunc.ir.tiles import *
from rrfunc.ir.traversal import map_expressions, postorder, rewrite
