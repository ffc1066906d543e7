-- The earliest due time from `since` to `until` of a row with no live lease. A row that someone has locked counts
-- only from `locked_since` on. Trying the lock is left to the few rows that show signs of one.
CREATE FUNCTION @schema@.first_free(now_ms bigint, in_topic text, since bigint, until bigint, locked_since bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    earliest bigint;
BEGIN
    SELECT due INTO earliest FROM @schema@.messages
    WHERE topic = in_topic AND due >= 0 AND due >= since AND due <= until AND coalesce(lease_end, 0) <= now_ms
    ORDER BY due LIMIT 1;
    IF earliest < locked_since THEN
        SELECT due INTO earliest FROM @schema@.messages AS m
        WHERE topic = in_topic AND due >= 0 AND due >= earliest AND due <= until AND coalesce(lease_end, 0) <= now_ms
            AND (due >= locked_since OR xmax = '0'
                OR (SELECT true FROM @schema@.messages WHERE ctid = m.ctid FOR UPDATE SKIP LOCKED))
        ORDER BY due LIMIT 1;
    END IF;
    RETURN earliest;
END $$;

-- A claim of zero: looks from the very start.
CREATE PROCEDURE @schema@.look(INOUT now_us bigint, in_topic text, in_node text, INOUT next_due bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := now_us / 1000;
BEGIN
    @own_transaction@
    SET LOCAL synchronous_commit = off;
    IF EXISTS (SELECT FROM @schema@.pauses WHERE topic = in_topic) THEN
        RETURN;
    END IF;
    next_due := least(
        @schema@.first_free(now_ms, in_topic, 0, 9223372036854775807, now_ms + 1),
        (SELECT now_ms FROM @schema@.messages
         WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms ORDER BY assigned_until LIMIT 1));
END $$;

-- Leases rows that the caller has locked, and packs them. As a statement after the one that locked them, it sees the
-- very row versions that were locked.
CREATE FUNCTION @schema@.lease(locked tid[], in_token bigint, until bigint) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    packed bytea;
BEGIN
    WITH leased AS (
        UPDATE @schema@.messages
        SET token = in_token, lease_end = until, claims = least(claims, 2147483646) + 1,
            assignee = NULL, assigned_until = NULL
        WHERE ctid = ANY (locked)
        RETURNING record_send(ROW(id, stamp, revision, due, claims, state, body)) AS one
    )
    SELECT string_agg(one, NULL) INTO packed FROM leased;
    RETURN packed;
END $$;

-- The first of some locked rows, up to the one that reaches `room` bytes, and the earliest due time of the rest.
CREATE FUNCTION @schema@.fit(locked tid[], room bigint, OUT taken tid[], OUT reached bigint, OUT left_over bigint)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT array_agg(tid) FILTER (WHERE fits), max(due) FILTER (WHERE fits), min(due) FILTER (WHERE NOT fits)
    INTO taken, reached, left_over FROM (
        SELECT t.tid, due, coalesce(sum(octet_length(body) + octet_length(state)) OVER earlier < room, true) AS fits
        FROM unnest(locked) WITH ORDINALITY AS t (tid, place) JOIN @schema@.messages AS m ON m.ctid = t.tid
        WINDOW earlier AS (ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) AS sized;
END $$;

CREATE PROCEDURE @schema@.claim(
    INOUT now_us bigint, in_topic text, in_node text, in_token bigint, max_rows integer, max_bytes bigint,
    lease_us bigint, only_assigned boolean, durable boolean, INOUT mark bigint,
    INOUT is_full boolean DEFAULT false, INOUT next_due bigint DEFAULT NULL,
    INOUT assigned bytea DEFAULT NULL, INOUT fallen_due bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    -- A skipped row holds the mark back, and is tried again every `retry_ms`, until claims are `patience_ms` past
    -- it. After that it is left to the safety poll, or one open transaction would lengthen every claim's scan.
    patience_ms CONSTANT bigint := 250;
    retry_ms CONSTANT bigint := 10;
    now_ms bigint := now_us / 1000;
    is_paused boolean;
    has_assignments boolean;
    taken tid[];
    bytes bigint;
    reached bigint;
    left_over bigint;
    passed bigint;
BEGIN
    @own_transaction@
    IF NOT durable THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    SELECT EXISTS (SELECT FROM @schema@.pauses WHERE topic = in_topic),
           EXISTS (SELECT FROM @schema@.messages WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms)
    INTO is_paused, has_assignments;
    IF is_paused THEN
        RETURN;
    END IF;

    IF has_assignments THEN
        SELECT array_agg(ctid), sum(size) INTO taken, bytes FROM (
            SELECT ctid, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
            WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms
            ORDER BY assigned_until LIMIT max_rows FOR UPDATE SKIP LOCKED
        ) AS locked;
        IF taken IS NOT NULL THEN
            IF bytes >= max_bytes THEN
                taken := (@schema@.fit(taken, max_bytes)).taken;
            END IF;
            assigned := @schema@.lease(taken, in_token, @schema@.resolve(now_us, true, lease_us));
            max_rows := max_rows - cardinality(taken);
            max_bytes := max_bytes - bytes;
            is_full := max_rows = 0 OR max_bytes <= 0;
        END IF;
    END IF;
    IF only_assigned OR is_full THEN
        RETURN;
    END IF;

    SELECT array_agg(ctid), sum(size), max(due) INTO taken, bytes, reached FROM (
        SELECT ctid, due, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
        WHERE topic = in_topic AND due >= 0 AND due >= mark AND due <= now_ms AND coalesce(lease_end, 0) <= now_ms
        ORDER BY due LIMIT max_rows FOR UPDATE SKIP LOCKED
    ) AS locked;
    IF taken IS NOT NULL THEN
        is_full := cardinality(taken) = max_rows OR bytes >= max_bytes;
        IF bytes >= max_bytes THEN
            SELECT * INTO taken, reached, left_over FROM @schema@.fit(taken, max_bytes);
        END IF;
        fallen_due := @schema@.lease(taken, in_token, @schema@.resolve(now_us, true, lease_us));
    END IF;

    -- The new mark comes from a second look, so it passes neither a skipped row nor one committed meanwhile.
    IF NOT is_full THEN
        passed := @schema@.first_free(
            now_ms, in_topic, least(mark, now_ms + 1), 9223372036854775807, now_ms - patience_ms);
        mark := least(passed, now_ms);
        next_due := passed;
        IF passed <= now_ms THEN
            next_due := coalesce(
                @schema@.first_free(now_ms, in_topic, now_ms + 1, now_ms + retry_ms, 0), now_ms + retry_ms);
        END IF;
    ELSIF reached > mark THEN
        mark := coalesce(@schema@.first_free(now_ms, in_topic, mark, reached - 1, reached - patience_ms), reached);
    END IF;

    -- Other claims skipped the rows that this one locked and then had no room for.
    IF left_over IS NOT NULL THEN
        COMMIT;
        PERFORM @schema@.hint(in_topic, 'due', left_over::text);
    END IF;
END $$;
