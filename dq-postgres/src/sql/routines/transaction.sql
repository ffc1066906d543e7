-- These two run in the application's transaction. They wait for locks, write in no subtransaction, and their settings
-- end when they return.
CREATE OR REPLACE FUNCTION @schema@.write_in_transaction(
    INOUT now_us bigint, in_topic text, ids text[], stamps bigint[], delayed boolean[], times bigint[], states bytea[],
    bodies bytea[], conditions "char"[], old_stamps bigint[], old_revisions integer[], old_tokens bigint[],
    group_names text[], priorities smallint[], place_dues bigint[], place_sequences bigint[],
    OUT outcomes "char"[], OUT dues bigint[]
) LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    earliest bigint;
    woken bigint;
BEGIN
    IF place_sequences IS NOT NULL THEN
        PERFORM @schema@.reserve_places(place_sequences);
    END IF;
    SELECT * INTO outcomes, dues, earliest, woken FROM @schema@.write_records(
        now_us, in_topic, ids, stamps, delayed, times, states, bodies, conditions, old_stamps, old_revisions, old_tokens,
        group_names, priorities, place_dues, place_sequences,
        CASE WHEN priorities IS NOT NULL THEN nextval('@schema@.places') END);
    IF woken IS NOT NULL THEN
        PERFORM @schema@.mark_topic(in_topic);
    ELSIF earliest IS NOT NULL THEN
        PERFORM @schema@.remember(in_topic);
    END IF;
    IF @schema@.is_near(now_us, least(earliest, woken)) THEN
        PERFORM @schema@.hint(in_topic, 'due', least(earliest, woken)::text);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@.delete_in_transaction(
    INOUT now_us bigint, in_topic text, in_id text, stamps bigint[], revisions integer[], tokens bigint[],
    is_cancel boolean, OUT result "char"
) LANGUAGE plpgsql @pinned@ AS $$
DECLARE
    held tid;
    needs_vacating boolean;
BEGIN
    SELECT ctid, priority IS NOT NULL OR assignee IS NOT NULL, CASE WHEN lease_end > now_us / 1000 THEN 'D' ELSE 'd' END
    INTO held, needs_vacating, result FROM @schema@.messages
    WHERE topic = in_topic AND id = in_id
        AND @schema@.is_version(stamp, revision, token, stamps[1], revisions[1], tokens[1])
    FOR UPDATE;
    IF NOT FOUND THEN
        result := 'n';
        RETURN;
    END IF;
    IF needs_vacating AND @schema@.vacate(in_topic, ARRAY[held]) THEN
        PERFORM @schema@.hint(in_topic, 'due', (now_us / 1000)::text);
    END IF;
    IF is_cancel THEN
        PERFORM @schema@.append_entries(now_us, in_topic, ARRAY[id], ARRAY[group_name], NULL, NULL, NULL)
        FROM @schema@.messages WHERE ctid = held;
    END IF;
    DELETE FROM @schema@.messages WHERE ctid = held;
END $$;
