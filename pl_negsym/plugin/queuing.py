"""Using PennyLane from several threads.

PennyLane records new operations in a queue that all threads share. `AnnotatedQueue` takes a lock for that, but
`stop_recording` does not, and two threads that mix them can deadlock or take each other's gates.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import pennylane as qp


@contextmanager
def unrecorded() -> Iterator[None]:
    """Make operations that no circuit records. Other threads' circuits wait meanwhile."""
    with qp.queuing.AnnotatedQueue(), qp.QueuingManager.stop_recording():
        yield
