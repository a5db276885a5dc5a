-- It reads the catalogue alone, and so waits for no table's lock unless a column is generated.
WITH RECURSIVE asked AS (
  SELECT c.* FROM pg_class c WHERE c.oid = ANY ($1::oid[])
), tree (root, id, link) AS (
  SELECT oid, oid, '0'::text FROM asked
  UNION ALL
  SELECT root, inhrelid, i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = id JOIN pg_class c ON c.oid = inhrelid AND relispartition
), domains (root, number, type, modifier) AS (
  SELECT attrelid, attnum, atttypid, atttypmod FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT root, number, typbasetype, typtypmod FROM domains JOIN pg_type y ON y.oid = type AND typtype = 'd'
), bases AS (
  SELECT root, number, type, modifier, item.oid IS NOT NULL AND item.typdelim = ',' AS is_array, coalesce(item.oid, y.oid) AS item,
    CASE coalesce(item.typtype, y.typtype) WHEN 'b' THEN coalesce(item.typname, y.typname) ELSE '' END AS item_name
  FROM domains JOIN pg_type y ON y.oid = type AND y.typtype <> 'd' LEFT JOIN pg_type item ON item.oid = y.typelem AND item.typarray = y.oid
)
SELECT coalesce(json_agg(json_build_object(
  'oid', t.oid::bigint,
  'qualified', format('%s.%I', relnamespace::regnamespace, relname),
  'is_partitioned', relkind = 'p',
  'is_owned', pg_has_role(relowner, 'USAGE'),
  'is_readable', has_table_privilege(t.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'),
  'has_row_security', row_security_active(t.oid),
  'last_number', relnatts,
  'columns', ARRAY(SELECT json_build_object(
      'number', attnum, 'name', attname, 'type_oid', atttypid::bigint, 'modifier', atttypmod, 'version', a.xmin::text::bigint,
      'is_sent', attgenerated = '' OR (attgenerated = 's' AND current_setting('server_version_num')::int >= 180000),
      'fills_rows', EXISTS (SELECT FROM tree JOIN pg_attribute own ON own.attrelid = id AND own.attname = a.attname WHERE root = t.oid AND own.atthasmissing),
      'expression_hash', md5(d.adbin::text),
      'generation', CASE WHEN d.oid IS NOT NULL AND NOT EXISTS (
          SELECT FROM pg_depend p LEFT JOIN pg_attribute used ON (used.attrelid, used.attnum) = (refobjid, refobjsubid)
          WHERE ((classid, objid) = (d.tableoid, d.oid) OR (classid, objid, objsubid) = ('pg_class'::regclass, t.oid, a.attnum))
            AND refobjid >= 16384 AND (refobjid <> t.oid OR used.atttypid >= 16384))
        THEN format('GENERATED ALWAYS AS (%s) STORED', pg_get_expr(d.adbin, d.adrelid)) END,
      'shown', format_type(type, modifier), 'is_array', is_array, 'item_name', item_name,
      'item_modifier', CASE item_name WHEN 'money' THEN scale(0::money::numeric) ELSE modifier END,
      'is_built_in', item < 16384 AND item_name NOT LIKE 'reg%',
      'extension', (SELECT json_build_array(extname, extnamespace::regnamespace::text) FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE (classid, objid, deptype) = ('pg_type'::regclass, item, 'e')))
    FROM bases JOIN pg_attribute a ON (attrelid, attnum) = (root, number)
    LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum) AND attgenerated <> ''
    WHERE root = t.oid ORDER BY attnum),
  'labels', ARRAY(SELECT json_build_array(e.oid::bigint, enumlabel) FROM pg_enum e
    WHERE enumtypid IN (SELECT item FROM bases WHERE root = t.oid) ORDER BY e.oid),
  'keys', ARRAY(SELECT to_json((indkey::int2[])[0:indnkeyatts - 1]) FROM pg_index
    WHERE indrelid = t.oid AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = t.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) AND NOT attnotnull)
    ORDER BY indisreplident DESC, indisprimary DESC, indexrelid),
  'parts', ARRAY(SELECT json_build_object(
      'oid', id::bigint, 'qualified', format('%s.%I', p.relnamespace::regnamespace, p.relname), 'is_leaf', p.relkind <> 'p',
      'file', p.relfilenode::bigint, 'link', link::bigint, 'is_logged', p.relkind = 'p' OR (p.relkind = 'r' AND p.relpersistence = 'p'),
      -- ATTACH updates the rows of a table's columns, and PARTITION OF writes them with those of its system columns.
      'was_born_attached', p.relfilenode IN (0, id) AND EXISTS (
        SELECT FROM pg_attribute own JOIN pg_attribute ctid ON (ctid.attrelid, ctid.attnum) = (id, -1)
        WHERE own.attrelid = id AND own.attinhcount > 0 AND own.xmin = ctid.xmin AND own.cmin = ctid.cmin),
      'is_full', p.relreplident = 'f',
      'identity', ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
        WHERE indrelid = id AND indimmediate AND indisvalid AND CASE p.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
    FROM tree JOIN pg_class p ON p.oid = id WHERE root = t.oid ORDER BY id)
)), '[]')::text FROM asked t
