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
  SELECT objid AS sequence, refobjid AS owner, attname, deptype = 'i' AS is_identity
  FROM pg_depend JOIN pg_sequence ON seqrelid = objid JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
  WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype IN ('a', 'i')
), needed (class, id) AS (
  SELECT class, oid FROM copied
  UNION SELECT 'pg_attrdef'::regclass::oid, default_oid FROM columns WHERE default_oid IS NOT NULL AND NOT loses_default
  UNION SELECT 'pg_constraint'::regclass::oid, oid FROM constraints WHERE NOT is_left
  UNION SELECT 'pg_class'::regclass::oid, conindid FROM constraints WHERE NOT is_left AND contype = 'x'
  UNION SELECT 'pg_class'::regclass::oid, indexrelid FROM indexes WHERE NOT is_left
  UNION SELECT c.tableoid, c.oid FROM pg_class c LEFT JOIN owners ON sequence = c.oid
    WHERE relkind = 'S' AND coalesce(owner IN (SELECT oid FROM copied), relnamespace IN (SELECT relnamespace FROM copied))
  UNION SELECT further.* FROM needed, LATERAL (
    SELECT refclassid, refobjid FROM pg_depend WHERE (classid, objid) = (class, id) AND refobjid >= 16384
      AND (refclassid <> 'pg_class'::regclass OR (SELECT relkind FROM pg_class WHERE oid = refobjid) IN ('S', 'c'))
    UNION ALL SELECT r.tableoid, r.oid FROM pg_type y JOIN pg_class r ON r.oid = typrelid AND relkind = 'c' WHERE (y.tableoid, y.oid) = (class, id)
    UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE class = 'pg_type'::regclass AND contypid = id
  ) further
), wanted AS (
  TABLE needed EXCEPT TABLE of_extension
), sequences AS (
  SELECT s.*, o.*, seqrelid::regclass::text AS name, has_sequence_privilege(seqrelid, 'SELECT, USAGE') AS is_readable,
    format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %s', seqstart, seqincrement, seqmin, seqmax, seqcache,
      CASE WHEN seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END) AS options
  FROM pg_sequence s LEFT JOIN owners o ON sequence = seqrelid AND owner IN (SELECT oid FROM copied)
  WHERE ('pg_class'::regclass::oid, seqrelid) IN (TABLE wanted)
), positions AS (
  -- Where the source's position cannot be read, the column's furthest value stands in for it.
  SELECT owner, format('SELECT setval(s, v) FROM (SELECT %s::regclass s, %s::bigint v) p WHERE coalesce(pg_sequence_last_value(s) %s v, %s %3$s= v)',
    CASE WHEN is_identity THEN format('pg_get_serial_sequence(%L, %L)', owner::regclass, attname) ELSE format('to_regclass(%L)', name) END,
    reached, CASE WHEN seqincrement > 0 THEN '<' ELSE '>' END, seqstart) AS statement
  FROM sequences, LATERAL (SELECT CASE WHEN is_readable THEN '(' || pg_sequence_last_value(seqrelid) || ')'
    WHEN owner IS NOT NULL THEN format('(SELECT %s(%I) FROM %s)', CASE WHEN seqincrement > 0 THEN 'max' ELSE 'min' END, attname, owner::regclass) END) p (reached)
  WHERE reached IS NOT NULL
), prerequisites (step, oid, "exists", "create") AS (
  SELECT 1, oid, format('SELECT ''yes''::text FROM pg_namespace WHERE nspname = %L', nspname), ARRAY[format('CREATE SCHEMA %I', nspname)]
  FROM pg_namespace WHERE (tableoid, oid) IN (TABLE wanted)
  UNION ALL
  SELECT 2, oid, format('SELECT ''yes''::text FROM pg_extension WHERE extname = %L', extname),
    ARRAY[format('CREATE EXTENSION %I SCHEMA %s CASCADE', extname, extnamespace::regnamespace)]
  FROM pg_extension WHERE (tableoid, oid) IN (TABLE wanted)
  UNION ALL
  SELECT 3, seqrelid, format('SELECT ''yes''::text WHERE to_regclass(%L) IS NOT NULL', name),
    ARRAY[format('CREATE SEQUENCE %s AS %s %s', name, seqtypid::regtype, options)]
  FROM sequences WHERE is_identity IS NOT TRUE
  UNION ALL
  SELECT 4, y.oid, format('SELECT ''yes''::text WHERE to_regtype(%L) IS NOT NULL', y.oid::regtype), CASE typtype
    WHEN 'e' THEN ARRAY[format('CREATE TYPE %s AS ENUM (%s)', y.oid::regtype,
      (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = y.oid))]
    WHEN 'c' THEN ARRAY[format('CREATE TYPE %s AS (%s)', y.oid::regtype,
      (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
       FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped))]
    WHEN 'r' THEN ARRAY[format('CREATE TYPE %s AS RANGE (SUBTYPE = %s)', y.oid::regtype, (SELECT rngsubtype::regtype FROM pg_range WHERE rngtypid = y.oid))]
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
            SELECT format(' GENERATED %s AS IDENTITY (%s)', CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, options)
            FROM sequences s WHERE (owner, s.attname) = (c.attrelid, c.attname) AND is_identity)
          WHEN loses_default THEN NULL
          WHEN attgenerated <> '' THEN format(' GENERATED ALWAYS AS (%s) %s', expression, CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END)
          ELSE ' DEFAULT ' || expression END,
        CASE WHEN attnotnull THEN ' NOT NULL' END), attgenerated <> '' AND NOT loses_default)
      FROM columns c WHERE attrelid = t.oid ORDER BY attnum),
    'after_rows', ARRAY(SELECT statement FROM constraints WHERE conrelid = t.oid AND contype <> 'f' AND NOT is_left ORDER BY oid)
      || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM indexes WHERE indrelid = t.oid AND NOT is_left ORDER BY indexrelid)
      || ARRAY(SELECT format('ALTER SEQUENCE %s OWNED BY %s.%I', s.name, t.name, attname) FROM sequences s WHERE owner = t.oid AND NOT is_identity),
    'foreign_keys', ARRAY(SELECT statement FROM constraints WHERE conrelid = t.oid AND contype = 'f' AND NOT is_left ORDER BY oid),
    'positions', ARRAY(SELECT statement FROM positions WHERE owner = t.oid)
  ) FROM copied t ORDER BY place),
  'prerequisites', ARRAY(SELECT json_build_object('exists', "exists", 'create', "create") FROM prerequisites ORDER BY step, oid),
  'positions', ARRAY(SELECT statement FROM positions WHERE owner IS NULL),
  'left_behind', ARRAY(SELECT json_build_array(kind, name) FROM left_behind ORDER BY kind, name)
)::text
