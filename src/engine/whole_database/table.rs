//! One table of a copy: what comes along with it, and the options of its own entry.

use super::choice::LeftBehind;
use crate::{
    error::{Result, fail},
    phrase::option,
    schema::{Reference, TableName, names},
    spec::{ImportSpec, Mode},
    store::{Capabilities, Catalog, ForeignKeys, StoredTable, TableBlueprint, TableTies},
};

pub(super) struct CopiedTable {
    /// As the source lists it.
    pub listed: TableName,
    pub source: StoredTable,
    pub ties: TableTies,
    /// As its entry names it, and as the target does.
    pub asked: TableName,
    pub target: TableName,
}

pub(super) fn position(tables: &[CopiedTable], name: &TableName) -> Option<usize> {
    tables.iter().position(|table| table.source.name == *name)
}

/// SQLite spells a foreign key's columns as its statement did.
fn as_spelt_by(table: &StoredTable, columns: &[String]) -> Vec<String> {
    let spelt = |name: &String| {
        let own = table.columns.iter().map(|column| column.name.as_str());
        names::position(own, name)
            .map_or(name, |at| &table.columns[at].name)
            .clone()
    };
    columns.iter().map(spelt).collect()
}

/// For a target of another kind than the source.
pub(super) fn blueprint(
    tables: &[CopiedTable],
    at: usize,
    target: &Capabilities,
    left_behind: &mut LeftBehind,
) -> TableBlueprint {
    let CopiedTable {
        listed,
        source,
        ties,
        ..
    } = &tables[at];
    let required = source.columns.iter().filter(|column| column.not_null);
    let mut blueprint = TableBlueprint {
        required: required.map(|column| column.name.clone()).collect(),
        ..TableBlueprint::default()
    };
    for column in source
        .columns
        .iter()
        .filter(|column| column.has_default || column.generated)
    {
        let kind = if column.generated {
            "generating expressions"
        } else {
            "defaults"
        };
        left_behind.add(kind, format!("{listed}.{}", column.name));
    }
    for kind in &ties.untranslated {
        left_behind.add(kind, listed);
    }
    if !target.abilities.has_key_lookups() {
        if !source.indexes.is_empty() || !ties.references.is_empty() {
            left_behind.add("keys and indexes, which the store lacks", listed);
        }
        return blueprint;
    }
    blueprint.key.clone_from(&ties.primary_key);
    blueprint.required.extend_from_slice(&ties.primary_key);
    let is_primary = |index: &[String]| {
        index.len() == ties.primary_key.len()
            && index.iter().all(|name| ties.primary_key.contains(name))
    };
    for index in source.indexes.iter().filter(|index| !is_primary(index)) {
        let list = if source.keys.contains(index) {
            &mut blueprint.unique
        } else {
            &mut blueprint.indexes
        };
        if index.iter().any(|name| source.column(name).is_none()) {
            left_behind.add("indexes on expressions", listed);
        } else if !list.contains(index) {
            list.push(index.clone());
        }
    }
    for to in &ties.references {
        let can_be_checked = |parent: &usize| match target.foreign_keys {
            ForeignKeys::Never => false,
            ForeignKeys::AtOnce => *parent < at,
            ForeignKeys::AtCommit | ForeignKeys::AfterRows => true,
        };
        let Some(parent) = position(tables, &to.table).filter(can_be_checked) else {
            left_behind.add(
                "foreign keys",
                format!("{listed} ({})", to.columns.join(", ")),
            );
            continue;
        };
        let parent = &tables[parent];
        let key = if to.target.is_empty() {
            &parent.ties.primary_key
        } else {
            &to.target
        };
        blueprint.references.push(Reference {
            columns: as_spelt_by(source, &to.columns),
            table: parent.target.clone(),
            target: as_spelt_by(&parent.source, key),
        });
    }
    blueprint
}

impl CopiedTable {
    /// `target` is the store's catalogue.
    pub async fn options(&self, all: &ImportSpec, target: &mut dyn Catalog) -> Result<ImportSpec> {
        let stored = target.describe(&self.target).await?;
        let mut spec = ImportSpec {
            sources: Vec::new(),
            all_tables: None,
            include: Vec::new(),
            exclude: Vec::new(),
            table: Some(self.asked.to_string()),
            ..all.clone()
        };
        if let Some(mode @ (Mode::Upsert | Mode::Mirror | Mode::History)) = spec.mode {
            match self.key(stored.as_ref()) {
                Some(key) => spec.on = key.to_vec(),
                // All rows anew make the table just as equal to its source.
                None if mode == Mode::Mirror => spec.mode = Some(Mode::Overwrite),
                None => fail!(
                    Schema,
                    [
                        format!("table {} has no key, which ", self.listed),
                        option("mode").set_to(mode),
                        " needs; give it one, leave it out with ",
                        option("exclude"),
                        ", or use ",
                        option("mode").set_to(Mode::Mirror)
                    ]
                ),
            }
        }
        // Most databases have tables with no rows, and a copy of those loses nothing.
        if spec.removes_missing_rows() && !spec.allow_empty {
            spec.allow_empty = !has_rows(target, stored.as_ref()).await?;
        }
        Ok(spec)
    }

    /// The source's primary key, unless the target has only others. A null would match no row.
    fn key<'a>(&'a self, target: Option<&'a StoredTable>) -> Option<&'a [String]> {
        let is_usable = |key: &&Vec<String>| {
            let is_there = |name: &String| {
                let column = self.source.column(name).filter(|column| !column.generated);
                let of_target = target.and_then(|table| table.column(name));
                column.is_some_and(|column| {
                    column.not_null
                        || self.ties.primary_key.contains(name)
                        || of_target.is_some_and(|column| column.not_null)
                })
            };
            !key.is_empty() && key.iter().all(is_there)
        };
        let of_source = [&self.ties.primary_key]
            .into_iter()
            .chain(&self.source.keys);
        let of_target = target.iter().flat_map(|table| &table.keys);
        let usable = Vec::from_iter(of_source.chain(of_target).filter(is_usable));
        let indexed = usable
            .iter()
            .find(|key| target.is_some_and(|table| table.has_key(key)));
        indexed.or(usable.first()).map(|key| key.as_slice())
    }
}

pub(crate) async fn has_rows(
    catalog: &mut dyn Catalog,
    table: Option<&StoredTable>,
) -> Result<bool> {
    let Some(table) = table else {
        return Ok(false);
    };
    let required = table.columns.iter().find(|column| column.not_null);
    for column in required.map_or(&table.columns[..], std::slice::from_ref) {
        if catalog.has_values(&table.name, &column.name).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
