"""Passes from Graph to Graph, written once for every front end."""

from tilewright.graph.passes.attention import drop_attention_biases
from tilewright.graph.passes.discarded_casts import guard_discarded_casts
from tilewright.graph.passes.merge_products import merge_products
from tilewright.graph.passes.narrowing import widen_for_constants
from tilewright.graph.passes.norms import complete_norms
from tilewright.graph.passes.precision import PRECISIONS, set_precision
from tilewright.graph.passes.recognise import recognise
from tilewright.graph.passes.reroll import reroll
from tilewright.graph.passes.rewrite import Pass
from tilewright.graph.passes.rotations import sign_rotary_tables
from tilewright.graph.passes.scales import fold_into_weights, scale_attention
from tilewright.graph.passes.simplify import simplify
from tilewright.graph.passes.softmax import split_softmax
from tilewright.graph.passes.stacks import find_stacks, fold_stacks
from tilewright.graph.passes.windows import join_windows

SIMPLIFICATIONS: list[Pass] = [
    find_stacks,
    simplify,
    recognise,
    simplify,
    complete_norms,
    fold_stacks,
    scale_attention,
    fold_into_weights,
    simplify,
    merge_products,
    simplify,
    drop_attention_biases,
    sign_rotary_tables,
    join_windows,
    simplify,
    guard_discarded_casts,
    widen_for_constants,
    reroll,
    simplify,
]
"""What runs, in order, before the precision is set."""

__all__ = [
    "PRECISIONS",
    "SIMPLIFICATIONS",
    "merge_products",
    "reroll",
    "set_precision",
    "simplify",
    "split_softmax",
]
