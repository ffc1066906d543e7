-- The layout's version: it rises only with a change that older clients cannot work with. Unlike a row in a table, it
-- costs a call nothing to read.
CREATE FUNCTION @schema@.dq_layout() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT 1';

-- Every call starts here: the time in microseconds, for a client that can read this layout.
CREATE FUNCTION @schema@.clock(in_layout integer) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF in_layout <> @schema@.dq_layout() THEN
        RAISE 'it has layout version %, and this version of dq works with %', @schema@.dq_layout(), in_layout
            USING ERRCODE = 'DQ001';
    END IF;
    RETURN date_part('epoch', statement_timestamp()) * 1000000;
END $$;

-- A delay or a time in microseconds as a due time: rounded up, and no later than the year 9999.
CREATE FUNCTION @schema@.resolve(now_us bigint, is_delay boolean, micros bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT least((micros + CASE WHEN is_delay THEN now_us ELSE 0 END + 999) / 1000, 253402300799999)
$$;

CREATE FUNCTION @schema@.batch_at(now_us bigint) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT (now_us % 2147483648)::integer
$$;

-- Whether a row has the version that a call asks for. With no `old_stamp`, any will do.
CREATE FUNCTION @schema@.is_version(
    stamp bigint, revision integer, token bigint, old_stamp bigint, old_revision integer, old_token bigint
) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT old_stamp IS NULL OR (stamp = old_stamp AND revision = old_revision AND token IS NOT DISTINCT FROM old_token)
$$;

-- Lists a topic, and tells whether it is new.
CREATE FUNCTION @schema@.remember(in_topic text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @schema@.topics WHERE topic = in_topic;
    IF FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO @schema@.topics VALUES (in_topic);
    RETURN true;
END $$;

-- Undoes a call that its client has given up on and overtaken. It comes after the call's writes: by then either the
-- later call has committed, or this one holds its rows, and no later write to them can commit first.
CREATE FUNCTION @schema@.pass_fence(now_us bigint, in_client bigint, in_epoch bigint) RETURNS boolean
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

-- A transaction that notifies holds a server-wide lock while its commit waits for the disk. So procedures commit
-- first and hint afterwards, in a transaction that has nothing to flush.
CREATE FUNCTION @schema@.hint(topic text, kind text, detail text) RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_notify('@channel@', topic || chr(9) || kind || chr(9) || detail) IS NOT NULL
$$;

-- Hints rows that are already committed, unless an earlier one has yet to fall due. Every claim from now on sees both,
-- so a worker that wakes for that one, or finds it gone, learns of these. Before the commit that would not hold.
CREATE FUNCTION @schema@.hint_due(in_topic text, earliest bigint) RETURNS boolean LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    now_ms bigint := floor(date_part('epoch', clock_timestamp()) * 1000);
BEGIN
    PERFORM FROM @schema@.messages WHERE topic = in_topic AND due >= 0 AND due > now_ms AND due < earliest
    ORDER BY due LIMIT 1;
    IF FOUND THEN
        RETURN false;
    END IF;
    RETURN @schema@.hint(in_topic, 'due', earliest::text);
END $$;

CREATE FUNCTION @schema@.is_near(now_us bigint, due bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT due <= (now_us + 999) / 1000 + @hint_horizon_ms@
$$;
