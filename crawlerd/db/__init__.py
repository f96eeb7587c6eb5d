"""Postgres: connections, migrations, the embedded cluster, the queue and the leader lock."""
