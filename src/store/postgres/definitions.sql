WITH RECURSIVE copied AS (
  SELECT c.*, c.tableoid AS class, place, c.oid::regclass::text AS name
  FROM json_array_elements_text($1::json) WITH ORDINALITY asked (name, place) JOIN pg_class c ON c.oid = asked.name::regclass
), of_extension AS (
  SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
), uncopied AS (
  -- What needs a function or an operator of the user's. Objects below 16384 come with the server.
  SELECT classid, objid FROM pg_depend
  WHERE refobjid >= 16384 AND (refclassid, refobjid) NOT IN (TABLE of_extension)
    AND refclassid = ANY ('{pg_proc,pg_operator,pg_opclass,pg_ts_config,pg_ts_dict}'::regclass[])
), columns AS (
  SELECT a.*, t.name, pg_get_expr(adbin, adrelid) AS expression, d.oid AS default_oid,
    d.oid IS NOT NULL AND ((d.tableoid, d.oid) IN (TABLE uncopied) OR (attgenerated <> '' AND (t.class, attrelid) IN (TABLE uncopied))) AS loses_default,
    CASE WHEN attcollation <> y.typcollation THEN ' COLLATE ' || attcollation::regcollation END AS collated
  FROM copied t JOIN pg_attribute a ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped JOIN pg_type y ON y.oid = atttypid
  LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
), constraints AS (
  SELECT k.*, t.name, (k.tableoid, k.oid) IN (TABLE uncopied) OR (t.class, conindid) IN (TABLE uncopied)
    OR (contype = 'f' AND confrelid NOT IN (SELECT oid FROM copied)) AS is_left,
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', t.name, conname, pg_get_constraintdef(k.oid)) AS statement
  FROM copied t JOIN pg_constraint k ON conrelid = t.oid
  WHERE contype IN ('p', 'u', 'c', 'x') OR (contype = 'f' AND conparentid = 0)
), indexes AS (
  SELECT i.*, (t.class, indexrelid) IN (TABLE uncopied) AS is_left
  FROM copied t JOIN pg_index i ON indrelid = t.oid
  WHERE indisvalid AND indexrelid NOT IN (SELECT conindid FROM constraints WHERE contype <> 'f')
), owners AS (
  SELECT objid AS sequence, refobjid AS owner, attname, deptype = 'i' AS is_identity,
    atttypid = ANY ('{int2,int4,int8,numeric}'::regtype[]) AS fills_numbers
  FROM pg_depend JOIN pg_sequence ON seqrelid = objid JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
  WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype IN ('a', 'i')
), needed (class, id, depth) AS (
  -- What is needed lies deeper than what needs it, and so is created first.
  SELECT *, 0 FROM (SELECT class, oid FROM copied
  UNION SELECT 'pg_attrdef'::regclass::oid, default_oid FROM columns WHERE default_oid IS NOT NULL AND NOT loses_default
  UNION SELECT 'pg_constraint'::regclass::oid, oid FROM constraints WHERE NOT is_left
  UNION SELECT 'pg_class'::regclass::oid, conindid FROM constraints WHERE NOT is_left AND contype = 'x'
  UNION SELECT 'pg_class'::regclass::oid, indexrelid FROM indexes WHERE NOT is_left
  UNION SELECT c.tableoid, c.oid FROM pg_class c LEFT JOIN owners ON sequence = c.oid
    WHERE relkind = 'S' AND coalesce(owner IN (SELECT oid FROM copied), relnamespace IN (SELECT relnamespace FROM copied))) first
  UNION SELECT further.*, depth + 1 FROM needed, LATERAL (
    SELECT refclassid, refobjid FROM pg_depend WHERE (classid, objid) = (class, id) AND refobjid >= 16384
      AND NOT (deptype IN ('a', 'i') AND classid <> refclassid AND refclassid = 'pg_type'::regclass)
      AND (refclassid <> 'pg_class'::regclass OR (SELECT relkind FROM pg_class WHERE oid = refobjid) IN ('S', 'c'))
    UNION ALL SELECT r.tableoid, r.oid FROM pg_type y JOIN pg_class r ON r.oid = typrelid AND relkind = 'c' WHERE (y.tableoid, y.oid) = (class, id)
    UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE class = 'pg_type'::regclass AND contypid = id AND (tableoid, oid) NOT IN (TABLE uncopied)
  ) further
  WHERE depth < 64
), wanted AS (
  SELECT class, id FROM needed EXCEPT TABLE of_extension
), sequences AS (
  SELECT s.*, o.*, seqrelid::regclass::text AS name, relnamespace AS schema, has_sequence_privilege(seqrelid, 'SELECT, USAGE') AS is_readable,
    format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %s', seqstart, seqincrement, seqmin, seqmax, seqcache,
      CASE WHEN seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END) AS options
  FROM pg_sequence s JOIN pg_class c ON c.oid = seqrelid LEFT JOIN owners o ON sequence = seqrelid AND owner IN (SELECT oid FROM copied)
  WHERE ('pg_class'::regclass::oid, seqrelid) IN (TABLE wanted)
), positions AS (
  -- Where the source's position cannot be read, the column's furthest value stands in for it.
  SELECT owner, format('SELECT setval(s, v, %5$L) FROM (SELECT %1$s::regclass s, (%s)::bigint v) p WHERE coalesce(pg_sequence_last_value(s) %s v, %s %3$s= v)',
    CASE WHEN is_identity THEN format('pg_get_serial_sequence(%L, %L)', owner::regclass, attname) ELSE format('to_regclass(%L)', name) END,
    coalesce(last, next, furthest), CASE WHEN seqincrement > 0 THEN '<' ELSE '>' END, seqstart, next IS NULL) AS statement
  FROM sequences,
    LATERAL (SELECT CASE WHEN is_readable THEN pg_sequence_last_value(seqrelid)::text END) l (last),
    -- A sequence that was restarted has no last value, and only its own row tells the next. ts_stat runs a query that is given as text.
    LATERAL (SELECT CASE WHEN last IS NULL AND has_sequence_privilege(seqrelid, 'SELECT') AND has_schema_privilege(schema, 'USAGE')
      THEN (SELECT word FROM ts_stat(format('SELECT array_to_tsvector(ARRAY[last_value::text]) FROM %s', name))) END) n (next),
    LATERAL (SELECT CASE WHEN fills_numbers
      THEN format('SELECT %s(%I) FROM %s', CASE WHEN seqincrement > 0 THEN 'max' ELSE 'min' END, attname, owner::regclass) END) f (furthest)
  WHERE coalesce(last, next, furthest) IS NOT NULL
), prerequisites (step, oid, "exists", "create") AS (
  SELECT 1, oid, format('SELECT ''yes''::text FROM pg_namespace WHERE nspname = %L', nspname), ARRAY[format('CREATE SCHEMA %I', nspname)]
  FROM pg_namespace WHERE (tableoid, oid) IN (TABLE wanted)
  UNION ALL
  SELECT 2, oid, format('SELECT ''yes''::text FROM pg_extension WHERE extname = %L', extname),
    ARRAY[format('CREATE EXTENSION %I SCHEMA %s CASCADE', extname, extnamespace::regnamespace)]
  FROM pg_extension WHERE (tableoid, oid) IN (TABLE wanted)
  UNION ALL
  -- The column that holds an ICU locale has another name in each of three versions.
  SELECT 3, oid, format('SELECT ''yes''::text WHERE to_regcollation(%L) IS NOT NULL', oid::regcollation),
    ARRAY[format('CREATE COLLATION %s (%s)', oid::regcollation, concat_ws(', ',
      CASE collprovider WHEN 'c' THEN format('LC_COLLATE = %L, LC_CTYPE = %L', collcollate, collctype)
        ELSE format('PROVIDER = %s, LOCALE = %L', CASE collprovider WHEN 'i' THEN 'icu' ELSE 'builtin' END,
          coalesce(to_json(c) ->> 'colllocale', to_json(c) ->> 'colliculocale', collcollate::text)) END,
      'RULES = ' || quote_literal(to_json(c) ->> 'collicurules'), 'DETERMINISTIC = ' || collisdeterministic))]
  FROM pg_collation c WHERE (tableoid, oid) IN (TABLE wanted)
  UNION ALL
  SELECT 3, seqrelid, format('SELECT ''yes''::text WHERE to_regclass(%L) IS NOT NULL', name),
    ARRAY[format('CREATE SEQUENCE %s AS %s %s', name, seqtypid::regtype, options)]
  FROM sequences WHERE is_identity IS NOT TRUE
  UNION ALL
  SELECT 4, y.oid, format('SELECT ''yes''::text WHERE to_regtype(%L) IS NOT NULL', y.oid::regtype), CASE typtype
    WHEN 'e' THEN ARRAY[format('CREATE TYPE %s AS ENUM (%s)', y.oid::regtype,
      (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = y.oid))]
    WHEN 'c' THEN ARRAY[format('CREATE TYPE %s AS (%s)', y.oid::regtype,
      (SELECT string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
          CASE WHEN attcollation NOT IN (0, 100) THEN ' COLLATE ' || attcollation::regcollation END), ', ' ORDER BY attnum)
       FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped))]
    WHEN 'r' THEN ARRAY(SELECT format('CREATE TYPE %s AS RANGE (%s)', y.oid::regtype, concat_ws(', ', 'SUBTYPE = ' || rngsubtype::regtype,
        CASE WHEN rngcollation NOT IN (0, 100) THEN 'COLLATION = ' || rngcollation::regcollation END,
        CASE WHEN rngsubdiff::oid BETWEEN 1 AND 16383 THEN 'SUBTYPE_DIFF = ' || rngsubdiff END,
        'MULTIRANGE_TYPE_NAME = ' || (to_json(r) ->> 'rngmultitypid')::oid::regtype))
      FROM pg_range r WHERE rngtypid = y.oid)
    ELSE concat(format('CREATE DOMAIN %s AS %s', y.oid::regtype, format_type(typbasetype, typtypmod)),
        CASE WHEN typcollation NOT IN (0, 100) THEN ' COLLATE ' || typcollation::regcollation END,
        CASE WHEN (y.tableoid, y.oid) NOT IN (TABLE uncopied) THEN ' DEFAULT ' || pg_get_expr(typdefaultbin, 0) END, CASE WHEN typnotnull THEN ' NOT NULL' END)
      || ARRAY(SELECT format('ALTER DOMAIN %s ADD CONSTRAINT %I %s', y.oid::regtype, conname, pg_get_constraintdef(k.oid))
        FROM pg_constraint k WHERE contypid = y.oid AND contype = 'c' AND (k.tableoid, k.oid) NOT IN (TABLE uncopied) ORDER BY k.oid) END
  FROM pg_type y WHERE (y.tableoid, y.oid) IN (TABLE wanted)
    AND (typtype IN ('e', 'd', 'r') OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
), left_behind (kind, name) AS (
  SELECT CASE attgenerated WHEN '' THEN 'defaults' ELSE 'generating expressions' END, format('%s.%I', name, attname) FROM columns WHERE loses_default
  UNION ALL SELECT 'constraints', format('%I on %s', conname, name) FROM constraints WHERE is_left
  UNION ALL SELECT 'constraints', format('%I on %s', conname, contypid::regtype) FROM pg_constraint k
    WHERE ('pg_type'::regclass::oid, contypid) IN (TABLE wanted) AND (k.tableoid, k.oid) IN (TABLE uncopied)
  UNION ALL SELECT 'defaults', oid::regtype::text FROM pg_type WHERE typtype = 'd' AND (tableoid, oid) IN (TABLE wanted INTERSECT TABLE uncopied)
  UNION ALL SELECT 'indexes', indexrelid::regclass::text FROM indexes WHERE is_left
  UNION ALL SELECT 'partitioning and inheritance', name FROM copied WHERE relkind = 'p' OR oid IN (SELECT inhrelid FROM pg_inherits)
  UNION ALL SELECT 'row-level security', name FROM copied WHERE relrowsecurity
  UNION ALL SELECT 'privileges', name FROM copied WHERE EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner)
  UNION ALL SELECT 'the setting UNLOGGED', name FROM copied WHERE relpersistence = 'u'
  UNION ALL SELECT 'rules', format('%I on %s', rulename, name) FROM copied t JOIN pg_rewrite ON ev_class = t.oid
  UNION ALL SELECT 'positions of sequences that this role cannot read', name FROM sequences WHERE NOT is_readable
  UNION ALL SELECT 'functions', oid::regprocedure::text FROM pg_proc
    WHERE pronamespace IN (SELECT relnamespace FROM copied) AND (tableoid, oid) NOT IN (TABLE of_extension)
      AND (tableoid, oid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'i')
)
SELECT json_build_object(
  'tables', ARRAY(SELECT json_build_object(
    'columns', ARRAY(SELECT json_build_array(concat(format_type(atttypid, atttypmod), collated,
        CASE WHEN attidentity <> '' THEN (
            SELECT format(' GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)', CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, s.name, options)
            FROM sequences s WHERE (owner, s.attname) = (c.attrelid, c.attname) AND is_identity)
          WHEN loses_default THEN NULL
          WHEN attgenerated <> '' THEN format(' GENERATED ALWAYS AS (%s) %s', expression, CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END)
          ELSE ' DEFAULT ' || expression END,
        CASE WHEN attnotnull THEN ' NOT NULL' END), attgenerated <> '' AND NOT loses_default)
      FROM columns c WHERE attrelid = t.oid ORDER BY attnum),
    'after_rows', ARRAY(SELECT statement FROM constraints WHERE conrelid = t.oid AND contype <> 'f' AND NOT is_left ORDER BY oid)
      || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM indexes WHERE indrelid = t.oid AND NOT is_left ORDER BY indexrelid)
      || ARRAY(SELECT format('ALTER SEQUENCE %s OWNED BY %s.%I', s.name, t.name, attname) FROM sequences s WHERE owner = t.oid AND NOT is_identity)
      || ARRAY(SELECT format('ALTER TABLE %s SET (%s)', t.name, string_agg(format('%I = %L', option_name, option_value), ', '))
        FROM pg_options_to_table(t.reloptions) HAVING count(*) > 0)
      || ARRAY(SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', t.name) WHERE t.relreplident = 'f')
      || ARRAY(SELECT format('COMMENT ON TABLE %s IS %L', t.name, comment)
        FROM obj_description(t.oid, 'pg_class') comment WHERE comment NOT LIKE 'Loaded by weirgate%')
      || ARRAY(SELECT format('COMMENT ON COLUMN %s.%I IS %L', t.name, attname, description)
        FROM columns JOIN pg_description ON (classoid, objoid, objsubid) = (t.class, attrelid, attnum) WHERE attrelid = t.oid ORDER BY attnum),
    'foreign_keys', ARRAY(SELECT statement FROM constraints WHERE conrelid = t.oid AND contype = 'f' AND NOT is_left ORDER BY oid),
    'positions', ARRAY(SELECT statement FROM positions WHERE owner = t.oid)
  ) FROM copied t ORDER BY place),
  'prerequisites', ARRAY(SELECT json_build_object('exists', "exists", 'create', "create") FROM prerequisites
    LEFT JOIN (SELECT id, max(depth) AS depth FROM needed GROUP BY id) depths ON id = oid AND step = 4 ORDER BY step, depth DESC, oid),
  'positions', ARRAY(SELECT statement FROM positions WHERE owner IS NULL),
  'left_behind', ARRAY(SELECT json_build_array(kind, name) FROM left_behind ORDER BY kind, name)
)::text
