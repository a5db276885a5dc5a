//! The queries of PostgreSQL's catalogue by which tables are found and described.

/// A column's `compared_as`, from its row of `pg_attribute`. The types that are named compare as
/// their values do in Arrow.
macro_rules! compared_as {
    () => {
        "CASE WHEN attcollation IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic)
          THEN format_type(atttypid, atttypmod) || (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = attcollation)
        WHEN atttypid <> ALL ('{bool,int2,int4,int8,text,varchar,bytea,uuid,date,time,timestamp,timestamptz}'::regtype[]::oid[])
          AND NOT (atttypid = 'numeric'::regtype AND atttypmod >= 0) THEN format_type(atttypid, atttypmod) END"
    };
}
pub(in crate::store) use compared_as;

/// Each column's type is followed through domains and one array down to its base type.
pub(super) const DESCRIBE: &str = concat!(
    r#"
WITH RECURSIVE rel AS (
  SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = $1::name AND c.relname = $2::name AND c.relkind IN ('r', 'p', 'f', 'v', 'm')
), base AS (
  SELECT attnum, atttypid AS type, atttypmod AS modifier, false AS is_array, false AS not_null, false AS has_default, 0 AS depth
  FROM pg_attribute, rel WHERE attrelid = rel.oid AND attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
    is_array OR typtype <> 'd', not_null OR (typnotnull AND NOT is_array), has_default OR (typdefault IS NOT NULL AND NOT is_array), depth + 1
  FROM base JOIN pg_type t ON t.oid = base.type WHERE typtype = 'd' OR (typcategory = 'A' AND typelem <> 0)
)
SELECT json_build_object(
  'id', rel.oid::text,
  'is_view', relkind IN ('v', 'm'), 'is_plain', relkind = 'r', 'is_unlogged', relpersistence = 'u',
  'has_ties', relkind = 'p' OR relispartition OR relhastriggers, 'is_partition', relispartition,
  'has_row_security', row_security_active(rel.oid), 'groups_money_by_points', 1000::money::text LIKE '%1.000%',
  'may_skip_rows', relkind <> 'r' OR relrowsecurity OR relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel.oid AND NOT tgisinternal),
  'references_itself', EXISTS (SELECT FROM pg_constraint WHERE conrelid = rel.oid AND confrelid = rel.oid),
  'comment', obj_description(rel.oid, 'pg_class'),
  'guarded', relkind <> 'r' OR relispartition OR relchecks > 0 OR relrowsecurity OR relhasrules OR current_setting('server_encoding') <> 'UTF8'
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel.oid) OR EXISTS (SELECT FROM pg_index WHERE indrelid = rel.oid),
  'columns', (SELECT coalesce(json_agg(json_build_object(
      'name', attname, 'shown', format_type(atttypid, atttypmod), 'type_name', CASE typtype WHEN 'b' THEN typname ELSE '' END,
      'modifier', CASE typname WHEN 'money' THEN scale(0::money::numeric) ELSE modifier END, 'is_array', is_array,
      'type_with_parts', CASE WHEN typtype IN ('c', 'r', 'm') THEN t.oid::bigint END, 'compared_as', "#,
    compared_as!(),
    r#",
      'is_derived', depth > 0, 'not_null', attnotnull OR not_null, 'has_default', atthasdef OR attidentity <> '' OR has_default,
      'generated', attgenerated <> '',
      'checked_srid', CASE typname WHEN 'geometry' THEN (
        SELECT max(substring(pg_get_constraintdef(k.oid) FROM '(?i)st_srid\(.*\) = (\d{1,6})')::int) FROM pg_constraint k
        WHERE conrelid = rel.oid AND contype = 'c' AND conkey = ARRAY[a.attnum]) END
    ) ORDER BY a.attnum), '[]')
    FROM (SELECT DISTINCT ON (attnum) * FROM base ORDER BY attnum, depth DESC) b
    JOIN pg_attribute a ON attrelid = rel.oid AND a.attnum = b.attnum JOIN pg_type t ON t.oid = b.type),
  'indexes', (SELECT coalesce(json_agg(json_build_array(indisunique AND indimmediate, ARRAY(
      SELECT coalesce(attname, '') FROM unnest(indkey) WITH ORDINALITY k (number, place)
      LEFT JOIN pg_attribute ON attrelid = rel.oid AND attnum = number WHERE place <= indnkeyatts ORDER BY place)) ORDER BY indexrelid), '[]')
    FROM pg_index WHERE indrelid = rel.oid AND indisvalid AND indpred IS NULL)
)::text FROM rel"#
);

