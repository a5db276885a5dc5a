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
};

pub(in crate::store) const SQLITE: TieQueries = TieQueries {
    primary_key: "WITH asked (s, t) AS (SELECT $1, $2) SELECT c.name FROM asked, pragma_table_info(t) c WHERE pk > 0 ORDER BY pk",
    references: r#"WITH asked (s, t) AS (SELECT $1, $2)
        SELECT CAST(id AS TEXT), "from", '', "table", "to" FROM asked, pragma_foreign_key_list(t) ORDER BY id, seq"#,
    triggers: Some(
        "WITH asked (s, t) AS (SELECT $1, $2) SELECT name FROM asked, sqlite_master WHERE type = 'trigger' AND tbl_name = t COLLATE NOCASE ORDER BY 1",
    ),
    family: None,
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
};

pub(in crate::store) const DUCKDB: TieQueries = TieQueries {
    primary_key: "SELECT unnest(constraint_column_names) FROM duckdb_constraints()
        WHERE database_name = current_database() AND schema_name = $1 AND table_name = $2 AND constraint_type = 'PRIMARY KEY'",
    references: "SELECT CAST(constraint_index AS TEXT), unnest(constraint_column_names), schema_name, referenced_table, unnest(referenced_column_names)
        FROM duckdb_constraints() WHERE database_name = current_database() AND schema_name = $1 AND table_name = $2 AND constraint_type = 'FOREIGN KEY'",
    triggers: None,
    family: None,
};
