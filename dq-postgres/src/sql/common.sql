-- Every call starts here: the time in microseconds, for a client that can read this layout.
CREATE FUNCTION @schema@.clock(in_layout integer) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    installed integer := (SELECT version FROM @schema@.dq_layout);
BEGIN
    IF installed IS DISTINCT FROM in_layout THEN
        RAISE 'it has layout version %, and this version of dq works with %', installed, in_layout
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

CREATE FUNCTION @schema@.remember(in_topic text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @schema@.topics WHERE topic = in_topic LIMIT 1;
    IF NOT FOUND THEN
        INSERT INTO @schema@.topics VALUES (in_topic);
    END IF;
END $$;

-- A transaction that notifies holds a server-wide lock while its commit waits for the disk. So procedures commit
-- first and hint afterwards, in a transaction that has nothing to flush.
CREATE FUNCTION @schema@.hint(topic text, kind text, detail text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('@channel@', topic || chr(9) || kind || chr(9) || detail)
$$;

CREATE FUNCTION @schema@.is_near(now_us bigint, due bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT due <= (now_us + 999) / 1000 + @hint_horizon_ms@
$$;
