//! Asking the store what the planner needs to know, since the planner does no I/O.

use super::Preflight;
use crate::{
    error::Result,
    pipeline::{
        conventions,
        plan::{Plan, Purpose, lay_out},
    },
    planner::{Layout, Snapshot},
    schema::{Change, LogicalType, TableName},
    store::Catalog,
};

impl Preflight {
    /// The tables that an entry writes, by the names that are asked for.
    pub(super) fn tables_of(&self, load: usize, snapshot: &Snapshot) -> Result<Vec<TableName>> {
        let intent = &self.loads[load].intent;
        let paths = intent.table_paths(&self.profiles[load]);
        paths
            .iter()
            .map(|path| snapshot.storable(&intent.table_name(path)?))
            .collect()
    }

    /// The tables that the entries write or point at, as they are now.
    pub async fn look_up(&self, catalog: &mut dyn Catalog) -> Result<Snapshot> {
        let mut snapshot = Snapshot {
            store: self.store.clone(),
            begun: self.begun.clone(),
            ..Snapshot::default()
        };
        for (index, load) in self.loads.iter().enumerate() {
            let referenced = load.intent.referenced_tables()?;
            let referenced: Vec<_> = referenced
                .iter()
                .map(|table| snapshot.storable(table))
                .collect::<Result<_>>()?;
            for asked in self
                .tables_of(index, &snapshot)?
                .into_iter()
                .chain(referenced)
            {
                let name = catalog.resolve(&asked).await?;
                self.job.options.tables.check_resolved(&asked, &name)?;
                let stored = catalog.describe(&name).await?;
                snapshot.tables.insert(asked, (name, stored));
            }
        }
        self.find_absent_children(catalog, &mut snapshot).await?;
        self.recall_conventions(catalog, &mut snapshot).await?;
        Ok(snapshot)
    }

    async fn recall_conventions(
        &self,
        catalog: &mut dyn Catalog,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        for (load, profile) in self.loads.iter().zip(&self.profiles) {
            let ignores_earlier_imports = load.row_source.messages().is_some()
                || load.graph.is_some()
                || load.intent.writing.clears();
            if ignores_earlier_imports {
                continue;
            }
            for (path, table) in &profile.tables {
                let evidence = Vec::from_iter(table.columns.iter().map(|column| column.evidence));
                let has_text = evidence
                    .iter()
                    .any(|evidence| evidence.typed.is_none_or(|ty| ty == LogicalType::String));
                let asked = snapshot.storable(&load.intent.table_name(path)?)?;
                if has_text && let Some((name, Some(stored))) = snapshot.tables.get(&asked) {
                    let remembered = conventions::remembered(catalog, stored, &evidence).await?;
                    snapshot.remembered.insert(name.clone(), remembered);
                }
            }
        }
        Ok(())
    }

    /// Only a first plan shows which stored columns are worth a scan, so this may plan several
    /// times.
    pub async fn plan(&self, catalog: &mut dyn Catalog, mut snapshot: Snapshot) -> Result<Plan> {
        snapshot.begun = self.begun.clone();
        let mut layouts = lay_out(&self.loads, &self.profiles, &snapshot)?;
        while let Some(layout) = layouts
            .iter()
            .flatten()
            .find(|layout| !layout.maybe_unused.is_empty())
        {
            scan_for_values(catalog, layout, &mut snapshot).await?;
            layouts = lay_out(&self.loads, &self.profiles, &snapshot)?;
        }
        for layout in layouts.iter().flatten() {
            scan_for_large_integers(catalog, layout, &mut snapshot).await?;
        }
        if !snapshot.exceeding_float.is_empty() {
            layouts = lay_out(&self.loads, &self.profiles, &snapshot)?;
        }
        let query_provenance = self
            .queries
            .iter()
            .map(|query| (query.write.name.clone(), query.provenance.clone()));
        Ok(Plan {
            purpose: Purpose::Import,
            layouts,
            snapshot,
            resumes: self.resumes.clone(),
            migrated: self.migrated.clone(),
            query_provenance: query_provenance.collect(),
        })
    }
}

/// A column that has held only nulls may take another type.
async fn scan_for_values(
    catalog: &mut dyn Catalog,
    layout: &Layout,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let table = &layout.write.name;
    // The snapshot may have columns that only a pending migration will add.
    let stored = catalog.describe(table).await?;
    for column in &layout.maybe_unused {
        let exists = stored
            .as_ref()
            .is_some_and(|stored| stored.column(column).is_some());
        let has_values = exists && catalog.has_values(table, column).await?;
        snapshot
            .has_values
            .insert((table.clone(), column.clone()), has_values);
    }
    Ok(())
}

/// A column of whole numbers may not widen to floats if that would round one.
async fn scan_for_large_integers(
    catalog: &mut dyn Catalog,
    layout: &Layout,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let table = &layout.write.name;
    for change in &layout.write.changes {
        if let Change::WidenColumn {
            column,
            from: LogicalType::Int64,
            to: LogicalType::Float64,
        } = change
            && let Some(stored) = catalog.describe(table).await?
            && stored.column(column).is_some()
            && catalog.exceeds_float(table, column).await?
        {
            snapshot
                .exceeding_float
                .insert((table.clone(), column.clone()));
        }
    }
    Ok(())
}
