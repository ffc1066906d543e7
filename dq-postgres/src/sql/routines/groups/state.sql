-- The rows of `groups` and `totals`, and how lookups avoid the dead rows that an old snapshot keeps.
--
-- Eras. A lookup by key reads every version of a row that vacuum has not removed. So about one update in 16 moves the
-- row to a later era, and lookups start at the latest. The other updates write to no index.
--
-- Horizons. A topic's horizon is a time before which all turns that were written have been committed or rolled back. A
-- claim proposes its own time, with its transaction id. A writer has an id before it reads the clock, so the proposal
-- holds once all lower ids have ended. Two bounds follow from it:
-- - A claim that deletes a line's turns notes the horizon in the group's row. No live turn of that line was written
--   before it, so the next lookup starts there.
-- - A turn is never due before it was written. So a class's mark, where its scan by time starts, moves up to its first
--   live turn or to the horizon, whichever is less.
--
-- Example: transaction 7 writes a turn at 100 and stays open. Claim 8 proposes 110. Claim 9 at 120 finds 7 open, and
-- leaves the horizon at 90. After 7 commits, a claim scans from 90, takes that turn, and moves the horizon to 110.
--
-- A clock that is set back can put a turn before a mark. The safety poll scans from the start and repairs that.

CREATE OR REPLACE FUNCTION @schema@.next_era(era bigint, now_us bigint) RETURNS bigint LANGUAGE sql VOLATILE AS $$
    SELECT CASE WHEN random() * 16 < 1 THEN now_us ELSE era END
$$;

CREATE OR REPLACE FUNCTION @schema@.find_group(in_topic text, in_group text) RETURNS tid LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT ctid FROM @schema@.groups WHERE topic = in_topic AND name = in_group ORDER BY era DESC LIMIT 1);
END $$;

-- All fields are null if the topic has no limits.
CREATE OR REPLACE FUNCTION @schema@.load_limits(in_topic text) RETURNS @schema@.limits LANGUAGE plpgsql AS $$
DECLARE
    limits @schema@.limits;
BEGIN
    SELECT * INTO limits FROM @schema@.limits WHERE topic = in_topic;
    RETURN limits;
END $$;

CREATE OR REPLACE FUNCTION @schema@.is_declared(limits @schema@.limits) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT limits.ordered IS TRUE
        OR num_nonnulls(limits.group_concurrency, limits.group_rate, limits.total_concurrency, limits.total_rate) > 0
$$;

-- The era is null if the topic has no row yet.
CREATE OR REPLACE FUNCTION @schema@.load_totals(in_topic text) RETURNS @schema@.totals LANGUAGE plpgsql AS $$
DECLARE
    totals @schema@.totals;
BEGIN
    SELECT * INTO totals FROM @schema@.totals WHERE topic = in_topic ORDER BY era DESC LIMIT 1;
    IF NOT FOUND THEN
        totals.topic := in_topic;
        SELECT 0, 0, 0, 0, 0, '0', 0, '{0,0,0,0,0,0}', '{0,0,0,0,0,0}'
        INTO totals.running, totals.booked_until, totals.throttled_until, totals.horizon, totals.next_horizon,
             totals.next_horizon_xid, totals.groups_first, totals.mark_ats, totals.mark_writes;
    END IF;
    RETURN totals;
END $$;

CREATE OR REPLACE FUNCTION @schema@.save_totals(now_us bigint, changed @schema@.totals) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF changed.era IS NULL THEN
        changed.era := now_us;
        INSERT INTO @schema@.totals SELECT changed.*;
    ELSE
        UPDATE @schema@.totals
        SET era = @schema@.next_era(era, now_us), running = changed.running,
            first_end = CASE WHEN changed.running > 0 THEN changed.first_end END,
            booked_until = changed.booked_until, throttled_until = changed.throttled_until, horizon = changed.horizon,
            next_horizon = changed.next_horizon, next_horizon_xid = changed.next_horizon_xid,
            groups_first = changed.groups_first, mark_ats = changed.mark_ats, mark_writes = changed.mark_writes
        WHERE topic = changed.topic AND era = changed.era;
    END IF;
    RETURN true;
END $$;

-- The position of each class's first turn from the given ones on, or nulls.
CREATE OR REPLACE FUNCTION @schema@.first_turns(
    in_topic text, from_ats bigint[], from_writes bigint[], OUT ats bigint[], OUT writes bigint[], OUT earliest bigint
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT array_agg(at), array_agg(written_at), min(at) INTO ats, writes, earliest
    FROM generate_series(1, 6) AS c LEFT JOIN LATERAL (
        SELECT at, written_at FROM @schema@.turns
        WHERE @schema@.class_hash(topic, class) = @schema@.class_hash(in_topic, c) AND class = c AND topic = in_topic
            AND at >= 0 AND (at, written_at) >= (from_ats[c], from_writes[c])
        ORDER BY at, written_at LIMIT 1
    ) AS first ON true;
END $$;

-- How many records a gate lets through now.
CREATE OR REPLACE FUNCTION @schema@.allowance(
    now_us bigint, booked_until bigint, throttled_until bigint, rate @schema@.rate
) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN throttled_until > now_us OR booked_until - rate.tolerance_us > now_us THEN 0
        ELSE coalesce((now_us + rate.tolerance_us - greatest(booked_until, now_us)) / rate.interval_us + 1, 1073741824) END
$$;

-- A gate's booked time after `taken` more records.
CREATE OR REPLACE FUNCTION @schema@.book(now_us bigint, booked_until bigint, rate @schema@.rate, taken bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(greatest(booked_until, now_us) + nullif(taken, 0) * rate.interval_us, booked_until, 0)
$$;

CREATE OR REPLACE FUNCTION @schema@.opens_at(booked_until bigint, throttled_until bigint, rate @schema@.rate)
RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(booked_until - rate.tolerance_us, throttled_until)
$$;
