-- Settlements with terms.

-- What settled records mean for permits and gates. It needs the topic's lock. `results` gains (p)ermit only, and
-- `is_hinted` tells whether a record may now be taken sooner.
--
-- `throttles` are delays, of the group in `group_names` or else of the topic. `refunds` are the times of claims.
CREATE OR REPLACE FUNCTION @schema@.settle_permits(
    now_us bigint, in_topic text, ids text[], tokens bigint[], actions "char"[], times bigint[], group_names text[],
    throttles bigint[], of_topic boolean[], refunds bigint[], INOUT results "char"[], OUT is_hinted boolean
) LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    totals @schema@.totals := @schema@.load_totals(in_topic);
    limits @schema@.limits := @schema@.load_limits(in_topic);
    is_changed boolean := false;
    positions integer[];
    first_end bigint;
    item record;
    freed record;
    done boolean;
BEGIN
    IF actions && '{e,a}' THEN
        WITH kept AS (
            UPDATE @schema@.permits AS p
            SET lease_end = @schema@.resolve(now_us, true, s.micros), token = CASE s.action WHEN 'e' THEN s.token END
            FROM unnest(ids, tokens, actions, times, results) WITH ORDINALITY AS s (id, token, action, micros, result, n),
                LATERAL (
                    SELECT ctid AS tid FROM @schema@.permits
                    WHERE token = s.token AND id = s.id AND topic = in_topic OFFSET 0
                ) AS own
            WHERE p.ctid = own.tid
                AND ((s.action IN ('e', 'a') AND coalesce(s.result, 'a') = 'a') OR (s.action = 'e' AND s.result = 's'))
            RETURNING s.n, s.result, p.lease_end
        )
        SELECT coalesce(array_agg(n) FILTER (WHERE result = 's'), '{}'), min(lease_end) INTO positions, first_end FROM kept;
        FOR i IN 1 .. cardinality(positions) LOOP
            results[positions[i]] := 'p';
        END LOOP;
        IF first_end < totals.first_end THEN
            totals.first_end := first_end;
            is_changed := true;
        END IF;
    END IF;

    IF throttles IS NOT NULL THEN
        FOR item IN
            SELECT CASE WHEN NOT s.of_topic THEN s.name END AS name,
                   @schema@.resolve(now_us, true, max(s.micros)) * 1000 AS until
            FROM unnest(group_names, throttles, of_topic, results) AS s (name, micros, of_topic, result)
            WHERE s.micros IS NOT NULL AND coalesce(s.result, 'a') = 'a' GROUP BY 1
        LOOP
            IF item.name IS NULL THEN
                done := @schema@.mark_topic(in_topic);
                totals.throttled_until := greatest(totals.throttled_until, item.until);
                is_changed := true;
            ELSE
                UPDATE @schema@.groups SET throttled_until = greatest(throttled_until, item.until)
                WHERE ctid = (SELECT @schema@.find_group(in_topic, item.name));
            END IF;
        END LOOP;
    END IF;

    -- The row without a name is the topic's.
    IF refunds IS NOT NULL THEN
        FOR item IN
            SELECT s.name, count(*) AS shares, greatest(now_us - min(s.claimed_at), 0) AS passed
            FROM unnest(group_names, refunds, results) AS s (name, claimed_at, result)
            WHERE s.claimed_at IS NOT NULL AND coalesce(s.result, 'a') = 'a'
            GROUP BY ROLLUP (s.name) HAVING count(*) > 0 AND (s.name IS NOT NULL OR grouping(s.name) = 1)
        LOOP
            IF item.name IS NOT NULL THEN
                UPDATE @schema@.groups
                SET booked_until = booked_until
                    - greatest(item.shares * (coalesce(rate, limits.group_rate)).interval_us - item.passed, 0)
                WHERE ctid = (SELECT @schema@.find_group(in_topic, item.name)) AND num_nonnulls(rate, limits.group_rate) > 0;
                IF FOUND THEN
                    is_hinted := @schema@.wake(now_us, in_topic, item.name);
                END IF;
            ELSIF num_nonnulls(limits.override_rate, limits.total_rate) > 0 THEN
                totals.booked_until := totals.booked_until - greatest(
                    item.shares * (coalesce(limits.override_rate, limits.total_rate)).interval_us - item.passed, 0);
                is_changed := true;
                is_hinted := true;
            END IF;
        END LOOP;
    END IF;

    -- The permit of an applied assignment has no token any more, so it is not found.
    IF totals.running > 0 AND 'e' <> ANY (actions) THEN
        freed := @schema@.free_permits(now_us, in_topic, ARRAY(
            SELECT own.tid FROM unnest(ids, tokens, actions, results) AS s (id, token, action, result), LATERAL (
                SELECT ctid AS tid FROM @schema@.permits WHERE token = s.token AND id = s.id AND topic = in_topic OFFSET 0
            ) AS own
            WHERE s.action <> 'e' AND s.result IS DISTINCT FROM 'b'));
        IF freed.freed > 0 THEN
            totals.running := totals.running - freed.freed;
            is_changed := true;
            is_hinted := is_hinted OR freed.has_woken
                OR num_nonnulls(limits.override_concurrency, limits.total_concurrency) > 0;
        END IF;
    END IF;
    IF is_changed THEN
        done := @schema@.save_totals(now_us, totals);
    END IF;
