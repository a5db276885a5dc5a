//! The child tables that an earlier import filled, and for which this source has no list.

use super::Preflight;
use crate::{
    error::Result,
    pipeline::{Load, marks},
    planner::Snapshot,
    schema::TableName,
    spec::Mode,
    store::{Catalog, StoredTable},
};

/// A long name is stored with a hash in place of its end, so only this much of a child's name is
/// sure to be its parent's.
const SURE_NAME_CHARS: usize = 12;

impl Preflight {
    /// Such a child's rows belong to the records that the import replaces. A name alone does not
    /// make a table a child.
    pub(super) async fn find_absent_children(
        &self,
        catalog: &mut dyn Catalog,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        for (index, load) in self.loads.iter().enumerate() {
            if !replaces_records(load) || !load.intent.has_child_tables() {
                continue;
            }
            let Some(asked) = self.tables_of(index, snapshot)?.into_iter().next() else {
                continue;
            };
            let Some((root, Some(_))) = snapshot.tables.get(&asked).cloned() else {
                continue;
            };
            for stored in unplanned_tables_named_after(&root, catalog, snapshot).await? {
                let name = &stored.name;
                if !catalog.has_content(name, &marks::of_child(&root)).await?
                    && !was_filled_as_child(catalog, &asked, name).await?
                {
                    continue;
                }
                self.job
                    .options
                    .tables
                    .check_resolved(&asked.sibling(name.name.clone()), name)?;
                snapshot
                    .absent_children
                    .entry(root.clone())
                    .or_default()
                    .push(stored);
            }
        }
        Ok(())
    }
}

fn replaces_records(load: &Load) -> bool {
    match load.intent.writing.mode {
        Mode::Overwrite | Mode::Mirror | Mode::History => true,
        Mode::Upsert => load.row_source.messages().is_none() && load.graph.is_none(),
        Mode::Append | Mode::Error | Mode::Ignore => false,
    }
}

/// weirgate's own tables beside `root` whose names could be those of its children, parents first.
async fn unplanned_tables_named_after(
    root: &TableName,
    catalog: &mut dyn Catalog,
    snapshot: &Snapshot,
) -> Result<Vec<StoredTable>> {
    let prefix: String = format!("{}_", root.name)
        .chars()
        .take(SURE_NAME_CHARS)
        .collect();
    let mut listed = catalog.tables().await?;
    listed.retain(|(table, _)| table.name.starts_with(&prefix));
    listed.sort();
    let mut tables = Vec::new();
    for (table, _) in listed {
        let name = catalog.resolve(&table).await?;
        let is_planned = snapshot
            .tables
            .values()
            .any(|(planned, _)| *planned == name);
        if !is_planned
            && name == root.sibling(name.name.clone())
            && let Some(stored) = catalog.describe(&name).await?
            && stored.ours
        {
            tables.push(stored);
        }
    }
    Ok(tables)
}

/// For a table with no mark: whether its latest import was a single entry, with the parent as its
/// first table.
async fn was_filled_as_child(
    catalog: &mut dyn Catalog,
    parent: &TableName,
    child: &TableName,
) -> Result<bool> {
    let shown = parent.sibling(child.name.clone()).plain();
    let latest = catalog.receipts_of(child, &[shown], 1).await?;
    Ok(latest.first().is_some_and(|receipt| {
        let first_table = receipt.report.tables.first();
        receipt.modes.len() == 1 && first_table.is_some_and(|table| table.name == parent.plain())
    }))
}
