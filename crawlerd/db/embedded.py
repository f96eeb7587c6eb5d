"""A private Postgres cluster on a Unix socket. It runs while any command uses it."""

import fcntl
import logging
import os
import pwd
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo

from crawlerd import process
from crawlerd.db.binaries import find_binaries
from crawlerd.errors import CrawlerdError

log = logging.getLogger(__name__)

_LONGEST_SOCKET_FOLDER = 85  # a socket's whole path must fit in about 100 bytes


def _account() -> pwd.struct_passwd | None:
    """Postgres refuses to run as root, so root starts it under an unprivileged account."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _is_world_searchable(folder: Path) -> bool:
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents) if each.exists())


def default_folder() -> Path:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state").resolve() / "crawlerd"
    return (
        Path("/var/lib/crawlerd-embedded")
        if _account() and not _is_world_searchable(folder.parent)
        else folder
    )


class Cluster:
    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        self._folder = folder
        self._data = folder / "postgres"
        self._options = options
        self._account = _account()

    @property
    def exists(self) -> bool:
        return self._data.exists()

    @contextmanager
    def running(self) -> Iterator[str]:
        """Yields the DSN. Every user holds a shared lock; the last one to leave stops the server."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._folder.chmod(0o711)
        except OSError as error:
            raise CrawlerdError(
                f"cannot keep the embedded database in {self._folder}: {error.strerror}."
                " Set XDG_STATE_HOME to a folder you can write, or set DATABASE_URL."
            ) from None
        with (self._folder / "users.lock").open("w") as users:
            with self._start_lock():
                fcntl.flock(users, fcntl.LOCK_SH)
                self.start()
            try:
                sockets = self._pid_file()[4]
                yield make_conninfo(host=sockets, port=5432, user="crawlerd", dbname="postgres")
            finally:
                with self._start_lock():
                    try:
                        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        pass
                    else:
                        self.stop()
                    fcntl.flock(users, fcntl.LOCK_UN)

    def start(self) -> None:
        if not self.exists:
            self._create()
        if self._run("pg_ctl", "status", "-D", self._data, check=False) == 0:
            return
        sockets = self._data
        if len(os.fsencode(sockets)) > _LONGEST_SOCKET_FOLDER or not str(sockets).isascii():
            sockets = self._own(Path(tempfile.mkdtemp(prefix="crawlerd-", dir="/tmp")))
        quoted = str(sockets).replace("'", "''")
        lines = ["listen_addresses = ''", "port = 5432", f"unix_socket_directories = '\"{quoted}\"'"]
        (self._data / "postgresql.auto.conf").write_text("\n".join([*lines, *self._options, ""]))
        (self._data / "server.log").unlink(missing_ok=True)
        self._run("pg_ctl", "start", "-w", "-D", self._data, "-l", "server.log", folder=self._data)

    def restart_if_down(self) -> None:
        """Starts a server that has ended, on the same socket. It does not wait, so call it again and again."""
        with suppress(OSError, ValueError, IndexError):
            if process.is_running(int(self._pid_file()[0])):
                return
        with suppress(OSError, CrawlerdError), self._start_lock():
            log.error(
                "the embedded database has stopped, and is started again. Its log ends: %s", self._log_end()
            )
            self._run("pg_ctl", "start", "-W", "-D", self._data, "-l", "server.log", folder=self._data)

    def _log_end(self) -> str:
        with suppress(OSError), (self._data / "server.log").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1000))
            return file.read().decode(errors="replace").strip()
        return ""

    def stop(self, mode: str = "fast") -> None:
        if (self._data / "postmaster.pid").exists():
            sockets = Path(self._pid_file()[4])
            self._run("pg_ctl", "stop", "-w", "-m", mode, "-D", self._data, check=False)
            if sockets != self._data:
                shutil.rmtree(sockets, ignore_errors=True)

    def _create(self) -> None:
        # Made under another name, so that an interrupted first start leaves no half cluster behind.
        fresh = self._folder / "postgres.new"
        shutil.rmtree(fresh, ignore_errors=True)
        fresh.mkdir(mode=0o700)
        self._run(
            "initdb", "-D", self._own(fresh), "-U", "crawlerd", "-A", "trust", "-E", "UTF8", "--locale=C"
        )
        fresh.rename(self._data)

    def _own(self, folder: Path) -> Path:
        if self._account:
            os.chown(folder, self._account.pw_uid, self._account.pw_gid)
        return folder

    def _pid_file(self) -> list[str]:
        return (self._data / "postmaster.pid").read_text().splitlines()

    @contextmanager
    def _start_lock(self) -> Iterator[None]:
        with (self._folder / "start.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _run(self, program: str, *arguments: str | Path, check: bool = True, folder: Path = Path("/")) -> int:
        major = int((self._data / "PG_VERSION").read_text()) if self.exists else None
        identity: dict[str, Any] = {}
        if self._account:
            identity = {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        try:
            done = subprocess.run(
                [find_binaries(major) / program, *arguments],
                cwd=folder,
                env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                start_new_session=True,  # Ctrl-C must not reach the server before its users are done
                **identity,
            )
        except OSError as error:
            raise CrawlerdError(f"cannot run {program} for the embedded database: {error}") from None
        if check and done.returncode:
            output = done.stderr + self._log_end()
            raise CrawlerdError(f"the embedded database did not start: {output.strip()}")
        return done.returncode


@contextmanager
def throwaway_cluster(options: Sequence[str] = ()) -> Iterator[tuple[Cluster, str]]:
    parent = Path(tempfile.gettempdir())
    reachable = parent if not _account() or _is_world_searchable(parent) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="crawlerd-", dir=reachable) as folder:
        cluster = Cluster(Path(folder), options)
        with cluster.running() as dsn:
            yield cluster, dsn
