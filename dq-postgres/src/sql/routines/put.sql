-- The column `due` of a row with this due time.
CREATE OR REPLACE FUNCTION @schema@.stored_due(due bigint, priority smallint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT due + CASE WHEN priority IS NULL THEN 0 ELSE @in_line@ END
$$;

-- Part of a row's place: the one that the put gives, or else a new one.
CREATE OR REPLACE FUNCTION @schema@.place_part(priority smallint, given bigint, fresh bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN priority IS NOT NULL THEN coalesce(given, fresh) END
$$;

-- Conditions: (a)lways, if a(b)sent, if (u)nchanged, (s)kip. Outcomes: those of messages.outcome, (k)ept, c(h)anged,
-- (b)usy. It waits for locked rows.
--
-- The four arrays from `group_names` on are null for plain rows, and may end early. The nth row's new place has the
-- sequence `sequence_base + n`. `earliest` is the first due time of the plain rows, and `woken` that of the new turns.
CREATE OR REPLACE FUNCTION @schema@.write_records(
    now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    group_names text[], priorities smallint[], place_dues bigint[], place_sequences bigint[], sequence_base bigint,
    OUT outcomes "char"[], OUT dues bigint[], OUT earliest bigint, OUT woken bigint
) LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    now_ms bigint := now_us / 1000;
    i integer;
    previous record;
    is_vacated boolean := false;
    to_vacate tid[];
    in_lines tid[];
    has_vanished boolean;
BEGIN
    FOREACH i IN ARRAY array_positions(conditions, 'u') LOOP
        SELECT ctid AS tid, priority IS NOT NULL OR assignee IS NOT NULL AS needs_vacating INTO previous
        FROM @schema@.messages
        WHERE topic = in_topic AND id = ids[i] AND stamp <> stamps[i]
            AND @schema@.is_version(stamp, revision, token, old_stamps[i], old_revisions[i], old_tokens[i])
        FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        IF previous.needs_vacating AND @schema@.vacate(in_topic, ARRAY[previous.tid]) THEN
            woken := now_ms;
        END IF;
        UPDATE @schema@.messages
        SET stamp = stamps[i], due = @schema@.stored_due(@schema@.resolve(now_us, delayed[i], times[i]), priorities[i]),
            batch = @schema@.batch_of(now_us, i), state = states[i], body = bodies[i],
            outcome = CASE WHEN lease_end > now_ms THEN 'R' ELSE 'r' END::"char",
            revision = 0, claims = 0, token = NULL, lease_end = NULL, assignee = NULL, assigned_until = NULL,
            group_name = group_names[i], priority = priorities[i],
            place_due = @schema@.place_part(priorities[i], place_dues[i], @schema@.resolve(now_us, delayed[i], times[i])),
            place_sequence = @schema@.place_part(priorities[i], place_sequences[i], sequence_base + i),
            line_key = @schema@.line_key(
                in_topic, group_names[i], priorities[i],
                coalesce(place_dues[i], @schema@.resolve(now_us, delayed[i], times[i])),
                coalesce(place_sequences[i], sequence_base + i))
        WHERE ctid = previous.tid;
    END LOOP;

    LOOP
        -- A conflict can't return the old row. So at first this only locks a row that `vacate` must see.
        IF 'a' = ANY (conditions) THEN
            INSERT INTO @schema@.messages AS m @new_rows@
            WHERE conditions[p.n] = 'a'
            ON CONFLICT (topic, id) DO UPDATE
            SET stamp = excluded.stamp, due = excluded.due, batch = excluded.batch, state = excluded.state,
                body = excluded.body, outcome = CASE WHEN m.lease_end > now_ms THEN 'R' ELSE 'r' END::"char",
                revision = 0, claims = 0, token = NULL, lease_end = NULL, assignee = NULL, assigned_until = NULL,
                group_name = excluded.group_name, priority = excluded.priority, place_due = excluded.place_due,
                place_sequence = excluded.place_sequence, line_key = excluded.line_key
            WHERE m.stamp <> excluded.stamp AND (is_vacated OR (m.priority IS NULL AND m.assignee IS NULL));
        END IF;

        IF 'b' = ANY (conditions) THEN
            INSERT INTO @schema@.messages @new_rows@
            WHERE conditions[p.n] = 'b'
            ON CONFLICT (topic, id) DO NOTHING;
        END IF;

        -- The outcomes are read from the rows, so that a repeated put gets the same answer as the first time.
        SELECT array_agg(CASE
                   WHEN p.condition = 's' THEN 'b'
                   WHEN m.stamp = p.stamp THEN m.outcome
                   WHEN p.condition = 'u' THEN 'h'
                   ELSE 'k'
               END),
               array_agg(coalesce(m.due % @in_line@, 0)),
               min(m.due) FILTER (WHERE m.stamp = p.stamp AND m.due < @in_line@),
               array_agg(m.ctid) FILTER (WHERE m.stamp = p.stamp AND m.due >= @in_line@),
               array_agg(m.ctid) FILTER (WHERE m.stamp <> p.stamp AND p.condition = 'a'),
               bool_or(m.stamp IS NULL AND p.condition = 'b') -- the conflicting row has been deleted since
        INTO outcomes, dues, earliest, in_lines, to_vacate, has_vanished
        FROM unnest(ids, stamps, conditions) AS p (id, stamp, condition)
        LEFT JOIN LATERAL (
            SELECT ctid, stamp, outcome, due FROM @schema@.messages WHERE topic = in_topic AND id = p.id LIMIT 1
        ) AS m ON true;
        EXIT WHEN (to_vacate IS NULL OR is_vacated) AND has_vanished IS NOT TRUE;

        IF to_vacate IS NOT NULL AND @schema@.vacate(in_topic, to_vacate) THEN
            woken := now_ms;
        END IF;
        is_vacated := true;
    END LOOP;

    IF in_lines IS NOT NULL THEN
        woken := least(woken, @schema@.join_lines(in_topic, in_lines));
    END IF;
END $$;

-- With no outcomes, every row was created.
CREATE OR REPLACE PROCEDURE @schema@.put_records(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    group_names text[], priorities smallint[], place_dues bigint[], place_sequences bigint[],
    client bigint, epoch bigint, INOUT outcomes "char"[] DEFAULT NULL, INOUT dues bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    total integer := cardinality(ids);
    remaining integer := total;
    span integer := total;
    waits integer := 0;
    lo integer := 1;
    hi integer;
    later integer;
    written record;
    is_hinted boolean;
    done boolean; -- assigning a function's result costs far less than PERFORM
    earliest bigint;
    woken bigint;
    sequence_base bigint;
    in_lines tid[];
BEGIN
    @own_transaction@
    IF place_sequences IS NOT NULL THEN
        PERFORM @schema@.reserve_places(place_sequences);
    END IF;
    -- A row that an open transaction inserted is invisible, so only a timeout can skip it. Postgres may report a
    -- timeout that comes just as the lock is granted as query_canceled.
    done := set_config('lock_timeout', '5ms', true) IS NULL;

    IF priorities IS NOT NULL THEN
        sequence_base := nextval('@schema@.places');
    END IF;

    -- Most ids are new, and a plain insert is the fastest way to find that out.
    IF total > 0 AND 'u' <> ALL (conditions) THEN
        BEGIN
            IF priorities IS NULL THEN
                WITH created AS (
                    INSERT INTO @schema@.messages (topic, id, stamp, due, batch, state, body)
                    SELECT in_topic, p.id, p.stamp, @schema@.resolve(now_us, p.is_delay, p.micros),
                           @schema@.batch_of(now_us, p.n), p.state, p.body
                    FROM unnest(ids, stamps, delayed, times, states, bodies) WITH ORDINALITY
                        AS p (id, stamp, is_delay, micros, state, body, n)
                    RETURNING due
                )
                SELECT min(due) INTO earliest FROM created;
            ELSE
                WITH created AS (INSERT INTO @schema@.messages @new_rows@ RETURNING ctid, due)
                SELECT min(due) FILTER (WHERE due < @in_line@), array_agg(ctid) INTO earliest, in_lines FROM created;
                woken := @schema@.join_lines(in_topic, in_lines);
            END IF;
            remaining := 0;
        EXCEPTION
            WHEN unique_violation THEN NULL;
            WHEN lock_not_available OR deadlock_detected OR query_canceled THEN SET LOCAL lock_timeout = '1ms';
        END;
    END IF;

    IF remaining > 0 THEN
        earliest := NULL;
        outcomes := array_fill('b'::"char", ARRAY[total]);
        dues := array_fill(0::bigint, ARRAY[total]);
    END IF;

    -- Writes `span` rows at a time: fewer after each lock timeout, and more after each success. After 100 timeouts
    -- the rest are answered busy. The start is random, so that a repeat can reach the rows after many locked ones.
    -- A batch with groups goes in order instead, and a busy row makes the later ones of its group busy too.
    WHILE remaining > 0 AND waits < 100 LOOP
        hi := least(lo + least(span, remaining) - 1, total);
        BEGIN
            written := @schema@.write_records(
                now_us, in_topic, ids[lo:hi], stamps[lo:hi], delayed[lo:hi], times[lo:hi], states[lo:hi], bodies[lo:hi],
                conditions[lo:hi], old_stamps[lo:hi], old_revisions[lo:hi], old_tokens[lo:hi],
                group_names[lo:hi], priorities[lo:hi], place_dues[lo:hi], place_sequences[lo:hi], sequence_base + lo - 1);
            outcomes := outcomes[:lo - 1] || written.outcomes || outcomes[hi + 1:];
            dues := dues[:lo - 1] || written.dues || dues[hi + 1:];
            earliest := least(earliest, written.earliest);
            woken := least(woken, written.woken);
            span := least(span * 2, total);
        EXCEPTION WHEN lock_not_available OR deadlock_detected OR query_canceled THEN
            SET LOCAL lock_timeout = '1ms';
            waits := waits + 1;
            span := greatest((hi - lo + 1) / 8, 1);
            IF lo < hi THEN
                lo := CASE WHEN waits = 1 AND priorities IS NULL THEN 1 + floor(random() * total) ELSE lo END;
                CONTINUE;
            END IF;
            IF group_names[lo] <> '' THEN
                FOREACH later IN ARRAY array_positions(group_names, group_names[lo]) LOOP
                    conditions[later] := 's';
                END LOOP;
            END IF;
        END;
        remaining := remaining - (hi - lo + 1);
        lo := hi % total + 1;
    END LOOP;

    done := set_config('lock_timeout', '1s', true) IS NULL;
    -- Nearly always neither has anything to do, and one query finds that out faster than two calls.
    IF epoch <> 0 OR EXISTS (SELECT FROM @schema@.fences AS f WHERE f.client = put_records.client)
        OR NOT EXISTS (SELECT FROM @schema@.topics WHERE topic = in_topic)
    THEN
        done := @schema@.pass_fence(now_us, client, epoch);
        IF earliest IS NOT NULL THEN
            done := @schema@.remember(in_topic);
        END IF;
    END IF;
    IF woken IS NOT NULL THEN
        done := @schema@.mark_topic(in_topic);
        earliest := least(earliest, woken);
        is_hinted := @schema@.is_near(now_us, earliest);
    ELSIF earliest <= now_us / 1000 + 1 THEN
        is_hinted := true; -- no row can fall due between now and then
    ELSIF @schema@.is_near(now_us, earliest) THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        is_hinted := @schema@.needs_hint(in_topic, earliest);
    END IF;
    COMMIT;
    IF is_hinted THEN
        done := @schema@.hint(in_topic, 'due', earliest::text);
    END IF;
END $$;
