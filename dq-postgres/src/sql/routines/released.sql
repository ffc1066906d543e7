-- What clients of the first release call, beside `list_topics`. They know no groups, so each routine
-- refuses a marked topic and otherwise passes the call on. If the mark comes in between, a write still keeps lines and
-- permits right, and a claim or a read gives no record that is in a line.

-- DQ001 is the code that those clients show as a lasting refusal.
CREATE OR REPLACE FUNCTION @schema@.refuse_if_marked(in_topic text) RETURNS void
LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
BEGIN
    PERFORM FROM @schema@.marked_topics WHERE topic = in_topic;
    IF FOUND THEN
        RAISE 'the topic "%" uses groups, priorities or limits, which need a newer version of dq', in_topic
            USING ERRCODE = 'DQ001', TABLE = 'marked_topics';
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.put(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    client bigint, epoch bigint, INOUT outcomes "char"[] DEFAULT NULL, INOUT dues bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    CALL @schema@.put_records(
        now_us, in_topic, ids, stamps, delayed, times, states, bodies, conditions, old_stamps, old_revisions, old_tokens,
        NULL, NULL, NULL, NULL, client, epoch, outcomes, dues);
END $$;

CREATE OR REPLACE FUNCTION @schema@.put_in_transaction(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    OUT outcomes "char"[], OUT dues bigint[]
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    SELECT * INTO now_us, outcomes, dues FROM @schema@.write_in_transaction(
        now_us, in_topic, ids, stamps, delayed, times, states, bodies, conditions, old_stamps, old_revisions, old_tokens,
        NULL, NULL, NULL, NULL);
END $$;

CREATE OR REPLACE FUNCTION @schema@.remove_in_transaction(
    INOUT now_us bigint, in_topic text, in_id text, stamps bigint[], revisions integer[], tokens bigint[],
    OUT result "char"
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    result := (@schema@.delete_in_transaction(now_us, in_topic, in_id, stamps, revisions, tokens, false)).result;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.look(
    INOUT now_us bigint, in_topic text, in_node text, INOUT next_due bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    lacks_limits boolean := false;
    tiebreak integer;
    retention bigint[];
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    CALL @schema@.look_ahead(now_us, in_topic, in_node, lacks_limits, next_due, tiebreak, retention);
END $$;

CREATE OR REPLACE PROCEDURE @schema@.claim(
    INOUT now_us bigint, in_topic text, in_node text, in_token bigint, max_rows integer, max_bytes bigint,
    lease_us bigint, only_assigned boolean, durable boolean, INOUT mark bigint,
    INOUT is_full boolean DEFAULT false, INOUT next_due bigint DEFAULT NULL,
    INOUT assigned bytea DEFAULT NULL, INOUT fallen_due bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    tiebreak integer := 0;
    lacks_limits boolean; -- null, so that a marked topic is refused
    has_limits boolean;
    retention bigint[];
BEGIN
    CALL @schema@.claim_records(
        now_us, in_topic, in_node, in_token, max_rows, max_bytes, lease_us, only_assigned, durable, mark, tiebreak,
        lacks_limits, is_full, next_due, assigned, fallen_due, has_limits, retention);
END $$;

-- It serves a marked topic too, so that these clients can finish what they are running.
CREATE OR REPLACE PROCEDURE @schema@.settle(
    INOUT now_us bigint, in_topic text, durable boolean, ids text[], tokens bigint[], actions "char"[],
    delayed boolean[], times bigint[], states bytea[], assignees text[],
    park_keys text[], park_stamps bigint[], park_states bytea[], INOUT results "char"[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.settle_without_terms(
        now_us, in_topic, durable, ids, tokens, actions, delayed, times, states, assignees, park_keys, park_stamps,
        park_states, NULL, NULL, NULL, NULL, results);
END $$;

-- These clients read from a SELECT, which can't commit before it answers. So the function rolls its own block back,
-- which releases its locks and keeps its results.
CREATE OR REPLACE FUNCTION @schema@.stats(
    INOUT now_us bigint, in_topic text, cap bigint, scan_cap bigint,
    OUT waiting bigint, OUT due_now bigint, OUT running bigint, OUT parked bigint, OUT oldest_due bigint,
    OUT paused boolean
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    SELECT * INTO now_us, waiting, due_now, running, parked, oldest_due, paused
    FROM @schema@.count_records(now_us, in_topic, cap, scan_cap);
    RAISE no_data_found; -- releases the locks
EXCEPTION WHEN no_data_found THEN
    RETURN;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.set_paused(INOUT now_us bigint, in_topic text, paused boolean)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    CALL @schema@.pause_topic(now_us, in_topic, paused);
END $$;

-- A node may still leave. One that stayed listed would be handed messages that it can't collect.
CREATE OR REPLACE PROCEDURE @schema@.update_nodes(
    INOUT now_us bigint, in_topic text, in_id text, in_data bytea, lifetime_us bigint,
    INOUT ids text[] DEFAULT '{}', INOUT entries bytea[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
BEGIN
    IF in_data IS NOT NULL THEN
        PERFORM @schema@.refuse_if_marked(in_topic);
    END IF;
    CALL @schema@.change_nodes(now_us, in_topic, in_id, in_data, lifetime_us, ids, entries);
END $$;
