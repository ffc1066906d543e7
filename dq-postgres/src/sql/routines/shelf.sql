-- Results: (d)eleted, (D)eleted while running, (n)ot there, (b)usy.
CREATE OR REPLACE PROCEDURE @schema@.remove_@shelf@(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], revisions integer[], tokens bigint[],
    client bigint, epoch bigint, INOUT results "char"[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
DECLARE
    held tid[];
BEGIN
    @own_transaction@
    SELECT array_agg(m.ctid), coalesce(array_agg(CASE
               WHEN m.lease_end > now_us / 1000 THEN 'D'
               WHEN m.ctid IS NOT NULL THEN 'd'
               WHEN (SELECT @schema@.is_version(stamp, revision, token, r.stamp, r.revision, r.token)
                     FROM @schema@.@shelf@ WHERE topic = in_topic AND id = r.id) THEN 'b'
               ELSE 'n'
           END::"char"), '{}')
    INTO held, results
    FROM unnest(ids, stamps, revisions, tokens) AS r (id, stamp, revision, token)
    LEFT JOIN LATERAL (
        SELECT ctid, lease_end FROM @schema@.@shelf@
        WHERE topic = in_topic AND id = r.id AND @schema@.is_version(stamp, revision, token, r.stamp, r.revision, r.token)
        FOR UPDATE SKIP LOCKED
    ) AS m ON true;
    DELETE FROM @schema@.@shelf@ WHERE ctid = ANY (held);
    PERFORM @schema@.pass_fence(now_us, client, epoch);
    COMMIT;
END $$;

-- Clients of routines version 1 call the next two functions from a SELECT, which can't commit before it answers. So
-- the functions roll their own block back, which releases its locks and keeps the rows. `|| ''` reads a large value
-- while the table is still locked.
CREATE OR REPLACE FUNCTION @schema@.get_@shelf@(in_topic text, in_id text) RETURNS SETOF @schema@.entry
LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
BEGIN
    RETURN QUERY
    SELECT id, stamp, due, batch, revision, claims, token, lease_end, assignee, state || '', body || '', false
    FROM @schema@.@shelf@ WHERE topic = in_topic AND id = in_id;
    RAISE no_data_found; -- releases the locks
EXCEPTION WHEN no_data_found THEN
    RETURN;
END $$;

-- Pages go by (due, batch, id). The index has the first two, which leaves about one batch to sort.
CREATE OR REPLACE FUNCTION @schema@.list_@shelf@(
    in_topic text, after_due bigint, after_batch integer, after_id text, max_rows integer, max_bytes bigint
) RETURNS SETOF @schema@.entry LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
BEGIN
    RETURN QUERY
    WITH nearest AS MATERIALIZED (
        SELECT ctid AS tid, due, batch, id, octet_length(body) + octet_length(state) AS size FROM @schema@.@shelf@
        WHERE topic = in_topic AND due >= 0 AND (due, batch) >= (after_due, after_batch)
            AND (due <> after_due OR batch <> after_batch OR id > after_id)
        ORDER BY due, batch FETCH FIRST (max_rows + 1) ROWS WITH TIES
    ), page AS MATERIALIZED (
        SELECT tid, coalesce(sum(size) OVER earlier < max_bytes, true) AS fits, lead(true, 1, false) OVER earlier AS more
        FROM nearest WINDOW earlier AS (ORDER BY due, batch, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        LIMIT max_rows
    )
    SELECT id, stamp, due, batch, revision, claims, token, lease_end, assignee, state || '', body || '', more
    FROM page JOIN @schema@.@shelf@ AS m ON m.ctid = page.tid WHERE fits;
    RAISE no_data_found; -- releases the locks
EXCEPTION WHEN no_data_found THEN
    RETURN;
END $$;

-- Later clients call these two, which also give up their snapshot before they answer.
CREATE OR REPLACE PROCEDURE @schema@.read_one_@shelf@(
    INOUT now_us bigint, in_topic text, in_id text, INOUT entries bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    entries := (SELECT record_send(entry) FROM @schema@.get_@shelf@(in_topic, in_id) AS entry);
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.read_page_@shelf@(
    INOUT now_us bigint, in_topic text, after_due bigint, after_batch integer, after_id text, max_rows integer,
    max_bytes bigint, INOUT entries bytea DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT string_agg(record_send(entry), NULL) INTO entries
    FROM @schema@.list_@shelf@(in_topic, after_due, after_batch, after_id, max_rows, max_bytes) AS entry;
    COMMIT;
END $$;
