"""Getting symbols through `qp.BasisState` without patching it.

Its constructor checks that the entries are in {0, 1}, and then makes integers of them. So, inside that constructor
alone, a symbol passes for 0, and turns into a *ticket*: an integer by which `redeem_ticket` finds the symbol again.
"""

import sys
from types import FrameType

import pennylane as qp

from pl_negsym.symmetry.branches import is_user_code
from pl_negsym.symmetry.session import current_session

_FIRST_TICKET = 2  # 0 and 1 stand for themselves


def in_basis_state() -> bool:
    """Whether the caller is working for the constructor of `qp.BasisState`, and not for a user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_user_code(frame):
        if frame.f_code is qp.BasisState.__init__.__code__:
            return True
        frame = frame.f_back
    return False


def issue_ticket(symbol: object) -> int:
    """The integer that will stand for `symbol` among the entries of a `qp.BasisState`."""
    symbols = current_session().basis_bits
    ticket = _FIRST_TICKET + len(symbols)
    symbols.append(symbol)
    return ticket


def redeem_ticket(entry: int) -> object:
    """What an entry of a `qp.BasisState` stands for: 0, 1 or a symbol."""
    if entry < _FIRST_TICKET:
        return entry
    return current_session().basis_bits[entry - _FIRST_TICKET]
