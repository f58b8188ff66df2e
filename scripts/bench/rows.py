"""The rows of the table, with their targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import workloads
from contenders import ALL, PERMBOX, TRAP
from stage import Stage


@dataclass(frozen=True)
class Target:
    text: str
    # The worst figure that meets it, given each contender's median.
    limit: Callable[[Mapping[str, float]], float]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    workload: Callable[[Stage], workloads.Workload]
    rounds: int
    must: Target | None = None
    aim: Target | None = None
    contenders: tuple[str, ...] = ALL
    in_quick: bool = True
    more_is_better: bool = False


def times(factor: float, contender: str) -> Target:
    return Target(f"{factor:g}× {contender}", lambda m: factor * m[contender])


def faster(factor: float, contender: str) -> Target:
    return Target(f"1/{factor:g} of {contender}", lambda m: m[contender] / factor)


def at_most(limit: float) -> Target:
    return Target(f"{limit:g}", lambda _: limit)


def both(first: Target, second: Target) -> Target:
    text = f"{first.text} and {second.text}"
    return Target(text, lambda m: min(first.limit(m), second.limit(m)))


HALF_OVERHEAD = Target(
    "half of sandlock's overhead", lambda m: (m["bare"] + m["sandlock"]) / 2
)
SANDBOXES = tuple(name for name in ALL if name != "bare")
# bubblewrap cannot filter hosts; srt and codex are reached only through their proxies.
GATED = tuple(name for name in ALL if name != "bubblewrap")
WITHOUT_PROXY = tuple(name for name in ALL if name not in ("srt", "codex"))

Launch = partial(Row, must=times(1, "bubblewrap"), aim=times(0.75, "bubblewrap"))
Everyday = partial(Row, must=times(1.1, "bare"), aim=times(1.03, "bare"))
Writing = partial(Row, must=HALF_OVERHEAD, aim=times(1.3, "bare"))
Command = partial(Row, unit="× launch", rounds=21, must=at_most(5), contenders=PERMBOX)

# fmt: off
ROWS = (
    Launch("launch", "Launch, empty project", "ms", workloads.launch, 201),
    Launch("launch-huge", "Launch, 500,000 files", "ms", partial(workloads.launch, files=500_000), 201),
    Row("open", "Open and close", "µs", partial(workloads.opens, mode="open"), 7,
        faster(3, "sandlock"), faster(5, "sandlock"), (*ALL, TRAP)),
    Row("ripgrep", "ripgrep, 50,000 files", "ms", workloads.ripgrep, 7,
        both(times(3, "bare"), faster(3, "sandlock")), both(times(1.5, "bare"), faster(5, "sandlock"))),
    Everyday("cargo", "`cargo build`", "ms", workloads.cargo_build, 5, in_quick=False),
    Everyday("cpp", "C++ compile", "ms", workloads.cpp, 9),
    Everyday("pytest", "pytest", "ms", workloads.pytest, 9, in_quick=False),
    Everyday("git-status", "`git status`, 50,000 files", "ms", workloads.git_status, 15, contenders=(*ALL, TRAP)),
    Row("git-status-busy", "The same, beside a busy loop on each core", "ms", workloads.git_status_when_busy, 9),
    Everyday("claude", "Scripted Claude Code run", "ms", workloads.claude, 15,
             contenders=WITHOUT_PROXY, in_quick=False),
    Writing("npm-ci", "`npm ci`, warm cache", "ms", workloads.npm_ci, 3, in_quick=False),
    Writing("tar", "`tar x`, 5,000 files", "ms", workloads.tar, 7),
    Writing("rm", "`rm -rf`, 5,000 files", "ms", workloads.rm, 7),
    Row("download", "Download", "MB/s", workloads.download, 5,
        times(0.5, "bare"), times(2, "codex"), GATED, more_is_better=True),
    Row("connect", "New connection", "µs", partial(workloads.connect, route="proxy"), 7,
        times(4, "bare"), faster(2, "codex"), GATED),
    Row("connect-direct", "New connection, proxy variables ignored", "µs",
        partial(workloads.connect, route="direct"), 7, times(4, "bare"),
        contenders=("bare", *PERMBOX, "sandlock")),
    Row("memory", "Own processes, PSS", "MiB", partial(workloads.idling, observe=workloads.pss_mebibytes), 3,
        at_most(4), contenders=SANDBOXES),
    Row("idle", "Own processes, CPU when idle", "µs/s",
        partial(workloads.idling, observe=workloads.cpu_microseconds_per_second), 1,
        at_most(0), contenders=SANDBOXES),
    Row("rules", "Open with 1,000 rules", "× 10 rules", workloads.many_rules, 9,
        at_most(1.2), contenders=PERMBOX),
    Command("explain", "`explain`", workload=partial(workloads.subcommand, words=["explain"], proof="enforced")),
    Command("check", "`check`",
            workload=partial(workloads.subcommand, words=["check", "--json", "Read(README.md)"], proof='"allow"')),
    Command("lint", "`lint`", workload=partial(workloads.subcommand, words=["lint"], proof="")),
    Command("hook", "Model hook", workload=workloads.hook),
    Row("eintr", "Opens that fail with EINTR, 1 kHz timer", "%", partial(workloads.opens, mode="eintr"), 3),
)
# fmt: on
