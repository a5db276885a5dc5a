//! Which of the source's tables are replicated just now, and under which names.

use std::collections::{HashMap, HashSet};

use super::{
    options::ReplicaOptions,
    server::{ListedTable, ServerFacts, SourceServer},
    shape::TableShape,
};
use crate::{
    engine::TablePatterns,
    error::{Error, Result, error},
    schema::{TableName, names},
    spec::ImportSpec,
};

pub(super) struct SourceTableChoice {
    pub shape: TableShape,
    /// The copy's name, before the store has resolved it.
    pub asked: TableName,
    pub own_name: TableName,
}

/// One look at the source's catalogue.
pub(super) struct SourceSurvey {
    pub facts: ServerFacts,
    pub tables: Vec<SourceTableChoice>,
    /// Why other tables that were asked for are not among them.
    pub obstacles: Vec<String>,
    /// A pattern matches no table.
    pub mistyped: Option<Error>,
}

impl ListedTable {
    fn full_name(&self) -> TableName {
        TableName::within(Some(&self.schema), &self.name)
    }
}

impl SourceSurvey {
    pub async fn take(
        server: &SourceServer,
        options: &ReplicaOptions,
        is_exact: bool,
    ) -> Result<Self> {
        let facts = server.facts().await?;
        let import = &options.spec.import;
        let mut obstacles = Vec::new();
        let (mut wanted, mistyped) = match &import.all_tables {
            Some(schema) => matching(&facts.tables, schema, import, is_exact)?,
            None => (
                named(&facts.tables, &import.source_tables, &mut obstacles)?,
                None,
            ),
        };
        leave_out_partitions(&mut wanted, &facts.tables);
        let shapes = server
            .shapes(wanted.iter().map(|(table, _)| table.oid))
            .await?;
        let mut shapes: HashMap<_, _> =
            shapes.into_iter().map(|shape| (shape.oid, shape)).collect();
        let mut tables = Vec::new();
        for (listed, asked) in wanted {
            let Some(mut shape) = shapes.remove(&listed.oid) else {
                continue;
            };
            let own_name = listed.full_name();
            for column in &mut shape.columns {
                column.is_text = options.is_text(&own_name, &column.name);
            }
            let found = shape.obstacles(&facts.role, facts.version, options.keeps_history());
            if found.is_empty() {
                tables.push(SourceTableChoice {
                    shape,
                    asked,
                    own_name,
                });
            }
            obstacles.extend(found);
        }
        Ok(Self {
            facts,
            tables,
            obstacles,
            mistyped,
        })
    }

    /// Whether it has other tables, or other columns in them.
    pub fn differs_from(&self, other: &Self) -> bool {
        let outline = |survey: &Self| {
            let of_table = |table: &SourceTableChoice| {
                let versions = table.shape.columns.iter().map(|column| column.version);
                (table.own_name.clone(), Vec::from_iter(versions))
            };
            Vec::from_iter(survey.tables.iter().map(of_table))
        };
        outline(self) != outline(other)
    }

    pub fn shapes(&self) -> Vec<&TableShape> {
        self.tables.iter().map(|table| &table.shape).collect()
    }
}

type WantedTables<'a> = Vec<(&'a ListedTable, TableName)>;

fn matching<'a>(
    listed: &'a [ListedTable],
    schema: &str,
    import: &ImportSpec,
    is_exact: bool,
) -> Result<(WantedTables<'a>, Option<Error>)> {
    let mut include = TablePatterns::new("include", &import.include)?;
    let mut exclude = TablePatterns::new("exclude", &import.exclude)?;
    let (mut wanted, mut candidates) = (Vec::new(), Vec::new());
    let mut excluded = HashSet::new();
    for table in listed {
        if table.is_of_extension || !(schema.is_empty() || names::same(&table.schema, schema)) {
            continue;
        }
        let name = table.full_name();
        let is_included = include.match_table(&name) || import.include.is_empty();
        if exclude.match_table(&name) {
            excluded.insert(table.oid);
        } else if is_included {
            let is_bare = table.is_in_default_schema || !(is_exact || schema.is_empty());
            wanted.push((
                table,
                if is_bare {
                    TableName::bare(&table.name)
                } else {
                    name.clone()
                },
            ));
        }
        candidates.push(name);
    }
    let parents = parents(listed);
    wanted.retain(|(table, _)| !is_below(table.oid, &excluded, &parents));
    let check =
        |patterns: &TablePatterns| patterns.check_all_have_matched("the source", &candidates);
    Ok((wanted, check(&include).and(check(&exclude)).err()))
}

fn named<'a>(
    listed: &'a [ListedTable],
    given: &[String],
    obstacles: &mut Vec<String>,
) -> Result<WantedTables<'a>> {
    let mut wanted = WantedTables::new();
    for text in given {
        let (from, to) = text
            .split_once('=')
            .map_or((text.as_str(), None), |(from, to)| (from, Some(to)));
        let name = TableName::parse(from)?;
        let is_in_reach = |table: &&ListedTable| match &name.schema {
            Some(schema) => names::same(schema, &table.schema),
            None => table.is_visible,
        };
        let in_reach = Vec::from_iter(listed.iter().filter(is_in_reach));
        let known = in_reach.iter().map(|table| table.name.as_str());
        let Some(at) = names::position(known.clone(), &name.name) else {
            obstacles.push(format!(
                "it has no table {from}{}",
                names::suggestion(&name.name, known)
            ));
            continue;
        };
        let table = in_reach[at];
        if wanted.iter().any(|(other, _)| other.oid == table.oid) {
            return Err(error!(
                Usage,
                "table {from} is named twice; a replica has one copy of it"
            ));
        }
        wanted.push((
            table,
            to.map_or(Ok(TableName::bare(&table.name)), TableName::parse)?,
        ));
    }
    Ok(wanted)
}

fn parents(listed: &[ListedTable]) -> HashMap<u32, u32> {
    listed
        .iter()
        .filter_map(|table| Some((table.oid, table.parent?)))
        .collect()
}

fn is_below(table: u32, others: &HashSet<u32>, parents: &HashMap<u32, u32>) -> bool {
    let mut above = std::iter::successors(parents.get(&table), |parent| parents.get(parent));
    above.any(|parent| others.contains(parent))
}

/// The log gives a partition's rows as those of the highest table that is published.
fn leave_out_partitions(wanted: &mut WantedTables, listed: &[ListedTable]) {
    let (all, parents) = (
        wanted.iter().map(|(table, _)| table.oid).collect(),
        parents(listed),
    );
    wanted.retain(|(table, _)| !is_below(table.oid, &all, &parents));
}
