-- Every claim of a frontier row is now a `ready_at` in the future. The claim of a visit does not expire by itself.
UPDATE crawlerd.frontier SET ready_at = 'infinity' WHERE in_flight;
ALTER TABLE crawlerd.frontier DROP in_flight;
