-- Installs or upgrades the dq schema @schema@. It is one atomic statement, and safe to run again.
DO $install$
DECLARE
    installed integer := 0;
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('@channel@', 0));
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '@namespace@') THEN
    CREATE SCHEMA @schema@;
END IF;
IF EXISTS (@find_layout@) THEN
    installed := @schema@.dq_layout();
END IF;

IF installed < 1 THEN

@version_1@
END IF;
END $install$;
