CREATE OR REPLACE FUNCTION @schema@.next_revision(revision integer) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE revision WHEN 2147483647 THEN -2147483648 ELSE revision + 1 END
$$;

-- Settles the records, and leaves their permits to the caller.
--
-- Actions: (r)emove, (w)ait, (e)xtend, (a)ssign. Results: (a)pplied, (s)tale, (b)usy; none if all were applied. The
-- arrays after `actions` may end early, or be null. `earliest` is the first due time of the plain records that now
-- wait, and `woken` that of the others.
CREATE OR REPLACE FUNCTION @schema@.settle_records(
    now_us bigint, in_topic text, ids text[], tokens bigint[], actions "char"[],
    delayed boolean[], times bigint[], states bytea[], assignees text[],
    park_keys text[], park_stamps bigint[], park_states bytea[], same_deliveries boolean[],
    OUT results "char"[], OUT earliest bigint, OUT woken bigint
) LANGUAGE plpgsql AS $$
DECLARE
    held tid[];
    has_more boolean;
    in_lines tid[];
BEGIN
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
        INSERT INTO @schema@.parked (
            topic, id, stamp, due, batch, state, body, group_name, priority, place_due, place_sequence)
        SELECT in_topic, park_keys[i], park_stamps[i], @schema@.resolve(now_us, true, 0), @schema@.batch_at(now_us),
               park_states[i], body, group_name, priority, place_due, place_sequence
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
            WHERE m.ctid = s.tid AND s.action = 'w' AND m.priority IS NULL
            RETURNING m.due
        )
        SELECT min(due), count(*) < cardinality(array_positions(actions, 'w')) INTO earliest, has_more FROM released;
    END IF;

    IF has_more THEN
        WITH released AS (
            UPDATE @schema@.messages AS m
            SET due = s.due + @in_line@, lease_end = NULL,
                state = s.state, token = NULL, claims = 0, revision = @schema@.next_revision(m.revision),
                (place_due, place_sequence, line_key) = (
                    SELECT new_due, new_sequence,
                           @schema@.line_key(in_topic, m.group_name, m.priority, new_due, new_sequence)
                    FROM (
                        SELECT CASE WHEN keeps THEN m.place_due ELSE s.due END AS new_due,
                               CASE WHEN keeps THEN m.place_sequence ELSE nextval('@schema@.places') END AS new_sequence
                        FROM coalesce(
                            m.due = s.due + @in_line@ OR (s.is_same AND m.group_name <> ''
                                AND (SELECT ordered FROM @schema@.limits WHERE topic = in_topic)), false) AS keeps
                    ) AS place)
            FROM (
                SELECT tid, state, is_same, @schema@.resolve(now_us, is_delay, micros) AS due
                FROM unnest(held, actions, delayed, times, states, same_deliveries)
                    AS s (tid, action, is_delay, micros, state, is_same)
                WHERE action = 'w'
            ) AS s
            WHERE m.ctid = s.tid
            RETURNING m.ctid
        )
        SELECT array_agg(ctid) INTO in_lines FROM released;
        woken := @schema@.join_lines(in_topic, in_lines);
    END IF;

    IF assignees IS NOT NULL THEN
        UPDATE @schema@.messages AS m
        SET assignee = assignees[n], assigned_until = @schema@.resolve(now_us, true, times[n]),
            lease_end = @schema@.resolve(now_us, true, times[n]),
            state = states[n], token = NULL, claims = 0, revision = @schema@.next_revision(m.revision)
        FROM generate_subscripts(assignees, 1) AS n WHERE m.ctid = held[n] AND assignees[n] IS NOT NULL;
    END IF;
END $$;

-- Postgres sends a transaction's equal notifications once.
CREATE OR REPLACE FUNCTION @schema@.hint_assignees(in_topic text, assignees text[], results "char"[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    done boolean;
BEGIN
    FOR i IN 1 .. cardinality(assignees) LOOP
        IF assignees[i] IS NOT NULL AND coalesce(results[i], 'a') = 'a' THEN
            done := @schema@.hint(in_topic, 'assigned', assignees[i]);
        END IF;
    END LOOP;
    RETURN done;
END $$;

-- These settlements have no permits. `entry_positions` says which settlement each of the history's entries goes with.
CREATE OR REPLACE PROCEDURE @schema@.settle_without_terms(
    INOUT now_us bigint, in_topic text, durable boolean, ids text[], tokens bigint[], actions "char"[],
    delayed boolean[], times bigint[], states bytea[], assignees text[],
    park_keys text[], park_stamps bigint[], park_states bytea[],
    entry_ids text[], entry_groups text[], entry_data bytea[], entry_positions integer[],
    INOUT results "char"[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    deleted integer;
    all_deleted boolean;
    settled record;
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
            done := set_config('lock_timeout', '1ms', true) IS NULL;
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
            IF entry_ids IS NOT NULL THEN
                done := @schema@.enter(now_us, in_topic, entry_ids, entry_groups, entry_data, entry_positions, NULL);
            END IF;
            COMMIT;
            RETURN;
        END IF;
    END IF;

    settled := @schema@.settle_records(
        now_us, in_topic, ids, tokens, actions, delayed, times, states, assignees, park_keys, park_stamps, park_states,
        NULL);
    results := settled.results;
    IF entry_ids IS NOT NULL THEN
        done := @schema@.enter(now_us, in_topic, entry_ids, entry_groups, entry_data, entry_positions, results);
    END IF;
    IF @schema@.is_near(now_us, settled.earliest) THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        is_hinted := @schema@.needs_hint(in_topic, settled.earliest);
    END IF;
    COMMIT;
    IF is_hinted THEN
        done := @schema@.hint(in_topic, 'due', settled.earliest::text);
    END IF;
    IF assignees IS NOT NULL THEN
        done := @schema@.hint_assignees(in_topic, assignees, results);
    END IF;
END $$;
