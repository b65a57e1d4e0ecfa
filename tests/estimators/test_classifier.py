"""`QNNClassifier`."""

import enum
import itertools

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_iris, make_circles
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer
from sklearn.utils.estimator_checks import check_estimator

from pl_negsym import QNNClassifier, QNNRegressor, audit, load, save
from pl_negsym.data import load_mnist
from pl_negsym.engines.limits import MEMORY_VARIABLE, SizeError

BITS = np.array(list(itertools.product([0, 1], repeat=4)))
LABELS = BITS[:, 0] + BITS[:, 1]
NUMBERS = np.random.default_rng(0).integers(-3, 9, size=(16, 4))
Suit = enum.Enum("Suit", "HEARTS CLUBS SPADES")


def quick(**settings):
    return QNNClassifier(**{"n_circuits": 16, "epochs": 30, "random_state": 0, **settings})


@pytest.mark.parametrize("kind", [QNNClassifier, QNNRegressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


def test_defaults_learn_a_ring_with_useful_probabilities():
    x, y = make_circles(600, noise=0.08, factor=0.5, random_state=1)
    classifier = QNNClassifier(random_state=0).fit(1000 * x[:200] + 5, y[:200])
    assert classifier.score(1000 * x[200:] + 5, y[200:]) > 0.97
    assert log_loss(y[200:], classifier.predict_proba(1000 * x[200:] + 5)) < 0.12


def test_no_blind_spot_by_default():
    classifier = QNNClassifier(random_state=0).fit(BITS, BITS.sum(1) > 2)
    assert classifier.score(BITS, BITS.sum(1) > 2) == 1
    for model in (classifier.module_.circuits, classifier.predict_proba):
        assert not len(audit(model).even_flips)


def test_symmetric_predictions_are_invariant_on_bits_and_grey_values():
    train, test = load_mnist((3, 6))
    classifier = quick(symmetric=True, epochs=2).fit(*train)
    assert classifier.score(*test) == classifier.score(*test.negated()) > 0.98
    for x in (test.x[:50].numpy(), np.random.default_rng(0).random((50, 784))):
        np.testing.assert_allclose(classifier.predict_proba(x), classifier.predict_proba(1 - x), atol=1e-12)
    report = audit(classifier.module_.circuits)
    assert (report.negation, report.proved) == ("even", True)


@pytest.mark.parametrize("x", [0.2 + 0.3 * BITS, (NUMBERS + 3) / 20])
def test_symmetric_input_is_not_rescaled(x):
    np.testing.assert_array_equal(quick(symmetric=True).fit(x, LABELS).encode(x), x)


CONTAINERS = [
    np.ndarray.tolist,
    np.asfortranarray,
    lambda x: x.astype(np.float32),
    lambda x: x.astype(object),
    lambda x: torch.tensor(x * 1.0, requires_grad=True),
    pd.DataFrame,
    lambda x: pd.DataFrame(x).astype("Int64"),
    sparse.csc_matrix,
    sparse.coo_array,
]


@pytest.mark.parametrize(
    ("x", "forms"),
    [
        (NUMBERS, CONTAINERS),
        (BITS, [*CONTAINERS, lambda x: x > 0, lambda x: 2 * x - 1, lambda x: (255 * x).astype(np.uint8)]),
    ],
)
def test_every_form_of_the_data_gives_the_same_result(x, forms):
    expected = quick(epochs=3).fit(x, LABELS).predict_proba(x)
    for form in forms:
        np.testing.assert_array_equal(quick(epochs=3).fit(form(x), LABELS).predict_proba(form(x)), expected)


def test_large_inputs_go_in_pieces(monkeypatch):
    whole = quick().fit(NUMBERS, LABELS).predict_proba(NUMBERS)
    monkeypatch.setattr("pl_negsym.estimators.table._PIECE_VALUES", 12)
    np.testing.assert_allclose(quick().fit(NUMBERS, LABELS).predict_proba(NUMBERS), whole, atol=1e-5)


@pytest.mark.parametrize(
    "names",
    [
        np.array([7, -1, 3]),
        np.array([2.0, 1.0, 0.0]),
        np.array(["b", "a", "ü"]),
        np.array([True, False, True]),
        np.array([b"x", b"y", b"z"]),
        np.array(["2020-01-01", "2021-01-01", "2019-05-05"], "datetime64[ns]"),
        np.array([3, 1, 2], object),
        np.array(["one", 2, 3.5], object),
    ],
    ids=lambda names: str(names.dtype),
)
def test_labels_of_any_type_survive_fitting_and_saving(names, tmp_path):
    y = names[LABELS]
    save(quick(lr=0.3).fit(BITS, y), tmp_path / "model")
    classifier = load(tmp_path / "model")
    assert classifier.predict(BITS).dtype == y.dtype
    assert classifier.predict(BITS).tolist() == y.tolist()
    assert classifier.score(BITS, y) == 1


def test_labels_that_are_code_fit_but_do_not_save(tmp_path):
    y = [list(Suit)[label] for label in LABELS]
    classifier = quick(lr=0.3).fit(BITS, y)
    assert classifier.predict(BITS).tolist() == y
    with pytest.raises(TypeError, match="labels of type Suit"):
        save(classifier, tmp_path / "model")


def test_saving_keeps_scaling_and_names_and_drops_the_backend(tmp_path):
    frame = pd.DataFrame(NUMBERS[:, :2], columns=["kind", "arguments"])
    settings = {"n_circuits": 2, "epochs": np.int64(1), "qubits_per_column": 2}
    classifier = quick(backend=qp.device("default.qubit"), random_state=np.random.RandomState(0), **settings)
    save(classifier.fit(frame, pd.Series(LABELS).astype(str).astype("category")), tmp_path / "model")
    assert b"default.qubit" not in (tmp_path / "model").read_bytes()
    for backend in (None, "lightning.qubit"):
        loaded = load(tmp_path / "model", backend=backend)
        assert loaded.get_params() == quick(backend=backend, random_state=None, **settings).get_params()
        assert loaded.module_.circuits.backend.name == (backend or "negsym.qubit")
        np.testing.assert_allclose(loaded.predict_proba(frame), classifier.predict_proba(frame), atol=1e-6)
    with pytest.raises(ValueError, match=r"(?s)yet now missing.*kind"):
        loaded.predict(frame[["arguments"]])


def test_another_backend_trains_to_the_same_model():
    ours, theirs = (
        quick(n_circuits=2, epochs=3, layers="XX-ZZ", backend=backend).fit(BITS, LABELS).predict_proba(BITS)
        for backend in (None, "default.qubit")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_pipeline_in_a_grid_search():
    x, y = load_iris(return_X_y=True)
    grid = {"binarizer": [Binarizer(threshold=100), "passthrough"], "qnnclassifier__lr": [0, 0.2]}
    search = GridSearchCV(make_pipeline(Binarizer(), quick(epochs=10)), grid, cv=2).fit(x, y)
    assert search.best_params_ == {"binarizer": "passthrough", "qnnclassifier__lr": 0.2}
    assert search.best_score_ > 0.85


def test_fit_leaves_torchs_random_state_and_ignores_its_grad_mode():
    before = torch.get_rng_state()
    expected = quick().fit(BITS, LABELS).predict_proba(BITS)
    assert torch.equal(before, torch.get_rng_state())
    with torch.inference_mode():
        np.testing.assert_array_equal(quick().fit(BITS, LABELS).predict_proba(BITS), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: quick().fit(np.where(BITS, np.inf, 0), LABELS), "Column 0 holds infinity"),
        (lambda: quick().fit(BITS, [None, *LABELS[1:]]), "y holds a missing"),
        (lambda: quick().fit(BITS, pd.array([None, *map(str, LABELS[1:])], "string")), "y holds a missing"),
        (lambda: quick().fit(BITS, [np.nan, *map(str, LABELS[1:])]), "y holds a missing"),
        (lambda: quick().fit(BITS, ["a"] * 16), "one class, a"),
        (lambda: quick().fit(BITS, LABELS / 3), "continuous"),
        (lambda: quick().fit(BITS, LABELS).predict(BITS[:, :3]), "has 3 features"),
        (lambda: quick().fit(BITS, LABELS).predict(255 * BITS), r"\[0, 1\], but column \d holds 255"),
        (lambda: quick(symmetric=True).fit(NUMBERS, LABELS), r"symmetric=True.*-3 to 8"),
        (lambda: quick(symmetric=True).fit(BITS, LABELS).predict(2 * BITS), "holds 2"),
        (lambda: quick().fit(BITS, LABELS, -np.ones(16)), "must not be negative"),
        (lambda: quick(class_weight={"0": 2}).fit(BITS, LABELS), r"class_weight names \['0'\]"),
        (lambda: quick(class_weight="even").fit(BITS, LABELS), "class_weight must be"),
        (lambda: quick(n_circuits=0).fit(BITS, LABELS), "n_circuits must be"),
        (lambda: quick(lr="fast").fit(BITS, LABELS), "lr must be"),
        (lambda: quick(symmetric="no").fit(BITS, LABELS), "symmetric must be"),
        (lambda: quick(layers="XX").fit(BITS, LABELS), "must include ZZ"),
        (lambda: quick(backend="default.qubit").fit(np.tile(NUMBERS, 3), LABELS), "qubits_per_column=8"),
    ],
)
def test_errors(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_failed_fit_leaves_no_half_of_the_old_model(monkeypatch):
    classifier = quick().fit(BITS, LABELS)
    monkeypatch.setenv(MEMORY_VARIABLE, "0.01")
    with pytest.raises(SizeError, match="20,000 rows on 1,000 qubits"):
        classifier.fit(sparse.eye_array(20_000, 1000), np.arange(20_000) % 2)
    with pytest.raises(NotFittedError):
        classifier.predict(BITS)
