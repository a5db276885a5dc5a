//! The plan for all the tables of one entry, and the checks that span several tables.

use super::{
    intent::Intent,
    layout::Layout,
    sets,
    snapshot::Snapshot,
    state::{ParentTable, TablePlanner},
};
use crate::{
    error::{Result, fail, listed},
    infer::{Profile, TableProfile},
    phrase::option,
    schema::{TableName, names},
    spec::Mode,
    store::RowScope,
    text::cells::TablePath,
};

/// The tables of one entry, parents first. `earlier` has the tables of the import's earlier
/// entries.
pub(crate) fn plan(
    intent: &Intent,
    profile: &Profile,
    snapshot: &Snapshot,
    earlier: &[&Layout],
) -> Result<Vec<Layout>> {
    let no_rows = TableProfile::default();
    let paths = intent.table_paths(profile);
    let mut layouts: Vec<Layout> = Vec::new();
    for path in &paths {
        let parent = parent_of(path, &layouts);
        if parent.is_none() && !path.lists.is_empty() {
            // A table above stores this list whole, as json.
            continue;
        }
        let others: Vec<&Layout> = earlier.iter().copied().chain(&layouts).collect();
        let table = profile.tables.get(path).unwrap_or(&no_rows);
        let planner = TablePlanner::new(intent, snapshot, path, table, &others)?;
        let layout = planner.plan(&paths, parent)?;
        check_written_once(&layout, &others)?;
        layouts.push(layout);
    }
    add_absent_children(&mut layouts, snapshot)?;
    if !layouts
        .iter()
        .all(|layout| layout.defers_checks || layout.skipped)
    {
        for layout in &mut layouts {
            layout.defers_checks = false;
        }
    }
    check_typed_columns_exist(intent, profile, &layouts)?;
    if layouts.len() + earlier.len() > 1 {
        check_takes_several_tables(intent, snapshot)?;
    }
    Ok(layouts)
}

fn parent_of<'a>(path: &TablePath, layouts: &'a [Layout]) -> Option<ParentTable<'a>> {
    let (list, above) = path.lists.split_last()?;
    let above = TablePath {
        sheet: path.sheet.clone(),
        lists: above.to_vec(),
    };
    let position = layouts
        .iter()
        .position(|layout| layout.source == above && layout.child_lists.contains(list))?;
    Some(ParentTable {
        position,
        layout: &layouts[position],
    })
}

fn check_written_once(layout: &Layout, others: &[&Layout]) -> Result<()> {
    let name = layout.write.name.to_string();
    let is_twin = |other: &&&Layout| names::same(&other.write.name.to_string(), &name);
    if let Some(twin) = others.iter().find(is_twin) {
        fail!(
            Usage,
            "two parts of this import both write table {}; list their sources together, or give one another name",
            twin.shown
        );
    }
    Ok(())
}

/// Records that are replaced also lose their rows in the stored child tables for which the source
/// has no list.
fn add_absent_children(layouts: &mut Vec<Layout>, snapshot: &Snapshot) -> Result<()> {
    let children = layouts
        .first()
        .and_then(|root| snapshot.absent_children.get(&root.write.name));
    for child in children.into_iter().flatten() {
        let root = &layouts[0];
        if root.write.replaces_rows() {
            layouts.push(Layout::emptying(child, root));
        } else if root.write.set.is_some() {
            layouts.push(sets::childless(child, layouts)?);
        }
    }
    Ok(())
}

/// Refuses a type that is declared for a column which no table has.
fn check_typed_columns_exist(intent: &Intent, profile: &Profile, layouts: &[Layout]) -> Result<()> {
    if profile
        .tables
        .values()
        .all(|table| table.columns.is_empty())
    {
        return Ok(());
    }
    let has_column = |layout: &Layout, name: &str| {
        let inputs = layout.inputs.iter().map(|input| &input.name);
        let computed = layout.sets.iter().map(|(name, _)| name);
        inputs
            .chain(computed)
            .any(|own| Intent::names_column(name, &layout.shown, own))
    };
    for (name, _) in &intent.types {
        if layouts.iter().any(|layout| has_column(layout, name)) {
            continue;
        }
        let inputs = layouts.iter().flat_map(|layout| &layout.inputs);
        let known = Vec::from_iter(inputs.map(|input| input.name.as_str()));
        let source = &intent.source;
        fail!(
            Schema,
            [
                "{source}: ",
                option("type"),
                " or ",
                option("geometry"),
                " names {name:?}, and the columns are ",
                listed(&known),
                names::suggestion(name, known)
            ]
        );
    }
    Ok(())
}

fn check_takes_several_tables(intent: &Intent, snapshot: &Snapshot) -> Result<()> {
    if snapshot.capabilities().several_tables {
        return Ok(());
    }
    let source = &intent.source;
    if snapshot.store.is_none() {
        fail!(
            Usage,
            "{source}: this gives several tables, and only one can be taken here"
        );
    }
    if !intent.writing.commit_each_table {
        fail!(
            Usage,
            [
                "{source}: this store commits one table at a time, so several are not all or nothing; ",
                option("commit_each_table"),
                " accepts that"
            ]
        );
    }
    Ok(())
}

/// Refuses to empty a table where the store would thereby change one that this import does not
/// replace.
pub(crate) fn check_cascades(layouts: &[&Layout]) -> Result<()> {
    let replaced = || layouts.iter().filter(|layout| layout.write.replaces_rows());
    let is_replaced = |table: &TableName| replaced().any(|layout| layout.write.name == *table);
    for layout in layouts
        .iter()
        .filter(|layout| layout.write.deletes_by_set())
    {
        check_set_cascades(layout, layouts)?;
    }
    for layout in replaced() {
        let mut reached = layout
            .write
            .expected
            .iter()
            .flat_map(|table| &table.cascades_to);
        if let Some(other) = reached.find(|other| !is_replaced(other)) {
            let table = &layout.shown;
            fail!(
                StoreRefused,
                [
                    "overwriting {table} would also delete or change rows of {other}, through its foreign key; use ",
                    option("mode").set_to(Mode::Upsert)
                ]
            );
        }
    }
    Ok(())
}

/// A set's deletes may reach only tables whose own deletes go first.
fn check_set_cascades(layout: &Layout, layouts: &[&Layout]) -> Result<()> {
    let is_child = |table: &TableName| {
        let mut sets = layouts
            .iter()
            .filter(|other| other.write.name == *table)
            .flat_map(|other| &other.write.set);
        sets.any(|set| matches!(&set.scope, RowScope::OfParent(link) if link.parent == layout.write.name))
    };
    // In an exact copy, no row that stays points at one that goes.
    let is_copied_too = |table: &TableName| {
        let is_whole =
            |other: &Layout| other.write.exact().is_some() && other.stands_for_all_rows();
        is_whole(layout)
            && layouts
                .iter()
                .any(|other| other.write.name == *table && is_whole(other))
    };
    let mut reached = layout
        .write
        .expected
        .iter()
        .flat_map(|table| &table.cascades_to);
    if let Some(other) = reached.find(|other| !is_child(other) && !is_copied_too(other)) {
        let table = &layout.shown;
        fail!(
            StoreRefused,
            [
                "deleting rows of {table} would also delete or change rows of {other}, through its foreign key; use ",
                option("mode").set_to(Mode::Upsert),
                " on that table alone"
            ]
        );
    }
    Ok(())
}
