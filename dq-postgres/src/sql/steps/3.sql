-- History. routines/history.sql explains how these tables work together. Times are Unix milliseconds.

-- One row for each topic whose history is on. Every claim reads it, so nothing in it changes often.
CREATE TABLE @schema@.retentions (
    age         bigint NOT NULL,
    entry_limit bigint NOT NULL,
    topic       text COLLATE "C" PRIMARY KEY
) WITH (vacuum_truncate = off);

CREATE SEQUENCE @schema@.entry_numbers;
GRANT USAGE ON SEQUENCE @schema@.entry_numbers TO PUBLIC;

CREATE TABLE @schema@.history (
    number     bigint NOT NULL,
    at         bigint NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    group_name text COLLATE "C",
    data       bytea NOT NULL, -- empty for a cancel
    PRIMARY KEY (topic, id, number)
) WITH (
    autovacuum_vacuum_scale_factor = 0.05,
    autovacuum_vacuum_cost_limit = 2000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);
-- The predicate always holds. It keeps a lookup by id from ever being planned on this index.
CREATE INDEX history_number ON @schema@.history (topic, number) WHERE number >= 0;

-- How many entries a call has added, until a trim moves that to `history_sizes`.
CREATE TABLE @schema@.history_tallies (
    at    bigint NOT NULL,
    added bigint NOT NULL,
    topic text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_threshold = 1000, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX history_tallies_at ON @schema@.history_tallies (topic, at);
ALTER TABLE @schema@.history_tallies REPLICA IDENTITY FULL;

CREATE TABLE @schema@.history_sizes (
    entries    bigint NOT NULL DEFAULT 0,
    trimmed_at bigint NOT NULL DEFAULT 0,
    trimmed_to bigint NOT NULL DEFAULT 0, -- the number of the last entry that was deleted
    topic      text COLLATE "C" PRIMARY KEY
) WITH (fillfactor = 50, vacuum_truncate = off);
