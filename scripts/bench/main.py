"""Measures permbox beside the bare machine and other sandboxes, and prints a table.

`permbox-docker` is permbox under a filter like Docker's, where it has no namespaces.
`trap` is no sandbox: it traps the opens of files and lets each go on unread, the least that a guard can cost.
Exits 1 if work failed bare or in permbox. A missed target or a failing peer is only shown.
"""

import argparse
import json
import os
import platform
import pwd
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import projects
from contenders import ALL, PEERS, PERMBOX, TRAP, check_policy, has_namespaces
from results import as_json, as_markdown, cell, measure
from rows import ROWS
from stage import REPOSITORY, Failed, Stage, Unavailable, set_up

QUICK_ROUNDS = 3
EVERYONE = (*ALL, TRAP)


def list_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}")
        return [choice for choice in choices if choice in text.split(",")]

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench/run", description=__doc__)
    add, names = parser.add_argument, [row.name for row in ROWS]
    cache = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
    # fmt: off
    add("--rows", type=list_of(names), metavar="A,B", help=f"of {', '.join(names)}")
    add("--contenders", type=list_of(EVERYONE), metavar="A,B", help=f"of {', '.join(EVERYONE)}")
    add("--rounds", type=int, metavar="N", help="samples of each figure (default: set for each row)")
    add("--quick", action="store_true", help="inputs 1/20 of the size, no downloads, no peer but bubblewrap")
    add("--json", action="store_true", help="print JSON, with every sample")
    add("--peers", type=Path, metavar="DIR", help="the folder that install-peers filled")
    add("--binary", type=Path, metavar="PATH", help="permbox (default: build the static release)")
    add("--like-docker", type=Path, metavar="PATH", help="the example of that name (default: build it)")
    add("--claude", type=Path, metavar="PATH", default=shutil.which("claude"), help="Claude Code's native binary")
    add("--work", type=Path, metavar="DIR", default=cache / "permbox-bench",
        help="where the projects are kept between runs (default: %(default)s)")
    add("--user", metavar="NAME", default=os.environ.get("SUDO_USER", "nobody"),
        help="whom to run as, when started by root (default: %(default)s)")
    # fmt: on
    return parser.parse_args()


def build_example(name: str) -> Path:
    print(f"building the example {name}", file=sys.stderr)
    cargo = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    output = set_up(*cargo, "--example", name)
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return Path([path for path in built if path][-1])


def build_static_release() -> Path:
    print("building the static release", file=sys.stderr)
    return Path(set_up(REPOSITORY / "scripts/build-static"))


def make_stage(options: argparse.Namespace, contenders: Sequence[str]) -> Stage:
    try:
        user = pwd.getpwnam(options.user) if os.geteuid() == 0 else None
    except KeyError:
        raise Failed(f"there is no user {options.user}; name one with --user") from None
    peers = options.peers and options.peers.resolve()
    stage = Stage(options.work.resolve(), user, peers, options.claude, options.quick)
    programs = {"permbox": options.binary or build_static_release()}
    if "permbox-docker" in contenders:
        programs["like-docker"] = options.like_docker or build_example("like-docker")
    stage.prepare(programs)
    return stage


def working(stage: Stage, contenders: Sequence[str], notes: list[str]) -> list[str]:
    """Leaves out, with a note, the peers that cannot run or do not hold the policy."""
    project, kept = projects.empty(stage), []
    for name in contenders:
        try:
            check_policy(stage, name, project)
            kept.append(name)
        except (Failed, Unavailable) as problem:
            if name not in (*PEERS, TRAP):
                raise Failed(f"{name}: {problem}") from None
            notes.append(f"{name} was left out: {' '.join(str(problem).split())}")
    if "permbox" in kept and not has_namespaces(stage, project):
        notes.append("This machine gives permbox no namespaces, in either column.")
    return kept


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(":")[1].strip() for line in lines if "model name" in line)
    cores = (
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}"
    )
    return f"{cores}, Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start."


def benchmark(options: argparse.Namespace) -> bool:
    usual = ("bare", *PERMBOX, "bubblewrap", TRAP) if options.quick else EVERYONE
    names = options.rows or [r.name for r in ROWS if r.in_quick or not options.quick]
    notes = [describe_machine()]
    notes += ["Quick run: counts of files are 1/20 of those shown."] * options.quick
    stage = make_stage(options, options.contenders or usual)
    mount = set_up("findmnt", "-no", "FSTYPE,OPTIONS", "--target", stage.folder)
    notes.append(f"The projects are on {' '.join(mount.split())}.")
    contenders = working(stage, options.contenders or usual, notes)

    results = []
    for row in (row for row in ROWS if row.name in names):
        print(f"measuring {row.name}", file=sys.stderr)
        rounds = min(row.rounds, QUICK_ROUNDS) if options.quick else row.rounds
        results.append(measure(stage, row, contenders, options.rounds or rounds))
        figures = (f"{name} {cell(results[-1], name) or '-'}" for name in contenders)
        print(f"  {row.unit}: {', '.join(figures)}", file=sys.stderr)

    if options.json:
        print(json.dumps({"notes": notes, "rows": list(map(as_json, results))}))
    else:
        print(*notes, "", as_markdown(results, contenders), sep="\n")
    return not any(
        isinstance(problem, Failed) and name not in (*PEERS, TRAP)
        for result in results
        for name, problem in result.problems.items()
    )


def main() -> None:
    os.umask(0o022)
    try:
        sys.exit(0 if benchmark(parse_options()) else 1)
    except (Failed, Unavailable) as problem:
        sys.exit(f"bench: {problem}")


if __name__ == "__main__":
    main()
