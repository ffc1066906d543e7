-- A topic's history. The documentation of dq_core::store::Retention has the rules.
--
-- Invariant: a topic's entries number its `history_sizes.entries` plus its tallies. Whoever adds entries appends a tally
-- in the same transaction, and so waits for nobody. Only a trim changes the size, with its row locked.
--
-- Example: the size is 10 under a limit of 10, and two calls add 2 and 3 entries. A trim deletes both tallies and the 5
-- oldest entries, and leaves the size at 10. Had the second call not committed yet, it would have deleted 2.
--
-- A trim that goes with another call skips the dead rows of earlier ones. So it misses what a long transaction has
-- added, which a worker's own trim finds by looking from the start.

CREATE OR REPLACE FUNCTION @schema@.retention_of(in_topic text) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ARRAY[age, entry_limit] FROM @schema@.retentions WHERE topic = in_topic);
END $$;

-- Appends the entries whose position has the result 'a', or has none. Tells whether the history is on.
CREATE OR REPLACE FUNCTION @schema@.append_entries(
    now_us bigint, in_topic text, ids text[], group_names text[], data bytea[], positions integer[], results "char"[]
) RETURNS boolean LANGUAGE plpgsql @pinned@ AS $$
BEGIN
    IF @schema@.retention_of(in_topic) IS NULL THEN
        RETURN false;
    END IF;
    WITH added AS (
        INSERT INTO @schema@.history (number, at, topic, id, group_name, data)
        SELECT nextval('@schema@.entry_numbers'), now_us / 1000, in_topic, e.id, nullif(e.name, ''), coalesce(e.bytes, '')
        FROM unnest(ids, group_names, data, positions) AS e (id, name, bytes, n) WHERE coalesce(results[e.n], 'a') = 'a'
        RETURNING 1
    )
    INSERT INTO @schema@.history_tallies (at, added, topic)
    SELECT now_us / 1000, count(*), in_topic FROM added HAVING count(*) > 0;
    RETURN true;
END $$;

