-- Changing and reading limits, and listing groups.

CREATE OR REPLACE FUNCTION @schema@.as_rate(written text, interval_us bigint, tolerance_us bigint) RETURNS @schema@.rate
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN written IS NOT NULL THEN ROW(written, interval_us, tolerance_us)::@schema@.rate END
$$;

-- A gate's booked time once its rate has changed.
CREATE OR REPLACE FUNCTION @schema@.rebook(now_us bigint, booked_until bigint, rate @schema@.rate) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT least(booked_until, coalesce(now_us + rate.interval_us + rate.tolerance_us, 0))
$$;

CREATE OR REPLACE FUNCTION @schema@.end_throttle(in_topic text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    now_us bigint := @schema@.lock_topic(in_topic);
    totals @schema@.totals := @schema@.load_totals(in_topic);
BEGIN
    totals.throttled_until := 0;
    RETURN @schema@.save_totals(now_us, totals);
END $$;

-- Applies newly declared limits to the next 1,000 groups after a name, and gives the last name if there may be more.
CREATE OR REPLACE FUNCTION @schema@.apply_declaration(in_topic text, after_name text) RETURNS text
LANGUAGE plpgsql @pinned@ @impatient@ AS $$
DECLARE
    now_us bigint := @schema@.lock_topic(in_topic);
    limits @schema@.limits := @schema@.load_limits(in_topic);
    tids tid[];
    last_name text;
    held_back text[];
BEGIN
    SELECT array_agg(ctid), CASE count(*) WHEN 1000 THEN max(name) END INTO tids, last_name FROM (
        SELECT ctid, name FROM @schema@.groups WHERE topic = in_topic AND name > after_name ORDER BY name LIMIT 1000
    ) AS next_groups;
    WITH changed AS (
        UPDATE @schema@.groups
        SET booked_until = @schema@.rebook(now_us, booked_until, coalesce(rate, limits.group_rate)), sweep_at = now_us
        WHERE ctid = ANY (tids) AND (booked_until > now_us OR num_nonnulls(floor_dues[1], floor_dues[2], floor_dues[3]) > 0)
        RETURNING name
    )
    SELECT array_agg(name) INTO held_back FROM changed;
    PERFORM @schema@.wake(now_us, in_topic, name) FROM unnest(held_back) AS name;
    RETURN last_name;
END $$;

-- Makes one of `update_limits`'s changes under the topic's lock, and gives the time.
CREATE OR REPLACE FUNCTION @schema@.change_limits(
    in_topic text, change "char", in_group text, in_ordered boolean, in_concurrency bigint, in_rate @schema@.rate,
    in_total_concurrency bigint, in_total_rate @schema@.rate
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now_us bigint := @schema@.lock_topic(in_topic);
    limits @schema@.limits := @schema@.load_limits(in_topic);
    totals @schema@.totals := @schema@.load_totals(in_topic);
    group_row tid;
BEGIN
    IF change = 'p' OR in_ordered OR num_nonnulls(in_concurrency, in_rate, in_total_concurrency, in_total_rate) > 0 THEN
        PERFORM @schema@.mark_topic(in_topic);
    ELSIF NOT EXISTS (SELECT FROM @schema@.marked_topics WHERE topic = in_topic) THEN
        RETURN now_us;
    END IF;

    IF in_group IS NOT NULL THEN
        group_row := @schema@.find_group(in_topic, in_group);
        IF group_row IS NULL THEN
            INSERT INTO @schema@.groups (topic, name, era) VALUES (in_topic, in_group, now_us) RETURNING ctid INTO group_row;
        END IF;
        UPDATE @schema@.groups
        SET concurrency = CASE WHEN change <> 'c' THEN coalesce(in_concurrency, concurrency) END,
            rate = CASE WHEN change <> 'c' THEN coalesce(in_rate, rate) END,
            booked_until = @schema@.rebook(
                now_us, booked_until, coalesce(in_rate, CASE WHEN change <> 'c' THEN rate END, limits.group_rate)),
            is_paused = change = 'p' OR (is_paused AND change <> 'u'),
            throttled_until = CASE change WHEN 'u' THEN 0 ELSE throttled_until END,
            sweep_at = now_us
        WHERE ctid = group_row;
        IF change <> 'p' THEN
            PERFORM @schema@.wake(now_us, in_topic, in_group);
        END IF;
        RETURN now_us;
    END IF;

    IF change = 'd' THEN
        limits.ordered := in_ordered;
        limits.group_concurrency := in_concurrency;
        limits.group_rate := in_rate;
        limits.total_concurrency := in_total_concurrency;
        limits.total_rate := in_total_rate;
    ELSE
        limits.override_concurrency := CASE change WHEN 'o' THEN coalesce(in_concurrency, limits.override_concurrency) END;
        limits.override_rate := CASE change WHEN 'o' THEN coalesce(in_rate, limits.override_rate) END;
    END IF;
    limits.topic := in_topic;
    limits.ordered := limits.ordered IS TRUE;
    DELETE FROM @schema@.limits WHERE topic = in_topic;
    IF @schema@.is_declared(limits) OR num_nonnulls(limits.override_concurrency, limits.override_rate) > 0 THEN
        INSERT INTO @schema@.limits SELECT limits.*;
    END IF;
    totals.booked_until := @schema@.rebook(now_us, totals.booked_until, coalesce(limits.override_rate, limits.total_rate));
    PERFORM @schema@.save_totals(now_us, totals);
    RETURN now_us;
END $$;

-- Changes: (r)ead, (d)eclare, (o)verride, (c)lear an override, (p)ause, res(u)me. `in_concurrency` and the first rate
-- are an override's, or a declaration's for each group.
--
-- It answers with four concurrencies and four rates: the declared ones for each group and for the topic, then the
-- overrides of the totals and of `in_group`.
CREATE OR REPLACE PROCEDURE @schema@.update_limits(
    INOUT now_us bigint, in_topic text, change "char", in_group text, in_ordered boolean,
    in_concurrency bigint, rate_text text, interval_us bigint, tolerance_us bigint,
    in_total_concurrency bigint, total_rate_text text, total_interval_us bigint, total_tolerance_us bigint,
    INOUT is_ordered boolean DEFAULT NULL, INOUT concurrencies bigint[] DEFAULT NULL, INOUT rates text[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    last_name text;
BEGIN
    @own_transaction@
    IF change <> 'r' THEN
        now_us := @schema@.change_limits(
            in_topic, change, in_group, in_ordered, in_concurrency, @schema@.as_rate(rate_text, interval_us, tolerance_us),
            in_total_concurrency, @schema@.as_rate(total_rate_text, total_interval_us, total_tolerance_us));
    END IF;
    SELECT l.ordered IS TRUE, ARRAY[l.group_concurrency, l.total_concurrency, l.override_concurrency, g.concurrency],
           ARRAY[(l.group_rate).written, (l.total_rate).written, (l.override_rate).written, (g.rate).written]
    INTO is_ordered, concurrencies, rates
    FROM @schema@.load_limits(in_topic) AS l LEFT JOIN (
        SELECT concurrency, rate FROM @schema@.groups WHERE topic = in_topic AND name = in_group ORDER BY era DESC LIMIT 1
    ) AS g ON true;

    -- A step at a time, so that claims get the lock in between.
    IF change = 'd' THEN
        last_name := @schema@.apply_declaration(in_topic, '');
    END IF;
    WHILE last_name IS NOT NULL LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        last_name := @schema@.apply_declaration(in_topic, last_name);
    END LOOP;
    COMMIT;
    IF change NOT IN ('r', 'p') THEN
        PERFORM @schema@.hint(in_topic, 'due', (@schema@.wall_clock() / 1000)::text);
    END IF;
END $$;

-- A page of groups, packed, and the name after which the next page starts. A page ends early after 5,000 names or
-- 100,000 records. With `only_name` it is of that group alone.
CREATE OR REPLACE FUNCTION @schema@.pack_groups(
    now_us bigint, in_topic text, INOUT after_name text, max_rows integer, only_name text, OUT entries bytea
) LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    default_rate @schema@.rate := (SELECT group_rate FROM @schema@.limits WHERE topic = in_topic);
    vacated text[] := ARRAY(SELECT group_name FROM @schema@.permits WHERE topic = in_topic AND lease_end = 0);
    packed bytea[] := '{}';
    effort integer := 0;
    next_name text;
    g @schema@.groups;
    counts record;
    running bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM @schema@.marked_topics WHERE topic = in_topic) THEN
        after_name := NULL;
        RETURN;
    END IF;
    LOOP
        next_name := coalesce(only_name, least(
            (SELECT group_name FROM @schema@.messages
             WHERE line_key >= @schema@.line_start(in_topic, after_name, 4)
                 AND line_key < @schema@.group_key(in_topic, '') || decode('ff', 'hex')
             ORDER BY line_key LIMIT 1),
            (SELECT name FROM @schema@.groups WHERE topic = in_topic AND name > after_name ORDER BY name LIMIT 1)));
        EXIT WHEN next_name IS NOT NULL AND (cardinality(packed) >= max_rows OR effort >= 100000);
        after_name := next_name;
        EXIT WHEN next_name IS NULL;

        SELECT * INTO g FROM @schema@.groups WHERE topic = in_topic AND name = next_name ORDER BY era DESC LIMIT 1;
        SELECT count(*) FILTER (WHERE n <= 1000 AND due > now_us / 1000) AS waiting,
               count(*) FILTER (WHERE n <= 1000 AND due <= now_us / 1000) AS due, count(*) AS total, (
                   SELECT min((
                       SELECT due - @in_line@ FROM @schema@.messages
                       WHERE line_key >= @schema@.line_start(in_topic, next_name, p)
                           AND line_key < @schema@.line_start(in_topic, next_name, p + 1) AND lease_end IS NULL
                       ORDER BY line_key LIMIT 1
                   )) FROM generate_series(1, 3) AS p
               ) AS head_due
        INTO counts FROM unnest(ARRAY(
            SELECT due - @in_line@ FROM @schema@.messages
            WHERE line_key >= @schema@.line_start(in_topic, next_name, 1)
                AND line_key < @schema@.line_start(in_topic, next_name, 4) AND lease_end IS NULL
            ORDER BY line_key LIMIT 1001
        )) WITH ORDINALITY AS records (due, n);
        effort := effort + 20 + counts.total;
        running := coalesce(g.running, 0) - cardinality(array_positions(vacated, next_name));
        IF counts.total > 0 OR running > 0 OR g.is_paused OR g.throttled_until > now_us
            OR num_nonnulls(g.concurrency, g.rate) > 0
        THEN
            packed := packed || record_send(ROW(
                next_name, counts.waiting, counts.due, counts.total > 1000, running, g.is_paused, counts.head_due,
                g.throttled_until, g.booked_until - (coalesce(g.rate, default_rate)).tolerance_us, g.concurrency,
                (g.rate).written));
        END IF;
        EXIT WHEN only_name IS NOT NULL;
    END LOOP;
    entries := (SELECT string_agg(one, NULL) FROM unnest(packed) AS one);
END $$;

CREATE OR REPLACE PROCEDURE @schema@.read_groups(
    INOUT now_us bigint, in_topic text, INOUT after_name text, max_rows integer, only_name text,
    INOUT entries bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO after_name, entries FROM @schema@.pack_groups(now_us, in_topic, after_name, max_rows, only_name);
    COMMIT;
END $$;
