"""XLA's HLO as data: its protobuf messages, its shapes and literals, and the files that hold them.

The HLO front end reads these messages. `export` writes them from a compiled model.
"""
