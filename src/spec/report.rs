//! What an import or a plan reports. Receipts store these types, so a field that is added needs a
//! default.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::GraphReport;
use crate::{
    error::{BadRow, Error},
    schema::{Change, LogicalType},
};

/// How an import ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The rows are stored.
    Committed,
    /// An earlier import with this key stored them; the report is that import's.
    AlreadyCommitted,
    /// There was nothing to do.
    Skipped,
    /// Nothing was written, since only a plan was asked for.
    Planned,
    /// Nothing was stored.
    #[default]
    Failed,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The outcome of an import or a plan. `--json` prints it as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The job's id.
    pub job: String,
    /// How it ended.
    pub status: Status,
    /// Why it failed.
    pub error: Option<String>,
    /// Everything that the user should know was decided or changed.
    pub notices: Vec<String>,
    /// The tables that it wrote.
    pub tables: Vec<TableReport>,
    /// Bad rows, summed up by table, column, type and reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The first 1,000 bad rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bad_rows: Vec<BadRow>,
    /// How far a consumer has come in each of its partitions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionReport>,
    /// The tombstones that a consumer skipped.
    #[serde(skip_serializing_if = "is_zero")]
    pub tombstones: u64,
    /// What a graph import adds.
    #[serde(flatten, skip_serializing_if = "Option::is_none")]
    pub graph: Option<GraphReport>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// A consumer's place in a partition.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionReport {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The next offset to read.
    pub offset: i64,
    /// How many offsets there are from there to the end, if the broker said.
    pub lag: Option<i64>,
}

impl PartitionReport {
    pub(crate) fn all(
        topic: &str,
        offsets: &BTreeMap<i32, i64>,
        ends: &BTreeMap<i32, i64>,
    ) -> Vec<Self> {
        let report = |(&partition, &offset)| Self {
            topic: topic.to_owned(),
            partition,
            offset,
            lag: ends
                .get(&partition)
                .map(|end: &i64| i64::max(end - offset, 0)),
        };
        offsets.iter().map(report).collect()
    }
}

/// How one of a service's consumers is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ConsumerStatus {
    pub name: String,
    pub table: String,
    pub topic: String,
    /// Why it has stopped, or is trying again.
    pub error: Option<String>,
    /// It does not try again until it is told to.
    pub has_stopped: bool,
    pub partitions: Vec<PartitionReport>,
    /// For a database's replica: how much of the log it has yet to confirm, and how much it holds back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_bytes: Option<u64>,
    /// The partition and the offset of each bad message that an operator has let it skip.
    #[serde(skip)]
    pub excused: BTreeSet<(i32, i64)>,
    /// The rows that it has stored since the service last counted them.
    #[serde(skip)]
    pub new_rows: u64,
}

impl Report {
    /// Takes in the tables, notices and bad rows of a later job.
    pub(crate) fn add(&mut self, later: Self) {
        self.notices.extend(later.notices);
        self.tables.extend(later.tables);
        self.failures.extend(later.failures);
        self.bad_rows.extend(later.bad_rows);
        self.graph = later.graph.or(self.graph.take());
    }

    /// The report of a job that failed.
    pub fn failed(job: &str, error: &Error) -> Self {
        Self {
            job: job.to_owned(),
            error: Some(error.to_string()),
            bad_rows: error.bad_row().cloned().into_iter().collect(),
            ..Self::default()
        }
    }
}

