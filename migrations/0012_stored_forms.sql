-- Postgres refuses to delete from a published table that has no primary key.
ALTER TABLE crawlerd.journal ADD PRIMARY KEY (id);
