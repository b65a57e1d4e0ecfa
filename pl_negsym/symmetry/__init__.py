"""Which flips of its input bits a model cannot see.

`audit`, in `models`, first tries for a proof:

1. `tracer` runs the circuit's function on `symbols`, which stand in for the bits and the weights.
2. `rotations` and `outputs` rewrite the gates as Pauli rotations, and the measurements as Pauli words.
3. `proof` solves for the group of `flips` that each output cannot see.

Where a step raises `Unprovable`, `sampling` runs the model on sample inputs instead. `report` presents either result.
"""

from pl_negsym.symmetry.models import audit
from pl_negsym.symmetry.report import Report
from pl_negsym.symmetry.sampling import Counterexample

__all__ = ["Counterexample", "Report", "audit"]
