//! The report of a whole run, and its metrics, summed from what each commit stored.

use std::{mem, sync::Arc};

use super::{FollowOptions, Stretch, context::NoticeLog};
use crate::spec::{Report, Status, TableReport};

pub(super) struct RunSummary {
    report: Report,
    options: Arc<FollowOptions>,
    notices: Arc<NoticeLog>,
    records: metrics::Counter,
}

impl RunSummary {
    pub fn new(options: Arc<FollowOptions>, notices: Arc<NoticeLog>) -> Self {
        let name = options.name.clone();
        let records = metrics::counter!("weirgate_consumer_messages_total", "consumer" => name);
        records.increment(0);
        Self {
            report: Report {
                status: Status::Skipped,
                ..Report::default()
            },
            options,
            notices,
            records,
        }
    }

    pub fn add_import(&mut self, import: Report) {
        for notice in import.notices {
            self.notices.add(notice);
        }
        for table in import.tables {
            let tables = &mut self.report.tables;
            match tables.iter_mut().find(|sum| sum.name == table.name) {
                Some(sum) => add_table(sum, table),
                None => tables.push(table),
            }
        }
        self.report.job = import.job;
    }

    /// Counts the records of a stretch that is durable. Its rows come with its import.
    pub fn add_stretch(&mut self, stretch: &Stretch) {
        self.report.partitions.clone_from(&stretch.progress);
        if stretch.records == 0 {
            return;
        }
        let letters = stretch
            .bad
            .letters()
            .map_or(0, |letters| letters.places.len() as u64);
        self.report.status = Status::Committed;
        self.report.tombstones += stretch.skipped_deletes as u64;
        self.leading_table().rejected += letters;
        self.records.increment(stretch.records as u64);
        metrics::counter!("weirgate_rejected_rows_total").increment(letters);
        if letters > 0 {
            self.notices.add(format!(
                "{} has bad messages, which go to table {}",
                self.options.source,
                self.options.letters_table.plain()
            ));
        }
    }

    /// The table of the rows comes first, even if only dead letters were stored.
    fn leading_table(&mut self) -> &mut TableReport {
        let letters = self.options.letters_table.plain();
        let tables = &mut self.report.tables;
        if tables.first().is_none_or(|first| first.name == letters) {
            let table = TableReport {
                name: self.options.table.plain(),
                ..TableReport::default()
            };
            tables.insert(0, table);
        }
        &mut tables[0]
    }

    pub fn finish(self) -> Report {
        Report {
            notices: self.notices.all(),
            ..self.report
        }
    }
}

/// Counts and changes add up. The rest describes the table as `later` left it.
fn add_table(sum: &mut TableReport, later: TableReport) {
    let earlier = mem::replace(sum, later);
    sum.rows += earlier.rows;
    sum.rejected += earlier.rejected;
    sum.inserted += earlier.inserted;
    sum.updated += earlier.updated;
    sum.unchanged += earlier.unchanged;
    sum.deleted += earlier.deleted;
    sum.filtered += earlier.filtered;
    sum.duplicates += earlier.duplicates;
    sum.migration = sum.migration.or(earlier.migration);
    sum.changes.splice(..0, earlier.changes);
}
