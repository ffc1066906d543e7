-- Claims scan the index on (topic, due, batch) from a mark, so that they don't read the dead rows before it. The
-- mark is a position in that index: a due time, and a batch as its tiebreak. The client keeps it between claims.
-- The documentation of dq_core::store::Claim::mark describes the client's side.
--
-- Invariant: between the old mark and the new, a claim leaves no row that it could have taken. Three kinds of row can
-- still come to lie before a mark. One that commits later is hinted, which lowers the mark to (its due time, 0). One
-- whose lease ends, and one that stayed locked for long, are found by the safety poll, which scans from the start.
--
-- Example: A, B, C and D are due at 100, in batches 10, 20, 30 and 40, and another session has locked B. A claim of
-- two from (0, 0) takes A and C. It then scans again, finds B without a lease, and answers (100, 20). If B is unlocked
-- by then, the next claim takes B and D and answers (100, 40). No version of A is read again.

-- Whether a row was due, and was put, within 250 ms of the last one that a full claim took.
CREATE OR REPLACE FUNCTION @schema@.is_close(due bigint, batch integer, reached bigint, reached_batch integer)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT reached_batch IS NOT NULL AND due >= reached - 250 AND abs(batch::bigint - reached_batch) <= 250000
$$;

-- The position of the first row with no live lease, from (`since`, `since_batch`) up to the due time `until`.
--
-- A locked row counts only if it is due from `locked_since` on, or is close to (`until`, `reached_batch`). Otherwise
-- one open transaction would hold the mark back and lengthen every scan. The lock is tried only on a row whose xmax
-- shows that it may have one.
CREATE OR REPLACE FUNCTION @schema@.find_free(
    now_ms bigint, in_topic text, since bigint, since_batch integer, until bigint, locked_since bigint,
    reached_batch integer, OUT free_due bigint, OUT free_batch integer
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT due, batch INTO free_due, free_batch FROM @schema@.messages
    WHERE topic = in_topic AND due >= 0 AND (due, batch) >= (since, since_batch) AND due <= until
        AND coalesce(lease_end, 0) <= now_ms
    ORDER BY due, batch LIMIT 1;
    IF free_due < locked_since THEN
        SELECT due, batch INTO free_due, free_batch FROM @schema@.messages AS m
        WHERE topic = in_topic AND due >= 0 AND (due, batch) >= (free_due, free_batch) AND due <= until
            AND coalesce(lease_end, 0) <= now_ms
            AND (due >= locked_since OR xmax = '0' OR @schema@.is_close(due, batch, until, reached_batch)
                OR (SELECT true FROM @schema@.messages WHERE ctid = m.ctid FOR UPDATE SKIP LOCKED))
        ORDER BY due, batch LIMIT 1;
    END IF;
END $$;

-- A claim of zero, for the safety poll: the position of the first row that is or will be free, from the very start.
-- `lacks_limits` comes in as whether the caller expects limits.
CREATE OR REPLACE PROCEDURE @schema@.look_ahead(
    INOUT now_us bigint, in_topic text, in_node text, INOUT lacks_limits boolean,
    INOUT next_due bigint DEFAULT NULL, INOUT tiebreak integer DEFAULT NULL, INOUT retention bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := now_us / 1000;
    is_listed boolean;
    is_paused boolean;
    is_marked boolean;
    has_assignments boolean;
    free record;
BEGIN
    @own_transaction@
    SET LOCAL synchronous_commit = off;
    SELECT EXISTS (SELECT FROM @schema@.pauses WHERE topic = in_topic),
           EXISTS (SELECT FROM @schema@.marked_topics WHERE topic = in_topic),
           EXISTS (SELECT FROM @schema@.messages WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms),
           EXISTS (SELECT FROM @schema@.topics WHERE topic = in_topic),
           (SELECT ARRAY[age, entry_limit] FROM @schema@.retentions WHERE topic = in_topic)
    INTO is_paused, is_marked, has_assignments, is_listed, retention;
    IF NOT is_marked AND (NOT is_listed OR EXISTS (
        SELECT FROM @schema@.messages WHERE topic = in_topic AND due >= 0 AND due >= @in_line@))
    THEN
        is_marked := @schema@.list_again(in_topic);
    END IF;
    IF lacks_limits THEN
        lacks_limits := NOT @schema@.is_declared(@schema@.load_limits(in_topic));
    END IF;
    IF NOT (is_paused OR lacks_limits) THEN
        free := @schema@.find_free(now_ms, in_topic, 0, 0, @in_line@ - 1, now_ms + 1, NULL);
        next_due := least(free.free_due, CASE WHEN has_assignments THEN now_ms END);
        IF is_marked THEN
            next_due := least(next_due, @schema@.look_at_turns(now_us, in_topic));
        END IF;
        tiebreak := CASE next_due WHEN free.free_due THEN free.free_batch END;
    END IF;
    COMMIT;
    IF is_marked THEN
        CALL @schema@.tidy(in_topic);
    END IF;
END $$;

-- Leases rows that the caller has locked, and packs them. As a statement after the one that locked them, it sees the
-- very row versions that were locked.
CREATE OR REPLACE FUNCTION @schema@.lease(locked tid[], in_token bigint, until bigint) RETURNS bytea
LANGUAGE plpgsql AS $$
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
CREATE OR REPLACE FUNCTION @schema@.fit(
    locked tid[], room bigint, OUT taken tid[], OUT reached bigint, OUT left_over bigint
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT array_agg(tid) FILTER (WHERE fits), max(due) FILTER (WHERE fits), min(due) FILTER (WHERE NOT fits)
    INTO taken, reached, left_over FROM (
        SELECT t.tid, due, coalesce(sum(octet_length(body) + octet_length(state)) OVER earlier < room, true) AS fits
        FROM unnest(locked) WITH ORDINALITY AS t (tid, place) JOIN @schema@.messages AS m ON m.ctid = t.tid
        WINDOW earlier AS (ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) AS sized;
END $$;

-- `lacks_limits` comes in as whether the caller expects limits. A marked topic refuses a caller that passes null.
CREATE OR REPLACE PROCEDURE @schema@.claim_records(
    INOUT now_us bigint, in_topic text, in_node text, in_token bigint, max_rows integer, max_bytes bigint,
    lease_us bigint, only_assigned boolean, durable boolean, INOUT mark bigint, INOUT tiebreak integer,
    INOUT lacks_limits boolean, INOUT is_full boolean DEFAULT false, INOUT next_due bigint DEFAULT NULL,
    INOUT assigned bytea DEFAULT NULL, INOUT fallen_due bytea DEFAULT NULL, INOUT has_limits boolean DEFAULT false,
    INOUT retention bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    -- A locked row holds the mark back, and is tried again every `retry_ms`, until it is `patience_ms` overdue. After
    -- that it is left to the safety poll.
    patience_ms CONSTANT bigint := 250;
    retry_ms CONSTANT bigint := 10;
    now_ms bigint := now_us / 1000;
    is_paused boolean;
    is_marked boolean;
    has_assignments boolean;
    taken tid[];
    batches integer[];
    bytes bigint;
    reached bigint;
    reached_batch integer;
    left_over bigint;
    is_hinted boolean;
    done boolean; -- an assignment costs less than SET LOCAL
    free record;
BEGIN
    @own_transaction@
    done := CASE WHEN NOT durable THEN set_config('synchronous_commit', 'off', true) END IS NULL;
    SELECT EXISTS (SELECT FROM @schema@.pauses WHERE topic = in_topic),
           EXISTS (SELECT FROM @schema@.marked_topics WHERE topic = in_topic),
           EXISTS (SELECT FROM @schema@.messages WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms),
           (SELECT ARRAY[age, entry_limit] FROM @schema@.retentions WHERE topic = in_topic)
    INTO is_paused, is_marked, has_assignments, retention;
    IF is_paused OR is_marked OR lacks_limits THEN
        IF is_marked THEN
            IF lacks_limits IS NULL THEN
                PERFORM @schema@.refuse_if_marked(in_topic);
            END IF;
            SELECT * INTO mark, tiebreak, lacks_limits, now_us, is_full, next_due, assigned, fallen_due, has_limits
            FROM @schema@.claim_in_turn(
                in_topic, CASE WHEN has_assignments THEN in_node END, in_token, max_rows, max_bytes, lease_us,
                only_assigned, is_paused, mark, tiebreak, lacks_limits);
        END IF;
        COMMIT;
        RETURN;
    END IF;

    IF has_assignments THEN
        SELECT array_agg(ctid), sum(size) INTO taken, bytes FROM (
            SELECT ctid, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
            WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms AND priority IS NULL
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
        COMMIT;
        RETURN;
    END IF;

    -- The OR spells the index's predicate so that it is no bound for the scan. In a locking query `due >= 0` would be
    -- one, and Postgres 18 would start there instead of at the mark.
    SELECT array_agg(ctid), array_agg(batch), sum(size), max(due) INTO taken, batches, bytes, reached FROM (
        SELECT ctid, due, batch, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
        WHERE topic = in_topic AND (due > 0 OR due = 0) AND (due, batch) >= (mark, tiebreak) AND due <= now_ms
            AND coalesce(lease_end, 0) <= now_ms
        ORDER BY due, batch LIMIT max_rows FOR UPDATE SKIP LOCKED
    ) AS locked;
    IF taken IS NOT NULL THEN
        is_full := cardinality(taken) = max_rows OR bytes >= max_bytes;
        IF bytes >= max_bytes THEN
            SELECT * INTO taken, reached, left_over FROM @schema@.fit(taken, max_bytes);
            is_hinted := left_over > mark;
        END IF;
        fallen_due := @schema@.lease(taken, in_token, @schema@.resolve(now_us, true, lease_us));
    END IF;

    -- The new mark comes from a second scan, so it passes neither a skipped row nor one committed meanwhile.
    IF is_full THEN
        reached_batch := batches[cardinality(taken)];
        -- Reading a few batches again costs less than the second scan does.
        IF reached > mark OR reached_batch - 4 >= tiebreak THEN
            free := @schema@.find_free(now_ms, in_topic, mark, tiebreak, reached, now_ms - patience_ms, reached_batch);
            mark := coalesce(free.free_due, reached);
            tiebreak := coalesce(free.free_batch, reached_batch);
        END IF;
    ELSE
        free := @schema@.find_free(
            now_ms, in_topic, least(mark, now_ms + 1), CASE WHEN mark <= now_ms THEN tiebreak ELSE 0 END,
            @in_line@ - 1, now_ms - patience_ms, NULL);
        IF free.free_due <= now_ms THEN
            mark := free.free_due;
            tiebreak := free.free_batch;
            free := @schema@.find_free(now_ms, in_topic, now_ms + 1, 0, now_ms + retry_ms, 0, NULL);
            next_due := coalesce(free.free_due, now_ms + retry_ms);
        ELSE
            mark := now_ms;
            tiebreak := 0;
            next_due := free.free_due;
        END IF;
    END IF;

    COMMIT;
    -- Other claims skipped the rows that this one locked and then had no room for. Rows due at the old mark get no
    -- hint, which would send every worker back to the first row of that time; this worker claims them next.
    IF is_hinted THEN
        PERFORM @schema@.hint(in_topic, 'due', left_over::text);
    END IF;
END $$;
