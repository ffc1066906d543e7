-- Installs or upgrades the dq schema @schema@. It is one atomic statement, and safe to run again.
DO $install$
DECLARE
    give_up_at timestamptz;
    step integer := 0;     -- the last table step that the schema has
    routines integer := 0; -- the version of its routines
    table_owner oid;
    old_relations oid[];
    old_types oid[];
    old_routines oid[];
    item record;
    caller_lock_timeout text := current_setting('lock_timeout');
    caller_check_bodies text := current_setting('check_function_bodies');
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('@channel@', 0));
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '@namespace@') THEN
    CREATE SCHEMA @schema@;
END IF;
-- Unlike a query, to_regprocedure sees what another installer has just committed, at any isolation level.
IF to_regprocedure('@schema@.dq_layout()') IS NOT NULL THEN
    step := 1;
    routines := 1;
    IF to_regprocedure('@schema@.dq_step()') IS NOT NULL THEN
        step := @schema@.dq_step();
        routines := @schema@.dq_routines();
    END IF;
    IF @schema@.dq_layout() > @layout@ OR step > @last_step@ OR routines > @routines_version@
        OR (step = @last_step@ AND routines = @routines_version@)
    THEN
        RETURN; -- it is current, or a later release has upgraded it
    END IF;

    SELECT relowner INTO table_owner FROM pg_class WHERE oid = '@schema@.messages'::regclass;
    IF NOT pg_has_role(table_owner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('only the role %s may upgrade it', table_owner::regrole);
    END IF;
    old_relations := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = '@schema@'::regnamespace);
    old_types := ARRAY(SELECT oid FROM pg_type WHERE typnamespace = '@schema@'::regnamespace);
    old_routines := ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = '@schema@'::regnamespace);
END IF;

SET LOCAL check_function_bodies = off; -- checking would keep altered tables locked for longer
give_up_at := clock_timestamp() + interval '@patience@';
LOOP
BEGIN

-- This lock blocks no read and no write, so it can wait the second after which autovacuum gives way.
SET LOCAL lock_timeout = '1500ms';
FOR item IN
    SELECT oid::regclass AS name FROM pg_class
    WHERE step < @last_step@ AND oid = ANY (old_relations) AND relkind = 'r' AND relowner = table_owner
LOOP
    EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', item.name);
END LOOP;
-- Calls queue behind a step that waits for its table, so it soon gives up and tries again later.
SET LOCAL lock_timeout = '20ms';

@steps@
@routines@
CREATE OR REPLACE FUNCTION @schema@.dq_step() RETURNS integer LANGUAGE sql STABLE AS 'SELECT @last_step@';
CREATE OR REPLACE FUNCTION @schema@.dq_routines() RETURNS integer LANGUAGE sql STABLE AS 'SELECT @routines_version@';

IF step > 0 THEN
@grants@
END IF;

EXIT;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    IF clock_timestamp() > give_up_at THEN
        RAISE lock_not_available USING MESSAGE = 'a table stayed locked for @patience@, and nothing was upgraded';
    END IF;
    PERFORM pg_sleep(0.2);
END;
END LOOP;

PERFORM set_config('lock_timeout', caller_lock_timeout, true);
PERFORM set_config('check_function_bodies', caller_check_bodies, true);
END $install$;
