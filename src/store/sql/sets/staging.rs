//! The temporary tables that hold each set, the keys that it spares and the values that bound it.

use std::collections::BTreeMap;

use crate::{
    error::{Error, Result},
    schema::{TableName, names::quoted},
    store::{
        Apply, Encoded, OWN_PREFIX, Probe, RowScope, SetWrite, Spared, StoredColumn, TableWrite,
        sql::{
            ddl,
            dml::{Dml, DmlDialect, JoinSyntax, StagedRows},
            session::Session,
            statement::{BatchLayout, RowStatement},
        },
    },
};

/// MariaDB indexes only the start of a long text or blob.
const INDEXED_START: usize = 100;

/// One table and its set.
pub(super) struct StagedSet {
    pub table: TableWrite,
    pub set: SetWrite,
    pub dialect: DmlDialect,
    /// The stored rows, as SQL names them.
    pub own_rows: String,
    /// The columns that are staged, and the key among them. It has no columns if the source had
    /// none, and then there is no staging table.
    pub layout: BatchLayout,
    pub staging: TableWrite,
    /// The keys that are spared, once there is one.
    pub spared_keys: Option<TableWrite>,
    pub spares_everything: bool,
    /// The distinct values of the columns that bound the scope, once all rows are staged.
    pub bounds: Option<ScopeValues>,
    /// The job and the table's position, which make the temporary tables' names unique.
    tag: String,
}

pub(super) struct ScopeValues {
    /// A temporary table, by its name in SQL.
    pub table: String,
    pub has_nulls: bool,
}

/// The sets of one plan, by their tables' positions.
#[derive(Default)]
pub(in crate::store::sql) struct StagedSets {
    pub(super) sets: BTreeMap<usize, StagedSet>,
    /// The tables whose removal waits for the end, parents first.
    pub(super) waiting: Vec<usize>,
    /// The statements that add the foreign keys which were in a set's way.
    pub(super) dropped_keys: Vec<String>,
}

impl StagedSets {
    /// Creates a staging table for each of the tables that takes a set.
    pub async fn create(
        session: &mut dyn Session,
        job: &str,
        tables: &[TableWrite],
    ) -> Result<Self> {
        let mut staged = Self::default();
        for (at, table) in tables.iter().enumerate() {
            if table.set.is_some() {
                let tag = format!("{}_{at}", job.replace('-', ""));
                let set = StagedSet::create(session, table, whole_layout(table), tag).await?;
                staged.sets.insert(at, set);
            }
        }
        Ok(staged)
    }

    pub(super) fn get(&self, table: usize) -> Result<&StagedSet> {
        self.sets.get(&table).ok_or_else(no_set)
    }

    pub(super) fn get_mut(&mut self, table: usize) -> Result<&mut StagedSet> {
        self.sets.get_mut(&table).ok_or_else(no_set)
    }

    pub async fn stage(
        &self,
        session: &mut dyn Session,
        table: usize,
        rows: Encoded,
    ) -> Result<()> {
        let StagedSet {
            staging, dialect, ..
        } = self.get(table)?;
        let mut statement = RowStatement {
            upserts: staging.apply.merges(),
            ..RowStatement::default()
        };
        // An upsert names its table twice in one statement, which MySQL refuses for a temporary one.
        if statement.upserts && dialect.joins == JoinSyntax::StraightJoin {
            let earlier = Probe {
                table: staging.name.clone(),
                columns: staging.columns.clone(),
                key: staging.key.clone(),
                indexed: true,
                rows: rows.clone(),
            };
            session.delete(earlier).await?;
            statement.upserts = false;
        }
        session
            .write(&staging.name, staging, rows, &statement, false)
            .await?;
        Ok(())
    }

    pub async fn spare(
        &mut self,
        session: &mut dyn Session,
        table: usize,
        spared: Spared,
    ) -> Result<()> {
        let staged = self.get_mut(table)?;
        let Spared::Keys(keys) = spared else {
            staged.spares_everything = true;
            return Ok(());
        };
        let kept = match staged.spared_keys.take() {
            Some(kept) => kept,
            None => {
                let kept = staged.temporary("kept", &key_layout(&staged.table));
                staged.create_table(session, &kept).await?;
                kept
            }
        };
        let kept = staged.spared_keys.insert(kept);
        session
            .write(&kept.name, kept, keys, &RowStatement::default(), false)
            .await?;
        Ok(())
    }
}

fn no_set() -> Error {
    Error::internal("the table takes no set")
}

fn key_layout(table: &TableWrite) -> BatchLayout {
    BatchLayout::whole(table.key_columns(), (0..table.key.len()).collect())
}

pub(super) fn whole_layout(table: &TableWrite) -> BatchLayout {
    match &table.set {
        Some(set) if set.stages_only_keys => key_layout(table),
        _ => BatchLayout::whole(table.columns.clone(), table.key.clone()),
    }
}

impl StagedSet {
    pub async fn create(
        session: &mut dyn Session,
        table: &TableWrite,
        layout: BatchLayout,
        tag: String,
    ) -> Result<Self> {
        let mut staged = Self {
            table: table.clone(),
            set: table.set.clone().ok_or_else(no_set)?,
            dialect: session.dml_dialect(&table.name).await?,
            own_rows: session.own_rows(&table.name),
            layout,
            staging: TableWrite::new(table.name.clone()),
            spared_keys: None,
            spares_everything: false,
            bounds: None,
            tag,
        };
        staged.staging = staged.temporary("set", &staged.layout);
        if staged.set.repeats_keys && staged.matches_keys() && !staged.set.stages_only_keys {
            staged.staging.apply = Apply::Merge;
        }
        if staged.has_rows() {
            staged.create_table(session, &staged.staging).await?;
        }
        Ok(staged)
    }

