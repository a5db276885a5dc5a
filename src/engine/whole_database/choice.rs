//! Which of a source's tables `--all-tables` copies, and what it leaves behind.

use std::collections::BTreeMap;

use glob::{MatchOptions, Pattern};

use crate::{
    error::{Result, error, fail},
    phrase::{Phrase, option},
    pipeline::JobContext,
    schema::{TableName, names},
    spec::ImportSpec,
    store::{Store, StoredTable},
};

/// By kind, the names of what the copy lacks.
#[derive(Default)]
pub(super) struct LeftBehind(BTreeMap<String, Vec<String>>);

impl LeftBehind {
    pub fn add(&mut self, kind: &str, name: impl ToString) {
        self.0
            .entry(kind.to_owned())
            .or_default()
            .push(name.to_string());
    }

    pub fn notices(self) -> Vec<Phrase> {
        let notice = |(kind, names): (String, Vec<String>)| {
            Phrase::from(format!(
                "the copy leaves behind {kind}: {}",
                names.join(", ")
            ))
        };
        self.0.into_iter().map(notice).collect()
    }
}

pub(crate) struct TablePatterns {
    key: &'static str,
    /// Each with whether it has matched.
    patterns: Vec<(Pattern, bool)>,
}

impl TablePatterns {
    pub fn new(key: &'static str, texts: &[String]) -> Result<Self> {
        let parse = |text: &String| match Pattern::new(text) {
            Ok(pattern) => Ok((pattern, false)),
            Err(cause) => Err(error!(Usage, [option(key).set_to(text), ": {cause}"])),
        };
        let patterns = texts.iter().map(parse).collect::<Result<_>>()?;
        Ok(Self { key, patterns })
    }

    /// A pattern may name a table with its schema or without.
    pub fn match_table(&mut self, table: &TableName) -> bool {
        let any_case = MatchOptions {
            case_sensitive: false,
            ..MatchOptions::new()
        };
        let mut is_matched = false;
        for (pattern, has_matched) in &mut self.patterns {
            if [&table.name, &table.plain()]
                .iter()
                .any(|name| pattern.matches_with(name, any_case))
            {
                (*has_matched, is_matched) = (true, true);
            }
        }
        is_matched
    }

    /// A pattern that was mistyped would copy what should stay, or miss what should not.
    pub fn check_all_have_matched(&self, source: &str, tables: &[TableName]) -> Result<()> {
        if let Some((pattern, _)) = self.patterns.iter().find(|(_, has_matched)| !has_matched) {
            let known = tables.iter().map(|table| table.name.as_str());
            fail!(
                NotFound,
                [
                    option(self.key).set_to(pattern),
                    " matches no table of {source}",
                    names::suggestion(pattern.as_str(), known)
                ]
            );
        }
        Ok(())
    }
}

/// A table to copy, and its name as the source lists it: without the default schema.
pub(super) struct ChosenTable {
    pub listed: TableName,
    pub stored: StoredTable,
}

pub(super) async fn choose(
    spec: &ImportSpec,
    source: &dyn Store,
    job: &JobContext,
    left_behind: &mut LeftBehind,
) -> Result<Vec<ChosenTable>> {
    let schema = spec
        .all_tables
        .as_deref()
        .filter(|schema| !schema.is_empty());
    let mut include = TablePatterns::new("include", &spec.include)?;
    let mut exclude = TablePatterns::new("exclude", &spec.exclude)?;
    let mut catalog = source.catalog().await?;
    let mut candidates = Vec::new();
    let mut chosen = Vec::new();
    for (listed, is_view) in catalog.tables().await? {
        let name = catalog.resolve(&listed).await?;
        let is_in_reach = match schema {
            Some(schema) => name
                .schema
                .as_deref()
                .is_some_and(|own| names::same(own, schema)),
            None => listed.schema.is_none() || !source.capabilities().lists_other_databases,
        };
        if !is_in_reach || !job.options.tables.holds(&listed) {
            continue;
        }
        let is_included = include.match_table(&name) || spec.include.is_empty();
        if !exclude.match_table(&name) && is_included {
            if is_view {
                left_behind.add("views", &listed);
            } else if let Some(stored) = catalog.describe(&name).await? {
                if stored.columns.is_empty() {
                    left_behind.add("tables with no columns", &listed);
                } else if catalog.ties(&name).await?.is_foreign {
                    left_behind.add("foreign tables", &listed);
                } else {
                    chosen.push(ChosenTable { listed, stored });
                }
            }
        }
        candidates.push(name);
    }
    let source = source.name();
    if candidates.is_empty() {
        let within = schema
            .map(|schema| format!(" in the schema {schema:?}"))
            .unwrap_or_default();
        fail!(
            NotFound,
            "{source} has no tables{within}; check its address"
        );
    }
    include.check_all_have_matched(source, &candidates)?;
    exclude.check_all_have_matched(source, &candidates)?;
    Ok(chosen)
}
