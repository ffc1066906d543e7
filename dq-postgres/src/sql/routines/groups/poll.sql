-- What the safety poll does on a marked topic.

-- When a claim can next take from a line or free a permit, in milliseconds. It scans the turns from the very start,
-- and takes the topic's lock only to lower a mark that has passed one.
CREATE OR REPLACE FUNCTION @schema@.look_at_turns(now_us bigint, in_topic text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    limits @schema@.limits := @schema@.load_limits(in_topic);
    totals @schema@.totals := @schema@.load_totals(in_topic);
    firsts record := @schema@.first_turns(in_topic, '{0,0,0,0,0,0}', '{0,0,0,0,0,0}');
    ready bigint;
BEGIN
    FOR c IN 1 .. 6 LOOP
        IF (firsts.ats[c], firsts.writes[c]) < (totals.mark_ats[c], totals.mark_writes[c]) THEN
            PERFORM @schema@.lock_topic(in_topic);
            totals := @schema@.load_totals(in_topic);
            totals.mark_ats[c] := least(totals.mark_ats[c], firsts.ats[c]);
            totals.mark_writes[c] := 0;
            PERFORM @schema@.save_totals(now_us, totals);
        END IF;
    END LOOP;

    IF EXISTS (SELECT FROM @schema@.permits WHERE topic = in_topic AND lease_end = 0) THEN
        RETURN now_us / 1000;
    END IF;
    IF firsts.earliest IS NOT NULL
        AND (totals.running >= coalesce(limits.override_concurrency, limits.total_concurrency)) IS NOT TRUE
    THEN
        ready := greatest(firsts.earliest, @schema@.opens_at(
            totals.booked_until, totals.throttled_until, coalesce(limits.override_rate, limits.total_rate)));
    END IF;
    -- A time that has passed is given as now, since it would lower the mark for plain records.
    RETURN least(CASE WHEN ready <= now_us THEN now_us / 1000 ELSE (ready + 999) / 1000 END,
                 CASE WHEN totals.first_end <= now_us / 1000 THEN now_us / 1000 ELSE totals.first_end END);
END $$;

-- Deletes up to 500 rows of groups that have nothing left to remember, and tells whether more may be due.
--
-- A row stays for a while after its last use. Under an old snapshot, looking up a group that has no row reads all the
-- rows and turns that it ever had.
CREATE OR REPLACE FUNCTION @schema@.sweep(in_topic text) RETURNS boolean LANGUAGE plpgsql @pinned@ @impatient@ AS $$
DECLARE
    now_us bigint := @schema@.wall_clock();
    tids tid[] := ARRAY(
        SELECT ctid FROM @schema@.groups WHERE topic = in_topic AND sweep_at <= now_us ORDER BY sweep_at LIMIT 500);
BEGIN
    IF tids = '{}' THEN
        RETURN false;
    END IF;
    now_us := @schema@.lock_topic(in_topic);
    -- A position may hold another row by now, even one of another topic.
    DELETE FROM @schema@.groups
    WHERE ctid = ANY (tids) AND topic || '' = in_topic AND running = 0 AND NOT is_paused
        AND num_nonnulls(concurrency, rate, floor_dues[1], floor_dues[2], floor_dues[3]) = 0
        AND greatest(visited_at + @linger_us@, booked_until, throttled_until) <= now_us;
    UPDATE @schema@.groups
    SET sweep_at = CASE WHEN NOT is_paused AND num_nonnulls(concurrency, rate) = 0
        THEN greatest(now_us + @linger_us@, booked_until, throttled_until) END
    WHERE ctid = ANY (tids) AND topic || '' = in_topic;
    RETURN cardinality(tids) = 500;
END $$;

-- Accepts a proposed horizon that only transactions without turns hold up. Otherwise any long transaction on the server
-- that has written something would make claims read every turn since its start.
--
-- A writer of turns locks their table before it reads the clock. Reading all locks is too slow for a claim to do.
CREATE OR REPLACE FUNCTION @schema@.pass_other_transactions(in_topic text) RETURNS void
LANGUAGE plpgsql @pinned@ @impatient@ AS $$
DECLARE
    proposed @schema@.totals := @schema@.load_totals(in_topic);
    totals @schema@.totals;
    now_us bigint;
BEGIN
    IF proposed.next_horizon_xid < pg_snapshot_xmin(pg_current_snapshot())
        OR proposed.next_horizon > @schema@.wall_clock() - 250000
    THEN
        RETURN;
    END IF;
    PERFORM FROM pg_catalog.pg_locks GROUP BY virtualtransaction
    HAVING bool_or(relation = '@schema@.turns'::regclass AND mode = 'RowExclusiveLock')
        AND bool_or(mode = 'ExclusiveLock' AND age(transactionid) > age(proposed.next_horizon_xid::xid));
    IF FOUND THEN
        RETURN;
    END IF;
    now_us := @schema@.lock_topic(in_topic);
    totals := @schema@.load_totals(in_topic);
    IF totals.next_horizon = proposed.next_horizon THEN
        totals.next_horizon_xid := '0'; -- the next claim accepts it
        PERFORM @schema@.save_totals(now_us, totals);
    END IF;
END $$;

-- Each step is a short transaction, so that claims get the lock in between.
CREATE OR REPLACE PROCEDURE @schema@.tidy(in_topic text) LANGUAGE plpgsql AS $$
DECLARE
    has_more boolean;
BEGIN
    FOR step IN 0 .. 200 LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL synchronous_commit = off;
        IF step = 0 THEN
            PERFORM @schema@.pass_other_transactions(in_topic);
        ELSE
            has_more := @schema@.sweep(in_topic);
            EXIT WHEN NOT has_more OR clock_timestamp() > statement_timestamp() + interval '1 second';
        END IF;
    END LOOP;
    COMMIT;
END $$;
