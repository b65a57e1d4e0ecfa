import json
import re
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner

from pl_negsym import load
from pl_negsym.cli import main
from pl_negsym.data import load_mnist
from pl_negsym.experiments.runner import reproduce
from pl_negsym.training import evaluate
from tests.oracles import write_idx


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, *more, status=0):
    result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def accuracies(output):
    return [float(value) for value in re.findall(r"est accuracy: +([\d.]+)%", output)]


def test_help_imports_no_torch():
    code = "import sys, pl_negsym.cli as c; [c.main([*a, '--help'], standalone_mode=False) for a in ([], ['train'])]"
    check = "; assert not {'torch', 'pennylane', 'numpy'} & set(sys.modules)"
    process = subprocess.run([sys.executable, "-c", code + check], capture_output=True, check=True, text=True)
    assert "--digits" in process.stdout


def test_train_saves_the_model_that_it_scored():
    plain, negated = accuracies(run("train --epochs 3"))
    assert plain == negated > 98
    assert round(100 * evaluate(load("model.safetensors"), load_mnist().test)["accuracy"], 2) == plain


def test_train_does_not_overwrite_an_earlier_model():
    run("train --size 4 --epochs 1 --layers ZZ")
    assert "model-2.safetensors" in run("train --size 4 --epochs 1 --layers XX-ZZ")
    assert load("model.safetensors").layers == "ZZ"


def test_every_spelling_of_the_digits_trains_the_same_model():
    for index, digits in enumerate([["0", "1"], ["0,1"], ["0,", "1"], ["0 1"]]):
        run(f"train --size 4 --epochs 1 --out {index} --digits", *digits)
        assert torch.equal(load(str(index)).weights, load("0").weights)


def test_train_on_another_backend(tmp_path):
    write_idx(tmp_path)
    line = "train --size 2 --epochs 2 --layers ZZ --data ."
    assert accuracies(run(f"{line} --out ours")) == accuracies(run(f"{line} --backend lightning.qubit --out theirs"))
    torch.testing.assert_close(load("ours").weights, load("theirs").weights, atol=1e-4, rtol=0)


def test_train_on_three_classes_of_fashion(tmp_path):
    images, labels = write_idx(tmp_path / "FashionMNIST" / "raw")
    assert accuracies(run("train --digits 7 2 5 --fashion --data .")) == [100, 100]
    assert load("model.safetensors").predict(images[labels == 7].flatten(1) >= 128).tolist() == [7] * 20


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --digits 3", "two or more"),
        ("train --layers XY", "XX and ZZ"),
        ("train --backend lightning.qubit", "785 qubits would need"),
        ("train --digits 0 1 --data .", "does not hold"),
        ("reproduce --backend nonesuch", "Check its name"),
    ],
)
def test_errors_are_one_line(line, message):
    assert re.fullmatch(f"Error: .*{message}.*\n", run(line, status=1))


def results(folder="results"):
    with open(f"{folder}/results.json") as file:
        return json.load(file)


def test_reproduce_repeats_and_adds_to_its_folder(tmp_path):
    run("reproduce --quick --seeds 2 --only cure --out other")
    run("reproduce --quick --only plateau")
    run("reproduce --quick --seeds 2 --only cure")
    assert results()[:3] == results("other")
    assert results()[0] == {
        "experiment": "cure",
        "model": "Q1",
        "metric": "negation task accuracy, sound protocol, 16 bits",
        "values": [0.5, 0.5],
        "paper": None,
    }
    text = (tmp_path / "results" / "report.md").read_text()
    assert all(part in text for part in ("(`cure`)", "figures/plateau.png", '"torch"', '"n_seeds": 2'))
    assert (tmp_path / "results" / "figures" / "plateau.png").exists()


def test_an_interrupted_run_keeps_what_it_finished(monkeypatch):
    original = reproduce._run_one

    def interrupted(name, context):
        if name == "cure":
            raise KeyboardInterrupt
        return original(name, context)

    monkeypatch.setattr(reproduce, "_run_one", interrupted)
    output = run("reproduce --quick --only circuit --only cure --only plateau", status=1)
    assert "--only cure --only plateau" in output
    assert {row["experiment"] for row in results()} == {"circuit"}


def test_a_backend_skips_and_names_what_it_cannot_hold(tmp_path):
    folder = tmp_path / "a\n```\n# b"
    write_idx(folder)
    line = "reproduce --quick --backend lightning.qubit --only circuit --only full-size --only plateau --only noise"
    output = run(line, "--data", str(folder))
    text = (tmp_path / "results" / "report.md").read_text()
    for name in ("full-size", "plateau", "noise"):
        assert f"{name}: skipped" in output
        assert f'"{name}": "lightning.qubit with 785 qubits' in text
    assert "\n# b" not in text


@pytest.mark.parametrize("name", ["report.md", "results.json", "experiments/plateau.json"])
@pytest.mark.parametrize("after_a_run", [False, True])
def test_reproduce_overwrites_no_file_of_the_users(tmp_path, name, after_a_run):
    if after_a_run:
        run("reproduce --quick --only plateau")
    file = tmp_path / "results" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as users_file:
        users_file.write("my notes")
    assert "--out" in run("reproduce --quick --only plateau", status=1)
    assert file.read_text().endswith("my notes")


def test_a_figure_of_the_users_keeps_its_name(tmp_path):
    figure = tmp_path / "results" / "figures" / "plateau.png"
    figure.parent.mkdir(parents=True)
    figure.write_text("mine")
    for _ in range(2):
        run("reproduce --quick --only plateau")
    assert figure.read_text() == "mine"
    assert sorted(file.name for file in figure.parent.iterdir()) == ["plateau-2.png", "plateau.png"]
    assert "(figures/plateau-2.png)" in (tmp_path / "results" / "report.md").read_text()


def test_only_its_like_replaces_a_full_run():
    run("reproduce --only plateau --seeds 2")
    full = results()
    assert "results/quick" in run("reproduce --only plateau --quick")
    assert "n_seeds" in run("reproduce --only plateau --seeds 1", status=1)
    assert results() == full != results("results/quick")
    run("reproduce --only plateau --seeds 2")


@pytest.mark.parametrize("line", ["train --out file/model", "reproduce --out file/results"])
def test_a_path_that_cannot_be_written_is_found_first(tmp_path, line):
    (tmp_path / "file").touch()
    assert re.fullmatch("Error: .*Could not write .*\n", run(line, status=1))


@pytest.mark.parametrize(("options", "long"), [("", 0), ("--all", 3), ("--quick", 3), ("--only omniglot", 1)])
def test_the_long_experiments_run_only_when_asked_for(options, long, monkeypatch):
    asked = []
    monkeypatch.setattr("pl_negsym.experiments.runner.reproduce.reproduce", lambda names, *_: asked.extend(names))
    run(f"reproduce {options}")
    assert len({"deep-bnn", "deep-meta", "omniglot"} & set(asked)) == long
    assert ("meta" in asked) == ("--only" not in options)
    assert "not both" in run("reproduce --all --only meta", status=2)
