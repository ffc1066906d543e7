-- Hints tell workers of new messages sooner than their polls would. A hint that is lost only makes a message late.
--
-- Procedures commit their work first, and hint in a last transaction that touches no table. One reason is that a
-- transaction that notifies holds a server-wide lock while its commit waits for the disk. The other is that the hint
-- can then fail alone: Postgres sends the procedure's answer before it commits that last transaction.

-- Sends a hint at the commit, and tells whether it will. A full NOTIFY queue fails the commit itself, where no handler
-- can catch it, so hints stop a little before that. The block writes nothing, so it uses up no transaction id.
CREATE OR REPLACE FUNCTION @schema@.hint(topic text, kind text, detail text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_notification_queue_usage() > 0.9 THEN
        RETURN false;
    END IF;
    RETURN pg_notify('@channel@', topic || chr(9) || kind || chr(9) || detail) IS NOT NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END $$;

-- Whether rows that have been committed, the first due at `earliest`, need a hint.
--
-- They need none if an earlier row has yet to fall due. This must run after their commit: the documentation of
-- dq_core::store::Hint::Due has the invariant and an example. Every put pays for its settings, so it has only those
-- that its one scan needs.
CREATE OR REPLACE FUNCTION @schema@.needs_hint(in_topic text, earliest bigint) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_sort = off @impatient@ AS $$
DECLARE
    now_ms bigint := floor(date_part('epoch', clock_timestamp()) * 1000);
BEGIN
    PERFORM FROM @schema@.messages WHERE topic = in_topic AND due >= 0 AND due > now_ms AND due < earliest
    ORDER BY due LIMIT 1;
    RETURN NOT FOUND;
EXCEPTION WHEN OTHERS THEN
    RETURN true;
END $$;

-- Workers learn of later times from their polls.
CREATE OR REPLACE FUNCTION @schema@.is_near(now_us bigint, due bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT due <= (now_us + 999) / 1000 + @hint_horizon_ms@
$$;
