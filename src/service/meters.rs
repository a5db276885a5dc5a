//! Imports and rows by caller, store and table: as metrics, and as the recent rate of each table.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::BuildHasher,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use foldhash::fast::RandomState;

use crate::{
    error::Error,
    ledger::TableRate,
    spec::{Report, Status},
};

/// Callers choose tables' names, so past this many sets of labels a table counts as [`OTHER`].
const MOST_SERIES: usize = 500;
const LONGEST_LABEL: usize = 200;
const OTHER: &str = "(other)";
/// How many samples of a table's rate are kept.
pub(crate) const RATE_SAMPLES: usize = 60;
pub(crate) const SAMPLE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Hash)]
pub(super) struct ImportLabels<'a> {
    pub store: &'a str,
    pub table: &'a str,
    pub caller: Option<&'a str>,
}

struct Series {
    labels: [(&'static str, String); 3],
    committed: metrics::Counter,
    rows: metrics::Counter,
    rejected: metrics::Counter,
    /// Since the last sample.
    new_rows: u64,
}

impl Series {
    fn new(
        ImportLabels {
            store,
            table,
            caller,
        }: ImportLabels,
    ) -> Self {
        let labels = [
            ("store", store.to_owned()),
            ("table", table.to_owned()),
            ("caller", caller.unwrap_or_default().to_owned()),
        ];
        Self {
            committed: imports(&labels, Status::Committed),
            rows: metrics::counter!("weirgate_table_rows_total", &labels),
            rejected: metrics::counter!("weirgate_table_rejected_rows_total", &labels),
            labels,
            new_rows: 0,
        }
    }
}

fn imports(labels: &[(&'static str, String)], status: Status) -> metrics::Counter {
    let labels = [labels, &[("status", status.to_string())]].concat();
    metrics::counter!("weirgate_table_imports_total", &labels)
}

struct Readings {
    hasher: RandomState,
    series: HashMap<u64, Series, RandomState>,
    /// By store and table, rows a second, the oldest first.
    rates: BTreeMap<(String, String), VecDeque<f32>>,
    sampled: Instant,
}

impl Readings {
    /// Tables that were only failed on leave half of the series to those that have rows.
    fn series(&mut self, mut labels: ImportLabels, has_committed: bool) -> &mut Series {
        let most = if has_committed {
            MOST_SERIES
        } else {
            MOST_SERIES / 2
        };
        let is_known = || self.series.contains_key(&self.hasher.hash_one(labels));
        if labels.table.len() > LONGEST_LABEL || (self.series.len() >= most && !is_known()) {
            labels.table = OTHER;
        }
        let id = self.hasher.hash_one(labels);
        self.series.entry(id).or_insert_with(|| Series::new(labels))
    }
}

pub(super) struct Meters(Mutex<Readings>);

impl Meters {
    pub fn new() -> Self {
        Self(Mutex::new(Readings {
            hasher: RandomState::default(),
            series: HashMap::default(),
            rates: BTreeMap::new(),
            sampled: Instant::now(),
        }))
    }

    fn readings(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `labels` has the table that the request named, and a report those that were written.
    pub fn count_import(&self, labels: ImportLabels, outcome: Result<&Report, &Error>) {
        let mut readings = self.readings();
        let report = match outcome {
            Ok(report) if report.status == Status::Committed => report,
            _ => {
                let status = outcome.map_or(Status::Failed, |report| report.status);
                imports(&readings.series(labels, false).labels, status).increment(1);
                return;
            }
        };
        for table in &report.tables {
            let series = readings.series(
                ImportLabels {
                    table: &table.name,
                    ..labels
                },
                true,
            );
            series.committed.increment(1);
            series.rows.increment(table.rows);
            series.rejected.increment(table.rejected);
            series.new_rows += table.rows;
        }
    }

    /// For rows that came by no request.
    pub fn count_rows(&self, labels: ImportLabels, rows: u64) {
        let mut readings = self.readings();
        let series = readings.series(labels, true);
        series.rows.increment(rows);
        series.new_rows += rows;
    }

    pub fn count_group(&self, members: usize, took: Duration) {
        metrics::counter!("weirgate_groups_total").increment(1);
        metrics::counter!("weirgate_grouped_pushes_total").increment(members as u64);
        metrics::histogram!("weirgate_commit_seconds").record(took);
    }

    /// Adds a sample to each table's rates, and forgets the tables that have had no rows lately.
    pub fn sample(&self) {
        let readings = &mut *self.readings();
        let seconds = std::mem::replace(&mut readings.sampled, Instant::now())
            .elapsed()
            .as_secs_f32();
        for rates in readings.rates.values_mut() {
            rates.pop_front();
            rates.push_back(0.0);
        }
        for series in readings
            .series
            .values_mut()
            .filter(|series| series.new_rows > 0)
        {
            let [(_, store), (_, table), _] = series.labels.clone();
            let rates = readings.rates.entry((store, table));
            let rates = rates.or_insert_with(|| vec![0.0; RATE_SAMPLES].into());
            rates[RATE_SAMPLES - 1] +=
                std::mem::take(&mut series.new_rows) as f32 / seconds.max(0.1);
        }
        readings
            .rates
            .retain(|_, rates| rates.iter().any(|rate| *rate > 0.0));
    }

    pub fn rates(&self) -> Vec<TableRate> {
        let readings = self.readings();
        let rates = readings
            .rates
            .iter()
            .map(|((store, table), rates)| TableRate {
                store: store.clone(),
                table: table.clone(),
                rows_a_second: rates
                    .iter()
                    .map(|rate| (rate * 10.0).round() / 10.0)
                    .collect(),
            });
        rates.collect()
    }
}
