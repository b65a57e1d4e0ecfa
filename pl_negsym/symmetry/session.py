"""What a trace notes while a user's function runs on symbols, and how it gives up on a proof.

A user's code may catch any exception. So a refusal is also written down, and raised again when the trace ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import NoReturn

from pl_negsym.symmetry.branches import is_user_code
from pl_negsym.symmetry.integers import IntegerArithmetic

_QUOTED_CHARACTERS = 100  # of an error's message, in a report
_TYPE_TEST_HELPERS = ("__instancecheck__", "is_tensor")  # library functions that test a type for their caller


class Unprovable(Exception):
    """The circuit is outside what the proof covers. The message completes "not proved, because"."""


@dataclass
class Session:
    """What one trace has come across.

    Attributes:
        refusals: Reasons for which it is no proof.
        arithmetic: What it has computed in the input's own type.
        basis_bits: The symbols that it has handed to `qp.BasisState`; see `basis_states`.
    """

    refusals: list[str] = field(default_factory=list)
    arithmetic: IntegerArithmetic = field(default_factory=IntegerArithmetic)
    basis_bits: list[object] = field(default_factory=list)


_session: ContextVar[Session | None] = ContextVar("session", default=None)


def current_session() -> Session:
    """The session that this thread has opened or, outside a trace, one that nobody will read."""
    return _session.get() or Session()


def refuse(reason: str) -> NoReturn:
    """Give up on the proof, even if the user's code catches the exception."""
    current_session().refusals.append(reason)
    raise Unprovable(reason)


def note_type_test(frame: FrameType) -> None:
    """Note that a symbol has failed an `isinstance` or a `hasattr` in `frame`.

    If the user's code asked, there is no proof: real input may pass the test, and take another branch.
    """
    while frame.f_back and frame.f_code.co_name in _TYPE_TEST_HELPERS:
        frame = frame.f_back
    if is_user_code(frame):
        reason = "it tests the type of a traced value, or uses an attribute that the tracer lacks"
        current_session().refusals.append(reason)


@contextmanager
def open_session() -> Iterator[Session]:
    """Give a block a session of its own, and raise `Unprovable` if the block fails or has been refused anything."""
    session = Session()
    token = _session.set(session)
    try:
        yield session
    except Unprovable:
        raise
    except Exception as error:
        message = str(error)[:_QUOTED_CHARACTERS]
        session.refusals.append(f"the tracer could not follow it ({type(error).__name__}: {message})")
    finally:
        _session.reset(token)
    if session.refusals:
        raise Unprovable(session.refusals[0])
