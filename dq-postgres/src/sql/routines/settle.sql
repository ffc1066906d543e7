CREATE OR REPLACE FUNCTION @schema@.next_revision(revision integer) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE revision WHEN 2147483647 THEN -2147483648 ELSE revision + 1 END
$$;

-- Actions: (r)emove, (w)ait, (e)xtend, (a)ssign. Results: (a)pplied, (s)tale, (b)usy; none if all were applied.
-- The arrays after `actions` may end early, or be null.
CREATE OR REPLACE PROCEDURE @schema@.settle(
    INOUT now_us bigint, in_topic text, durable boolean, ids text[], tokens bigint[], actions "char"[],
    delayed boolean[], times bigint[], states bytea[], assignees text[],
    park_keys text[], park_stamps bigint[], park_states bytea[], INOUT results "char"[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    deleted integer;
    all_deleted boolean;
    held tid[];
    earliest bigint;
    is_hinted boolean;
    done boolean; -- assigning a function's result costs far less than PERFORM
BEGIN
    @own_transaction@
    IF NOT durable THEN
        SET LOCAL synchronous_commit = off;
    END IF;

    -- Nearly always a batch only removes, and nobody else has its rows. Deleting them outright spares locking them first.
    IF 'r' = ALL (actions) AND park_keys IS NULL THEN
        BEGIN
            SET LOCAL lock_timeout = '1ms';
            DELETE FROM @schema@.messages
            WHERE ctid = ANY (ARRAY(
                    SELECT (SELECT ctid FROM @schema@.messages WHERE topic = in_topic AND id = s.id AND token = s.token)
                    FROM unnest(ids, tokens) AS s (id, token)))
                AND token = ANY (ARRAY(SELECT DISTINCT unnest(tokens))); -- for a row that changes meanwhile
            GET DIAGNOSTICS deleted = ROW_COUNT;
            IF deleted < cardinality(ids) THEN
                RAISE no_data_found; -- undoes the deletion
            END IF;
            all_deleted := true;
        EXCEPTION WHEN no_data_found OR lock_not_available OR deadlock_detected OR query_canceled THEN
            NULL;
        END;
        IF all_deleted THEN
            COMMIT;
            RETURN;
        END IF;
    END IF;

    SELECT array_agg((
        SELECT ctid FROM @schema@.messages WHERE topic = in_topic AND id = s.id AND token = s.token
        FOR UPDATE SKIP LOCKED
    )) INTO held FROM unnest(ids, tokens) AS s (id, token);

    IF park_keys IS NOT NULL OR array_position(held, NULL) IS NOT NULL THEN
        SELECT array_agg(CASE
                   WHEN s.tid IS NOT NULL THEN 'a'
                   WHEN s.token = (SELECT token FROM @schema@.messages WHERE topic = in_topic AND id = s.id) THEN 'b'
                   ELSE 's'
               END::"char")
        INTO results FROM unnest(held, ids, tokens) AS s (tid, id, token);
    END IF;

    FOR i IN 1 .. coalesce(cardinality(park_keys), 0) LOOP
        CONTINUE WHEN park_keys[i] IS NULL OR held[i] IS NULL;
        DELETE FROM @schema@.parked WHERE ctid = (
            SELECT ctid FROM @schema@.parked WHERE topic = in_topic AND id = park_keys[i] FOR UPDATE SKIP LOCKED);
        INSERT INTO @schema@.parked (topic, id, stamp, due, batch, state, body)
        SELECT in_topic, park_keys[i], park_stamps[i], @schema@.resolve(now_us, true, 0), @schema@.batch_at(now_us),
               park_states[i], body
        FROM @schema@.messages
        WHERE ctid = held[i] AND NOT EXISTS (SELECT FROM @schema@.parked WHERE topic = in_topic AND id = park_keys[i])
        ON CONFLICT (topic, id) DO NOTHING;
        IF NOT FOUND THEN -- someone holds the copy that this one replaces
            held[i] := NULL;
            results[i] := 'b';
        END IF;
    END LOOP;

    IF 'r' = ANY (actions) THEN
        DELETE FROM @schema@.messages
        WHERE ctid = ANY (ARRAY(SELECT tid FROM unnest(held, actions) AS s (tid, action) WHERE action = 'r'));
    END IF;

    IF 'e' = ANY (actions) THEN
        UPDATE @schema@.messages AS m SET lease_end = @schema@.resolve(now_us, true, s.micros)
        FROM unnest(held, actions, times) AS s (tid, action, micros) WHERE m.ctid = s.tid AND s.action = 'e';
    END IF;

    IF 'w' = ANY (actions) THEN
        WITH released AS (
            UPDATE @schema@.messages AS m
            SET due = @schema@.resolve(now_us, s.is_delay, s.micros), lease_end = NULL,
                state = s.state, token = NULL, claims = 0, revision = @schema@.next_revision(m.revision)
            FROM unnest(held, actions, delayed, times, states) AS s (tid, action, is_delay, micros, state)
            WHERE m.ctid = s.tid AND s.action = 'w'
            RETURNING m.due
        )
        SELECT min(due) INTO earliest FROM released;
    END IF;

    IF assignees IS NOT NULL THEN
        UPDATE @schema@.messages AS m
        SET assignee = assignees[n], assigned_until = @schema@.resolve(now_us, true, times[n]),
            lease_end = @schema@.resolve(now_us, true, times[n]),
            state = states[n], token = NULL, claims = 0, revision = @schema@.next_revision(m.revision)
        FROM generate_subscripts(assignees, 1) AS n WHERE m.ctid = held[n] AND assignees[n] IS NOT NULL;
    END IF;

    IF @schema@.is_near(now_us, earliest) THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        is_hinted := @schema@.needs_hint(in_topic, earliest);
    END IF;
    COMMIT;
    IF is_hinted THEN
        done := @schema@.hint(in_topic, 'due', earliest::text);
    END IF;
    -- Postgres sends a transaction's equal notifications once.
    FOR i IN 1 .. coalesce(cardinality(assignees), 0) LOOP
        IF held[i] IS NOT NULL AND assignees[i] IS NOT NULL THEN
            done := @schema@.hint(in_topic, 'assigned', assignees[i]);
        END IF;
    END LOOP;
END $$;
