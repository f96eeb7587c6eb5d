-- compatible
-- The last turn to push that any fetcher has booked under maxPushesPerSecond.
-- It is unlogged, so that a booking waits for no disk. After a crash the turns start again from the present.
CREATE UNLOGGED TABLE crawlerd.push_pace (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_turn timestamptz NOT NULL,
    gap interval NOT NULL
);
