"""N-way K-shot episodes, the bundled Omniglot, and the demodulation tasks."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pl_negsym import MetaLearner, fit
from pl_negsym.bayes import BinaryMLP
from pl_negsym.data import Episodes, load_omniglot, omniglot_alphabets, omniglot_runs
from pl_negsym.data.qpsk import qpsk

ROWS = torch.arange(120)


@given(st.integers(2, 5), st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_an_episode_has_distinct_rows_of_one_group_under_consistent_labels(ways, shots, queries, seed):
    episodes = Episodes(ROWS, ROWS % 10, 6, ways, shots, queries, groups=ROWS % 2, seed=seed)
    tasks = episodes[:]
    for index, (rows, labels) in enumerate(zip(torch.cat(tasks[::2], 1), torch.cat(tasks[1::2], 1), strict=True)):
        assert len(rows.unique()) == ways * (shots + queries)
        assert len((rows % 2).unique()) == 1
        assert len((rows % 10).unique()) == len(torch.stack([rows % 10, labels]).unique(dim=1).T) == ways
        assert episodes[index].y_support.bincount().tolist() == [shots] * ways
        assert torch.equal(episodes[index].x_query, tasks.x_query[index])


def test_labels_may_be_strings_and_the_seed_decides():
    names = pd.Series([f"class {row % 10}" for row in range(120)], index=range(500, 620), dtype="category")
    same = Episodes(pd.DataFrame({"row": range(120)}), names, 9, seed=1)[:].x_support[..., 0]
    assert torch.equal(same, Episodes(ROWS, ROWS % 10, 9, seed=1)[:].x_support)
    assert not torch.equal(same, Episodes(ROWS, ROWS % 10, 9, seed=2)[:].x_support)
    assert len(list(Episodes(ROWS, ROWS % 10, 9))) == 9


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (ROWS % 3, {}, "needs 5 classes"),
        (ROWS % 10, {"shots": 12}, "class 0 has 12"),
        (ROWS % 10, {"groups": ROWS % 5}, "of the group 0"),
        (ROWS[:5], {}, "each of the 120 rows"),
        (np.where(ROWS % 7, 1.0, np.nan), {}, "missing"),
        (pd.array(["a"] * 119 + [None], "string"), {}, "missing"),
    ],
)
def test_bad_labels_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        Episodes(ROWS, y, 5, **options)


def test_a_learner_trains_on_episodes_of_numpy_arrays():
    classes = np.arange(400) % 20
    x = np.random.default_rng(0).normal(size=(20, 16))[classes] + 0.3 * np.random.default_rng(1).normal(size=(400, 16))
    train, unseen = (Episodes(x[rows], classes[rows], 64, ways=3) for rows in (classes < 14, classes >= 14))
    learner = MetaLearner(BinaryMLP([16, 3], likelihood="categorical"))
    assert fit(learner, train, validation=unseen, epochs=2, progress=False)["val_accuracy"][-1] > 0.9


def test_omniglot_is_whole_and_its_runs_are_unseen():
    background, runs = load_omniglot(), omniglot_runs()
    assert background.y.bincount().tolist() == [20] * 242
    assert dict(zip(omniglot_alphabets(), background.alphabet.bincount() // 20, strict=True))["Korean"] == 40
    assert 0.05 < background.x.mean() < 0.2  # ink is 1
    images = torch.cat([background.x, runs.x_support.flatten(0, 1), runs.x_query.flatten(0, 1)]).flatten(1)
    assert not {row.tobytes() for row in images[:4840].numpy()} & {row.tobytes() for row in images[4840:].numpy()}
    assert torch.equal(runs.y_query.sort(1).values, runs.y_support)
    nearest = torch.cdist(runs.x_query.flatten(2), runs.x_support.flatten(2)).argmin(-1)
    assert (nearest == runs.y_query).float().mean() > 0.15  # chance is 0.05
    with pytest.raises(ValueError, match="Balinese"):
        load_omniglot(["Klingon"])


def test_the_channel_has_the_stated_noise():
    tasks = qpsk(20_000, pilots=8, snr_db=10, seed=0)
    received = torch.view_as_complex(tasks.x_support.contiguous())
    assert received.abs().square().mean().item() == pytest.approx(1.1, abs=0.03)
    assert (received[:, :4] - received[:, 4:]).abs().square().mean().item() == pytest.approx(0.2, abs=0.01)
    assert (received[:, 1] - 1j * received[:, 0]).abs().square().mean().item() == pytest.approx(0.2, abs=0.01)
