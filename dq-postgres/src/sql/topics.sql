-- Leases are in no index, so one scan of the rows that have fallen due counts both `due_now` and `running`.
CREATE FUNCTION @schema@.stats(
    INOUT now_us bigint, in_topic text, cap bigint, scan_cap bigint,
    OUT waiting bigint, OUT due_now bigint, OUT running bigint, OUT parked bigint, OUT oldest_due bigint,
    OUT paused boolean
) LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    now_ms bigint := now_us / 1000;
BEGIN
    SELECT count(*) INTO waiting FROM (
        SELECT FROM @schema@.messages WHERE topic = in_topic AND due >= 0 AND due > now_ms ORDER BY due LIMIT cap
    ) AS later;
    SELECT count(*) FILTER (WHERE free), count(*) FILTER (WHERE NOT free), min(due) FILTER (WHERE free)
    INTO due_now, running, oldest_due FROM (
        SELECT due, coalesce(lease_end, 0) <= now_ms AS free FROM @schema@.messages
        WHERE topic = in_topic AND due >= 0 AND due <= now_ms ORDER BY due LIMIT scan_cap
    ) AS fallen_due;
    SELECT count(*) INTO parked FROM (SELECT FROM @schema@.parked WHERE topic = in_topic LIMIT cap) AS copies;
    paused := EXISTS (SELECT FROM @schema@.pauses WHERE topic = in_topic);
END $$;

CREATE FUNCTION @schema@.list_topics(after_topic text, max_rows integer) RETURNS text[]
LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT topic FROM @schema@.topics WHERE topic > after_topic ORDER BY topic LIMIT max_rows);
END $$;

CREATE PROCEDURE @schema@.set_paused(INOUT now_us bigint, in_topic text, paused boolean) LANGUAGE plpgsql AS $$
BEGIN
    @own_transaction@
    IF paused THEN
        INSERT INTO @schema@.pauses VALUES (in_topic) ON CONFLICT DO NOTHING;
        PERFORM @schema@.remember(in_topic);
    ELSE
        DELETE FROM @schema@.pauses WHERE topic = in_topic;
        COMMIT;
        PERFORM @schema@.hint(in_topic, 'look', '');
    END IF;
END $$;

-- With no `in_id` it only reads. With no `in_data` the node leaves.
CREATE PROCEDURE @schema@.update_nodes(
    INOUT now_us bigint, in_topic text, in_id text, in_data bytea, lifetime_us bigint,
    INOUT ids text[] DEFAULT '{}', INOUT entries bytea[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
BEGIN
    @own_transaction@
    IF in_id IS NOT NULL THEN
        SET LOCAL synchronous_commit = off; -- the next heartbeat makes up for a lost one
        IF in_data IS NULL THEN
            DELETE FROM @schema@.nodes WHERE topic = in_topic AND id = in_id;
        ELSE
            INSERT INTO @schema@.nodes (topic, id, data, expires)
            VALUES (in_topic, in_id, in_data, @schema@.resolve(now_us, true, lifetime_us))
            ON CONFLICT (topic, id) DO UPDATE SET data = excluded.data, expires = excluded.expires;
        END IF;
        DELETE FROM @schema@.nodes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @schema@.nodes WHERE topic = in_topic AND expires <= now_us / 1000 FOR UPDATE SKIP LOCKED));
    END IF;
    SELECT coalesce(array_agg(id), '{}'), coalesce(array_agg(data), '{}') INTO ids, entries
    FROM @schema@.nodes WHERE topic = in_topic AND expires > now_us / 1000;
END $$;
