-- The earliest due time from `since` to `until` of a row with no live lease. A row that someone has locked counts
-- only from `locked_since` on. Trying the lock is left to the few rows that show signs of one.
CREATE FUNCTION @schema@.first_free(now_ms bigint, in_topic text, since bigint, until bigint, locked_since bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT due FROM @schema@.messages AS m
        WHERE topic = in_topic AND due >= 0 AND due >= since AND due <= until AND coalesce(lease_end, 0) <= now_ms
            AND (due >= locked_since OR xmax = '0'
                OR (SELECT true FROM @schema@.messages WHERE ctid = m.ctid FOR UPDATE SKIP LOCKED))
        ORDER BY due LIMIT 1
    );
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

CREATE PROCEDURE @schema@.claim(
    INOUT now_us bigint, in_topic text, in_node text, in_token bigint, max_rows integer, max_bytes bigint,
    lease_us bigint, only_assigned boolean, durable boolean, INOUT mark bigint,
    INOUT is_full boolean DEFAULT false, INOUT next_due bigint DEFAULT NULL,
    INOUT ids text[] DEFAULT '{}', INOUT stamps bigint[] DEFAULT '{}', INOUT revisions integer[] DEFAULT '{}',
    INOUT dues bigint[] DEFAULT '{}', INOUT claim_counts integer[] DEFAULT '{}', INOUT states bytea[] DEFAULT '{}',
    INOUT bodies bytea[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
DECLARE
    -- A skipped row holds the mark back, and is tried again every `retry_ms`, until claims are `patience_ms` past
    -- it. After that it is left to the safety poll, or one open transaction would lengthen every claim's scan.
    patience_ms CONSTANT bigint := 250;
    retry_ms CONSTANT bigint := 10;
    now_ms bigint := now_us / 1000;
    taken tid[];
    reached bigint;
    left_over bigint;
    passed bigint;
BEGIN
    @own_transaction@
    IF NOT durable THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    IF EXISTS (SELECT FROM @schema@.pauses WHERE topic = in_topic) THEN
        RETURN;
    END IF;

    WITH assigned AS MATERIALIZED (
        SELECT ctid, NULL::bigint AS due, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
        WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms
        ORDER BY assigned_until LIMIT max_rows FOR UPDATE SKIP LOCKED
    ), fallen_due AS MATERIALIZED (
        SELECT ctid, due, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
        WHERE NOT only_assigned AND topic = in_topic AND due >= 0 AND due >= mark AND due <= now_ms
            AND coalesce(lease_end, 0) <= now_ms
        ORDER BY due LIMIT max_rows FOR UPDATE SKIP LOCKED
    ), locked AS (
        SELECT *, coalesce(sum(size) OVER earlier < max_bytes, true) AS fits
        FROM (TABLE assigned UNION ALL TABLE fallen_due LIMIT max_rows) AS candidates
        WINDOW earlier AS (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
    SELECT array_agg(ctid) FILTER (WHERE fits), max(due) FILTER (WHERE fits), min(due) FILTER (WHERE NOT fits),
           count(*) = max_rows OR coalesce(sum(size) >= max_bytes, false)
    INTO taken, reached, left_over, is_full FROM locked;

    -- A statement of its own, whose snapshot sees the very row versions that were locked.
    IF taken IS NOT NULL THEN
        WITH leased AS (
            UPDATE @schema@.messages AS m
            SET token = in_token, lease_end = @schema@.resolve(now_us, true, lease_us),
                claims = least(claims, 2147483646) + 1, assignee = NULL, assigned_until = NULL
            FROM unnest(taken) AS t (tid) WHERE m.ctid = t.tid
            RETURNING m.id, m.stamp, m.revision, m.due, m.claims, m.state, m.body
        )
        SELECT array_agg(id), array_agg(stamp), array_agg(revision), array_agg(due), array_agg(claims),
               array_agg(state), array_agg(body)
        INTO ids, stamps, revisions, dues, claim_counts, states, bodies FROM leased;
    END IF;

    -- The new mark comes from a second look, so it passes neither a skipped row nor one committed meanwhile.
    IF is_full THEN
        IF reached > mark THEN
            mark := coalesce(@schema@.first_free(now_ms, in_topic, mark, reached - 1, reached - patience_ms), reached);
        END IF;
    ELSIF NOT only_assigned THEN
        passed := @schema@.first_free(
            now_ms, in_topic, least(mark, now_ms + 1), 9223372036854775807, now_ms - patience_ms);
        mark := least(passed, now_ms);
        next_due := CASE WHEN passed <= now_ms
            THEN coalesce(@schema@.first_free(now_ms, in_topic, now_ms + 1, now_ms + retry_ms, 0), now_ms + retry_ms)
            ELSE passed END;
    END IF;

    -- Other claims skipped the rows that this one locked and then had no room for.
    IF left_over IS NOT NULL THEN
        COMMIT;
        PERFORM @schema@.hint(in_topic, 'due', left_over::text);
    END IF;
END $$;
