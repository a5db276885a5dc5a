//! Something that a store keeps in memory for each table that it has used lately.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// A value goes when it is too old, or to make room for another table's.
pub(crate) struct Lately<T> {
    lifetime: Duration,
    most_tables: usize,
    values: Mutex<HashMap<String, (Instant, T)>>,
}

impl<T: Clone> Lately<T> {
    pub fn new(lifetime: Duration, most_tables: usize) -> Self {
        Self {
            lifetime,
            most_tables,
            values: Mutex::default(),
        }
    }

    fn living(&self) -> MutexGuard<'_, HashMap<String, (Instant, T)>> {
        let mut values = self.values.lock().unwrap_or_else(PoisonError::into_inner);
        values.retain(|_, (since, _)| since.elapsed() < self.lifetime);
        values
    }

    pub fn get(&self, table: &str) -> Option<T> {
        self.living().get(table).map(|(_, value)| value.clone())
    }

    pub fn put(&self, table: &str, value: T) {
        let mut values = self.living();
        values.insert(table.to_owned(), (Instant::now(), value));
        if values.len() > self.most_tables
            && let Some(oldest) = values.values().map(|(since, _)| *since).min()
        {
            values.retain(|_, (since, _)| *since > oldest);
        }
    }

    pub fn remove(&self, table: &str) {
        self.living().remove(table);
    }
}

/// Spaces out the searches for what has expired, which are too costly to make at each call.
pub(crate) struct SweepSchedule(Lately<()>);

impl SweepSchedule {
    pub fn new() -> Self {
        Self(Lately::new(Duration::from_secs(600), 4096))
    }

    /// Whether the table's sweep is due. If so, it counts as made.
    pub fn take_turn(&self, table: &str) -> bool {
        let is_due = self.0.get(table).is_none();
        if is_due {
            self.0.put(table, ());
        }
        is_due
    }
}