END $$;

-- The records are settled first, and their permits in a second transaction. So the topic's lock is not held while a
-- commit waits for the disk. If the second is lost, a repeat of the call frees the permits, or else their end does.
--
-- A batch that extends, assigns or throttles is one transaction under the lock instead. A claim in between could free
-- a permit that was just extended, or take a record that was just throttled.
CREATE OR REPLACE PROCEDURE @schema@.settle_with_terms(
    INOUT now_us bigint, in_topic text, durable boolean, ids text[], tokens bigint[], actions "char"[],
    delayed boolean[], times bigint[], states bytea[], assignees text[],
    park_keys text[], park_stamps bigint[], park_states bytea[],
    entry_ids text[], entry_groups text[], entry_data bytea[], entry_positions integer[],
    same_deliveries boolean[], group_names text[], throttles bigint[], of_topic boolean[], refunds bigint[],
    INOUT results "char"[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    locked_at bigint;
    settled record;
    permits record;
    earliest bigint;
    done boolean;
BEGIN
    @own_transaction@
    IF NOT durable THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    IF actions && '{e,a}' OR throttles IS NOT NULL THEN
        locked_at := @schema@.lock_topic(in_topic);
        now_us := locked_at;
    END IF;
    settled := @schema@.settle_records(
        now_us, in_topic, ids, tokens, actions, delayed, times, states, assignees, park_keys, park_stamps, park_states,
        same_deliveries);
    IF entry_ids IS NOT NULL THEN
        done := @schema@.enter(now_us, in_topic, entry_ids, entry_groups, entry_data, entry_positions, settled.results);
    END IF;
    IF locked_at IS NULL THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL synchronous_commit = off;
        SET LOCAL lock_timeout = '1s';
        locked_at := @schema@.lock_topic(in_topic);
    END IF;
    permits := @schema@.settle_permits(
        locked_at, in_topic, ids, tokens, actions, times, group_names, throttles, of_topic, refunds, settled.results);
    results := permits.results;
    COMMIT;

    earliest := least(settled.earliest, settled.woken, CASE WHEN permits.is_hinted THEN locked_at / 1000 END);
    IF @schema@.is_near(locked_at, earliest) THEN
        done := @schema@.hint(in_topic, 'due', earliest::text);
    END IF;
    IF assignees IS NOT NULL THEN
        done := @schema@.hint_assignees(in_topic, assignees, results);
    END IF;
END $$;
