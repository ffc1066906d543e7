-- The layout's version: it rises only with a change that older clients cannot work with. Unlike a row in a table, it
-- costs a call nothing to read.
CREATE FUNCTION @schema@.dq_layout() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT 1';

-- Times in tables are Unix milliseconds on the server's clock.

-- A claim changes no indexed column and finds room on its row's page, so it writes to no index.
CREATE TABLE @schema@.messages (
    due            bigint NOT NULL,
    stamp          bigint NOT NULL,
    token          bigint,
    lease_end      bigint,                     -- of a claim or an assignment
    assigned_until bigint,                     -- an indexed copy of an assignment's lease_end
    batch          integer NOT NULL,           -- orders rows with equal due times; from the time of their put
    revision       integer NOT NULL DEFAULT 0,
    claims         integer NOT NULL DEFAULT 0,
    outcome        "char" NOT NULL DEFAULT 'c', -- of its put: (c)reated, (r)eplaced, replaced a (R)unning one
    topic          text COLLATE "C" NOT NULL,
    id             text COLLATE "C" NOT NULL,
    assignee       text COLLATE "C",
    state          bytea NOT NULL,
    body           bytea NOT NULL,
    PRIMARY KEY (topic, id)
) WITH (
    fillfactor = 50,
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_limit = 2000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off -- truncating locks the whole table
);

-- The predicate always holds. It keeps a lookup by id from ever being planned on this index.
CREATE INDEX messages_due ON @schema@.messages (topic, due, batch) WHERE due >= 0;
CREATE INDEX messages_assigned ON @schema@.messages (topic, assignee, assigned_until) WHERE assignee IS NOT NULL;

CREATE TABLE @schema@.parked (LIKE @schema@.messages INCLUDING DEFAULTS, PRIMARY KEY (topic, id))
    WITH (vacuum_truncate = off);
CREATE INDEX parked_due ON @schema@.parked (topic, due, batch) WHERE due >= 0;

-- What reads return. With a table's own row type, a call would wait for that table's lock with no timeout.
CREATE TYPE @schema@.entry AS (
    id text, stamp bigint, due bigint, batch integer, revision integer, claims integer,
    token bigint, lease_end bigint, assignee text, state bytea, body bytea, has_more boolean
);

-- Names may repeat: a unique index would make a topic's senders wait for the open transaction that first used it.
CREATE TABLE @schema@.topics (topic text COLLATE "C" NOT NULL);
CREATE INDEX topics_topic ON @schema@.topics (topic);
ALTER TABLE @schema@.topics REPLICA IDENTITY FULL;

-- The epochs of clients that gave up on a call. Rows may repeat, so that no call waits for another's.
CREATE TABLE @schema@.fences (client bigint NOT NULL, epoch bigint NOT NULL, expires bigint NOT NULL);
CREATE INDEX fences_client ON @schema@.fences (client);
ALTER TABLE @schema@.fences REPLICA IDENTITY FULL;

CREATE TABLE @schema@.pauses (topic text COLLATE "C" PRIMARY KEY);

CREATE TABLE @schema@.nodes (
    expires bigint NOT NULL,
    topic   text COLLATE "C" NOT NULL,
    id      text COLLATE "C" NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (topic, id)
) WITH (fillfactor = 50, vacuum_truncate = off);
