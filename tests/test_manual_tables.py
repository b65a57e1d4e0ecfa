"""The script that writes the manual's tables."""

import json

import pytest

from docs.tools import ROOT, pages
from docs.tools.tables import MARKED_TABLE, with_fresh_tables
from pl_negsym.experiments import EXPERIMENTS
from tests.benchmarks.harness import Row, table_of

REPORT = """Some text.

| Model | Weights | Paper | Accuracy | Paper |
| --- | --- | --- | --- | --- |
| Q1 | 32 | 31 | 0.9 | 0.8 |
| D1 | 37 | 36 | 0.7 | 0.6 |

| Model | Other |
| --- | --- |
| Q1 | 1 |"""


def write_experiment(folder, *, quick=False):
    (folder / "experiments").mkdir()
    (folder / "experiments" / "mine.json").write_text(json.dumps({"text": REPORT, "settings": {"quick": quick}}))


def page(comment, *lines):
    return "\n".join(["Before.", "", f"<!-- {comment} -->", "", *lines, "", "After.", ""])


def test_a_table_gets_all_rows_of_the_columns_that_it_names(tmp_path):
    write_experiment(tmp_path)
    header = ["| Model | Accuracy | Paper |", "| --- | --- | --- |"]
    fresh = with_fresh_tables(page("table: mine", *header, "| stale | 0 | 0 |"), tmp_path)
    assert fresh == page("table: mine", *header, "| Q1 | 0.9 | 0.8 |", "| D1 | 0.7 | 0.6 |")


def test_chosen_rows_come_from_a_benchmark(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    rows = [Row("slow", 2, 1, "peer"), Row("other", 1), Row("fast", 0.001, 1.234, "peer")]
    (tmp_path / "benchmarks" / "mine.md").write_text(f"{table_of(rows)}\n")
    header = ["| What | Ratio |", "| --- | --- |"]
    fresh = with_fresh_tables(page("rows: bench/mine", *header, "| fast | |", "| slow | |"), tmp_path)
    assert fresh == page("rows: bench/mine", *header, "| fast | 1,200x faster |", "| slow | 2x the cost |")


def test_a_table_whose_source_has_not_run_stays(tmp_path):
    text = page("table: mine", "| Model |", "|---|", "| old |")
    assert with_fresh_tables(text, tmp_path) == text


@pytest.mark.parametrize(
    ("text", "quick", "message"),
    [
        (page("table: mine", "| Model | Loss |", "|---|---|"), False, "no table with the columns"),
        (page("rows: mine", "| Model | Other |", "|---|---|", "| Q9 | |"), False, "no rows named"),
        (page("table: mine", "| Model | Other |", "|---|---|"), True, "quick run"),
    ],
)
def test_what_cannot_be_filled_in_is_an_error(tmp_path, text, quick, message):
    write_experiment(tmp_path, quick=quick)
    with pytest.raises(ValueError, match=message):
        with_fresh_tables(text, tmp_path)


def test_every_table_names_sources_that_exist():
    benchmarks = {f"bench/{file.stem.removeprefix('bench_')}" for file in ROOT.glob("tests/benchmarks/bench_*.py")}
    marked = [table for page in pages() for table in MARKED_TABLE.finditer(page.read_text("utf-8"))]
    named = {source for table in marked for source in table["sources"].split()}
    assert named
    assert named <= benchmarks | set(EXPERIMENTS)
