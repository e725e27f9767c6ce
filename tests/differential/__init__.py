"""Seeded random programs in PyTorch, JAX and ONNX, compiled and compared with their own framework.

- `recipes` draws a `programs.Program`: a short list of `operations`, and several sets of inputs.
- `frameworks` spells it in PyTorch, JAX or ONNX, and runs it there.
- `intervals` bounds how far rounding may move each element of its result.
- `judge` compiles it, runs it on the simulated chip, and compares.

`make fuzz` runs 5,000 programs. `make fuzz SEEDS=123` runs the one with that seed, and prints it.
"""
