"""How each sandbox is told the same policy, as far as it can express it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stage import Failed, Stage, Unavailable, Words, require

PERMBOX = ("permbox", "permbox-docker")
PEERS = ("bubblewrap", "sandlock", "srt", "codex")
ALL = ("bare", *PERMBOX, *PEERS)
TRAP = "trap"
DENIED = (".env", ".env.*", "**/*.pem")


@dataclass(frozen=True)
class Job:
    project: Path
    command: Words
    # Folders outside the project that the peers must be told of. permbox grants them by default.
    writes: tuple[Path, ...] = ()
    # The port of the benchmark's own loopback server, if the command needs one.
    port: int | None = None
    variables: Mapping[str, str] = field(default_factory=dict)


def host(contender: str) -> Words:
    """What stands in for the machine, and so comes before the stopwatch."""
    return ["like-docker"] if contender == "permbox-docker" else []


def launcher(stage: Stage, contender: str, job: Job) -> Words:
    if contender == "bare":
        return []
    if contender == TRAP:
        return ["trap-opens"]
    if contender in PERMBOX:
        hosts = ["--allow-host", f"127.0.0.1:{job.port}"] if job.port else []
        return [stage.bin / "permbox", "run", *hosts, "--"]
    peers = {"bubblewrap": bubblewrap, "sandlock": sandlock, "srt": srt, "codex": codex}
    return [*peers[contender](stage, job), "--"]


def peer(stage: Stage, name: str) -> Path:
    if stage.peers is None:
        raise Unavailable("needs --peers")
    return require(name, str(stage.peers / "bin"))


def bubblewrap(_stage: Stage, job: Job) -> Words:
    """Masks `.env` alone: it has no globs, and no scan is charged to it."""
    words: list[str | Path] = [require("bwrap"), "--unshare-all"]
    words += ["--share-net"] if job.port else []
    words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for folder in (*job.writes, job.project):
        words += ["--bind", folder, folder]
    return [*words, "--ro-bind", "/dev/null", job.project / ".env"]


def sandlock(stage: Stage, job: Job) -> Words:
    """Denies `.env` alone: it has no globs."""
    words: list[str | Path] = [peer(stage, "sandlock"), "run"]
    system = "/usr /lib /lib64 /bin /etc /opt /proc /sys /dev/urandom"
    for path in (*map(Path, system.split()), stage.bin, stage.folder / "rust"):
        words += ["-r", path] if path.exists() else []
    for path in (Path("/dev/null"), *job.writes, job.project):
        words += ["-w", path]
    words += ["--net-allow", f"127.0.0.1:{job.port}"] if job.port else []
    return [*words, "--fs-deny", job.project / ".env"]


def srt(stage: Stage, job: Job) -> Words:
    program = [peer(stage, "node"), peer(stage, "srt")]
    denied = [str(job.project / pattern) for pattern in DENIED]
    writable = [str(folder) for folder in (*job.writes, job.project)]
    files = {"denyRead": denied, "allowWrite": writable, "denyWrite": []}
    hosts = [f"127.0.0.1:{job.port}"] if job.port else []
    network = {"allowedDomains": hosts, "deniedDomains": []}
    settings = stage.folder / "srt.json"
    settings.write_text(json.dumps({"filesystem": files, "network": network}))
    return [*program, "-s", settings]


def codex(stage: Stage, job: Job) -> Words:
    program = peer(stage, "codex")
    access = {"/": "read"}
    access |= {str(folder): "write" for folder in (*job.writes, job.project)}
    access |= {str(job.project / pattern): "deny" for pattern in DENIED}
    lines = ['default_permissions = "bench"', "[permissions.bench.filesystem]"]
    lines += [f'{json.dumps(path)} = "{level}"' for path, level in access.items()]
    if job.port:
        lines += ["[features]", "network_proxy = true"]
        lines += ["[permissions.bench.network]", "enabled = true"]
        lines += ['domains = { "127.0.0.1" = "allow" }']
    (stage.home / ".codex/config.toml").write_text("\n".join(lines))
    return [program, "sandbox", "-P", "bench"]


def inside(stage: Stage, contender: str, job: Job) -> Words:
    return [*host(contender), *launcher(stage, contender, job), *job.command]


def run(stage: Stage, contender: str, job: Job) -> str:
    return stage.run(inside(stage, contender, job), job.project, job.variables)


def run_timing_launch(stage: Stage, contender: str, job: Job) -> str:
    timed = ["probe", "time", *launcher(stage, contender, job), *job.command]
    return stage.run([*host(contender), *timed], job.project, job.variables)


def figure(output: str, proof: str = "") -> float:
    """The figure that a probe printed, provided that the output matches `proof`."""
    figures = re.findall(r"^figure=(.+)$", output, re.MULTILINE)
    if not figures or not re.search(proof, output, re.MULTILINE):
        raise Failed(f"expected a figure and /{proof}/ in: {output[-600:]}")
    return float(figures[-1])


def check_policy(stage: Stage, contender: str, project: Path) -> None:
    """A sandbox that hides nothing, or everything, would be quick for the wrong reason."""
    has_globs = contender not in ("bubblewrap", "sandlock")
    secrets = ".env .env.local certs/server.pem" if has_globs else ".env"
    script = f"cat README.md {secrets}; true"
    output = run(stage, contender, Job(project, ["sh", "-c", script]))
    if "readable" not in output or ("canary" in output) != (contender in ("bare", TRAP)):
        raise Failed(f"the policy is not in force: {output}")


def has_namespaces(stage: Stage, project: Path) -> bool:
    job = Job(project, ["readlink", "/proc/self/ns/user"])
    return run(stage, "bare", job) not in run(stage, "permbox", job)
