"""The keys by which a plan file names operations, and what becomes of a key that names none."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from tilewright.graph import Block, Node, experts
from tilewright.kernels.functions import FUNCTIONS, REDUCTIONS
from tilewright.planner.choices import Choices, Key

MADE_BY_PASSES = {
    *FUNCTIONS,
    *(f"reduce_{function}" for function in REDUCTIONS),
    *("cast", "concat", "layer_norm", "rms_norm", "softmax", "softmax_terms"),
    *("elementwise", "bias_gelu", "add_norm"),
}
"""The kinds that an operation may have in a plan, whatever kind the model gave it."""


def name_operations(*blocks: Block) -> dict[Node, Key]:
    """The key of each node of some entry points."""
    seen, keys = Counter[Key](), {}
    for node in (node for block in blocks for node in block.walk()):
        key = Key(node.op.kind, node.origin.name)
        seen[key] += 1
        keys[node] = key._replace(name=f"{key.name}#{seen[key]}") if seen[key] > 1 else key
    return keys


def name_fusions(keys: Mapping[Node, Key], kinds: Mapping[Node, str]) -> dict[Node, Key]:
    """The key of each fusion, which is given by its last node and its kind. It has that node's name.

    Nodes of different kinds may share a name. Then all their fusions but the last add the node's kind to it.
    """
    named: dict[Node, Key] = {}
    taken = set[Key]()
    for node in reversed([x for x in keys if x in kinds]):
        key = Key(kinds[node], keys[node].name)
        named[node] = key._replace(name=f"{key.name}:{keys[node].kind}") if key in taken else key
        taken.add(key)
    return named


def for_model(choices: Choices, *blocks: Block) -> Choices:
    """The choices, with a record of the operations that the model had before any pass ran."""
    if not choices.by_key:
        return choices
    written = frozenset(Key(node.op.kind, node.origin.name) for block in blocks for node in block.walk())
    return replace(choices, model=written)


def applicable(choices: Choices, known: Iterable[Key]) -> tuple[Choices, list[str]]:
    """The choices whose operations are `known`, and a note on each that is skipped.

    A plan may come from a release whose passes left an operation that today's fuse away. Its choice is
    skipped. Any other key that names no operation is a slip, and raises InputError.
    """
    keys = set(known)
    notes = []
    for key in choices.by_key:
        if key in keys or key.kind == experts.KIND:  # a mixture's form has been chosen already
            continue
        if not _once_existed(key, keys | choices.model):
            close = difflib.get_close_matches(str(key), sorted(map(str, keys)), 3, 0.4)
            hint = f"Did you mean {' or '.join(close)}?" if close else "--save-plan lists them."
            raise choices.refusal(key, f"the model has no such operation. {hint}")
        notes.append(f"The plan's choice for {key} is skipped: that operation no longer runs by itself.")
    return replace(choices, by_key={key: x for key, x in choices.by_key.items() if key in keys}), notes


def _once_existed(key: Key, operations: Iterable[Key]) -> bool:
    """Whether passes could have made an operation with this key. A star stands for a layer's number."""
    name = re.sub(r"#\d+$", "", key.name)
    pattern = re.compile(r"(\d+|\*)".join(map(re.escape, name.split("*"))))
    kinds = {other.kind for other in operations if pattern.fullmatch(other.name)}
    return key.kind in kinds or (bool(kinds) and key.kind in MADE_BY_PASSES)
