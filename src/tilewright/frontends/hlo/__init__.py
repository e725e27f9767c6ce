"""XLA's HLO to a Graph. Protobuf files need nothing else; text and StableHLO are parsed by jaxlib."""

from tilewright.frontends.hlo.entry import translate
from tilewright.frontends.hlo.files import import_file

__all__ = ["import_file", "translate"]
