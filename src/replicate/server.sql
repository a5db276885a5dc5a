SELECT json_build_object(
  'version', current_setting('server_version_num')::int,
  'is_standby', pg_is_in_recovery(),
  'wal_level', current_setting('wal_level'),
  'has_senders', current_setting('max_wal_senders')::int > 0,
  'database', quote_ident(current_database()),
  'role', quote_ident(current_user),
  'may_create', has_database_privilege(current_database(), 'CREATE'),
  'now', (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
  'log_end', CASE WHEN pg_is_in_recovery() THEN 0 ELSE (pg_current_wal_insert_lsn() - '0/0')::bigint END,
  'publication', (SELECT concat_ws(' ', d.oid, p.oid, p.xmin) FROM pg_publication p, pg_database d
    WHERE pubname = $1::name AND datname = current_database()),
  'published', ARRAY(SELECT json_build_object('table', prrelid::bigint, 'entry', r.oid::bigint, 'name', prrelid::regclass::text,
      'is_whole', to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL)
    FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1::name ORDER BY prrelid::regclass::text),
  'slot', (SELECT json_build_object('is_active', active,
      'is_lost', wal_status = 'lost' OR restart_lsn IS NULL OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
      'confirmed', coalesce(confirmed_flush_lsn - '0/0', 0)::bigint, 'held_from', (restart_lsn - '0/0')::bigint)
    FROM pg_replication_slots s WHERE slot_name = $1::name AND database = current_database()),
  'other_slots', ARRAY(SELECT slot_name FROM pg_replication_slots
    WHERE slot_name <> $1::name AND slot_name LIKE 'weirgate\_%' AND database = current_database() AND NOT temporary ORDER BY 1),
  'tables', ARRAY(SELECT json_build_object('oid', c.oid::bigint, 'schema', nspname, 'name', relname,
      'is_in_default_schema', nspname IS NOT DISTINCT FROM current_schema(), 'is_visible', pg_table_is_visible(c.oid),
      'parent', (SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid AND relispartition),
      'is_of_extension', EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e')))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't' AND relname NOT LIKE '\_weirgate%'
    ORDER BY nspname, relname)
)::text