/// What an import did to one table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TableReport {
    /// The table.
    pub name: String,
    /// Whether it is a view, made by a pipeline file's query.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub view: bool,
    /// The source's rows that the table has now.
    pub rows: u64,
    /// Bad rows left out.
    pub rejected: u64,
    /// Rows that `--where` left out.
    pub filtered: u64,
    /// Rows that `--on-duplicate` left out or replaced.
    pub duplicates: u64,
    /// Rows that were added.
    pub inserted: u64,
    /// Stored rows that took other values, or a new version.
    pub updated: u64,
    /// Stored rows that were deleted or closed. A tombstone counts even if it found no row.
    pub deleted: u64,
    /// Rows that were stored as they are already, and so were not written.
    pub unchanged: u64,
    /// The number of the migration that changed the table.
    pub migration: Option<u32>,
    /// The whole table afterwards.
    pub columns: Vec<ColumnReport>,
    /// The changes to its definition.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// What only a plan shows.
    #[serde(flatten, skip_serializing_if = "Option::is_none")]
    pub preview: Option<TablePreview>,
}

/// What a plan shows of a table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TablePreview {
    /// The statements that would change it.
    pub ddl: Vec<String>,
    /// The first rows as text, with a value for each of the table's columns.
    pub sample: Vec<Vec<Option<String>>>,
    /// Where it lies in each of its first CSV files or sheets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placements: Vec<Placement>,
}

/// Which lines of a CSV file or a sheet are not data. Lines count from 1.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The file or sheet.
    pub source: String,
    /// The titles that were detected above the table.
    pub title_lines: Vec<u64>,
    /// The header, if there is one.
    pub header_lines: Vec<u64>,
    /// How often the header comes again.
    pub repeated_headers: u64,
    /// The first 100 places where it does.
    pub repeated_header_lines: Vec<u64>,
    /// The footer.
    pub footer_lines: Vec<u64>,
}

impl Placement {
    /// As in `lines 1-3, 7`.
    pub(crate) fn spell(lines: &[u64]) -> String {
        let runs = lines
            .chunk_by(|line, next| line + 1 == *next)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
        let plural = if lines.len() > 1 { "s" } else { "" };
        format!("line{plural} {}", Vec::from_iter(runs).join(", "))
    }

    /// The placement in words. None if the first line is the header, and all others are data.
    pub(crate) fn summary(&self) -> Option<String> {
        let parts = [
            ("titles", &self.title_lines),
            ("header", &self.header_lines),
            ("header again", &self.repeated_header_lines),
            ("footer", &self.footer_lines),
        ];
        let mut found = Vec::new();
        for (part, lines) in parts {
            if !lines.is_empty() {
                found.push(format!("{part} on {}", Self::spell(lines)));
            }
        }
        if self.header_lines.is_empty() {
            found.push("no header".to_owned());
        }
        if self.header_lines == [1] && found.len() == 1 {
            return None;
        }
        Some(format!("{}: {}", self.source, found.join("; ")))
    }
}

/// A column of a table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnReport {
    /// Its name.
    pub name: String,
    /// Its logical type.
    #[serde(rename = "type")]
    pub ty: String,
    /// The spatial reference of a geometry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub srid: Option<i32>,
    /// What inference saw, in a plan.
    #[serde(flatten, skip_serializing_if = "Option::is_none")]
    pub findings: Option<ColumnFindings>,
}

impl ColumnReport {
    pub(crate) fn new(name: &str, ty: LogicalType) -> Self {
        let srid = if let LogicalType::Geometry(geometry) = ty {
            Some(geometry.srid)
        } else {
            None
        };
        Self {
            name: name.to_owned(),
            ty: ty.to_string(),
            srid,
            findings: None,
        }
    }
}

/// What inference saw in a column.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnFindings {
    /// Whether any value is null.
    pub nulls: bool,
    /// Whether it has few distinct values.
    pub low_cardinality: bool,
    /// The first value that kept it from a narrower type.
    pub decided_by: Option<Witness>,
}

/// A value, and where it stands.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Witness {
    /// Its source.
    pub source: String,
    /// Its line.
    pub line: u64,
    /// The value, shortened if long.
    pub value: String,
}

/// The bad rows that share a cause.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The table.
    pub table: String,
    /// The column at fault, if a single one is.
    pub column: Option<String>,
    /// That column's type.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// What is wrong.
    pub reason: String,
    /// How many rows.
    pub count: u64,
}
