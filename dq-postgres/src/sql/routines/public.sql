-- `send` and `cancel` are for applications in any language, and for triggers. They make the checks and write the bytes
-- that dq-core does, and tests compare the two.

CREATE OR REPLACE FUNCTION @schema@.refuse(what text, why text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'dq: invalid %: %', what, why USING ERRCODE = 'invalid_parameter_value';
END $$;

CREATE OR REPLACE FUNCTION @schema@.check_name(what text, name text, most_bytes integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    bytes integer := octet_length(convert_to(name, 'UTF8'));
BEGIN
    IF name IS NULL THEN
        PERFORM @schema@.refuse(what, 'it is null');
    ELSIF bytes NOT BETWEEN 1 AND most_bytes THEN
        PERFORM @schema@.refuse(what, format('it has %s bytes; the limit is 1 to %s', bytes, most_bytes));
    -- In UTF-8, whatever the database's encoding: U+0000 to U+001F, and U+007F to U+009F.
    ELSIF encode(convert_to(name, 'UTF8'), 'hex') ~ '^(..)*([01].|7f|c2[89].)' THEN
        PERFORM @schema@.refuse(what, 'it has a control character');
    ELSIF what = 'topic' AND name COLLATE "C" ~ '[{}#]' THEN
        PERFORM @schema@.refuse(what, format('%s has a reserved character: {, } or #', to_json(name)));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@.leb128(number bigint) RETURNS bytea LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF number < 128 THEN
        RETURN substr(int8send(number), 8);
    END IF;
    RETURN substr(int8send(number | 128), 8) || @schema@.leb128(number >> 7);
END $$;

CREATE OR REPLACE FUNCTION @schema@.sized(bytes bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT @schema@.leb128(octet_length(bytes)) || bytes
$$;

-- The fields of a body that hold these headers.
CREATE OR REPLACE FUNCTION @schema@.encode_headers(headers jsonb) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    fields bytea;
    bytes bigint;
BEGIN
    IF jsonb_typeof(headers) <> 'object' THEN
        PERFORM @schema@.refuse('header', 'they must be an object of strings');
    ELSIF EXISTS (SELECT FROM jsonb_each(headers) WHERE jsonb_typeof(value) <> 'string') THEN
        PERFORM @schema@.refuse('header', 'each value must be a string');
    ELSIF headers -> '' IS NOT NULL THEN
        PERFORM @schema@.refuse('header', 'a name is empty');
    END IF;
    SELECT string_agg(decode('01', 'hex') || @schema@.sized(@schema@.sized(name) || content), NULL ORDER BY name),
           sum(octet_length(name) + octet_length(content))
    INTO fields, bytes
    FROM jsonb_each_text(headers), convert_to(key, 'UTF8') AS name, convert_to(value, 'UTF8') AS content;
    IF bytes > 16384 THEN
        PERFORM @schema@.refuse('header', format('together they have %s bytes; the limit is 16384 (16 KiB)', bytes));
    END IF;
    RETURN coalesce(fields, '');
END $$;

-- 22 characters: the time, then a random number.
CREATE OR REPLACE FUNCTION @schema@.new_id(now_us bigint, random bigint) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT string_agg(substr('0123456789abcdefghjkmnpqrstvwxyz',
        substring((now_us / 1000)::bit(46) || random::bit(64) FROM 5 * n + 1 FOR 5)::bit(5)::integer + 1, 1), '' ORDER BY n)
    FROM generate_series(0, 21) AS n
$$;

CREATE OR REPLACE FUNCTION @schema@.send(
    topic text, payload anycompatible, INOUT id text DEFAULT NULL, INOUT due timestamptz DEFAULT NULL,
    "group" text DEFAULT NULL, priority text DEFAULT NULL, headers jsonb DEFAULT NULL,
    expires_after interval DEFAULT NULL, if_absent boolean DEFAULT false, OUT outcome text, OUT was_running boolean
) LANGUAGE plpgsql AS $$
DECLARE
    -- Not the statement's time: one that sends many would give them all one batch.
    now_us bigint := date_part('epoch', clock_timestamp()) * 1000000;
    stamp bigint := ('x' || overlay(gen_random_uuid()::text PLACING '' FROM 9 FOR 20))::bit(64)::bigint;
    max_payload bigint := coalesce(nullif(current_setting('dq.max_payload', true), ''), '1048576');
    rank smallint := array_position('{high,normal,low}'::text[], coalesce(lower(priority), 'normal'));
    is_plain boolean := "group" IS NULL AND rank = 2;
    fields bytea := CASE WHEN headers IS NULL THEN '' ELSE @schema@.encode_headers(headers) END;
    bytes bytea;
    written record;
BEGIN
    PERFORM @schema@.check_name('topic', topic, 200);
    PERFORM @schema@.check_name('id', id, 512) WHERE id IS NOT NULL;
    PERFORM @schema@.check_name('group', "group", 200) WHERE "group" IS NOT NULL;
    IF pg_typeof(payload) = 'bytea'::regtype THEN
        bytes := payload;
    ELSIF (SELECT typcategory = 'S' FROM pg_type WHERE oid = pg_typeof(payload)) THEN
        bytes := convert_to(payload::text, 'UTF8');
    ELSE
        bytes := convert_to(to_json(payload)::text, 'UTF8');
    END IF;
    IF bytes IS NULL THEN
        PERFORM @schema@.refuse('payload', 'it is null');
    ELSIF octet_length(bytes) > max_payload THEN
        PERFORM @schema@.refuse(
            'payload', format('it has %s bytes; the limit (dq.max_payload) is %s', octet_length(bytes), max_payload));
    ELSIF rank IS NULL THEN
        PERFORM @schema@.refuse('priority', 'it is not high, normal or low');
    ELSIF due > '9999-12-31 23:59:59.999+00' THEN
        PERFORM @schema@.refuse('due', 'it is after the year 9999, which is the limit');
    ELSIF extract(epoch FROM expires_after) NOT BETWEEN 0.000001 AND 253402300799 THEN
        PERFORM @schema@.refuse('expires_after', 'it must be above zero, and below 8000 years');
    END IF;

    IF expires_after IS NULL THEN
        fields := decode('01', 'hex') || fields;
    ELSE
        fields := decode('02', 'hex') || fields || decode('07', 'hex')
            || @schema@.sized(@schema@.leb128(ceil(extract(epoch FROM expires_after)::numeric * 1000)::bigint));
    END IF;
    id := coalesce(id, @schema@.new_id(now_us, stamp));
    written := @schema@.write_in_transaction(
        now_us, topic, ARRAY[id], ARRAY[stamp], ARRAY[due IS NULL],
        ARRAY[(extract(epoch FROM greatest(due, 'epoch'))::numeric * 1000000)::bigint], ARRAY[''::bytea],
        ARRAY[fields || decode('00', 'hex') || bytes], ARRAY[CASE WHEN if_absent THEN 'b' ELSE 'a' END::"char"],
        NULL, NULL, NULL,
        CASE WHEN NOT is_plain THEN ARRAY[coalesce("group", '')] END, CASE WHEN NOT is_plain THEN ARRAY[rank] END, NULL, NULL);
    due := to_timestamp(written.dues[1] / 1000) + written.dues[1] % 1000 * interval '1 ms';
    outcome := CASE written.outcomes[1] WHEN 'c' THEN 'created' WHEN 'k' THEN 'kept' ELSE 'replaced' END;
    was_running := written.outcomes[1] = 'R';
END $$;

CREATE OR REPLACE FUNCTION @schema@.cancel(topic text, id text, OUT outcome text, OUT was_running boolean)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@.check_name('topic', topic, 200), @schema@.check_name('id', id, 512);
    SELECT CASE result WHEN 'n' THEN 'not-found' ELSE 'cancelled' END, result = 'D' INTO outcome, was_running
    FROM @schema@.delete_in_transaction(
        (date_part('epoch', clock_timestamp()) * 1000000)::bigint, topic, id, NULL, NULL, NULL, true);
END $$;
