"""The largest of what one tile holds at one program point, as memory reports list it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tilewright.program.program import Role

LISTED = 12
_KINDS = {
    Role.CONSTANT: "weights",
    Role.PORT: "input or output",
    Role.TEMPORARY: "temporary",
    Role.STATE: "state",
}


def largest_tensors(buffers: Iterable[tuple[str, str, Role, int]]) -> list[dict[str, Any]]:
    """From each buffer's name, source line, role and bytes. Those alike but for size count as one."""
    sizes = Counter[tuple[str, str, Role]]()
    for name, source, role, size in buffers:
        sizes[name, source, role] += size
    return [
        {"name": name, "source": source, "kind": _KINDS[role], "bytes": size}
        for (name, source, role), size in sizes.most_common(LISTED)
        if size
    ]
