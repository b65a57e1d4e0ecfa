"""The PennyLane side: circuit templates, the `negsym.qubit` device, noise and export."""