    /// Whether there is a staging table.
    pub fn has_rows(&self) -> bool {
        !self.layout.columns.is_empty()
    }

    /// Whether the set's rows meet stored rows by their key.
    pub fn matches_keys(&self) -> bool {
        self.table.apply.merges() && !self.layout.key.is_empty()
    }

    pub fn staging_name(&self) -> String {
        ddl::table(&self.staging.name)
    }

    pub fn dml(&self) -> Dml<'_> {
        let mask = format!("s.{}", quoted(BatchLayout::MASK));
        let rows = StagedRows::by_name(self.dialect, self.staging_name(), &self.layout, mask);
        Dml::new(&self.table.name, &self.layout, rows).with_own_rows(self.own_rows.clone())
    }

    fn temporary(&self, kind: &str, layout: &BatchLayout) -> TableWrite {
        let plain = |column: StoredColumn| StoredColumn {
            has_default: false,
            ..column
        };
        let name = TableName::bare(format!("{OWN_PREFIX}_{kind}_{}", self.tag));
        TableWrite {
            columns: layout.columns_with_mask().into_iter().map(plain).collect(),
            key: layout.key.clone(),
            ..TableWrite::new(name)
        }
    }

    /// Its columns hold and compare values as the table's own do.
    async fn create_table(&self, session: &mut dyn Session, table: &TableWrite) -> Result<()> {
        let is_mariadb = self.dialect.joins == JoinSyntax::StraightJoin;
        let define = |column: &StoredColumn| {
            let ty = match &column.compared_as {
                Some(compared) => compared,
                None if column.untyped => "",
                None => &column.native,
            };
            // By default MariaDB may fill a `TIMESTAMP` that is null with the present time.
            let null = if is_mariadb { " NULL" } else { "" };
            format!("{} {ty}{null}", quoted(&column.name))
        };
        let mut parts = Vec::from_iter(table.columns.iter().map(define));
        let key = table.key_columns();
        if is_mariadb && !key.is_empty() {
            // An index that was added later would commit the transaction.
            parts.push(format!(
                "INDEX ({})",
                Vec::from_iter(key.iter().map(indexed_part)).join(", ")
            ));
        } else if table.apply.merges() {
            parts.push(format!("UNIQUE ({})", ddl::columns(names(&key))));
        }
        let options = session.temporary_options().await?;
        let name = ddl::table(&table.name);
        let create = format!(
            "CREATE TEMPORARY TABLE {name} ({}){options}",
            parts.join(", ")
        );
        session.execute(&create, &[]).await?;
        Ok(())
    }

    /// Gets the filled tables ready to be joined.
    pub async fn seal(&mut self, session: &mut dyn Session) -> Result<()> {
        if !self.has_rows() {
            return Ok(());
        }
        let is_searched = self.matches_keys() && self.set.scope != RowScope::NoRows;
        for table in [&self.staging].into_iter().chain(&self.spared_keys) {
            let key = Vec::from_iter(names(&table.key_columns()).cloned());
            if !key.is_empty() {
                session
                    .prepare_joins(&table.name, &key, is_searched)
                    .await?;
            }
        }
        if let RowScope::Within(within) = &self.set.scope {
            let columns = Vec::from_iter(within.iter().map(|at| self.table.columns[*at].clone()));
            self.bounds = Some(self.find_bounds(session, columns).await?);
        }
        Ok(())
    }

    async fn find_bounds(
        &self,
        session: &mut dyn Session,
        columns: Vec<StoredColumn>,
    ) -> Result<ScopeValues> {
        let listed = Vec::from_iter(names(&columns).cloned());
        let bounds = self.temporary("bounds", &BatchLayout::whole(columns, Vec::new()));
        self.create_table(session, &bounds).await?;
        let table = ddl::table(&bounds.name);
        let fill = format!(
            "INSERT INTO {table} SELECT DISTINCT {} FROM {}",
            ddl::columns(&listed),
            self.staging_name()
        );
        session.execute(&fill, &[]).await?;
        session.prepare_joins(&bounds.name, &listed, true).await?;
        let is_null = ddl::each(&listed, "{} IS NULL", " OR ");
        let nulls = format!("SELECT 'yes' FROM {table} WHERE {is_null} LIMIT 1");
        Ok(ScopeValues {
            has_nulls: session.value(&nulls, &[]).await?.is_some(),
            table,
        })
    }

    /// How many rows the set has.
    pub async fn size(&self, session: &mut dyn Session) -> Result<u64> {
        if !self.has_rows() {
            return Ok(0);
        }
        session.count(&self.staging_name()).await
    }
}

pub(super) fn names(columns: &[StoredColumn]) -> impl Iterator<Item = &String> {
    columns.iter().map(|column| &column.name)
}

fn indexed_part(column: &StoredColumn) -> String {
    let native = column.native.to_ascii_lowercase();
    if native.ends_with("text") || native.ends_with("blob") {
        format!("{}({INDEXED_START})", quoted(&column.name))
    } else {
        quoted(&column.name)
    }
}
