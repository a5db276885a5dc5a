//! The queries by which each known database's catalogue gives a table's
//! [ties](crate::store::TableTies).

/// Queries of one table, whose schema is `$1` and whose name is `$2`. A schema is empty where the
/// database has none.
pub(in crate::store) struct TieQueries {
    /// Its columns, in order.
    pub primary_key: &'static str,
    /// For each column of each foreign key, in order: the key's id, the column, and the schema, table
    /// and column that it points at.
    pub references: &'static str,
    pub triggers: Option<&'static str>,
    /// Whether it is foreign, whether tables inherit from it, and the schema and name of the table
    /// that it is a partition of. Flags are `true` and `false`.
    pub family: Option<&'static str>,
    /// The kinds of rule that it has, and that only a database of its own kind could be given.
    pub untranslated: &'static str,
    /// Where keys are added after the rows. For each foreign key: its name, its definition, and the
    /// schema and name of the table that it points at.
    pub reference_definitions: Option<&'static str>,
}

pub(in crate::store) const POSTGRES: TieQueries = TieQueries {
    primary_key: "SELECT attname::text FROM pg_constraint, unnest(conkey) WITH ORDINALITY k (number, place), pg_attribute
        WHERE conrelid = format('%I.%I', $1, $2)::regclass AND contype = 'p' AND attrelid = conrelid AND attnum = number ORDER BY place",
    references: "SELECT k.oid::text, own.attname::text, nspname::text, relname::text, other.attname::text
        FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace,
          unnest(conkey, confkey) WITH ORDINALITY u (ours, theirs, place), pg_attribute own, pg_attribute other
        WHERE conrelid = format('%I.%I', $1, $2)::regclass AND contype = 'f' AND conparentid = 0
          AND (own.attrelid, own.attnum) = (conrelid, ours) AND (other.attrelid, other.attnum) = (confrelid, theirs) ORDER BY k.oid, place",
    triggers: Some(
        "SELECT tgname::text FROM pg_trigger WHERE tgrelid = format('%I.%I', $1, $2)::regclass AND NOT tgisinternal ORDER BY 1",
    ),
    family: Some(
        "SELECT (c.relkind = 'f')::text, (c.relkind = 'r' AND c.relhassubclass)::text, nspname::text, root.relname::text
        FROM pg_class c LEFT JOIN pg_class root ON c.relispartition AND root.oid = pg_partition_root(c.oid)
        LEFT JOIN pg_namespace n ON n.oid = root.relnamespace WHERE c.oid = format('%I.%I', $1, $2)::regclass",
    ),
    untranslated: "WITH asked (t) AS (SELECT format('%I.%I', $1, $2)::regclass)
        SELECT 'checks' FROM asked, pg_constraint WHERE conrelid = t AND contype IN ('c', 'x')
        UNION SELECT 'partial indexes' FROM asked, pg_index WHERE indrelid = t AND indpred IS NOT NULL
        UNION SELECT 'actions of foreign keys' FROM asked, pg_constraint
          WHERE conrelid = t AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))",
    reference_definitions: Some(
        "SELECT conname::text, pg_get_constraintdef(k.oid), nspname::text, relname::text
        FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE conrelid = format('%I.%I', $1, $2)::regclass AND contype = 'f' AND conparentid = 0",
    ),
};

pub(in crate::store) const SQLITE: TieQueries = TieQueries {
    primary_key: "WITH asked (s, t) AS (SELECT $1, $2) SELECT c.name FROM asked, pragma_table_info(t) c WHERE pk > 0 ORDER BY pk",
    references: r#"WITH asked (s, t) AS (SELECT $1, $2)
        SELECT CAST(id AS TEXT), "from", '', "table", "to" FROM asked, pragma_foreign_key_list(t) ORDER BY id, seq"#,
    triggers: Some(
        "WITH asked (s, t) AS (SELECT $1, $2) SELECT name FROM asked, sqlite_master WHERE type = 'trigger' AND tbl_name = t COLLATE NOCASE ORDER BY 1",
    ),
    family: None,
    untranslated: r#"WITH asked (s, t) AS (SELECT $1, $2)
        SELECT 'checks' FROM asked, sqlite_master WHERE name = t COLLATE NOCASE AND replace(sql, ' ', '') LIKE '%CHECK(%'
        UNION SELECT 'partial indexes' FROM asked, pragma_index_list(t) WHERE "partial"
        UNION SELECT 'actions of foreign keys' FROM asked, pragma_foreign_key_list(t)
          WHERE on_delete NOT IN ('NO ACTION', 'RESTRICT') OR on_update NOT IN ('NO ACTION', 'RESTRICT')"#,
    reference_definitions: None,
};

pub(in crate::store) const MARIADB: TieQueries = TieQueries {
    primary_key: "SELECT column_name FROM information_schema.statistics
        WHERE table_schema = $1 AND table_name = $2 AND index_name = 'PRIMARY' ORDER BY seq_in_index",
    references: "SELECT constraint_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name
        FROM information_schema.key_column_usage WHERE table_schema = $1 AND table_name = $2 AND referenced_table_name IS NOT NULL
        ORDER BY constraint_name, ordinal_position",
    triggers: Some(
        "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = $1 AND event_object_table = $2 ORDER BY 1",
    ),
    family: None,
    untranslated: "SELECT DISTINCT kind FROM (
          SELECT 'checks' AS kind, constraint_schema, table_name FROM information_schema.table_constraints WHERE constraint_type = 'CHECK'
          UNION ALL SELECT 'actions of foreign keys', constraint_schema, table_name FROM information_schema.referential_constraints
            WHERE delete_rule NOT IN ('NO ACTION', 'RESTRICT') OR update_rule NOT IN ('NO ACTION', 'RESTRICT')
        ) rules WHERE constraint_schema = $1 AND table_name = $2",
    reference_definitions: None,
};

pub(in crate::store) const DUCKDB: TieQueries = TieQueries {
    primary_key: "SELECT unnest(constraint_column_names) FROM duckdb_constraints()
        WHERE database_name = current_database() AND schema_name = $1 AND table_name = $2 AND constraint_type = 'PRIMARY KEY'",
    references: "SELECT CAST(constraint_index AS TEXT), unnest(constraint_column_names), schema_name, referenced_table, unnest(referenced_column_names)
        FROM duckdb_constraints() WHERE database_name = current_database() AND schema_name = $1 AND table_name = $2 AND constraint_type = 'FOREIGN KEY'",
    triggers: None,
    family: None,
    untranslated: "SELECT DISTINCT 'checks' FROM duckdb_constraints()
        WHERE database_name = current_database() AND schema_name = $1 AND table_name = $2 AND constraint_type = 'CHECK'",
    reference_definitions: None,
};
