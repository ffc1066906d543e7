-- Results: (d)eleted, (D)eleted while running, (n)ot there, (b)usy. `cancels` is null if there are none.
CREATE OR REPLACE PROCEDURE @schema@.delete_@shelf@(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], revisions integer[], tokens bigint[],
    cancels boolean[], client bigint, epoch bigint, INOUT results "char"[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
DECLARE
    held tid[];
    is_hinted boolean;
BEGIN
    @own_transaction@
    SELECT array_agg(m.ctid), coalesce(array_agg(CASE
               WHEN m.lease_end > now_us / 1000 THEN 'D'
               WHEN m.ctid IS NOT NULL THEN 'd'
               WHEN (SELECT @schema@.is_version(stamp, revision, token, r.stamp, r.revision, r.token)
                     FROM @schema@.@shelf@ WHERE topic = in_topic AND id = r.id) THEN 'b'
               ELSE 'n'
           END::"char"), '{}'),
           '@shelf@' = 'messages' AND bool_or(m.needs_vacating)
    INTO held, results, is_hinted
    FROM unnest(ids, stamps, revisions, tokens) AS r (id, stamp, revision, token)
    LEFT JOIN LATERAL (
        SELECT ctid, lease_end, priority IS NOT NULL OR assignee IS NOT NULL AS needs_vacating FROM @schema@.@shelf@
        WHERE topic = in_topic AND id = r.id AND @schema@.is_version(stamp, revision, token, r.stamp, r.revision, r.token)
        FOR UPDATE SKIP LOCKED
    ) AS m ON true;
    IF is_hinted THEN
        is_hinted := @schema@.vacate(in_topic, held);
    END IF;
    IF '@shelf@' = 'messages' AND cancels IS NOT NULL AND @schema@.retention_of(in_topic) IS NOT NULL THEN
        PERFORM @schema@.enter(now_us, in_topic, array_agg(m.id), array_agg(m.group_name), NULL, NULL, NULL)
        FROM unnest(held, cancels) AS r (tid, is_cancel) JOIN @schema@.@shelf@ AS m ON m.ctid = r.tid WHERE is_cancel;
    END IF;
    DELETE FROM @schema@.@shelf@ WHERE ctid = ANY (held);
    PERFORM @schema@.pass_fence(now_us, client, epoch);
    COMMIT;
    IF is_hinted THEN
        PERFORM @schema@.hint(in_topic, 'due', (now_us / 1000)::text);
    END IF;
END $$;

-- The rows of a page, in order, and whether any comes after each.
--
-- Pages go by due time, batch and id. The index has the first two, once for plain rows and once for those in lines.
-- That leaves two runs to merge, and about one batch of each to sort.
CREATE OR REPLACE FUNCTION @schema@.page_of_@shelf@(
    in_topic text, after_due bigint, after_batch integer, after_id text, max_rows integer, max_bytes bigint
) RETURNS TABLE (tid tid, more boolean) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH nearest AS MATERIALIZED (
        SELECT run.* FROM unnest(ARRAY[0, @in_line@]) AS base, LATERAL (
            SELECT ctid AS tid, due - base AS due_time, batch, id, octet_length(body) + octet_length(state) AS size
            FROM @schema@.@shelf@
            WHERE topic = in_topic AND due >= 0 AND due < base + @in_line@
                AND (due, batch) >= (base + greatest(after_due, 0), CASE WHEN after_due < 0 THEN 0 ELSE after_batch END)
                AND (due <> base + after_due OR batch <> after_batch OR id > after_id)
            ORDER BY due, batch FETCH FIRST (max_rows + 1) ROWS WITH TIES
        ) AS run
    ), page AS MATERIALIZED (
        SELECT n.tid, coalesce(sum(size) OVER earlier < max_bytes, true) AS fits, lead(true, 1, false) OVER earlier AS more
        FROM nearest AS n
        WINDOW earlier AS (ORDER BY due_time, batch, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        LIMIT max_rows
    )
    SELECT page.tid, page.more FROM page WHERE fits;
END $$;

CREATE OR REPLACE FUNCTION @schema@.pack_rows_of_@shelf@(tids tid[], mores boolean[]) RETURNS bytea
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT string_agg(CASE WHEN priority IS NULL
            THEN record_send(ROW(id, stamp, due, batch, revision, claims, token, lease_end, assignee, state, body, more))
            ELSE record_send(ROW(
                id, stamp, due % @in_line@, batch, revision, claims, token, lease_end, assignee, state, body, more,
                group_name, priority, place_due, place_sequence))
        END, NULL)
        FROM unnest(tids, mores) AS page (tid, more) JOIN @schema@.@shelf@ AS m ON m.ctid = page.tid);
END $$;

-- Locks up to `most` of a topic's rows, or fewer if they have 32 MiB, and tells whether it stopped at either limit.
CREATE OR REPLACE FUNCTION @schema@.part_of_@shelf@(in_topic text, most integer, OUT tids tid[], OUT is_full boolean)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT array_agg(tid) FILTER (WHERE fits), count(*) = most OR bool_or(NOT fits) IS TRUE INTO tids, is_full FROM (
        SELECT tid, coalesce(sum(size) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) < 33554432, true) AS fits
        FROM (
            SELECT ctid AS tid, octet_length(body) AS size FROM @schema@.@shelf@ WHERE topic = in_topic AND due >= 0
            ORDER BY due LIMIT most FOR UPDATE
        ) AS locked
    ) AS sized;
END $$;

-- One record if there is an `in_id`, and otherwise a page, packed.
CREATE OR REPLACE FUNCTION @schema@.pack_@shelf@(
    in_topic text, in_id text, after_due bigint, after_batch integer, after_id text, max_rows integer, max_bytes bigint
) RETURNS bytea LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
DECLARE
    tids tid[];
    mores boolean[] := '{false}';
BEGIN
    IF in_id IS NULL THEN
        SELECT array_agg(tid), array_agg(more) INTO tids, mores
        FROM @schema@.page_of_@shelf@(in_topic, after_due, after_batch, after_id, max_rows, max_bytes);
    ELSE
        tids := ARRAY(SELECT ctid FROM @schema@.@shelf@ WHERE topic = in_topic AND id = in_id);
    END IF;
    RETURN @schema@.pack_rows_of_@shelf@(tids, mores);
END $$;

-- These two give up their locks and their snapshot before they answer.
CREATE OR REPLACE PROCEDURE @schema@.read_one_@shelf@(
    INOUT now_us bigint, in_topic text, in_id text, INOUT entries bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    entries := @schema@.pack_@shelf@(in_topic, in_id, NULL, NULL, NULL, NULL, NULL);
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.read_page_@shelf@(
    INOUT now_us bigint, in_topic text, after_due bigint, after_batch integer, after_id text, max_rows integer,
    max_bytes bigint, INOUT entries bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    entries := @schema@.pack_@shelf@(in_topic, NULL, after_due, after_batch, after_id, max_rows, max_bytes);
    COMMIT;
END $$;
