"""The maths of the circuits, in plain torch, with no PennyLane import."""
