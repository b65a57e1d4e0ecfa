"""What a model cannot tell apart."""

from pl_negsym.symmetry.models import audit
from pl_negsym.symmetry.report import Report
from pl_negsym.symmetry.sampling import Counterexample

__all__ = ["Counterexample", "Report", "audit"]
