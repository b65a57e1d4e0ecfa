"""scikit-learn estimators: many circuits under a linear head.

`base.QNNEstimator` takes the data through these steps:

1. `table` reads X, in whatever form it has, into numbers and text.
2. `encoding` turns each column into the inputs of some qubits, as the statistics of `columns` suggest.
3. `selection` chooses among a few runs on held-out rows. Each run is `training` an `Ensemble`, where possible through
   the faster stand-in of `cosines`.
"""

from pl_negsym.estimators.classifier import QNNClassifier
from pl_negsym.estimators.regressor import QNNRegressor

__all__ = ["QNNClassifier", "QNNRegressor"]
