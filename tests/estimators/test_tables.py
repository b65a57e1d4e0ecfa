"""Tables as people have them."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, recall_score

from pl_negsym import Noise, QNNClassifier, QNNRegressor, load, save
from pl_negsym.estimators.cosines import Cosines, spins_of
from pl_negsym.nn.ensemble import Ensemble


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(18, 80, rows)),
            "income": rng.lognormal(10, 2, rows),
            "city": rng.choice(["Oslo", "Lima", "Pune", None], rows),
            "member": rng.random(rows) < 0.5,
            "answer": rng.choice(["no", "yes"], rows),
            "zone": pd.Categorical(rng.choice([10, 20, 30], rows)),
            "name": [f"person {row}" for row in range(rows)],
        }
    )
    score = np.log(frame.income) - 10 + 2 * frame.age.isna() + 2 * (frame.city == "Lima") - 2 * (frame.zone == 20)
    return frame, score + frame.member * (frame.answer == "yes")


@pytest.fixture(scope="module")
def fitted():
    frame, score = people(1200)
    return QNNClassifier(random_state=0).fit(frame, score > 0.5), *people(500, 1)


def test_each_column_is_encoded_for_what_it_is(fitted):
    model, frame, score = fitted
    encoding = model.encoding_
    assert (encoding.numbers, encoding.skewed, encoding.bits, encoding.gaps) == ([0, 1], [1], [3], [0])
    assert dict(encoding.categories) == {
        2: ["", "Lima", "Oslo", "Pune"],
        4: ["no", "yes"],
        5: ["10", "20", "30"],
        6: [],
    }
    assert model.encode(frame).shape == (500, 16 + 1 + 4 + 1 + 3 + 1)
    assert model.score(frame, score > 0.5) > 0.94


def test_one_number_among_bits_takes_only_its_own_qubits():
    x = np.column_stack([np.random.default_rng(0).integers(2, size=(80, 60)), np.arange(80)])
    assert QNNClassifier(epochs=1).fit(x, x[:, 0]).encode(x).shape == (80, 68)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame[frame.columns[::-1]],
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"city": "category", "zone": float, "member": int}),
        lambda frame: frame.assign(city=" " + frame.city.fillna("") + " ", age=frame.age.map(repr)),
        lambda frame: frame.assign(name="someone else"),
    ],
)
def test_other_forms_of_a_frame_give_the_same(fitted, change):
    model, frame, _ = fitted
    np.testing.assert_array_equal(model.predict_proba(change(frame)), model.predict_proba(frame))


def test_values_that_training_never_saw(fitted):
    model, frame, _ = fitted
    rows = frame.iloc[[0] * 4].assign(city="Rome", answer=["no", "maybe", "yes", "no"], income=[1, 1, 1, 1e30])
    encoded = model.encode(rows.assign(member=[0, None, 1, 7]))
    assert encoded[:, 16:22].tolist() == [
        [0, 0, 0, 0, 0, 0],
        [0.5, 0, 0, 0, 0, 0.5],
        [1, 0, 0, 0, 0, 1],
        [1, 0, 0, 0, 0, 0],
    ]
    assert model.predict(rows).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("age", "unknown", "Column 'age' holds numbers, but also 'unknown'"),
        ("income", np.inf, "'income' holds infinity"),
    ],
)
def test_errors_name_the_column(fitted, column, value, message):
    model, frame, score = fitted
    broken = frame.astype({column: object})
    broken.loc[3, column] = value
    for call in (model.predict, lambda rows: QNNRegressor().fit(rows, score)):
        with pytest.raises(ValueError, match=message):
            call(broken)


def test_the_encoding_is_saved(fitted, tmp_path):
    model, frame, _ = fitted
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(frame), model.predict_proba(frame))


def test_dates_are_numbers():
    days = pd.DataFrame(
        {"day": pd.date_range("2020-01-01", periods=200), "local": pd.date_range("2020", periods=200, tz="Asia/Tokyo")}
    )
    days["written"] = days.day.dt.strftime("%Y-%m-%d")
    days.loc[5, "day"] = pd.NaT
    model = QNNRegressor(random_state=0).fit(days, np.arange(200))
    assert model.encoding_.numbers == [0, 1, 2]
    assert model.score(days, np.arange(200)) > 0.99


@pytest.mark.parametrize("form", ["{},5", "${}", "{} %"])
def test_numbers_that_are_written_for_people_are_refused(form):
    with pytest.raises(ValueError, match="Column 'price' holds numbers, but also"):
        QNNRegressor().fit(pd.DataFrame({"price": [form.format(row) for row in range(30)]}), np.arange(30))


@pytest.mark.parametrize("unit", [1e-30, 1e200])
def test_the_unit_of_a_column_does_not_matter(unit):
    x = np.random.default_rng(0).normal(size=(300, 2))
    model = QNNClassifier(random_state=0).fit(unit * x[:200], x[:200, 0] > 0)
    assert model.score(unit * x[200:], x[200:, 0] > 0) > 0.9


def test_a_column_that_cannot_be_standardised_is_named():
    frame = pd.DataFrame({"depth": [1e300, -1e300, 1.0] + [0.0] * 97})
    with pytest.raises(ValueError, match="'depth' holds numbers whose squares overflow"):
        QNNClassifier().fit(frame, np.arange(100) % 2)


def test_long_codes_stay_apart():
    codes = pd.DataFrame({"code": pd.Categorical([2**60, 2**60 + 1, 2**60 + 2] * 5), "text": ["007", "7", "x"] * 5})
    encoding = QNNClassifier(epochs=1).fit(codes, [0, 1, 2] * 5).encoding_
    assert [len(names) for _, names in encoding.categories] == [3, 3]


def test_one_bit_among_many_is_learned():
    x = np.random.default_rng(0).integers(2, size=(2000, 200))
    assert QNNClassifier(random_state=0).fit(x[:1000], x[:1000, 0]).score(x[1000:], x[1000:, 0]) == 1


def test_a_rare_class_is_found():
    x = np.random.default_rng(1).normal(size=(24_000, 6))
    y = x[:, 0] > 2.33
    models = QNNClassifier(random_state=0), LogisticRegression()
    ours, linear = (recall_score(y[4000:], model.fit(x[:4000], y[:4000]).predict(x[4000:])) for model in models)
    assert ours > linear - 0.1


def test_a_rare_class_gets_the_right_probability():
    x = np.random.default_rng(1).normal(size=(24_000, 6))
    chance = 1 / (1 + np.exp(9 - 3 * x[:, 0]))
    y = np.random.default_rng(2).random(24_000) < chance
    model = QNNClassifier(random_state=0).fit(x[:4000], y[:4000])
    predicted = model.predict_proba(x[4000:])[:, 1]
    assert predicted.mean() == pytest.approx(chance.mean(), rel=0.3)
    assert abs(predicted - chance[4000:]).mean() < 0.006
    balanced = QNNClassifier(class_weight="balanced", random_state=0).fit(x[:4000], y[:4000])
    assert recall_score(y[4000:], balanced.predict(x[4000:])) > 0.7


def test_a_noisy_table_gets_more_decay():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3300, 10))
    y = x[:, :4].sum(1) + 2 * rng.normal(size=3300)  # at best, R2 is 0.5
    assert QNNRegressor(random_state=0).fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.38


def test_weights_move_the_prediction_and_are_saved(tmp_path):
    x = np.zeros((100, 1))
    y = np.arange(100) % 2
    for options, weights in (({"class_weight": {1: 3}}, None), ({}, 1 + 2 * y)):
        save(QNNClassifier(**options).fit(x, y, weights), tmp_path / "model")
        model = load(tmp_path / "model")
        assert model.predict_proba(x[:1])[0, 1] == pytest.approx(0.75, abs=0.01)
        assert model.class_weight == options.get("class_weight")
    assert QNNRegressor().fit(x, 8.0 * y, 1 + 2 * y).predict(x[:1]) == pytest.approx([6], abs=0.05)


def test_several_targets_in_their_own_units():
    x = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    y = np.column_stack([1e6 + 1e-2 * x[:, 0] * x[:, 1], -300 * abs(x[:, 0])])
    model = QNNRegressor(random_state=0).fit(x[:400], y[:400])
    assert model.predict(x).shape == (600, 2)
    assert model.score(x[400:], y[400:]) > 0.97


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_the_unit_of_a_target_does_not_matter(unit):
    x = np.random.default_rng(0).normal(size=(60, 2))
    y = np.column_stack([x[:, 0] ** 2, x[:, 1]])
    units = np.array([unit, 1])
    plain = QNNRegressor(8, epochs=40, random_state=0).fit(x, y)
    scaled = QNNRegressor(8, epochs=40, random_state=0).fit(x, y * units)
    np.testing.assert_allclose(scaled.predict(x) / units, plain.predict(x), atol=1e-4)
    assert scaled.score(x, y * units) == pytest.approx(r2_score(y, plain.predict(x)), abs=1e-4)


def test_targets_whose_predictions_could_overflow_are_refused():
    x = np.linspace(-1, 1, 50)[:, None]
    with pytest.raises(ValueError, match="predictions could overflow"):
        QNNRegressor(8, epochs=40, random_state=0).fit(x, 1.7e308 * abs(x[:, 0]))


def test_a_constant_target_with_weights():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 2))
    constants = np.linspace(1.1, 9.9, 20)
    model = QNNRegressor(2, epochs=1, random_state=0).fit(x, np.tile(constants, (50, 1)), rng.random(50))
    np.testing.assert_allclose(model.predict(x[:1])[0], constants)


@pytest.mark.parametrize("levels", [(-1, 1), (0, 255), (-0.5, 0.5)])
def test_symmetric_takes_spins(levels):
    x = np.random.default_rng(0).choice(levels, (600, 8))
    y = abs((x == levels[0]).sum(1) - 4) > 1
    model = QNNClassifier(symmetric=True, random_state=0).fit(x[:400], y[:400])
    np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(sum(levels) - x), atol=1e-12)
    assert model.score(x[400:], y[400:]) > 0.9


def test_noise_is_trained_against_and_kept(tmp_path):
    x = np.random.default_rng(0).integers(2, size=(40, 6))
    noise = Noise(depolarizing=0.05)
    save(QNNClassifier(8, noise=noise, random_state=0).fit(x, x[:, 0] ^ x[:, 1]), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.module_.circuits.noise == model.noise == noise
    assert model.score(x, x[:, 0] ^ x[:, 1]) == 1


@settings(max_examples=20)
@given(st.integers(0, 4), st.booleans(), st.integers(0, 1000))
def test_what_was_trained_is_what_the_exact_circuits_compute(n_grey, symmetric, seed):
    torch.manual_seed(seed)
    x = torch.cat([torch.rand(30, n_grey), torch.rand(30, 3).round()], 1)
    x = x if n_grey else x.bool()
    ensemble = Ensemble(x.shape[1], 2, 5, symmetric=symmetric)
    ensemble.circuits.weights.data[..., :n_grey].uniform_(-0.4, 0.4)
    ensemble.circuits.weights.data[..., n_grey:].uniform_(-3, 3)
    cosines = Cosines(ensemble, x, spins_of(x).mean(0))
    trained = cosines(cosines.features(x))
    cosines.finish()
    torch.testing.assert_close(ensemble(x), trained, atol=4e-3 if n_grey else 1e-5, rtol=0)
