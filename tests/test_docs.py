import re

import pytest

import rainbow
from support import ROOT, python, train

PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])


def anchors(text):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_real_files_headings_and_tests(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text("utf-8"), flags=re.DOTALL)
    for label, path, anchor in re.findall(r"\[([^\[\]]*)\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target.read_text("utf-8")), anchor
        assert not label.startswith("`test_") or f"def {label.strip('`')}(" in target.read_text("utf-8"), label


def test_the_example_environment_is_solved(tmp_path):
    (tmp_path / "corridor.py").write_text(example("docs/environments.md"))
    done = python(ROOT / "dqn.py", "--env-id", "corridor:Corridor-v0", "--total-timesteps", 10_000, cwd=tmp_path)
    assert "Greedy return -9 " in done.stdout, done.stderr


def test_the_example_loads_the_trained_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result, names = train(rainbow, "runs/mine"), {}
    exec(example("docs/runs.md"), names)
    assert rainbow.evaluate(names["network"], names["env"], names["args"])["start_q"] == pytest.approx(
        result["start_q"]
    )
