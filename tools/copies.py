"""Keep the eight scripts, and the diffs in the guide, in step with dqn.py.

python tools/copies.py          carry the uncommitted edits of dqn.py to the other seven, and rewrite the diffs
python tools/copies.py --check  change nothing; fail if anything has drifted
"""

import argparse
import ast
import difflib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

BANNER = "# Plumbing. The algorithm ends here."
# The definitions that each idea may change or add. A class's name stands for all of it.
CHANGES = {
    "double_dqn": {"compute_target"},
    "dueling_dqn": {"Args", "QNetwork", "combine"},
    "per_dqn": {"Args", "SumTree", "Priorities", "compute_loss", "train"}
    | {"ReplayBuffer.saved", "ReplayBuffer.__init__", "ReplayBuffer.add", "ReplayBuffer.draw"},
    "nstep_dqn": {"Args", "ReplayBuffer.__init__", "ReplayBuffer.add", "ReplayBuffer.end_episode", "train"},
    "c51": {"Args", "QNetwork", "Support", "compute_target", "compute_loss", "project", "pick", "train"},
    "noisy_dqn": {"Args", "NoisyLinear", "noise_of", "draw_noise", "make_head", "linear_schedule", "train"},
}
SIBLINGS = list(CHANGES)
CHANGES["rainbow"] = set().union(*CHANGES.values())


def without_docstring(source: str) -> str:
    return re.sub(r'""".*?"""\n', "", source, count=1, flags=re.DOTALL)


def plumbing(source: str) -> str:
    """What is below the banner, less the script's name and the rows of its own presets."""
    below = re.sub(r'FORMAT_VERSION = "\w+"', "", source.partition(BANNER)[2])
    return re.sub(r"^IDEA_PRESETS.*?\]\n", "", below, count=1, flags=re.DOTALL | re.MULTILINE)


def definitions(source: str) -> dict[str, str]:
    """The text above the banner, comments included, by function, method and field. The rest is the "header"."""
    lines = without_docstring(source).partition(BANNER)[0].splitlines()
    owners = ["header"] * len(lines)
    for node in ast.parse("\n".join(lines)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            for part in [node, *node.body] if isinstance(node, ast.ClassDef) else [node]:
                first = min(item.lineno for item in [part, *getattr(part, "decorator_list", [])])
                member = getattr(part, "name", None) or re.match(r"\w*", lines[first - 1].strip())[0]  # type: ignore[index]
                for number in range(first - 1, part.end_lineno or first):
                    owners[number] = node.name if part is node else f"{node.name}.{member}"
    found: dict[str, str] = {}
    for owner, line in zip(owners, lines, strict=True):
        found[owner] = found.get(owner, "") + (f"{line}\n" if line else "")
    return found


def drift(sources: dict[str, str]) -> Iterator[str]:
    parts = {name: definitions(source) for name, source in sources.items()}
    for name, allowed in CHANGES.items():
        if plumbing(sources[name]) != plumbing(sources["dqn"]):
            yield f"{name}.py: the plumbing differs from dqn.py's"
        for key in sorted(parts["dqn"].keys() | parts[name].keys()):
            ours, base = parts[name].get(key), parts["dqn"].get(key)
            shared_flag = bool(key.startswith("Args.") and key != "Args.conflicts" and ours and base)
            if ours != base and (shared_flag or not {key, key.split(".")[0]} & allowed):
                yield f"{name}.py: {key} differs from dqn.py's, and is no part of its idea"
            if base is None and not key.startswith("QNetwork.") and ours != parts["rainbow"].get(key):
                yield f"rainbow.py: {key} differs from {name}.py's"


def diff(base: str, variant: str) -> str:
    old, new = without_docstring(base).splitlines(), without_docstring(variant).splitlines()
    lines = difflib.unified_diff(old, new, n=2, lineterm="")
    hunks = re.split(r"^@@.*\n", "\n".join(lines) + "\n", flags=re.MULTILINE)[1:]
    return "@@\n".join(hunk for hunk in hunks if "\n+SCRIPT, " not in hunk)


def with_fresh_diffs(page: str, sources: dict[str, str]) -> str:
    """Refill each block that follows <!-- diff NAME -->, and each count that follows <!-- changed NAME -->."""

    def block(match: re.Match) -> str:
        return f"<!-- diff {match[1]} -->\n```diff\n{diff(sources['dqn'], sources[match[1]])}```"

    def count(match: re.Match) -> str:
        added = re.findall(r"^\+.*\S", diff(sources["dqn"], sources[match[1]]), re.MULTILINE)
        return f"<!-- changed {match[1]} -->{len(added)}"

    page = re.sub(r"<!-- diff (\w+) -->\n```diff\n.*?```", block, page, flags=re.DOTALL)
    return re.sub(r"<!-- changed (\w+) -->\d+", count, page)


def carry(root: Path, base: str) -> Iterator[str]:
    """Merge what changed in dqn.py since `base` into each variant. Doing so twice changes nothing more."""
    with tempfile.TemporaryDirectory() as folder:
        old = Path(folder, "dqn.py")
        old.write_bytes(subprocess.check_output(["git", "show", f"{base}:./dqn.py"], cwd=root))
        for name in CHANGES:
            if subprocess.run(["git", "merge-file", "--quiet", f"{name}.py", old, "dqn.py"], cwd=root).returncode:
                yield f"{name}.py: the edit touches its idea; settle the conflict markers by hand, then run --check"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="change nothing; fail on drift")
    parser.add_argument("--base", default="HEAD", help="the last commit at which the copies were in step")
    options, root = parser.parse_args(), Path(__file__).resolve().parent.parent
    if not options.check and (conflicts := list(carry(root, options.base))):
        sys.exit("\n".join(conflicts))
    sources = {name: (root / f"{name}.py").read_text("utf-8") for name in ["dqn", *CHANGES]}
    if unsettled := [f"{name}.py" for name, source in sources.items() if "\n<<<<<<< " in source]:
        sys.exit(f"settle the conflict markers in {', '.join(unsettled)}")
    faults = list(drift(sources))
    for path in [*root.glob("README.md"), *root.glob("docs/**/*.md")]:
        if (fresh := with_fresh_diffs(page := path.read_text("utf-8"), sources)) == page:
            continue
        if options.check:
            faults.append(f"{path.relative_to(root)} is stale: run python tools/copies.py")
        else:
            path.write_text(fresh, "utf-8")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
