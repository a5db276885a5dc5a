//! The options of a graph import, and what it adds to a report.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    Assignment, MappingSource,
    keys::{self, checked_keys},
};
use crate::{
    error::{Result, error},
    phrase::option,
    schema::TableName,
};

/// What a graph is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GraphSource {
    /// RDF files.
    Rdf,
    /// Tables whose references are found or given.
    Tables,
    /// Tables that a mapping describes.
    Mapping,
}

impl GraphSource {
    /// Whether an option of an import, given by its key, applies to this kind of graph.
    pub(crate) fn takes(self, key: &str) -> bool {
        /// What applies to RDF, which has no columns to read or type.
        const FOR_RDF: &str = "graph sources exec commit store mode if_missing key keep_keys allow_empty transaction_rows owner meta \
            batch_rows max_record_size max_inflated_size";
        /// What does not apply to a graph that is made from tables.
        const NOT_FOR_TABLES: &str = "exec table on once on_changed recreate schema_changes migrations order_by \
            partition_by commit_each_table connections table_options materialize query dead_letters \
            min_age job_column cursor cursor_lag reset_cursor all_tables include exclude";
        let is_among = |keys: &str| keys.split(' ').any(|known| known == key);
        match self {
            Self::Rdf => is_among(FOR_RDF),
            Self::Tables => !is_among(NOT_FOR_TABLES) && key != "on_duplicate",
            Self::Mapping => !is_among(NOT_FOR_TABLES),
        }
    }
}

/// A way of writing RDF.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RdfSyntax {
    /// Turtle
    Turtle,
    /// N-Triples
    Ntriples,
    /// Notation3
    N3,
    /// JSON-LD
    Jsonld,
    /// RDF/XML, which most OWL files are
    Rdfxml,
    /// N-Quads
    Nquads,
    /// TriG
    Trig,
}

impl RdfSyntax {
    pub(crate) fn of_suffix(suffix: &str) -> Option<Self> {
        Some(match suffix.to_ascii_lowercase().as_str() {
            "ttl" => Self::Turtle,
            "nt" => Self::Ntriples,
            "n3" => Self::N3,
            "jsonld" | "json" => Self::Jsonld,
            "rdf" | "rdfs" | "xml" | "owl" => Self::Rdfxml,
            "nq" => Self::Nquads,
            "trig" => Self::Trig,
            _ => return None,
        })
    }
}

/// The options that make an import fill a graph, in place of a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
#[non_exhaustive]
pub struct GraphSpec {
    /// What the graph is made from.
    pub from: GraphSource,
    /// The graph's name; `graph` by default.
    #[serde(default, deserialize_with = "keys::text")]
    pub name: Option<String>,
    /// RDF: the syntax, where the suffix does not say it.
    pub syntax: Option<RdfSyntax>,
    /// RDF: what relative IRIs resolve against.
    pub base: Option<String>,
    /// RDF: for the URL of a JSON-LD context, the file that holds it.
    #[serde(default, deserialize_with = "keys::list")]
    pub context: Vec<String>,
    /// Tables: a table's key column, or nothing for no key.
    #[serde(default, deserialize_with = "keys::assignments")]
    pub table_key: Vec<Assignment>,
    /// Tables: for `TABLE.COL`, the table that it points at. If any is given, none is guessed from
    /// names.
    #[serde(default, deserialize_with = "keys::assignments")]
    pub relationship: Vec<Assignment>,
    /// Tables: the share of a candidate's values that must match; 0.95 by default.
    pub min_coverage: Option<f64>,
    /// Mapping: where the mapping is.
    pub mapping: Option<MappingSource>,
    /// Mapping: an end with no vertex gets a bare one.
    #[serde(default)]
    pub create_missing_vertices: bool,
    /// Mapping: edges go with the vertices that are replaced.
    #[serde(default)]
    pub force: bool,
    /// Where the paths of a mapping that is written in place start.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

checked_keys!(GraphSpec);

impl Serialize for GraphSpec {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl GraphSpec {
    pub(crate) const DEFAULT_NAME: &str = "graph";

    /// The graph named `graph`, with every option at its default.
    pub fn new(from: GraphSource) -> Self {
        Self {
            from,
            name: None,
            syntax: None,
            base: None,
            context: Vec::new(),
            table_key: Vec::new(),
            relationship: Vec::new(),
            min_coverage: None,
            mapping: None,
            create_missing_vertices: false,
            force: false,
            folder: PathBuf::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(Self::DEFAULT_NAME)
    }

    /// Each context's URL and file. A URL may hold `=`.
    pub(crate) fn contexts(&self) -> impl Iterator<Item = Result<(&str, &str)>> {
        self.context.iter().map(|pair| {
            pair.rsplit_once('=')
                .ok_or_else(|| error!(Usage, ["write ", option("context"), " as URL=FILE"]))
        })
    }
}

/// The two tables that are a graph.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GraphTables {
    pub nodes: TableName,
    pub edges: TableName,
}

impl GraphTables {
    pub const NODES: &str = "_nodes";
    pub const EDGES: &str = "_edges";

    pub fn of(graph: &str) -> Result<Self> {
        let name = TableName::parse(graph)?;
        let table = |suffix| name.sibling(format!("{}{suffix}", name.name));
        Ok(Self {
            nodes: table(Self::NODES),
            edges: table(Self::EDGES),
        })
    }
}

/// Splits `NAME=SOURCE`. A path that would pass for one, such as `year=2024/`, is written with `./`
/// before it.
pub(crate) fn split_named(source: &str) -> (Option<&str>, &str) {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|sign| sign.is_alphanumeric() || "_- ".contains(sign))
    };
    match source.split_once('=') {
        Some((name, rest)) if is_name(name) => (Some(name), rest),
        _ => (None, source),
    }
}

/// What a graph import adds to its report.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GraphReport {
    /// The nodes that it added or updated.
    pub nodes: u64,
    /// The edges that it wrote.
    pub edges: u64,
    /// Every candidate reference between related tables, the rejected ones too.
    #[serde(default)]
    pub relationships: Vec<Relationship>,
    /// Each related table's key column.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub keys: IndexMap<String, Option<String>>,
    /// In a plan, the related tables and their references as Mermaid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagram: Option<String>,
}

/// A column that may point at the key of a table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Relationship {
    /// The column's table.
    pub table: String,
    /// The column.
    pub column: String,
    /// The table that it points at.
    pub target: String,
    /// Whether the user gave it, so that one match is enough.
    pub given: bool,
    /// Its values that are not null.
    pub values: u64,
    /// Those that are keys of the target.
    pub matched: u64,
    /// Whether its matches become edges.
    pub accepted: bool,
    /// A few values that are no key.
    pub orphans: Vec<String>,
}

impl Relationship {
    /// A relationship that the caller knows of, not yet measured.
    pub fn given(table: &str, column: &str, target: &str) -> Self {
        Self {
            table: table.to_owned(),
            column: column.to_owned(),
            target: target.to_owned(),
            given: true,
            ..Self::default()
        }
    }
}
