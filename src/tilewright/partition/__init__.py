"""Cuts a model over several chips, above the planner. Each chip gets an ordinary Module.

    layers.py      writes out loops of layers, so that a cut may fall anywhere
    wide.py        divides a weight that is too large for one stage
    order.py       puts each entry point's operations in the order along which it is cut
    line.py        joins those orders into one line, and finds the gaps at which it can be cut
    balance.py     chooses where the stages of a pipeline begin
    stages.py      makes a Module for each stage, with the link phases between them
    demands.py     finds the part of each tensor that a chip needs when a stage is split by tensors
    shards.py      makes those chips' Modules, with their collectives
    choosing.py    chooses among pipelines, tensors and both

Those steps share some definitions:

    weights.py      which constants tie an operation to a chip, and their bytes
    capacity.py     how many such bytes a chip should hold
    estimates.py    rough cycles, by which cuts are compared
    parts.py        parts of tensors, and views between them
    collectives.py  values as vectors that cross links; all-gather, all-reduce and broadcast
    partition.py    the result: a Module for each chip, and their wiring

A stage that is split by tensors has several chips, which are called its *ranks*.
"""
