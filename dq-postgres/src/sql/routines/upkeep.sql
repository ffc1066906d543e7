-- What imports and purges need.

CREATE OR REPLACE PROCEDURE @schema@.put_parked(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], group_names text[], priorities smallint[], place_dues bigint[], place_sequences bigint[]
) LANGUAGE plpgsql AS $$
BEGIN
    @own_transaction@
    IF priorities IS NOT NULL THEN
        PERFORM @schema@.reserve_places(place_sequences), @schema@.mark_topic(in_topic);
    ELSIF cardinality(ids) > 0 THEN
        PERFORM @schema@.remember(in_topic);
    END IF;
    INSERT INTO @schema@.parked (topic, id, stamp, due, batch, state, body, group_name, priority, place_due, place_sequence)
    SELECT in_topic, p.id, p.stamp, @schema@.resolve(now_us, p.is_delay, p.micros), @schema@.batch_of(now_us, p.n), p.state,
           p.body, p.group_name, p.priority, @schema@.place_part(p.priority, p.place_due, 0),
           @schema@.place_part(p.priority, p.place_sequence, 0)
    FROM unnest(ids, stamps, delayed, times, states, bodies, group_names, priorities, place_dues, place_sequences)
        WITH ORDINALITY AS p (id, stamp, is_delay, micros, state, body, group_name, priority, place_due, place_sequence, n)
    ON CONFLICT (topic, id) DO UPDATE
    SET stamp = excluded.stamp, due = excluded.due, batch = excluded.batch, state = excluded.state, body = excluded.body,
        group_name = excluded.group_name, priority = excluded.priority, place_due = excluded.place_due,
        place_sequence = excluded.place_sequence;
    COMMIT;
END $$;

-- Up to `most` of a topic's turns.
CREATE OR REPLACE FUNCTION @schema@.turns_of(in_topic text, most integer) RETURNS tid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT t.tid FROM generate_series(1, 6) AS c, LATERAL (
            SELECT ctid AS tid FROM @schema@.turns
            WHERE @schema@.class_hash(topic, class) = @schema@.class_hash(in_topic, c) AND class = c AND topic = in_topic
                AND at >= 0
        ) AS t LIMIT most);
END $$;

-- Deletes a part of the first table that has much of the topic, or else all that is left. Each part leaves a topic
-- that works. It needs the topic's lock.
CREATE OR REPLACE FUNCTION @schema@.purge_step(in_topic text, OUT records bigint, OUT is_done boolean)
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 5000;
    part record;
    deleted bigint;
BEGIN
    is_done := false;
    part := @schema@.part_of_messages(in_topic, most);
    IF part.is_full THEN
        PERFORM @schema@.vacate(in_topic, part.tids);
        DELETE FROM @schema@.messages WHERE ctid = ANY (part.tids);
        GET DIAGNOSTICS records = ROW_COUNT;
        RETURN;
    END IF;
    part := @schema@.part_of_parked(in_topic, most);
    IF part.is_full THEN
        DELETE FROM @schema@.parked WHERE ctid = ANY (part.tids);
        GET DIAGNOSTICS records = ROW_COUNT;
        RETURN;
    END IF;

    DELETE FROM @schema@.messages WHERE topic = in_topic;
    GET DIAGNOSTICS records = ROW_COUNT;
    PERFORM FROM @schema@.history_sizes WHERE topic = in_topic FOR UPDATE;
    DELETE FROM @schema@.history WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM @schema@.history WHERE topic = in_topic AND number >= 0 ORDER BY number LIMIT most));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    UPDATE @schema@.history_sizes SET entries = entries - deleted WHERE topic = in_topic;
    is_done := deleted < most;

    -- One snapshot for each statement: a message that has been sent since keeps its turn, or goes with it.
    WITH spare AS MATERIALIZED (
        SELECT @schema@.turns_of(in_topic, most) AS turns,
               ARRAY(SELECT ctid FROM @schema@.groups WHERE topic = in_topic AND running = 0 LIMIT most) AS groups,
               NOT EXISTS (SELECT FROM @schema@.messages WHERE topic = in_topic) AS is_empty
    ), deleted_turns AS (
        DELETE FROM @schema@.turns WHERE ctid = ANY ((SELECT turns FROM spare WHERE is_empty)::tid[])
    ), deleted_groups AS (
        DELETE FROM @schema@.groups WHERE ctid = ANY ((SELECT groups FROM spare WHERE is_empty)::tid[])
    )
    SELECT is_done AND cardinality(turns) < most AND cardinality(groups) < most INTO is_done FROM spare;
    IF NOT is_done THEN
        RETURN;
    END IF;

    WITH live AS (DELETE FROM @schema@.messages WHERE topic = in_topic RETURNING 1),
        copies AS (DELETE FROM @schema@.parked WHERE topic = in_topic RETURNING 1),
        a AS (DELETE FROM @schema@.turns WHERE ctid = ANY ((SELECT @schema@.turns_of(in_topic, NULL))::tid[])),
        b AS (DELETE FROM @schema@.permits WHERE topic = in_topic AND lease_end >= 0),
        c AS (DELETE FROM @schema@.groups WHERE topic = in_topic),
        d AS (DELETE FROM @schema@.totals WHERE topic = in_topic),
        e AS (DELETE FROM @schema@.limits WHERE topic = in_topic),
        f AS (DELETE FROM @schema@.marked_topics WHERE topic = in_topic),
        g AS (DELETE FROM @schema@.history WHERE topic = in_topic),
        h AS (DELETE FROM @schema@.history_tallies WHERE topic = in_topic),
        i AS (DELETE FROM @schema@.history_sizes WHERE topic = in_topic),
        j AS (DELETE FROM @schema@.retentions WHERE topic = in_topic),
        k AS (DELETE FROM @schema@.pauses WHERE topic = in_topic),
        l AS (DELETE FROM @schema@.topics WHERE topic = in_topic)
    SELECT records + (SELECT count(*) FROM live) + (SELECT count(*) FROM copies) INTO records;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.purge_topic(
    INOUT now_us bigint, in_topic text, INOUT records bigint DEFAULT NULL, INOUT is_done boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    @own_transaction@
    now_us := @schema@.lock_topic(in_topic);
    SELECT * INTO records, is_done FROM @schema@.purge_step(in_topic);
    COMMIT;
END $$;

-- A send that commits just after a purge has found the topic's name and mark in place, and so has written neither.
-- The safety poll then calls this, which tells whether the topic is now marked.
CREATE OR REPLACE FUNCTION @schema@.list_again(in_topic text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @schema@.messages WHERE topic = in_topic AND due >= 0 AND due >= @in_line@ LIMIT 1;
    IF FOUND THEN
        RETURN @schema@.mark_topic(in_topic) IS NOT NULL;
    END IF;
    PERFORM @schema@.remember(in_topic) FROM @schema@.messages WHERE topic = in_topic AND due >= 0 LIMIT 1;
    RETURN false;
END $$;