/// A partition's rows are also those of the tables above it, and a partitioned table's those of the
/// partitions below.
pub(super) const TIES: &str = "
WITH RECURSIVE below (member) AS (
  SELECT $1::oid UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = member JOIN pg_class c ON c.oid = inhrelid AND relispartition
)
SELECT json_build_object(
  'has_unlogged_part', EXISTS (SELECT FROM below JOIN pg_class c ON c.oid = member WHERE relpersistence = 'u' AND relkind = 'r'),
  'cascades_to', (SELECT coalesce(json_agg(json_build_array(nspname, c.relname) ORDER BY k.oid), '[]')
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE confrelid IN (SELECT member FROM below UNION SELECT relid FROM pg_partition_ancestors($1::oid))
      AND conrelid NOT IN (SELECT member FROM below) AND conparentid = 0 AND confdeltype IN ('c', 'n', 'd'))
)::text";

/// The columns whose values are a sequence's own: by their default, or as an identity, which a
/// partition has from above.
pub(super) const SEQUENCES: &str = r"
SELECT attname::text, s.seqrelid::text FROM pg_attrdef f JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
JOIN pg_depend ON classid = f.tableoid AND objid = f.oid AND refclassid = 'pg_class'::regclass JOIN pg_sequence s ON s.seqrelid = refobjid
WHERE adrelid = $1::oid AND pg_get_expr(adbin, adrelid) ~ '^\(?nextval\(''.*''::regclass\)(\)::[a-z]+)?$'
UNION ALL
SELECT attname::text, s.seqrelid::text FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
JOIN pg_sequence s ON s.seqrelid = objid
WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'i'
  AND refobjid IN (SELECT $1::oid UNION SELECT relid FROM pg_partition_ancestors($1::oid))";

/// A type's kind and name, and the types and modifiers of its parts. A domain's modifier is its
/// base's, and an array's its items'.
pub(super) const PARTS: &str = "
SELECT json_build_array(CASE WHEN typtype = 'b' AND typcategory = 'A' AND typelem <> 0 THEN 'a' ELSE typtype::text END, typname,
  CASE typtype
    WHEN 'd' THEN json_build_array(json_build_array(typbasetype::bigint, typtypmod))
    WHEN 'c' THEN (SELECT coalesce(json_agg(json_build_array(atttypid::bigint, atttypmod) ORDER BY attnum), '[]') FROM pg_attribute
                   WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped)
    ELSE json_build_array(json_build_array(coalesce((SELECT rngsubtype FROM pg_range r
      WHERE t.oid::text IN (rngtypid::text, to_jsonb(r) ->> 'rngmultitypid')), typelem)::bigint, -1)) END,
  scale(0::money::numeric))::text
FROM pg_type t WHERE oid = $1::oid";

/// The schema and name of the table `$2` in schema `$1`, or on the search path if `$1` is empty. As
/// with columns, the exact name comes before one in another letter case.
pub(super) const RESOLVE: &str = "
SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND relname IN ($2::name, lower($2)::name)
  AND CASE $1 WHEN '' THEN nspname = ANY (current_schemas(false)) ELSE nspname IN ($1::name, lower($1)::name) END
ORDER BY relname::text = $2 DESC, nspname::text = $1 DESC, array_position(current_schemas(false), nspname) LIMIT 1";

/// Every table and view but the system's and those of extensions.
pub(super) const TABLES: &str = r"
SELECT nspname::text, relname::text, relkind::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND nspname <> 'information_schema' AND nspname NOT LIKE 'pg\_%'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY 1, 2";
