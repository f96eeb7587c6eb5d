"""Commands that have next to nothing to do, beside a Python that only imports the Postgres driver."""

import sys

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, report, timed
from benchmarks.versions import compared_with
from crawlerd.sandbox.network import Sandbox


def main():
    given, bare = arguments(__doc__, repeat=7, against=""), []
    with compared_with(given.against) as versions, Sandbox() as sandbox, bench() as (postgres, folder):
        catalogs.populate(sandbox, 2, 2, 5)
        config = ("--config", sandbox.write_config(folder / "config.yaml", postgres.dsn))
        commands = {"--help": ["--help"], "status": ["status", *config], "an idle sync": ["sync", *config]}
        for order in versions.rounds(given.repeat):
            bare.append(timed(sys.executable, "-c", "import psycopg").seconds)
            for version in order:
                postgres.reset()
                timed(*version.command, "sync", *config)
                for name, command in commands.items():
                    version.run(name, *command)
        for name in commands:
            report(name, versions.today.seconds[name], "import psycopg", bare, "none")


if __name__ == "__main__":
    main()