-- Deletes up to `most` surplus entries, and gives the number of those that are left, less the limit.
CREATE OR REPLACE FUNCTION @schema@.trim_entries(now_ms bigint, in_topic text, most integer, is_thorough boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    retention bigint[] := coalesce(@schema@.retention_of(in_topic), '{0,0}');
    too_old bigint := CASE WHEN retention[1] > 0 THEN now_ms - retention[1] ELSE @in_line@ END;
    size @schema@.history_sizes;
    excess bigint;
    deleted bigint;
    last_number bigint;
BEGIN
    IF is_thorough THEN
        SELECT entries, 0, 0 INTO size FROM @schema@.history_sizes WHERE topic = in_topic FOR UPDATE;
    ELSE
        SELECT * INTO size FROM @schema@.history_sizes WHERE topic = in_topic FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    WITH tallies AS (
        DELETE FROM @schema@.history_tallies WHERE topic = in_topic AND at >= coalesce(size.trimmed_at, 0) - 2000
        RETURNING added
    )
    SELECT coalesce(size.entries, 0) + coalesce(sum(added), 0) - retention[2] INTO excess FROM tallies;

    size.trimmed_to := coalesce(size.trimmed_to, 0);
    IF (SELECT at FROM @schema@.history WHERE topic = in_topic AND number >= 0 AND number > size.trimmed_to
        ORDER BY number LIMIT 1) > too_old
    THEN
        most := least(most, greatest(excess, 0));
    END IF;
    WITH surplus AS (
        DELETE FROM @schema@.history WHERE ctid = ANY (ARRAY(
            SELECT tid FROM (
                SELECT ctid AS tid, at, row_number() OVER (ORDER BY number) AS rank FROM @schema@.history
                WHERE topic = in_topic AND number >= 0 AND number > size.trimmed_to ORDER BY number LIMIT most
            ) AS oldest WHERE rank <= excess OR at <= too_old))
        RETURNING number
    )
    SELECT count(*), max(number) INTO deleted, last_number FROM surplus;
    UPDATE @schema@.history_sizes
    SET entries = excess + retention[2] - deleted, trimmed_at = now_ms, trimmed_to = coalesce(last_number, trimmed_to)
    WHERE topic = in_topic;
    RETURN excess - deleted;
END $$;

-- Appends entries on the store's own connections, and trims about once for every 128. Entries decide nothing, so a
-- failure here, such as a locked table, drops them and lets the call go on.
CREATE OR REPLACE FUNCTION @schema@.enter(
    now_us bigint, in_topic text, ids text[], group_names text[], data bytea[], positions integer[], results "char"[]
) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    IF @schema@.append_entries(now_us, in_topic, ids, group_names, data, positions, results)
        AND random() * 128 < cardinality(ids)
    THEN
        RETURN @schema@.trim_entries(now_us / 1000, in_topic, 500 + 2 * cardinality(ids), false) IS NOT NULL;
    END IF;
    RETURN false;
EXCEPTION WHEN OTHERS OR query_canceled THEN
    RAISE WARNING 'dq dropped entries of the history of "%": %', in_topic, SQLERRM;
    RETURN false;
END $$;

-- Changes: (r)ead, (d)eclare, (t)rim, (a)dd. A declaration's age is 0 for off.
CREATE OR REPLACE PROCEDURE @schema@.update_history(
    INOUT now_us bigint, in_topic text, change "char", in_age bigint, in_limit bigint,
    ids text[], group_names text[], data bytea[],
    INOUT retention bigint[] DEFAULT NULL, INOUT next_trim bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    excess bigint;
BEGIN
    @own_transaction@
    IF change = 'd' AND in_age > 0 THEN
        INSERT INTO @schema@.retentions VALUES (in_age, in_limit, in_topic)
        ON CONFLICT (topic) DO UPDATE SET age = in_age, entry_limit = in_limit;
        INSERT INTO @schema@.history_sizes (topic) VALUES (in_topic) ON CONFLICT DO NOTHING;
        PERFORM @schema@.remember(in_topic);
    ELSIF change = 'd' THEN
        DELETE FROM @schema@.retentions WHERE topic = in_topic;
    ELSIF change = 'a' THEN
        PERFORM @schema@.enter(now_us, in_topic, ids, group_names, data, NULL, NULL);
    END IF;
    retention := @schema@.retention_of(in_topic);
    IF change = 't' THEN
        SET LOCAL synchronous_commit = off;
        excess := @schema@.trim_entries(now_us / 1000, in_topic, 1000, true);
        SELECT CASE WHEN excess > 0 OR retention IS NULL THEN now_us / 1000 ELSE at + retention[1] END INTO next_trim
        FROM @schema@.history WHERE topic = in_topic AND number >= 0 ORDER BY number LIMIT 1;
    END IF;
    COMMIT;
END $$;

-- A page, newest first and packed, with one entry more if more follow. With no `in_id` it is of the whole topic.
CREATE OR REPLACE PROCEDURE @schema@.read_entries(
    INOUT now_us bigint, in_topic text, in_id text, up_to bigint, max_rows integer, INOUT entries bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    age bigint;
BEGIN
    @own_transaction@
    age := (@schema@.retention_of(in_topic))[1];
    SELECT string_agg(record_send(ROW(number, at, id, group_name, data)), NULL) INTO entries FROM (
        (SELECT * FROM @schema@.history WHERE in_id IS NULL AND topic = in_topic AND number >= 0 AND number <= up_to
         ORDER BY number DESC LIMIT max_rows + 1)
        UNION ALL
        (SELECT * FROM @schema@.history WHERE topic = in_topic AND id = in_id AND number <= up_to
         ORDER BY number DESC LIMIT max_rows + 1)
    ) AS page WHERE at + age > now_us / 1000;
    COMMIT;
END $$;
