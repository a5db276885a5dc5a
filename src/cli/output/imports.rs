//! The reports of imports, consumers, pipeline files and exports.

use indicatif::{HumanBytes, HumanCount};
use serde_json::json;

use super::{
    printer::Printer,
    terminal::{print_json, row, say, say_lines, say_table},
};
use crate::{
    ColumnReport, Exported, GraphReport, PartitionReport, PipelineReport, Relationship, Report,
    SlotStatus, Status, TableReport, error::listed,
};

impl Printer {
    /// `place` is the name of the store or the server.
    pub fn import(&self, report: &Report, place: &str) {
        self.notices(&report.notices);
        self.stored(report, place);
    }

    /// The report without its notices.
    pub fn stored(&self, report: &Report, place: &str) {
        self.json_or_summary(report, || {
            for table in &report.tables {
                say(table_counts(table));
                say(format!("  {}", column_list(&table.columns)));
            }
            if let Some(lag) = lag(&report.partitions) {
                say(lag);
            }
            if let Some(graph) = &report.graph {
                say_graph(graph);
            }
            say_failures(report);
            say(ending(report, place));
        });
    }

    pub fn slot(&self, status: &SlotStatus) {
        self.json_or(status, || {
            let state = match (status.lost, status.active) {
                (true, _) => "lost; --resync copies the tables again",
                (false, true) => "being read",
                (false, false) => "not being read",
            };
            let rows = [
                row(["slot", &format!("{}, {state}", status.slot)]),
                row(["lag", &HumanBytes(status.lag_bytes).to_string()]),
                row(["log held back", &HumanBytes(status.held_bytes).to_string()]),
                row(["tables", &status.tables.join(", ")]),
            ];
            say_table(rows, "");
        });
    }

    pub fn dropped_slot(&self, name: &str) {
        self.json_or_summary(&json!({ "dropped": name }), || {
            say(format!("dropped the slot and the publication {name}"));
        });
    }

    pub fn diagram(&self, report: &Report) {
        self.notices(&report.notices);
        self.json_or(report, || {
            if let Some(graph) = &report.graph
                && let Some(diagram) = &graph.diagram
            {
                say_lines(diagram);
            }
        });
    }

    /// One store of a pipeline file. Text comes store by store, and JSON at the end, from
    /// [`Self::pipeline`].
    pub fn pipeline_step(&self, report: &Report, store: &str) {
        if !self.json {
            self.import(report, store);
        }
    }

    pub fn pipeline(&self, outcome: &PipelineReport) {
        if self.json {
            self.notices(&outcome.report.notices);
            print_json(outcome);
        }
    }

    pub fn exports(&self, exported: &[Exported]) {
        self.json_or_summary(&json!({ "tables": exported }), || {
            for export in exported {
                say(format!(
                    "{}: {} to {}",
                    export.name,
                    row_count(export.rows),
                    export.to
                ));
            }
        });
    }
}

pub(super) fn row_count(count: u64) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} row{plural}", HumanCount(count))
}

/// Such as `orders: 5 rows, 1 bad, migration 2`.
pub(super) fn table_counts(table: &TableReport) -> String {
    let content = if table.view {
        "view".to_owned()
    } else {
        row_count(table.rows)
    };
    let mut line = format!("{}: {content}", table.name);
    // Where rows are only added, the first count says it all.
    let only_adds = table.inserted == table.rows && table.deleted == 0;
    let others = [
        (if only_adds { 0 } else { table.inserted }, "inserted"),
        (table.updated, "updated"),
        (table.unchanged, "unchanged"),
        (table.rejected, "bad"),
        (table.filtered, "filtered out"),
        (table.duplicates, "duplicate"),
        (table.deleted, "deleted"),
    ];
    for (count, what) in others {
        if count > 0 {
            line += &format!(", {} {what}", HumanCount(count));
        }
    }
    if let Some(number) = table.migration {
        line += &format!(", migration {number}");
    }
    line
}

fn column_list(columns: &[ColumnReport]) -> String {
    const SHOWN: usize = 20;
    let described = |column: &ColumnReport| format!("{} {}", column.name, column.ty);
    let mut list = Vec::from_iter(columns.iter().take(SHOWN).map(described)).join(", ");
    if columns.len() > SHOWN {
        list += &format!(" and {} more", columns.len() - SHOWN);
    }
    list
}

/// Such as `lag 0:12 1:0`, by partition.
pub(super) fn lag(partitions: &[PartitionReport]) -> Option<String> {
    let known = |at: &PartitionReport| Some(format!("{}:{}", at.partition, at.lag?));
    let lags = Vec::from_iter(partitions.iter().filter_map(known));
    (!lags.is_empty()).then(|| format!("lag {}", lags.join(" ")))
}

fn say_graph(graph: &GraphReport) {
    let keys = graph.keys.iter().map(|(table, key)| {
        row([
            "key",
            table,
            key.as_deref().unwrap_or("none; rows are numbered"),
        ])
    });
    say_table(keys, "");
    say_table(graph.relationships.iter().map(relationship_row), "");
    say(format!(
        "nodes: {}, edges: {}",
        HumanCount(graph.nodes),
        HumanCount(graph.edges)
    ));
}

fn relationship_row(found: &Relationship) -> Vec<String> {
    let verdict = if found.accepted {
        "accepted"
    } else {
        "rejected"
    };
    let reference = format!("{}.{} -> {}", found.table, found.column, found.target);
    let matches = format!(
        "{} of {} match",
        HumanCount(found.matched),
        HumanCount(found.values)
    );
    let orphans = if found.orphans.is_empty() {
        String::new()
    } else {
        format!("orphans: {}", listed(&found.orphans))
    };
    row([verdict, &reference, &matches, &orphans])
}

pub(super) fn say_failures(report: &Report) {
    for failure in &report.failures {
        let mut place = failure.table.clone();
        if let Some(column) = &failure.column
            && let Some(ty) = &failure.ty
        {
            place += &format!(", column {column:?} ({ty})");
        }
        say(format!(
            "  {} bad in {place}: {}",
            HumanCount(failure.count),
            failure.reason
        ));
    }
}

fn ending(report: &Report, place: &str) -> String {
    let job = &report.job;
    match report.status {
        Status::AlreadyCommitted => {
            format!("already committed to {place} by job {job}; nothing was stored now")
        }
        Status::Planned => format!("planned; nothing was stored in {place}"),
        Status::Skipped => format!("skipped; nothing was stored in {place}"),
        status => format!("{status} to {place} as job {job}"),
    }
}
