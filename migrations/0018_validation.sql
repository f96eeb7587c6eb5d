-- Records whether a target validates catalogs, and whether a push left items out.

ALTER TABLE crawlerd.target ADD validates boolean NOT NULL DEFAULT false;
ALTER TABLE crawlerd.footprint
    ADD left_out text NOT NULL DEFAULT 'nothing' CHECK (left_out IN ('nothing', 'harmful', 'invalid'));
