"""What is measured. A workload sets itself up, then yields a function that takes one sample."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import projects
from contenders import Job, figure, host, inside, run, run_timing_launch
from mock_api import MockApi
from projects import remove
from stage import (
    SYSTEM_PATH,
    Failed,
    Stage,
    Unavailable,
    Words,
    finish,
    require,
    set_up,
)

Sampler = Callable[[str], float]
Workload = Iterator[Sampler]

TEMP = Path("/tmp")
IDLE_SECONDS = 2


def expect(holds: bool, what: str) -> None:
    if not holds:
        raise Failed(f"expected {what}")


def timed(stage: Stage, contender: str, job: Job, proof: str = "") -> float:
    """Milliseconds, by a stopwatch inside the sandbox: the launch has rows of its own."""
    job = replace(job, command=["probe", "time", *job.command])
    return figure(run(stage, contender, job), proof)


def count_files(folder: Path) -> int:
    return sum(len(files) for _, _, files in os.walk(folder))


def launch_time(stage: Stage, contender: str, project: Path) -> float:
    return figure(run_timing_launch(stage, contender, Job(project, ["/bin/true"])))


def launch(stage: Stage, files: int = 0) -> Workload:
    count = stage.size(files)
    project = projects.huge(stage, count) if count else projects.empty(stage)
    yield lambda contender: launch_time(stage, contender, project)


def opens(stage: Stage, mode: str) -> Workload:
    job = Job(projects.small(stage), ["probe", mode, str(stage.size(40_000))])
    yield lambda contender: figure(run(stage, contender, job))


def many_rules(stage: Stage) -> Workload:
    command = ["probe", "open", str(stage.size(20_000))]
    many, few = (Job(projects.small(stage, count), command) for count in (1000, 10))
    yield lambda who: figure(run(stage, who, many)) / figure(run(stage, who, few))


def ripgrep(stage: Stage) -> Workload:
    count = stage.size(50_000)
    command: Words = [require("rg"), "--files-with-matches", "--stats"]
    job = Job(projects.tree(stage, count), [*command, projects.NEEDLE, "."])
    proof = f"^{count // projects.FILES_PER_NEEDLE} files contained matches"
    yield lambda contender: timed(stage, contender, job, proof)


def git_status(stage: Stage) -> Workload:
    job = Job(projects.tree(stage, stage.size(50_000)), ["git", "status", "--short"])
    (job.project / "README.md").write_text("readable, and edited\n")
    yield lambda contender: timed(stage, contender, job, "^ M README.md")


def git_status_when_busy(stage: Stage) -> Workload:
    with ExitStack() as stack:
        sample = stack.enter_context(contextmanager(git_status)(stage))
        for _ in os.sched_getaffinity(0):
            # It ends with the benchmark, even if that is killed.
            loop = ["sh", "-c", "while :; do :; done & read _; kill $!"]
            stack.enter_context(stage.start(loop, stage.home))
        yield sample


def tar(stage: Stage) -> Workload:
    count = stage.size(5000)
    job = Job(projects.archive(stage, count), ["tar", "xf", "out.tar"])

    def sample(contender: str) -> float:
        remove(job.project / "out")
        elapsed = timed(stage, contender, job)
        expect(count_files(job.project / "out") == count, f"{count} files")
        return elapsed

    yield sample


def rm(stage: Stage) -> Workload:
    job = Job(projects.archive(stage, stage.size(5000)), ["rm", "-rf", "out"])

    def sample(contender: str) -> float:
        stage.run(["tar", "xf", "out.tar"], job.project)
        elapsed = timed(stage, contender, job)
        expect(not (job.project / "out").exists(), "the folder to be gone")
        return elapsed

    yield sample


def building(stage: Stage, job: Job, output: str, check: Words) -> Sampler:
    """Times a job that makes the folder `output` from nothing, then runs what it made."""

    def sample(contender: str) -> float:
        remove(job.project / output)
        elapsed = timed(stage, contender, job)
        stage.run(["env", *check], job.project)
        return elapsed

    return sample


def npm_ci(stage: Stage) -> Workload:
    command: Words = [require("npm"), "ci", "--offline", "--no-audit", "--no-fund"]
    job = Job(projects.npm(stage), command, (TEMP, stage.home / ".npm"))
    yield building(stage, job, "node_modules", ["node", "-e", "require('express')"])


def cargo_build(stage: Stage) -> Workload:
    path = {"PATH": f"{stage.folder}/rust/bin:{stage.bin}:{SYSTEM_PATH}"}
    cache = stage.home / ".cargo"
    stage.run(["mkdir", "-p", cache], stage.home)
    command = ["cargo", "build", "--offline"]
    job = Job(projects.cargo(stage), command, (TEMP, cache), variables=path)
    yield building(stage, job, "target", ["target/debug/sample"])


def cpp(stage: Stage) -> Workload:
    require("g++")
    job = Job(projects.cpp(stage), [require("make"), "-j2"], (TEMP,))
    yield building(stage, job, "out", ["out/sample"])


def pytest(stage: Stage) -> Workload:
    command = [".venv/bin/python", "-m", "pytest", "--quiet"]
    job = Job(projects.click(stage), command, (TEMP,))
    passed = re.findall(r"\d+ passed", run(stage, "bare", job))[-1]
    yield lambda contender: timed(stage, contender, job, passed)


def claude(stage: Stage) -> Workload:
    """Timed with the launch, because permbox prepares the client only when it is the command."""
    if stage.claude is None:
        raise Unavailable("Claude Code is not on PATH; --claude can name it")
    set_up("install", "--compare", stage.claude.resolve(), stage.bin / "claude")
    project = projects.small(stage)
    notes = project / "README.md"
    edit = {"file_path": str(notes), "old_string": "draft", "new_string": "final"}
    sources = [*projects.source_paths(1000)[::250], notes.name]
    commands = (
        "git status --short",
        f"grep -rl {projects.NEEDLE} src",
        "python3 -c 'import json; print(json.dumps(1))'",
        "git diff",
    )
    calls = [
        *(("Read", {"file_path": str(project / path)}) for path in sources),
        ("Edit", edit),
        *(("Bash", {"command": command}) for command in commands),
    ]
    with MockApi(calls) as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        variables = {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{api.server_port}",
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "SHELL": "/bin/bash",
        }
        command = ["claude", "-p", "go", "--permission-mode", "bypassPermissions"]
        job = Job(project, command, (TEMP, stage.home), api.server_port, variables)

        def sample(contender: str) -> float:
            stage.run(["sh", "-c", "echo draft >README.md"], project)
            api.results = []
            elapsed = figure(run_timing_launch(stage, contender, job), "^done$")
            good = [result for result in api.results if not result.get("is_error")]
            done = len(good) == len(calls) and "+final" in json.dumps(good[-1])
            expect(done, f"every call to succeed: {json.dumps(api.results)[-600:]}")
            return elapsed

        yield sample
        api.shutdown()


def fetching(stage: Stage, route: str, connections: int, size: int) -> Workload:
    """Microseconds a connection. The route `proxy` is direct where no proxy is set."""
    project = projects.empty(stage)
    with stage.start(["traffic"], project) as server:
        assert server.stdout
        port = int(server.stdout.readline())
        command = ["traffic", route, str(port), str(connections), str(size)]
        job = Job(project, command, port=port)
        yield lambda contender: figure(run(stage, contender, job))


def download(stage: Stage) -> Workload:
    size = stage.size(10**9)
    with contextmanager(fetching)(stage, "proxy", 1, size) as microseconds:
        yield lambda contender: size / microseconds(contender)


def connect(stage: Stage, route: str) -> Workload:
    return fetching(stage, route, stage.size(400), 100)


def own_processes(root: int) -> list[Path]:
    """The /proc folders of `root` and its descendants, but for the probe."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text(errors="replace").rpartition(")")
            if not name.endswith("(probe"):
                parent = int(rest.split()[1])
                children.setdefault(parent, []).append(int(stat.parent.name))
    family = [root]
    for member in family:
        family.extend(children.get(member, []))
    return [Path(f"/proc/{member}") for member in family]


