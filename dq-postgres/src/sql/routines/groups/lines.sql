-- The documentation of dq_core::store::Grouping defines lines, places and permits, and that of Limits the rates.
--
-- A turn says when to look at a line, and from which place on: its floor. A line whose group is full or paused is
-- asleep, and its floor is in the group's row instead. A gate is a rate's booked time and a throttle's end.
--
-- Invariants:
-- 1. Every record in a line is at or after the floor of a turn, or of the sleeping line. Some turn of the line comes
--    no later than its head can be taken. Spare turns are harmless.
-- 2. Whoever puts, releases or removes a record appends a turn in the same transaction. That takes no lock, so an
--    application's transaction holds nothing that a claim waits for.
-- 3. Turns are deleted, and `groups` and `totals` change, only under the topic's lock. So do permits, except in
--    `vacate`. Freeing a permit wakes its group's lines.
-- 4. A claim reads all turns of a line and its heads in one snapshot, and deletes just those turns. So it sees a
--    record if and only if it sees that record's turn.
--
-- Example: A runs in an ordered group, and an open transaction has put B. A's settlement frees the permit and finds no
-- sleeping line. The transaction commits, B's turn appears with it, and a claim takes B. Had it committed before the
-- settlement, a claim would have deleted the turn and put the line to sleep, and the settlement would have woken it.

-- The time now, where `clock` gives that of the call's start.
CREATE OR REPLACE FUNCTION @schema@.wall_clock() RETURNS bigint LANGUAGE sql VOLATILE AS $$
    SELECT (date_part('epoch', clock_timestamp()) * 1000000)::bigint
$$;

-- Takes the topic's lock until the commit, and gives the time after the wait.
CREATE OR REPLACE FUNCTION @schema@.lock_topic(in_topic text) RETURNS bigint LANGUAGE sql VOLATILE AS $$
    SELECT CASE WHEN pg_advisory_xact_lock(hashtextextended('@channel@ ' || in_topic, 2)) IS NOT NULL
        THEN @schema@.wall_clock() END
$$;

