"""Real devices: compiling for them, sending them jobs, and predicting what they will measure.

    Circuit --compile--> few qubits --executable--> the device's own gates --+-- jobs --> shots --shifts--> estimates
                                                                             '-- prediction --> a noisy Circuit

`simplify` drops gates before compiling, `readouts` finds the bases to measure in, and `usage` counts what is sent.
Qiskit is imported only when a circuit is compiled for it. Nothing here knows PennyLane.
"""

from pl_negsym.hardware.jobs import JobError, Pub
from pl_negsym.hardware.usage import Usage

__all__ = ["JobError", "Pub", "Usage"]
