-- compatible
-- The last turn to push that any fetcher has booked under maxPushesPerSecond.
CREATE TABLE crawlerd.push_pace (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_turn timestamptz NOT NULL,
    gap interval NOT NULL
);
