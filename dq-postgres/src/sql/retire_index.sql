-- A build that was killed leaves an invalid index. Renaming it frees its name and blocks no call.
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_stat_progress_create_index AS build JOIN pg_locks USING (pid)
        WHERE build.datname = current_database() AND relation = '@schema@.@table@'::regclass
    ) THEN
        RAISE lock_not_available USING MESSAGE = 'another session is building an index on @table@';
    END IF;
    IF EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('@schema@.@index@') AND NOT indisvalid) THEN
        ALTER INDEX @schema@.@index@ RENAME TO @index@_invalid;
    END IF;
END $$;
