-- Postgres sends a call's answer before it commits, and waits for as long as the client doesn't read. So every
-- procedure ends with a COMMIT of its own, and after that touches no table.
--
-- A row that is in a line has @in_line@ added to its `due`: see groups/lines.sql, and the table's columns.

-- The time in microseconds. Every call asks for it, so this is where a client of another layout is refused.
CREATE OR REPLACE FUNCTION @schema@.clock(in_layout integer) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF in_layout <> @schema@.dq_layout() THEN
        RAISE 'it has layout version %, and this version of dq works with %', @schema@.dq_layout(), in_layout
            USING ERRCODE = 'DQ001';
    END IF;
    RETURN date_part('epoch', statement_timestamp()) * 1000000;
END $$;

-- A delay or a time in microseconds as a due time: rounded up, and no later than the year 9999.
CREATE OR REPLACE FUNCTION @schema@.resolve(now_us bigint, is_delay boolean, micros bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT least((micros + CASE WHEN is_delay THEN now_us ELSE 0 END + 999) / 1000, 253402300799999)
$$;

CREATE OR REPLACE FUNCTION @schema@.batch_at(now_us bigint) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT (now_us % 2147483648)::integer
$$;

-- The batch of a put's nth row. A claim reads its first batch from the start, so batches are kept to 32 rows.
CREATE OR REPLACE FUNCTION @schema@.batch_of(now_us bigint, n bigint) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT @schema@.batch_at(now_us + (n - 1) / 32)
$$;

-- Whether a row has the version that a call asks for. With no `old_stamp`, any will do.
CREATE OR REPLACE FUNCTION @schema@.is_version(
    stamp bigint, revision integer, token bigint, old_stamp bigint, old_revision integer, old_token bigint
) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT old_stamp IS NULL OR (stamp = old_stamp AND revision = old_revision AND token IS NOT DISTINCT FROM old_token)
$$;

-- Lists a topic, and tells whether it is new.
CREATE OR REPLACE FUNCTION @schema@.remember(in_topic text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @schema@.topics WHERE topic = in_topic;
    IF FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO @schema@.topics VALUES (in_topic);
    RETURN true;
END $$;

-- Fails, and so undoes, a call that its client gave up on, if a later call of that client has committed.
--
-- The documentation of dq_core::store::Fence has the invariant and an example. Calls run concurrently here, so the
-- check comes after the call's writes. By then either the later call has committed, and its epoch is in `fences`, or
-- this call has locked the row, and the later call must wait for it.
CREATE OR REPLACE FUNCTION @schema@.pass_fence(now_us bigint, in_client bigint, in_epoch bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    fence bigint := coalesce((SELECT max(epoch) FROM @schema@.fences WHERE client = in_client), 0);
BEGIN
    IF in_epoch < fence THEN
        RAISE 'a later call overtook this one' USING ERRCODE = 'DQ002';
    ELSIF in_epoch > fence THEN
        DELETE FROM @schema@.fences WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @schema@.fences WHERE expires < now_us / 1000 FOR UPDATE SKIP LOCKED));
        INSERT INTO @schema@.fences VALUES (in_client, in_epoch, now_us / 1000 + 86400000);
    END IF;
    RETURN true;
END $$;
