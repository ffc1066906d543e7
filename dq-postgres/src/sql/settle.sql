-- Actions: (r)emove, (w)ait, (e)xtend, (a)ssign. Results: (a)pplied, (s)tale, (b)usy.
-- The arrays after `actions` may end early.
CREATE PROCEDURE @schema@.settle(
    INOUT now_us bigint, in_topic text, durable boolean, ids text[], tokens bigint[], actions "char"[],
    delayed boolean[], times bigint[], states bytea[], assignees text[],
    park_keys text[], park_stamps bigint[], park_states bytea[], INOUT results "char"[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
DECLARE
    held tid[];
    earliest bigint;
    awaited text[];
BEGIN
    @own_transaction@
    IF NOT durable THEN
        SET LOCAL synchronous_commit = off;
    END IF;

    SELECT array_agg(m.ctid), coalesce(array_agg(CASE
               WHEN m.ctid IS NOT NULL THEN 'a'
               WHEN s.token = (SELECT token FROM @schema@.messages WHERE topic = in_topic AND id = s.id) THEN 'b'
               ELSE 's'
           END::"char"), '{}')
    INTO held, results
    FROM unnest(ids, tokens) AS s (id, token)
    LEFT JOIN LATERAL (
        SELECT ctid FROM @schema@.messages WHERE topic = in_topic AND id = s.id AND token = s.token
        FOR UPDATE SKIP LOCKED
    ) AS m ON true;

    FOR i IN 1 .. cardinality(park_keys) LOOP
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

    IF actions && '{w,a}' THEN
        WITH released AS (
            UPDATE @schema@.messages AS m
            SET due = CASE s.action WHEN 'w' THEN s.at ELSE m.due END,
                lease_end = CASE s.action WHEN 'a' THEN s.at END,
                assigned_until = CASE s.action WHEN 'a' THEN s.at END,
                assignee = s.assignee, state = s.state, token = NULL, claims = 0,
                revision = CASE m.revision WHEN 2147483647 THEN -2147483648 ELSE m.revision + 1 END
            FROM (
                SELECT *, @schema@.resolve(now_us, is_delay, micros) AS at
                FROM unnest(held, actions, delayed, times, states, assignees)
                    AS u (tid, action, is_delay, micros, state, assignee)
            ) AS s
            WHERE m.ctid = s.tid AND s.action IN ('w', 'a')
            RETURNING m.due, m.assignee
        )
        SELECT min(due) FILTER (WHERE assignee IS NULL), array_agg(assignee) FILTER (WHERE assignee IS NOT NULL)
        INTO earliest, awaited FROM released;

        IF @schema@.is_near(now_us, earliest) OR awaited IS NOT NULL THEN
            COMMIT;
            PERFORM @schema@.hint(in_topic, 'due', earliest::text) WHERE @schema@.is_near(now_us, earliest);
            PERFORM @schema@.hint(in_topic, 'assigned', node) FROM unnest(awaited) AS node GROUP BY node;
        END IF;
    END IF;
END $$;
