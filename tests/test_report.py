"""The report, on runs whose numbers are chosen so that the answers can be worked by hand."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from torch.utils.tensorboard import SummaryWriter

from dqn_report import figures, stats
from dqn_report.cli import main
from dqn_report.events import read_scalars
from dqn_report.methods import aggregate, compare
from dqn_report.runs import read_runs
from synthetic_runs import write_events, write_run


def write_seeds(root, name, scores, **options):
    for seed, score in enumerate(scores):
        write_run(root, name, seed, score, **options)


def report(root, status=0):
    assert main([str(root)]) == status
    return (root / "report.md").read_text()


def rows(text, name):
    """The other cells of each table row that starts with the name."""
    return [line[2:-2].split(" | ")[1:] for line in text.splitlines() if line.startswith(f"| {name} |")]


def test_iqm_is_the_mean_of_the_middle_half():
    assert stats.iqm(np.array([1000, 2, 3, 4, 7, -50, 0, 9])) == 4


def test_balanced_iqm_gives_an_environment_no_more_weight_for_more_seeds():
    assert stats.balanced_iqm(np.zeros(2), np.ones(30)) == pytest.approx(0.5)
    assert stats.balanced_iqm(np.array([1000, 2, 3, 4]), np.array([7, -50, 0, 9])) == pytest.approx(4)


def test_improvement_counts_a_tie_as_half():
    # 1 beats nothing; 2 ties once; 5 beats both.
    assert stats.improvement(np.array([1, 2, 5]), np.array([2, 3])) == pytest.approx(2.5 / 6)


def test_the_interval_covers_the_truth_about_95_times_in_100():
    samples = np.random.default_rng(1).normal(7, 3, (600, 20))
    _, low, high = stats.estimate(stats.iqm, [samples], resamples=500)
    assert 0.92 < np.mean((low < 7) & (high > 7)) < 0.975


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([4, 5, 6], [1, 2, 3], 2 / 20),
        ([9, 9, 9], [1, 1, 1], 2 / 20),
        ([500] * 10, [500] * 4 + [1, 2, 3, 4, 5, 6], 2 * 1001 / 184756),  # 2 C(14, 10) / C(20, 10)
        ([500] * 5, [500] * 5, 1),
        ([500] * 40, [500] * 40, 1),
    ],
)
def test_p_values_worked_by_hand(x, y, expected):
    assert stats.p_value(np.array(x), np.array(y)) == pytest.approx(expected)


def test_p_values_with_ties_match_trying_every_permutation():
    x, y = np.array([3, 3, 5, 8, 8, 8, 9]), np.array([1, 3, 3, 4, 8])
    expected = scipy.stats.mannwhitneyu(x, y, method=scipy.stats.PermutationMethod(np.inf)).pvalue
    assert stats.p_value(x, y) == pytest.approx(expected)


def test_holm_worked_by_hand():
    assert stats.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize("seeds", [5, 10, 30])
@pytest.mark.parametrize("ceiling", [500, np.inf], ids=["tied", "untied"])
def test_samples_of_one_method_are_rarely_called_different(seeds, ceiling):
    reports = np.random.default_rng(seeds).normal(520, 150, (300, 8, seeds)).clip(max=ceiling)
    wrong = [stats.holm([stats.p_value(other, dqn) for other in others]).min() <= 0.05 for dqn, *others in reports]
    assert np.mean(wrong) <= 0.06


def test_verdicts_allow_for_the_number_of_comparisons(tmp_path):
    def verdicts():
        return [comparison.verdict for comparison in compare(read_runs(tmp_path))[0].against_dqn]

    write_seeds(tmp_path, "dqn", [11, 12, 13, 14, 15])
    write_seeds(tmp_path, "double_dqn", [21, 22, 23, 24, 25])  # p = 2 / 252, which survives six comparisons
    write_seeds(tmp_path, "dueling_dqn", [1, 2, 3, 4, 5])
    write_seeds(tmp_path, "c51", [10, 12, 13, 14, 99])
    assert verdicts() == ["better", "worse", "no clear difference"]
    for name in ["dqn", "per_dqn", "nstep_dqn", "noisy_dqn", "rainbow"]:
        write_run(tmp_path, name, 1, -90, env_id="MountainCar-v0")
    assert verdicts() == ["no clear difference"] * 3


def test_the_table_and_the_csv_worked_by_hand(tmp_path):
    for seed, (score, solved_at) in enumerate([(500, 200), (475, 400), (300, 600), (125, None)]):
        scalars = {
            "eval/episodic_return": {step: 475 if step == solved_at else 474 for step in [200, 400, 600]},
            "eval/seconds": {200: 1, 400: 3, 600: 8},
            "charts/episodic_return": {900: 999, 950: 10, 1000: 20 + 4 * seed},
        }
        write_run(tmp_path, "dqn", seed, score, scalars)
    write_seeds(tmp_path, "c51", [9], scalars={"eval/episodic_return": {1000: 9}})
    text = report(tmp_path)
    scores, overestimation = rows(text, "dqn")
    assert scores[:2] == ["4", "350.0 ± 174.4"]
    assert scores[2] == "387.5 [125.0, 500.0]"
    assert scores[3:] == ["2/4", "18.0", "500", "5.5"]
    assert overestimation[2] == "20.0 [20.0, 20.0]"
    assert rows(text, "c51")[0] == ["1", "9.00", "9.00 [too few seeds]", "0/1", "n/a", "not reached", "not reached"]
    assert "Too few seeds: as few as 1" in text
    assert "needs 4 seeds" in text
    table = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert [row["steps_to_solve"] for row in table] == ["200", "400", "600", "inf", "inf"]
    assert [row["eval_return"] for row in table] == ["500", "475", "300", "125", "9"]


def test_a_return_on_the_threshold_solves_despite_tensorboards_rounding(tmp_path):
    write_run(tmp_path, "dqn", 1, 0.7, {"eval/episodic_return": {1000: 0.7}}, env_id="FrozenLake-v1")
    assert read_runs(tmp_path)[0].results["steps_to_solve"] == 1000


def test_the_aggregate_puts_environments_on_one_scale(tmp_path):
    for env_id, low, high in [("CartPole-v1", 22, 475), ("MountainCar-v0", -200, -110), ("mine:Maze-v0", 3, 4)]:
        write_seeds(tmp_path, "dqn", [low] * 3, env_id=env_id)
        write_seeds(tmp_path, "rainbow", [high] * 3, env_id=env_id)
    write_seeds(tmp_path, "c51", [500] * 3)
    overall = aggregate(compare(read_runs(tmp_path)))
    assert {name: estimate.value for name, estimate in overall.items()} == pytest.approx({"dqn": 0, "rainbow": 1})


def test_runs_are_pooled_only_if_their_settings_match(tmp_path):
    write_run(tmp_path, "dqn", 1, 100, device="cpu")
    write_run(tmp_path, "dqn", 2, 200, device="cuda")
    write_run(tmp_path, "dqn", 2, 200)
    write_run(tmp_path, "dqn", 3, 10, gamma=0.5)
    write_run(tmp_path, "dqn", 4, 30, max_episode_steps=30)
    text = report(tmp_path)
    assert rows(text, "dqn (gamma=0.99)")[0][:2] == ["2", "150.0 ± 70.7"]
    assert rows(text, "dqn (gamma=0.5)")[0][:2] == ["1", "10.0"]
    assert rows(text, "run0002") == [["same settings and seed as run0001"]]
    assert "## CartPole-v1 (max_episode_steps=30)\n\nNo solved threshold" in text


def test_broken_runs_are_named_and_left_out(tmp_path):
    write_run(tmp_path, "dqn", 0, None)
    assert "None of the 1 runs has finished" in report(tmp_path, status=1)
    (write_run(tmp_path, "dqn", 1, 9) / "result.json").write_text('{"eval_ret')
    write_run(tmp_path, "dqn", 2, float("nan"))
    write_run(tmp_path, "dqn", 3, 9, format_version=2)
    (write_run(tmp_path, "dqn", 4, 9) / "config.json").unlink()
    write_run(tmp_path, "dqn", 5, 500)
    text = report(tmp_path, status=1)
    for index, why in enumerate(["unfinished", "result.json is damaged", "nan", "format_version 2", "is missing"]):
        assert why in rows(text, f"run{index:04}")[0][0]
    assert rows(text, "dqn")[0][:2] == ["1", "500.0"]
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 7


@pytest.mark.parametrize(("name", "message"), [(".", "no runs under"), ("absent", "is not a folder")])
def test_a_folder_without_runs_is_refused(tmp_path, capsys, name, message):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / name)])
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_events_of_a_killed_and_resumed_run(tmp_path):
    killed = tmp_path / "events.out.tfevents.1"
    write_events(killed, {"x": {1: 10, 2: 20, 3: 30, 4: 40}})
    whole = killed.read_bytes()
    for cut in range(1, len(whole) // 4):
        killed.write_bytes(whole[:-cut])
        assert read_scalars(tmp_path, ["x"]) == {"x": [(1, 10), (2, 20), (3, 30)]}
    with SummaryWriter(tmp_path, purge_step=2) as writer:
        writer.add_scalar("x", 21, 2)
        writer.add_scalar("other", 0, 2)
    assert read_scalars(tmp_path, ["x"]) == {"x": [(1, 10), (2, 21)]}


@pytest.fixture
def every_figure(tmp_path):
    for name, predicted, options in [
        ("dqn", 130, {}),
        ("double_dqn", 105, {}),
        (r"a|b $\nope$ <i>", 1e6, {"script": "dqn", "target_network_frequency": 1}),
        ("rainbow", 100, {}),
        ("rainbow_no_per", 100, {"script": "rainbow", "per": False}),
    ]:
        values = {"episodic_return": 400, "start_q": predicted, "start_discounted_return": 98}
        scalars = {f"eval/{tag}": {500: 1, 1000: value} for tag, value in values.items()}
        write_seeds(
            tmp_path, name, [300, 400, 500] if name == "rainbow" else [100, 200, 300], scalars=scalars, **options
        )
    return tmp_path


def test_figures_show_the_data_in_one_colour_for_each_method(every_figure):
    (env,) = compare(read_runs(every_figure))
    drawn = dict(figures.draw_env(env, figures.choose_colours([env])))
    panels = {ax.get_title(): ax for ax in drawn["overestimation"].axes}
    assert list(panels) == ["dqn", r"a|b $\nope$ <i>", "double_dqn"]
    predicted, collected, ceiling = panels["double_dqn"].lines
    assert [line.get_ydata()[-1] for line in (predicted, collected, ceiling)] == pytest.approx([105, 98, 100])
    assert {ax.get_ylim() for ax in panels.values()} == {panels["dqn"].get_ylim()}
    assert panels["dqn"].get_yscale() == "symlog"
    dots = drawn["scores"].axes[0].collections[2]
    assert list(dots.get_offsets()[:, 0]) == [100, 200, 300]
    assert tuple(dots.get_facecolor()[0, :3]) == figures.mpl.colors.to_rgb(predicted.get_color())
    assert drawn["curves"].axes[2].lines[0].get_color() == predicted.get_color() != panels["dqn"].lines[0].get_color()
    assert drawn["ablation"].axes[0].lines[1].get_xdata()[0] == -200


def test_the_command_works_alone_without_torch_and_keeps_names_as_text(every_figure):
    write_run(every_figure, "dqn", 1, 3, env_id="MinAtar/Breakout-v0")
    write_run(every_figure, "rainbow", 1, 5, env_id="MinAtar/Breakout-v0")
    out = every_figure / "some where"
    command = [sys.executable, "-X", "importtime", Path(__file__).parents[1] / "tools/report.py", ".", "--out", out]
    imports = subprocess.run(command, cwd=every_figure, capture_output=True, text=True, check=True).stderr
    assert re.search(r"\| +scipy$", imports, re.MULTILINE)
    assert not re.search(r"\| +torch$", imports, re.MULTILINE)
    text = (out / "report.md").read_text()
    assert rows(text, r"a\|b \$\\nope\$ \<i\>")
    images = dict(re.findall(r"!\[(\w+)\]\((.+)\)", text))
    assert set(images) == {"aggregate", "scores", "curves", "ablation", "overestimation"}
    assert all((out / path).read_bytes().startswith(b"\x89PNG") for path in images.values())
