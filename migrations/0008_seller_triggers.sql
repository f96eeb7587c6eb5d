-- Triggers of one seller.

-- Such a run lists no network, and knows its indexes from the start.
ALTER TABLE crawlerd.trigger_run ADD subscriber text, ADD indexes uuid[] NOT NULL DEFAULT '{}';

-- Each seller's rate limit. Only sellers with an index get a row, and a row whose clock has passed is pruned.
CREATE TABLE crawlerd.seller_trigger (
    subscriber text COLLATE "C" PRIMARY KEY,
    clock timestamptz NOT NULL
);

CREATE INDEX lister_by_subscriber ON crawlerd.lister (subscriber);
CREATE INDEX catalog_index_static_by_node ON crawlerd.catalog_index (node_id) WHERE static;
