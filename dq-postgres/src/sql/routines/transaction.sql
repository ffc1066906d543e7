-- These two run in the application's transaction. They wait for locks, write in no subtransaction, and their settings
-- end when they return.
CREATE OR REPLACE FUNCTION @schema@.put_in_transaction(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    OUT outcomes "char"[], OUT dues bigint[]
) LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    earliest bigint;
BEGIN
    LOOP
        SELECT * INTO outcomes, dues, earliest FROM @schema@.write(
            now_us, in_topic, ids, stamps, delayed, times, states, bodies, conditions,
            old_stamps, old_revisions, old_tokens);
        EXIT WHEN ('b' = ANY (outcomes)) IS NOT TRUE;
    END LOOP;
    IF earliest IS NOT NULL THEN
        PERFORM @schema@.remember(in_topic);
    END IF;
    IF @schema@.is_near(now_us, earliest) THEN
        PERFORM @schema@.hint(in_topic, 'due', earliest::text);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@.remove_in_transaction(
    INOUT now_us bigint, in_topic text, in_id text, stamps bigint[], revisions integer[], tokens bigint[],
    OUT result "char"
) LANGUAGE plpgsql @pinned@ AS $$
BEGIN
    DELETE FROM @schema@.messages
    WHERE topic = in_topic AND id = in_id
        AND @schema@.is_version(stamp, revision, token, stamps[1], revisions[1], tokens[1])
    RETURNING CASE WHEN lease_end > now_us / 1000 THEN 'D' ELSE 'd' END INTO result;
    result := coalesce(result, 'n');
END $$;
