//! `--all-tables`: a source database as one entry for each of its tables, with the keys, indexes and
//! foreign keys that the target can have.

mod choice;
mod order;
mod table;

use std::sync::Arc;

pub(crate) use self::{choice::TablePatterns, table::has_rows};
use self::{
    choice::{ChosenTable, LeftBehind},
    table::CopiedTable,
};
use super::{
    EntryRows, ImportEntry,
    snapshot::{ReadSettings, SnapshotPart, SourceSnapshot},
};
use crate::{
    error::{Result, fail},
    phrase::option,
    pipeline::JobContext,
    schema::TableName,
    spec::{ImportSpec, Mode},
    store::{Catalog, ForeignKeys, Store, TableBlueprint},
};

/// With `only_schemas`, no entry has rows.
pub(super) async fn entries(
    spec: &ImportSpec,
    source: Arc<dyn Store>,
    job: &JobContext,
    only_schemas: bool,
) -> Result<Vec<ImportEntry>> {
    let target = job.connect().await?;
    let mut capabilities = target.capabilities();
    let is_exact = source.capabilities().exact_copies && capabilities.exact_copies;
    let is_same_store = source.identity().await? == target.identity().await?;
    let mut left_behind = LeftBehind::default();
    let chosen = choice::choose(spec, &*source, job, &mut left_behind).await?;
    let all = chosen.iter().map(|table| table.stored.clone()).collect();
    let snapshot = SourceSnapshot::of(source.clone(), all);
    let mut tables = described(chosen, snapshot.catalog().await?.get(), &mut left_behind).await?;
    if tables.is_empty() {
        fail!(
            NotFound,
            "{} has no tables that are to be copied",
            source.name()
        );
    }

    let mut catalog = target.catalog().await?;
    for table in &mut tables {
        if !is_exact
            && spec
                .all_tables
                .as_ref()
                .is_some_and(|schema| !schema.is_empty())
        {
            table.asked = TableName::bare(&table.listed.name);
        }
        table.target = catalog
            .resolve(&capabilities.storable_table(&table.asked))
            .await?;
        if is_exact && table.target != table.source.name {
            // The source's definitions name each table with its schema.
            (table.asked, table.target) = (table.source.name.clone(), table.source.name.clone());
        }
        if is_same_store && table.target == table.source.name {
            fail!(
                Usage,
                [
                    "the source is the store itself; name another with ",
                    option("store")
                ]
            );
        }
    }
    let mut blueprints = Vec::new();
    if is_exact {
        let sources = Vec::from_iter(tables.iter().map(|table| table.source.clone()));
        let database = snapshot
            .catalog()
            .await?
            .get()
            .exact_database(&sources)
            .await?;
        for (kind, name) in database.left_behind {
            left_behind.add(&kind, name);
        }
        blueprints.extend(database.tables.into_iter().map(|exact| TableBlueprint {
            exact: Some(Arc::new(exact)),
            ..TableBlueprint::default()
        }));
    } else {
        if spec.mode == Some(Mode::History) {
            capabilities.foreign_keys = ForeignKeys::Never;
        }
        let of_table = |at| table::blueprint(&tables, at, &capabilities, &mut left_behind);
        blueprints.extend((0..tables.len()).map(of_table));
    }

    let mut notices = left_behind.notices();
    let mut entries = Vec::new();
    for (table, blueprint) in tables.into_iter().zip(blueprints) {
        let mut options = table.options(spec, &mut *catalog).await?;
        options.allow_empty |= only_schemas;
        let name = format!("{} {}", source.name(), table.listed);
        let query = blueprint.exact.as_ref().map(|exact| exact.query.clone());
        let query = query.or(table.ties.own_rows_query);
        let part = query.map_or(
            SnapshotPart::Table(table.source.into()),
            SnapshotPart::Query,
        );
        let rows = snapshot
            .rows(part, ReadSettings::of(spec), &name, only_schemas)
            .await?;
        let notices = std::mem::take(&mut notices);
        entries.push((
            options,
            EntryRows::Copied {
                name,
                rows,
                blueprint: Arc::new(blueprint),
                notices,
            },
        ));
    }
    Ok(entries)
}

/// The tables that hold rows of their own, as the snapshot has them, and parents first.
async fn described(
    chosen: Vec<ChosenTable>,
    catalog: &mut dyn Catalog,
    left_behind: &mut LeftBehind,
) -> Result<Vec<CopiedTable>> {
    let names = Vec::from_iter(chosen.iter().map(|table| table.stored.name.clone()));
    let mut tables = Vec::new();
    for ChosenTable { listed, stored } in chosen {
        let Some(source) = catalog.describe(&stored.name).await? else {
            fail!(
                SourceUnavailable,
                "table {listed} was dropped as the copy began; try again"
            );
        };
        let ties = catalog.ties(&source.name).await?;
        if ties
            .partition_of
            .as_ref()
            .is_some_and(|root| names.contains(root))
        {
            continue;
        }
        for trigger in &ties.triggers {
            left_behind.add("triggers", format!("{trigger} on {listed}"));
        }
        tables.push(CopiedTable {
            asked: listed.clone(),
            target: listed.clone(),
            listed,
            source,
            ties,
        });
    }
    let parents_of = |child: &CopiedTable| {
        let references = child.ties.references.iter();
        references
            .filter_map(|to| table::position(&tables, &to.table))
            .collect()
    };
    let order = order::parents_first(&Vec::from_iter(tables.iter().map(parents_of)));
    let mut tables = Vec::from_iter(tables.into_iter().map(Some));
    Ok(order
        .into_iter()
        .filter_map(|at| tables[at].take())
        .collect())
}
