-- Conditions: (a)lways, if a(b)sent, if (u)nchanged. Outcomes: those of messages.outcome, (k)ept, c(h)anged, (b)usy.
-- It waits for locked rows.
CREATE OR REPLACE FUNCTION @schema@.write(
    now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    OUT outcomes "char"[], OUT dues bigint[], OUT earliest bigint
) LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    now_ms bigint := now_us / 1000;
    i integer;
BEGIN
    IF 'a' = ANY (conditions) THEN
        INSERT INTO @schema@.messages AS m (topic, id, stamp, due, batch, state, body)
        SELECT in_topic, p.id, p.stamp, @schema@.resolve(now_us, p.is_delay, p.micros),
               @schema@.batch_of(now_us, p.n), p.state, p.body
        FROM unnest(ids, stamps, delayed, times, states, bodies, conditions) WITH ORDINALITY
            AS p (id, stamp, is_delay, micros, state, body, condition, n)
        WHERE p.condition = 'a'
        ON CONFLICT (topic, id) DO UPDATE
        SET stamp = excluded.stamp, due = excluded.due, batch = excluded.batch, state = excluded.state,
            body = excluded.body, outcome = CASE WHEN m.lease_end > now_ms THEN 'R' ELSE 'r' END::"char",
            revision = 0, claims = 0, token = NULL, lease_end = NULL, assignee = NULL, assigned_until = NULL
        WHERE m.stamp <> excluded.stamp;
    END IF;

    IF 'b' = ANY (conditions) THEN
        INSERT INTO @schema@.messages (topic, id, stamp, due, batch, state, body)
        SELECT in_topic, p.id, p.stamp, @schema@.resolve(now_us, p.is_delay, p.micros),
               @schema@.batch_of(now_us, p.n), p.state, p.body
        FROM unnest(ids, stamps, delayed, times, states, bodies, conditions) WITH ORDINALITY
            AS p (id, stamp, is_delay, micros, state, body, condition, n)
        WHERE p.condition = 'b'
        ON CONFLICT (topic, id) DO NOTHING;
    END IF;

    FOREACH i IN ARRAY array_positions(conditions, 'u') LOOP
        UPDATE @schema@.messages
        SET stamp = stamps[i], due = @schema@.resolve(now_us, delayed[i], times[i]),
            batch = @schema@.batch_of(now_us, i), state = states[i], body = bodies[i],
            outcome = CASE WHEN lease_end > now_ms THEN 'R' ELSE 'r' END::"char",
            revision = 0, claims = 0, token = NULL, lease_end = NULL, assignee = NULL, assigned_until = NULL
        WHERE topic = in_topic AND id = ids[i] AND stamp <> stamps[i]
            AND @schema@.is_version(stamp, revision, token, old_stamps[i], old_revisions[i], old_tokens[i]);
    END LOOP;

    -- The outcomes are read from the rows, so that a repeated put gets the same answer as the first time.
    SELECT array_agg(CASE
               WHEN m.stamp = p.stamp THEN m.outcome
               WHEN p.condition = 'u' THEN 'h'
               WHEN m.stamp IS NOT NULL THEN 'k'
               ELSE 'b' -- the conflicting row has been deleted since
           END),
           array_agg(coalesce(m.due, 0)),
           min(m.due) FILTER (WHERE m.stamp = p.stamp)
    INTO outcomes, dues, earliest
    FROM unnest(ids, stamps, conditions) AS p (id, stamp, condition)
    LEFT JOIN LATERAL (
        SELECT stamp, outcome, due FROM @schema@.messages WHERE topic = in_topic AND id = p.id LIMIT 1
    ) AS m ON true;
END $$;

-- With no outcomes, every row was created.
CREATE OR REPLACE PROCEDURE @schema@.put(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    client bigint, epoch bigint, INOUT outcomes "char"[] DEFAULT NULL, INOUT dues bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    total integer := cardinality(ids);
    remaining integer := total;
    span integer := total;
    waits integer := 0;
    lo integer := 1;
    hi integer;
    written record;
    is_hinted boolean;
    done boolean; -- assigning a function's result costs far less than PERFORM
    earliest bigint;
BEGIN
    @own_transaction@
    -- A row that an open transaction inserted is invisible, so only a timeout can skip it. Postgres may report a
    -- timeout that comes just as the lock is granted as query_canceled.
    SET LOCAL lock_timeout = '5ms';

    -- Most ids are new, and a plain insert is the fastest way to find that out.
    IF total > 0 AND 'u' <> ALL (conditions) THEN
        BEGIN
            WITH created AS (
                INSERT INTO @schema@.messages (topic, id, stamp, due, batch, state, body)
                SELECT in_topic, p.id, p.stamp, @schema@.resolve(now_us, p.is_delay, p.micros),
                       @schema@.batch_of(now_us, p.n), p.state, p.body
                FROM unnest(ids, stamps, delayed, times, states, bodies) WITH ORDINALITY
                    AS p (id, stamp, is_delay, micros, state, body, n)
                RETURNING due
            )
            SELECT min(due) INTO earliest FROM created;
            remaining := 0;
        EXCEPTION
            WHEN unique_violation THEN NULL;
            WHEN lock_not_available OR deadlock_detected OR query_canceled THEN SET LOCAL lock_timeout = '1ms';
        END;
    END IF;

    IF remaining > 0 THEN
        outcomes := array_fill('b'::"char", ARRAY[total]);
        dues := array_fill(0::bigint, ARRAY[total]);
    END IF;

    -- Writes `span` rows at a time: fewer after each lock timeout, and more after each success. After 100 timeouts
    -- the rest are answered busy. The start is random, so that a repeat can reach the rows after many locked ones.
    WHILE remaining > 0 AND waits < 100 LOOP
        hi := least(lo + least(span, remaining) - 1, total);
        BEGIN
            written := @schema@.write(
                now_us, in_topic, ids[lo:hi], stamps[lo:hi], delayed[lo:hi], times[lo:hi], states[lo:hi], bodies[lo:hi],
                conditions[lo:hi], old_stamps[lo:hi], old_revisions[lo:hi], old_tokens[lo:hi]);
            outcomes := outcomes[:lo - 1] || written.outcomes || outcomes[hi + 1:];
            dues := dues[:lo - 1] || written.dues || dues[hi + 1:];
            earliest := least(earliest, written.earliest);
            span := least(span * 2, total);
        EXCEPTION WHEN lock_not_available OR deadlock_detected OR query_canceled THEN
            SET LOCAL lock_timeout = '1ms';
            waits := waits + 1;
            span := greatest((hi - lo + 1) / 8, 1);
            IF lo < hi THEN
                lo := CASE waits WHEN 1 THEN 1 + floor(random() * total) ELSE lo END;
                CONTINUE;
            END IF;
        END;
        remaining := remaining - (hi - lo + 1);
        lo := hi % total + 1;
    END LOOP;

    SET LOCAL lock_timeout = '1s';
    -- Nearly always neither has anything to do, and one query finds that out faster than two calls.
    IF epoch <> 0 OR EXISTS (SELECT FROM @schema@.fences AS f WHERE f.client = put.client)
        OR NOT EXISTS (SELECT FROM @schema@.topics WHERE topic = in_topic)
    THEN
        done := @schema@.pass_fence(now_us, client, epoch);
        IF earliest IS NOT NULL THEN
            done := @schema@.remember(in_topic);
        END IF;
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
END $$;
