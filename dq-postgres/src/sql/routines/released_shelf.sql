-- The part of released.sql that exists for each shelf.
CREATE OR REPLACE PROCEDURE @schema@.remove_@shelf@(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], revisions integer[], tokens bigint[],
    client bigint, epoch bigint, INOUT results "char"[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    CALL @schema@.delete_@shelf@(now_us, in_topic, ids, stamps, revisions, tokens, NULL, client, epoch, results);
END $$;

-- These two release their locks as `stats` does. `|| ''` reads a large value while the table is still locked.
CREATE OR REPLACE FUNCTION @schema@.get_@shelf@(in_topic text, in_id text) RETURNS SETOF @schema@.entry
LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    RETURN QUERY
    SELECT id, stamp, due, batch, revision, claims, token, lease_end, assignee, state || '', body || '', false
    FROM @schema@.@shelf@ WHERE topic = in_topic AND id = in_id;
    RAISE no_data_found;
EXCEPTION WHEN no_data_found THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION @schema@.list_@shelf@(
    in_topic text, after_due bigint, after_batch integer, after_id text, max_rows integer, max_bytes bigint
) RETURNS SETOF @schema@.entry LANGUAGE plpgsql STABLE @pinned@ @impatient@ AS $$
BEGIN
    PERFORM @schema@.refuse_if_marked(in_topic);
    RETURN QUERY
    SELECT id, stamp, due, batch, revision, claims, token, lease_end, assignee, state || '', body || '', more
    FROM @schema@.page_of_@shelf@(in_topic, after_due, after_batch, after_id, max_rows, max_bytes) AS page
    JOIN @schema@.@shelf@ AS m ON m.ctid = page.tid;
    RAISE no_data_found;
EXCEPTION WHEN no_data_found THEN
    RETURN;
END $$;
