"""Circuits as plain data, with no PennyLane import.

A `Circuit` is a structure: which gates act on which wires. Its numbers come apart, as `Parameters`, so that all
that depends on the structure alone can be worked out once.
"""

from pl_negsym.circuit.structure import Circuit, Gate, Parameters

__all__ = ["Circuit", "Gate", "Parameters"]
