-- What is new gets the owner of `messages`, so that the same role can upgrade again. A table goes before its sequence.
FOR item IN
    SELECT 'TABLE' AS kind, oid::regclass::text AS name, relkind = 'S' AS is_sequence FROM pg_class
    WHERE relnamespace = '@schema@'::regnamespace AND oid <> ALL (old_relations) AND relowner <> table_owner
        AND relkind IN ('r', 'p', 'v', 'S')
    UNION ALL
    SELECT 'TYPE', t.oid::regtype::text, false FROM pg_type AS t LEFT JOIN pg_class AS c ON c.oid = typrelid
    WHERE typnamespace = '@schema@'::regnamespace AND t.oid <> ALL (old_types) AND typowner <> table_owner
        AND (typtype IN ('d', 'e') OR relkind = 'c')
    UNION ALL
    SELECT 'ROUTINE', oid::regprocedure::text, false FROM pg_proc
    WHERE pronamespace = '@schema@'::regnamespace AND oid <> ALL (old_routines) AND proowner <> table_owner
    ORDER BY is_sequence
LOOP
    EXECUTE format('ALTER %s %s OWNER TO %s', item.kind, item.name, table_owner::regrole);
END LOOP;

-- New tables get the grants of `messages`, and whoever may insert there may use a new sequence. New routines get the
-- grants of dq_layout(), which every client calls.
FOR item IN
    SELECT CASE relkind WHEN 'S' THEN 'USAGE ON SEQUENCE ' ELSE privilege_type || ' ON TABLE ' END || oid::regclass
               AS what, grantee, is_grantable
    FROM pg_class, aclexplode((SELECT relacl FROM pg_class WHERE oid = '@schema@.messages'::regclass))
    WHERE relnamespace = '@schema@'::regnamespace AND oid <> ALL (old_relations) AND grantee <> table_owner
        AND (relkind IN ('r', 'p', 'v') OR (relkind = 'S' AND privilege_type = 'INSERT'))
    UNION ALL
    SELECT 'EXECUTE ON ROUTINE ' || oid::regprocedure, grantee, is_grantable
    FROM pg_proc, aclexplode((
        SELECT coalesce(proacl, acldefault('f', proowner)) FROM pg_proc WHERE oid = '@schema@.dq_layout()'::regprocedure))
    WHERE pronamespace = '@schema@'::regnamespace AND oid <> ALL (old_routines) AND grantee <> table_owner
LOOP
    EXECUTE format('GRANT %s TO %s %s', item.what,
        CASE item.grantee WHEN 0 THEN 'PUBLIC' ELSE item.grantee::regrole::text END,
        CASE WHEN item.is_grantable THEN 'WITH GRANT OPTION' END);
END LOOP;

-- Postgres lets everyone execute a new routine.
FOR item IN
    SELECT oid::regprocedure AS name FROM pg_proc
    WHERE pronamespace = '@schema@'::regnamespace AND oid <> ALL (old_routines)
        AND NOT has_function_privilege('public', '@schema@.dq_layout()', 'EXECUTE')
LOOP
    EXECUTE format('REVOKE EXECUTE ON ROUTINE %s FROM PUBLIC', item.name);
END LOOP;
