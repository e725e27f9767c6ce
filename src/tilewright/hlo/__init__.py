"""XLA's HLO as data: its protobuf messages, its shapes and literals, and the files that hold them."""
