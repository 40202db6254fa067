import math
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cases import load_cases
from benchmarks.layered import layered_grammar
from benchmarks.paper import runner, sweeps
from benchmarks.paper.__main__ import main
from benchmarks.paper.figures import draw
from benchmarks.paper.report import report
from benchmarks.paper.results import Run, read_runs, select
from tests.oracle import random_problem

RUN = Run("height", 1, "a", "multiscale", 8, 168, 1.0, "converged", 1, 100.0, 100.0, True, 0.5)


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "parsing"
    (folder / "cases").mkdir(parents=True)
    (folder / "grammars").mkdir()
    costs, image = random_problem(np.random.default_rng(0), (8, 10), 8, smooth=2)
    np.savez(folder / "cases/a.npz", image=image, costs=costs + 9, labels=costs.argmin(axis=-1))
    (folder / "grammars/height_2.txt").write_text(str(layered_grammar(2, n_symbols=2)))
    (folder / "best_known.csv").write_text("grammar,case,energy\nheight_2,a,1.5\n")
    return tmp_path


def test_loading(data):
    loaded = load_cases(data)
    assert [(case.name, case.costs.dtype) for case in loaded.cases] == [("a", np.float32)]
    assert loaded.grammars == {"height_2": layered_grammar(2, n_symbols=2)}
    assert loaded.best_known == {("height_2", "a"): 1.5}


def test_a_run_and_a_partial_refresh(data, monkeypatch, capsys):
    for name in ("BOUNDARIES", "HEIGHTS", "PRODUCTIONS"):
        monkeypatch.setattr(sweeps, name, (1,))
    out = data / "out"
    command = ["--data", str(data), "--out", str(out), "--shrink", "2", "--plain-cases", "1"]
    main(command)
    assert "One sweep of" in capsys.readouterr().out
    assert len(list(out.glob("*.png"))) == 4
    before = read_runs(out / "runs.csv")
    assert len(before) == 3 * 6 + 3
    assert all(run.valid for run in select(before, method="multiscale"))

    monkeypatch.setattr("benchmarks.paper.__main__.save_figures", lambda *_: None)
    monkeypatch.setattr(runner, "accuracy", lambda *_: -1.0)
    main([*command, "--methods", "pixel", "--sweeps", "height"])
    after = read_runs(out / "runs.csv")
    changed = [new.key for old, new in zip(before, after, strict=True) if repr(old) != repr(new)]
    assert changed == [("height", 1, "a", "pixel")]

    with pytest.raises(SystemExit):
        main([*command, "--shrink", "4"])
    assert "made with --shrink 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"), [([], "does not hold"), (["--seconds", "0"], "above 0")]
)
def test_refusals_leave_files_alone(data, capsys, options, message):
    (data / "runs.csv").write_text("mine\n")
    with pytest.raises(SystemExit):
        main(["--data", str(data), "--out", str(data), *options])
    assert message in capsys.readouterr().err
    assert (data / "runs.csv").read_text() == "mine\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces both caps.")
@pytest.mark.parametrize(
    ("work", "seconds", "status"),
    [(lambda: time.sleep(30), 0.01, "time cap"), (lambda: np.empty(10**8), 30, "memory cap")],
)
def test_a_run_past_a_cap_is_marked(data, monkeypatch, work, seconds, status):
    monkeypatch.setitem(runner.BASELINES, "bp", lambda *_, **__: work())
    point = runner.Point("height", 0, layered_grammar(0), ("bp",), 1, seconds, gigabytes=0.1)
    run = runner.run_method("bp", point, load_cases(data).cases[0])
    assert (run.status, run.capped, run.valid) == (status, True, False)
    assert math.isnan(run.energy)
    assert np.empty(10**8).size == 10**8


def rows(runs):
    return [" ".join(line.split()) for line in "\n".join(report(runs)).splitlines()]


def test_leads_and_energies_by_height():
    runs = []
    for height, seconds, energy in [(1, 2.0, 98.0), (2, 4.0, 99.5), (3, 8.0, 120.0)]:
        ours = replace(RUN, value=height)
        runs += [
            ours,
            replace(ours, method="pixel", energy=energy),
            replace(ours, method="expansion", seconds=seconds, energy=50.0, valid=False),
            replace(ours, method="bp", seconds=3.0, valid=False, status="round cap"),
        ]
    assert {
        "expansion 2.0 4.0 8.0",
        "bp 3.0* 3.0* 3.0*",
        "1 +2.04% +2.04% 0/1",
        "2 +0.50% +0.50% 1/1",
        "3 +0.00% +0.00% 1/1",
    } <= set(rows(runs))


def test_the_full_size_ratio_uses_whole_sweeps_on_shared_cases():
    ours = replace(RUN, sweep="full_size")
    runs = [
        ours,
        replace(ours, case="b", seconds=3.0),
        replace(ours, method="plain_expansion", seconds=150.0),
        replace(ours, method="plain_expansion", case="b", seconds=300.0, n_rounds=0.5),
        replace(ours, method="expansion", seconds=50.0),
        replace(ours, method="expansion", case="b", seconds=270.0),
    ]
    assert {
        "plain_expansion 1/2 150.0 1.000 150.0 150 to 150",
        "expansion 2/2 160.0 2.000 80.0 50 to 90",
    } <= set(rows(runs))


def test_capped_points_are_hollow():
    runs = [RUN, replace(RUN, value=2, seconds=5.0, status="time cap")]
    lines = draw(runs, [("height", "seconds")]).axes[0].lines
    hollow = [line.get_xydata().tolist() for line in lines if line.get_mfc() == "white"]
    assert [point for points in hollow for point in points] == [[2, 5]]
