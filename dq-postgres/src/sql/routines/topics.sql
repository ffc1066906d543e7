-- Leases are in no index, so one scan of the rows that have fallen due counts both `due_now` and `running`. The index
-- has two runs: plain rows, and those in lines.
CREATE OR REPLACE FUNCTION @schema@.count_records(
    INOUT now_us bigint, in_topic text, cap bigint, scan_cap bigint,
    OUT waiting bigint, OUT due_now bigint, OUT running bigint, OUT parked bigint, OUT oldest_due bigint,
    OUT paused boolean
) LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    now_ms bigint := now_us / 1000;
BEGIN
    SELECT least(count(*), cap) INTO waiting FROM unnest(ARRAY[0, @in_line@]) AS base, LATERAL (
        SELECT FROM @schema@.messages
        WHERE topic = in_topic AND due >= 0 AND due > base + now_ms AND due < base + @in_line@ ORDER BY due LIMIT cap
    ) AS later;
    SELECT count(*) FILTER (WHERE free), count(*) FILTER (WHERE NOT free), min(due - base) FILTER (WHERE free)
    INTO due_now, running, oldest_due FROM unnest(ARRAY[0, @in_line@]) AS base, LATERAL (
        SELECT due, coalesce(lease_end, 0) <= now_ms AS free FROM @schema@.messages
        WHERE topic = in_topic AND due >= 0 AND due >= base AND due <= base + now_ms ORDER BY due LIMIT scan_cap
    ) AS fallen_due;
    SELECT count(*) INTO parked FROM (SELECT FROM @schema@.parked WHERE topic = in_topic LIMIT cap) AS copies;
    paused := EXISTS (SELECT FROM @schema@.pauses WHERE topic = in_topic);
END $$;

-- How many of the first `cap` rows that are due later fall into each span. `ends` are milliseconds from now.
CREATE OR REPLACE FUNCTION @schema@.count_ahead(now_ms bigint, in_topic text, cap bigint, ends bigint[]) RETURNS bigint[]
LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    counts bigint[] := array_fill(0, ARRAY[cardinality(ends)]);
    reach bigint := least(now_ms + ends[cardinality(ends)], @in_line@ - 1);
    span record;
BEGIN
    FOR span IN
        SELECT width_bucket(delay - 1, ends) + 1 AS n, count(*) FROM (
            (SELECT due - now_ms AS delay FROM @schema@.messages
             WHERE topic = in_topic AND due >= 0 AND due > now_ms AND due <= reach ORDER BY due LIMIT cap)
            UNION ALL
            (SELECT due - @in_line@ - now_ms FROM @schema@.messages
             WHERE topic = in_topic AND due >= 0 AND due > @in_line@ + now_ms AND due <= @in_line@ + reach
             ORDER BY due LIMIT cap)
        ) AS later GROUP BY 1 ORDER BY 1
    LOOP
        counts[span.n] := least(span.count, cap);
        cap := cap - counts[span.n];
    END LOOP;
    RETURN counts;
END $$;

-- The latest due time, and the times until which a throttle and the total rate hold the topic, all in microseconds.
CREATE OR REPLACE FUNCTION @schema@.find_details(in_topic text) RETURNS bigint[]
LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    limits @schema@.limits := @schema@.load_limits(in_topic);
    totals @schema@.totals := @schema@.load_totals(in_topic);
    latest bigint;
BEGIN
    SELECT coalesce(max(due - base), 0) INTO latest FROM unnest(ARRAY[0, @in_line@]) AS base, LATERAL (
        SELECT due FROM @schema@.messages WHERE topic = in_topic AND due >= 0 AND due >= base AND due < base + @in_line@
        ORDER BY due DESC LIMIT 1
    ) AS last_of_run;
    RETURN ARRAY[latest * 1000, totals.throttled_until,
        coalesce(totals.booked_until - (coalesce(limits.override_rate, limits.total_rate)).tolerance_us, 0)];
END $$;

CREATE OR REPLACE PROCEDURE @schema@.read_stats(
    INOUT now_us bigint, in_topic text, cap bigint, scan_cap bigint, ends bigint[], wants_details boolean,
    INOUT waiting bigint DEFAULT NULL, INOUT due_now bigint DEFAULT NULL, INOUT running bigint DEFAULT NULL,
    INOUT parked bigint DEFAULT NULL, INOUT oldest_due bigint DEFAULT NULL, INOUT paused boolean DEFAULT NULL,
    INOUT ahead bigint[] DEFAULT '{}', INOUT details bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO now_us, waiting, due_now, running, parked, oldest_due, paused
    FROM @schema@.count_records(now_us, in_topic, cap, scan_cap);
    IF cardinality(ends) > 0 THEN
        ahead := @schema@.count_ahead(now_us / 1000, in_topic, cap, ends);
    END IF;
    IF wants_details THEN
        details := @schema@.find_details(in_topic);
    END IF;
    COMMIT;
END $$;

CREATE OR REPLACE FUNCTION @schema@.list_topics(after_topic text, max_rows integer) RETURNS text[]
LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    names text[];
BEGIN
    names := ARRAY(SELECT DISTINCT topic FROM @schema@.topics WHERE topic > after_topic ORDER BY topic LIMIT max_rows);
    RAISE no_data_found; -- releases the locks, as get_messages does
EXCEPTION WHEN no_data_found THEN
    RETURN names;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.read_topics(
    INOUT now_us bigint, after_topic text, max_rows integer, INOUT topics text[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    topics := @schema@.list_topics(after_topic, max_rows);
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.pause_topic(INOUT now_us bigint, in_topic text, paused boolean)
LANGUAGE plpgsql AS $$
BEGIN
    @own_transaction@
    IF paused THEN
        INSERT INTO @schema@.pauses VALUES (in_topic) ON CONFLICT DO NOTHING;
        PERFORM @schema@.remember(in_topic);
        COMMIT;
    ELSE
        DELETE FROM @schema@.pauses WHERE topic = in_topic;
        PERFORM @schema@.end_throttle(in_topic) FROM @schema@.marked_topics WHERE topic = in_topic LIMIT 1;
        COMMIT;
        PERFORM @schema@.hint(in_topic, 'look', '');
    END IF;
END $$;

-- With no `in_id` it only reads. With no `in_data` the node leaves.
CREATE OR REPLACE PROCEDURE @schema@.change_nodes(
    INOUT now_us bigint, in_topic text, in_id text, in_data bytea, lifetime_us bigint,
    INOUT ids text[] DEFAULT '{}', INOUT entries bytea[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
BEGIN
    @own_transaction@
    IF in_id IS NOT NULL THEN
        SET LOCAL synchronous_commit = off; -- the next heartbeat replaces a lost one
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
    COMMIT;
END $$;
