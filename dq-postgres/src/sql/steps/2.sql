-- Groups, limits and priorities. routines/groups/lines.sql explains how these tables work together.

-- These are null in a plain message, and then take no room. A message that has them is in a line, and its `due` in
-- `messages` is 10^15 more than its due time. So `messages_due` has these rows in order, after all plain ones.
ALTER TABLE @schema@.messages
    ADD COLUMN place_due      bigint,
    ADD COLUMN place_sequence bigint,
    ADD COLUMN priority       smallint,         -- 1 is high, 2 normal and 3 low
    ADD COLUMN group_name     text COLLATE "C", -- empty for a priority without a group
    ADD COLUMN line_key       bytea;            -- the topic and the four above, as the function of this name packs them
ALTER TABLE @schema@.parked
    ADD COLUMN place_due      bigint,
    ADD COLUMN place_sequence bigint,
    ADD COLUMN priority       smallint,
    ADD COLUMN group_name     text COLLATE "C",
    ADD COLUMN line_key       bytea; -- always null, so that both shelves have the same columns

-- One value serves a whole call. Grants on all tables don't cover a sequence, and drawing from this one does no harm.
CREATE SEQUENCE @schema@.places INCREMENT 1000;
GRANT USAGE ON SEQUENCE @schema@.places TO PUBLIC;

-- The topics that have used any of this. Names may repeat, for the same reason as in `topics`.
CREATE TABLE @schema@.marked_topics (topic text COLLATE "C" NOT NULL);
CREATE INDEX marked_topics_topic ON @schema@.marked_topics (topic);
ALTER TABLE @schema@.marked_topics REPLICA IDENTITY FULL;

CREATE TYPE @schema@.rate AS (written text, interval_us bigint, tolerance_us bigint);

CREATE TABLE @schema@.limits (
    topic                text COLLATE "C" PRIMARY KEY,
    ordered              boolean NOT NULL DEFAULT false,
    group_concurrency    bigint,
    group_rate           @schema@.rate,
    total_concurrency    bigint,
    total_rate           @schema@.rate,
    override_concurrency bigint, -- of the totals
    override_rate        @schema@.rate
) WITH (vacuum_truncate = off);

-- From here on, times are Unix microseconds, except those that are copied from `messages`.

CREATE TABLE @schema@.turns (
    at             bigint NOT NULL,
    written_at     bigint NOT NULL,
    floor_due      bigint, -- null if the turn stands for no record of its own
    floor_sequence bigint,
    class          smallint NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    group_name     text COLLATE "C" NOT NULL
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_limit = 2000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);
-- Hashes compare faster than names. Queries test the names too.
-- Here and in `permits_end` the predicate always holds, and keeps other lookups from being planned on the index.
CREATE INDEX turns_time ON @schema@.turns (hashtextextended(topic, class), at, written_at) WHERE at >= 0;
CREATE INDEX turns_line ON @schema@.turns (hashtextextended(group_name, hashtextextended(topic, class)), written_at);
ALTER TABLE @schema@.turns REPLICA IDENTITY FULL;

CREATE TABLE @schema@.permits (
    lease_end  bigint NOT NULL,  -- 0 once an assigned record is gone
    token      bigint,           -- null while its record is assigned
    topic      text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    group_name text COLLATE "C"  -- null for a plain record
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_limit = 2000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);
CREATE INDEX permits_holder ON @schema@.permits (token, id);
CREATE INDEX permits_end ON @schema@.permits (topic, lease_end) WHERE lease_end >= 0;
ALTER TABLE @schema@.permits REPLICA IDENTITY FULL;

-- One row for each group that is in use. The arrays go by priority.
CREATE TABLE @schema@.groups (
    era             bigint NOT NULL,
    visited_at      bigint NOT NULL DEFAULT 0,
    sweep_at        bigint,                    -- when to check whether it can go; null with a pause or an override
    running         bigint NOT NULL DEFAULT 0, -- its permits
    booked_until    bigint NOT NULL DEFAULT 0,
    throttled_until bigint NOT NULL DEFAULT 0,
    concurrency     bigint,                    -- with `rate`, its override
    is_paused       boolean NOT NULL DEFAULT false,
    topic           text COLLATE "C" NOT NULL,
    name            text COLLATE "C" NOT NULL,
    rate            @schema@.rate,
    floor_dues      bigint[],                  -- of the lines that are asleep
    floor_sequences bigint[],
    horizons        bigint[]
) WITH (
    fillfactor = 50,
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_limit = 2000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);
CREATE UNIQUE INDEX groups_name ON @schema@.groups (topic, name, era DESC);
CREATE INDEX groups_sweep ON @schema@.groups (topic, sweep_at) WHERE sweep_at IS NOT NULL;
ALTER TABLE @schema@.groups REPLICA IDENTITY USING INDEX groups_name;

-- One row for each marked topic. The arrays go by class.
CREATE TABLE @schema@.totals (
    era             bigint NOT NULL,
    running         bigint NOT NULL, -- its permits
    first_end       bigint,          -- no permit ends before this, except at 0
    booked_until    bigint NOT NULL,
    throttled_until bigint NOT NULL,
    horizon         bigint NOT NULL,
    next_horizon    bigint NOT NULL,
    next_horizon_xid xid8 NOT NULL,
    groups_first    integer NOT NULL, -- a bit for each priority whose next odd record goes to a group
    topic           text COLLATE "C" NOT NULL,
    mark_ats        bigint[] NOT NULL,
    mark_writes     bigint[] NOT NULL
) WITH (fillfactor = 50, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE UNIQUE INDEX totals_topic ON @schema@.totals (topic, era DESC);
ALTER TABLE @schema@.totals REPLICA IDENTITY USING INDEX totals_topic;

-- What a claim has decided about one line.
CREATE TYPE @schema@.visit AS (
    name text, group_row tid, taken integer, booked_until bigint, turn_at bigint, floor_due bigint, floor_sequence bigint
);