-- Shuts out the clients that know no groups. Nothing can use the index of lines before this has passed.
CREATE OR REPLACE FUNCTION @schema@.mark_topic(in_topic text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @schema@.marked_topics WHERE topic = in_topic;
    IF FOUND THEN
        RETURN false;
    END IF;
    PERFORM FROM pg_catalog.pg_index WHERE indexrelid = to_regclass('@schema@.messages_line') AND indisvalid;
    IF NOT FOUND THEN
        RAISE 'its index messages_line is not built yet' USING ERRCODE = 'DQ003';
    END IF;
    INSERT INTO @schema@.marked_topics VALUES (in_topic);
    RETURN @schema@.remember(in_topic) IS NOT NULL;
END $$;

-- Keeps new places behind those that come with a put, which may be from another store. Only the sequence's owner may
-- move it. It goes far beyond them, so that it cannot move back past what others draw meanwhile.
CREATE OR REPLACE FUNCTION @schema@.reserve_places(sequences bigint[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given bigint := (SELECT max(one) FROM unnest(sequences) AS one WHERE one < 4503599627370496);
BEGIN
    IF given > coalesce(pg_sequence_last_value('@schema@.places') + 1000, 0) THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('@channel@', 3));
        PERFORM setval('@schema@.places', greatest(given, nextval('@schema@.places')) + 100000000);
    END IF;
END $$;

-- The keys of `messages_line`. They sort by topic, group, priority and place, since names have no zero byte. A scan
-- tests every entry of its first page, and five columns would make that the largest cost of a claim.
--
-- A group's keys begin with `group_key`, and a line's with `line_start`. Priority 4 gives the end of a group.
CREATE OR REPLACE FUNCTION @schema@.group_key(topic text, group_name text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT convert_to(topic, 'UTF8') || decode('00', 'hex') || convert_to(group_name, 'UTF8')
$$;

CREATE OR REPLACE FUNCTION @schema@.line_start(topic text, group_name text, priority integer) RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT @schema@.group_key(topic, group_name) || int2send(priority::smallint)
$$;

CREATE OR REPLACE FUNCTION @schema@.line_key(
    topic text, group_name text, priority integer, place_due bigint, place_sequence bigint
) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT @schema@.line_start(topic, group_name, priority) || int8send(place_due) || int8send(place_sequence)
$$;

-- Each priority has two classes of turns, which share a claim: those of groups, then those without one. Class 4 would
-- be that of plain records, which need no turns.
CREATE OR REPLACE FUNCTION @schema@.class_of(priority integer, group_name text) RETURNS smallint
LANGUAGE sql IMMUTABLE AS $$
    SELECT (priority * 2 - (group_name <> '')::integer)::smallint
$$;

-- The first columns of `turns_time` and `turns_line`.
CREATE OR REPLACE FUNCTION @schema@.class_hash(topic text, class bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(topic, class)
$$;

CREATE OR REPLACE FUNCTION @schema@.line_hash(class_hash bigint, group_name text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(group_name, class_hash)
$$;

-- Appends a turn for each line that has one of these rows, which the caller has just written. Gives the earliest of
-- their times in milliseconds, or null if there is none.
--
-- A line's turns are merged when one is due. So that distant ones don't pile up for a single claim to merge, one in 64
-- is due at once if it has company. A caller that holds the topic's lock may give the time, as `locked_at`.
CREATE OR REPLACE FUNCTION @schema@.join_lines(in_topic text, written tid[], locked_at bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    earliest bigint;
BEGIN
    WITH lines AS MATERIALIZED (
        SELECT group_name, @schema@.class_of(priority, group_name) AS class, min(due) - @in_line@ AS due,
               min(place_due) AS floor_due, min(place_sequence) AS floor_sequence,
               coalesce(locked_at, @schema@.wall_clock()) AS now_us
        FROM @schema@.messages WHERE ctid = ANY (written) AND priority IS NOT NULL AND lease_end IS NULL
        GROUP BY group_name, priority
    ), appended AS (
        INSERT INTO @schema@.turns (topic, group_name, class, floor_due, floor_sequence, written_at, at)
        SELECT in_topic, group_name, class, floor_due, floor_sequence, now_us, CASE
            WHEN @schema@.is_near(now_us, due) OR random() * 64 >= 1 THEN greatest(due * 1000, now_us)
            WHEN (SELECT true FROM @schema@.turns AS t
                  WHERE @schema@.line_hash(@schema@.class_hash(t.topic, t.class), t.group_name)
                      = @schema@.line_hash(@schema@.class_hash(in_topic, l.class), l.group_name)
                  ORDER BY written_at DESC LIMIT 1) THEN now_us
            ELSE due * 1000
        END FROM lines AS l
    )
    SELECT min(greatest(due, now_us / 1000)) INTO earliest FROM lines;
    RETURN earliest;
END $$;

-- Prepares for the removal or replacement of rows that the caller has locked, and tells whether that calls for a hint.
--
-- The line of a waiting row gets a turn, since the row may be a head that holds the others back. The permit of an
-- assigned row is made to end, for the next claim to free. Whoever else changes that permit locks the row first.
CREATE OR REPLACE FUNCTION @schema@.vacate(in_topic text, locked tid[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    changes bigint;
BEGIN
    WITH vacated AS MATERIALIZED (
        SELECT id, group_name, priority, lease_end, assignee FROM @schema@.messages WHERE ctid = ANY (locked)
    ), ended AS (
        UPDATE @schema@.permits SET lease_end = 0 WHERE ctid = ANY (ARRAY(
            SELECT @schema@.find_assigned_permit(in_topic, id) FROM vacated WHERE assignee IS NOT NULL))
        RETURNING 1
    ), appended AS (
        INSERT INTO @schema@.turns (topic, group_name, class, written_at, at)
        SELECT in_topic, group_name, @schema@.class_of(priority, group_name), now_us, now_us FROM (
            SELECT group_name, priority, @schema@.wall_clock() AS now_us FROM vacated
            WHERE priority IS NOT NULL AND lease_end IS NULL GROUP BY group_name, priority
        ) AS lines
        RETURNING 1
    )
    SELECT (SELECT count(*) FROM ended) + (SELECT count(*) FROM appended) INTO changes;
    RETURN changes > 0;
END $$;

-- Gives every line of a group a turn now, after a change that may let it go on sooner. It needs the topic's lock.
CREATE OR REPLACE FUNCTION @schema@.wake(now_us bigint, in_topic text, in_group text) RETURNS boolean
LANGUAGE sql AS $$
    INSERT INTO @schema@.turns (topic, group_name, class, written_at, at)
    SELECT in_topic, in_group, @schema@.class_of(priority, in_group), now_us, now_us
    FROM generate_series(1, 3) AS priority RETURNING true
$$;

-- A page of one group's rows, or with no `in_group` of all that are in lines, in the order of their keys and ids.
-- `after_key` is in hexadecimal, and comes back as that of the page's last row, with its id, if more follow.
CREATE OR REPLACE FUNCTION @schema@.pack_lines(
    in_topic text, in_group text, INOUT after_key text, INOUT after_id text, max_rows integer, max_bytes bigint,
    OUT entries bytea
) LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    last_key bytea := decode(after_key, 'hex');
    low bytea := greatest(last_key, @schema@.line_start(in_topic, coalesce(in_group, ''), 1));
    high bytea := coalesce(@schema@.line_start(in_topic, in_group, 4), @schema@.group_key(in_topic, '') || decode('ff', 'hex'));
    tids tid[];
    mores boolean[];
BEGIN
    -- Without the mark there may be no index.
    IF EXISTS (SELECT FROM @schema@.marked_topics WHERE topic = in_topic) THEN
        SELECT array_agg(tid), array_agg(more) INTO tids, mores FROM (
            SELECT tid, coalesce(sum(size) OVER earlier < max_bytes, true) AS fits, lead(true, 1, false) OVER earlier AS more
            FROM (
                SELECT ctid AS tid, line_key, id, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
                WHERE line_key >= low AND line_key < high AND (line_key <> last_key OR id > after_id)
                ORDER BY line_key FETCH FIRST (max_rows + 1) ROWS WITH TIES
            ) AS nearest
            WINDOW earlier AS (ORDER BY line_key, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
            LIMIT max_rows
        ) AS page WHERE fits;
    END IF;
    entries := @schema@.pack_rows_of_messages(tids, mores);
    SELECT encode(line_key, 'hex'), id INTO after_key, after_id FROM @schema@.messages
    WHERE ctid = tids[cardinality(tids)] AND mores[cardinality(tids)];
END $$;

CREATE OR REPLACE PROCEDURE @schema@.read_lines(
    INOUT now_us bigint, in_topic text, in_group text, INOUT after_key text, INOUT after_id text, max_rows integer,
    max_bytes bigint, INOUT entries bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO after_key, after_id, entries
    FROM @schema@.pack_lines(in_topic, in_group, after_key, after_id, max_rows, max_bytes);
    COMMIT;
END $$;
