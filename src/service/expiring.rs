//! The tables that have keys which will expire, as far as this replica has seen.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// A store may take this long after a key's end to remove it.
const MARGIN: Duration = Duration::from_secs(60);

/// By store and table, until when.
type Expiries = HashMap<String, HashMap<String, Instant>>;

#[derive(Default)]
pub(super) struct ExpiringKeys(Mutex<Expiries>);

impl ExpiringKeys {
    fn tables(&self) -> MutexGuard<'_, Expiries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, store: &str, table: &str, kept: Duration) {
        let until = Instant::now() + kept + MARGIN;
        let mut stores = self.tables();
        match stores
            .get_mut(store)
            .and_then(|tables| tables.get_mut(table))
        {
            Some(known) => *known = until.max(*known),
            None => {
                let tables = stores.entry(store.to_owned()).or_default();
                tables.insert(table.to_owned(), until);
            }
        }
    }

    /// The tables of a store in which keys may have expired lately.
    pub fn of_store(&self, store: &str) -> Vec<String> {
        let mut stores = self.tables();
        let Some(tables) = stores.get_mut(store) else {
            return Vec::new();
        };
        let now = Instant::now();
        tables.retain(|_, until| *until > now);
        tables.keys().cloned().collect()
    }
}
