"""scikit-learn estimators: many circuits under a linear head.

X --table--> numbers and text --encoding--> qubits' values --training--> Ensemble --> predictions
"""

from pl_negsym.estimators.classifier import QNNClassifier
from pl_negsym.estimators.regressor import QNNRegressor

__all__ = ["QNNClassifier", "QNNRegressor"]
