"""The work folder, and running programs in it as an ordinary user."""

import fcntl
import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
REPOSITORY = SOURCES.parent.parent
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
TIMEOUT_SECONDS = 180

Words = Sequence[str | Path]


class Failed(Exception):
    """The work was not done, so its time means nothing."""


class Unavailable(Exception):
    """This machine lacks something that the row needs."""


def require(program: str, path: str | None = SYSTEM_PATH) -> Path:
    found = shutil.which(program, path=path)
    if found is None:
        raise Unavailable(f"{program} is not installed")
    return Path(found)


def set_up(*command: str | Path, cwd: Path = REPOSITORY) -> str:
    """Runs a step that is not measured, as the caller and with the caller's registries."""
    require(str(command[0]), path=None)
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failed(f"{command[0]} failed in {cwd}: {done.stderr[-2000:]}")
    return done.stdout.strip()


def evict(program: Path) -> None:
    """A program that was just written is cached in larger pieces, and starts sooner than an installed one."""
    with program.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class Stage:
    folder: Path
    # Whom to run as, when started by root.
    user: pwd.struct_passwd | None
    peers: Path | None
    claude: Path | None
    quick: bool

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    def prepare(self, programs: Mapping[str, Path]) -> None:
        """Copies the programs in, since the user may be unable to reach the checkout."""
        for folder in (self.bin, self.home, self.home / ".codex"):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            # Held until this process exits.
            fcntl.flock(
                os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB
            )
        except BlockingIOError:
            raise Failed(f"another run is using {self.folder}") from None
        self.hand_over(self.home, self.home / ".codex")
        for name, program in programs.items():
            set_up("install", program.resolve(), self.bin / name)
            evict(self.bin / name)
        for name in ("probe", "traffic", "trap-opens"):
            set_up("cc", "-O2", "-o", self.bin / name, SOURCES / f"{name}.c")

    def hand_over(self, *paths: Path, recursive: bool = False) -> None:
        if self.user:
            owner = f"{self.user.pw_uid}:{self.user.pw_gid}"
            set_up("chown", "-hR" if recursive else "-h", owner, *paths)

    def size(self, full: int) -> int:
        return full // 20 if self.quick else full

    @contextmanager
    def start(
        self, command: Words, cwd: Path, variables: Mapping[str, str] = {}
    ) -> Iterator["subprocess.Popen[str]"]:
        basics = {"HOME": str(self.home), "PATH": f"{self.bin}:{SYSTEM_PATH}"}
        with subprocess.Popen(
            command,
            cwd=cwd,
            env={**basics, "LANG": "C.UTF-8", **variables},
            user=self.user.pw_uid if self.user else None,
            group=self.user.pw_gid if self.user else None,
            extra_groups=[] if self.user else None,
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as child:
            try:
                yield child
            finally:
                if child.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)

    def run(self, command: Words, cwd: Path, variables: Mapping[str, str] = {}) -> str:
        with self.start(command, cwd, variables) as child:
            return finish(child)


def finish(child: "subprocess.Popen[str]") -> str:
    """Closes the child's input, and returns both of its outputs if it succeeds."""
    try:
        output = "".join(child.communicate(timeout=TIMEOUT_SECONDS))
    except subprocess.TimeoutExpired:
        raise Failed(f"not done after {TIMEOUT_SECONDS} s") from None
    if child.returncode != 0:
        raise Failed(f"exit {child.returncode}: {output[-600:]}")
    return output