def idling(stage: Stage, observe: Callable[[list[Path]], float]) -> Workload:
    """Observes a sandbox whose command has done some work and now waits."""
    job = Job(projects.small(stage), ["probe", "idle", "5000"])

    def sample(contender: str) -> float:
        with stage.start(inside(stage, contender, job), job.project) as child:
            assert child.stdout
            if child.stdout.readline() != "idle\n":
                raise Failed(finish(child))
            time.sleep(0.3)
            observed = observe(own_processes(child.pid))
            finish(child)
        return observed

    yield sample


def pss_mebibytes(processes: list[Path]) -> float:
    try:
        text = "".join((process / "smaps_rollup").read_text() for process in processes)
    except PermissionError:
        raise Unavailable("only root can read its memory map") from None
    return sum(map(int, re.findall(r"^Pss: +(\d+)", text, re.MULTILINE))) / 1024


def cpu_microseconds_per_second(processes: list[Path]) -> float:
    def nanoseconds() -> dict[Path, int]:
        files = (file for each in processes for file in each.glob("task/*/schedstat"))
        return {file: int(file.read_text().split()[0]) for file in files}

    before = nanoseconds()
    time.sleep(IDLE_SECONDS)
    spent = sum(now - before.get(file, 0) for file, now in nanoseconds().items())
    return spent / 1000 / IDLE_SECONDS


def subcommand(stage: Stage, words: Words, proof: str) -> Workload:
    project = projects.empty(stage)

    def sample(contender: str) -> float:
        command = [*host(contender), "probe", "time", stage.bin / "permbox", *words]
        elapsed = figure(stage.run(command, project), proof)
        return elapsed / launch_time(stage, contender, project)

    yield sample


def hook(stage: Stage) -> Workload:
    """The hook's slow case: inside the sandbox, with a refusal to pass on."""
    script = """#!/bin/sh
        cat .env
        for _ in $(seq 500); do [ -s "$TMPDIR/.permbox/feed" ] && break; sleep 0.01; done
        probe time permbox hook "$TMPDIR"
    """
    # permbox leaves refusals for the hook only when the command has the client's name.
    projects.write(stage.folder, {"stand-in/claude": script})
    stand_in = stage.folder / "stand-in/claude"
    stand_in.chmod(0o755)
    job = Job(projects.empty(stage), [stand_in])

    def sample(contender: str) -> float:
        elapsed = figure(run(stage, contender, job), "additionalContext")
        return elapsed / launch_time(stage, contender, job.project)

    yield sample
