"""Generating text: prefill, decode and sampling, as entry points of one program.

tracing.py     one step of a `transformers` model, with its cache as plain tensors
entries.py     the entry points around that step, and the state that they share
sampling.py    temperature, top-k and top-p on the chip
settings.py    what a checkpoint asks of generation, and which of that is followed
generator.py   the host's part: it feeds the prompts, reads a token a step, and decides when to stop
"""

from tilewright.generation.compiling import compile_generator
from tilewright.generation.generator import Generation, Generator

__all__ = ["Generation", "Generator", "compile_generator"]
