"""Compares the working tree's build with that of another commit."""
import pathlib
import statistics
import subprocess

from support import ROOT

from .measure import OURS, Measurements

BUILDS = ROOT / "build/commits"


def build(commit: str) -> pathlib.Path:
    """The program of that commit, with the default build options. A build is kept for next time."""
    git = ["git", "-C", str(ROOT)]
    name = subprocess.check_output(
        [*git, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}"], text=True
    ).strip()
    source = BUILDS / name
    if not (source / "build/build.ninja").exists():
        source.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output([*git, "archive", name])
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        subprocess.run(["meson", "setup", "build"], cwd=source, check=True, capture_output=True)
    subprocess.run(["ninja", "--quiet", "-C", source / "build"], check=True, capture_output=True)
    return source / "build/traceferry"


def print_heading(commit: str) -> None:
    print(f"| Measurement | Figure | {commit} | This tree | Change | Lowest | Highest |")
    print("|---" * 7 + "|")


def compare(measurements: Measurements, other: pathlib.Path, runs: int) -> None:
    """Prints a row for each figure, with the median and the extremes of the pairs' changes.

    The two programs of a pair run one after the other, and take turns to go first, so that a
    machine that slows down or warms up favours neither.
    """
    for title, measure in measurements.items():
        pairs = []
        for run in range(runs):
            order = (other, OURS) if run % 2 else (OURS, other)
            results = {program: measure(program) for program in order}
            pairs.append((results[other], results[OURS]))
        for figure in pairs[0][0]:
            before = [theirs[figure] for theirs, _ in pairs]
            after = [ours[figure] for _, ours in pairs]
            changes = [new / old - 1 for old, new in zip(before, after)]
            print(
                f"| {title} | {figure} | {statistics.median(before):.4g} "
                f"| {statistics.median(after):.4g} | {statistics.median(changes):+.1%} "
                f"| {min(changes):+.1%} | {max(changes):+.1%} |",
                flush=True,
            )
