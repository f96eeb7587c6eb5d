"""A world whose database is written by released code."""

import subprocess

from crawlerd.sandbox.server import Reply
from tests.support import COMMAND, World, environment

SCHEMA_VERSIONS = {"55e7fbf": 3, "975c8de": 11}


class OldWorld(World):
    """Its database has the released schema until a command of today's code opens it."""

    def __init__(self, database, folder, release):
        super().__init__(database, folder)
        self.release = release
        # A confirmation falls due after twice this, so only `pass_time` brings one about.
        self.keys |= {"workers": 1, "fetchTimeoutSeconds": 1800}

    def released_command(self, command, *arguments):
        return [*COMMAND, command, "--config", self.config(), *arguments]

    def released(self, *arguments, expect=(0,)):
        done = subprocess.run(
            self.released_command(*arguments),
            cwd=self.release,
            env=environment(),
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode in expect and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def released_sync(self):
        self.released("sync", expect=(0, 1))

    def upgrade(self):
        """From here on, the logs of the host and of Discovery hold only what today's code did."""
        version = SCHEMA_VERSIONS[self.release.name]
        assert self.sql("SELECT max(version) FROM crawlerd.migration") == [(version,)]
        self.host.log.clear()
        self.discovery.log.clear()
        self.discovery.forget_pushes()
        assert f"Applied {version + 1:04}" in self.run("migrate").stdout

    def files_requested(self):
        return [path for path in self.host.requested() if not path.endswith("/index.json")]

    def take_offline(self, publisher):
        self.host.routes[publisher.index_path] = lambda request: Reply(503)
