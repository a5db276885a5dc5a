//! Connections that are kept between transactions. Admission bounds how many are in use, and so how many are kept.

use std::{
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::{task::JoinHandle, time::timeout};

use super::{
    address::{Address, Connection},
    log_writer::LogWaker,
};
use crate::error::Result;

/// Firewalls forget idle connections without a word.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// A kept connection that takes longer to answer is taken for dead.
const ANSWER_TIME: Duration = Duration::from_secs(2);
const ROLLBACK_TIME: Duration = Duration::from_millis(500);

pub(super) struct Pool {
    address: Address,
    kept: Mutex<Kept>,
    pub log_waker: LogWaker,
}

#[derive(Default)]
struct Kept {
    idle: Vec<(Arc<Connection>, Instant)>,
    /// The rollbacks of connections that were dropped.
    returning: Vec<JoinHandle<()>>,
}

/// Dropping it rolls back, and returns the connection if that works.
pub(super) struct Pooled {
    connection: Arc<Connection>,
    pool: Option<Arc<Pool>>,
}

impl Pool {
    pub fn new(address: Address) -> Arc<Self> {
        Arc::new(Self { address, kept: Mutex::default(), log_waker: LogWaker::default() })
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It waits for one that is on its way back, or an import that has just planned would write on a second connection.
    async fn take_kept(self: &Arc<Self>) -> Option<Pooled> {
        loop {
            let rollback = {
                let mut kept = self.kept();
                kept.idle.retain(|(connection, since)| since.elapsed() < KEPT_FOR && !connection.client.is_closed());
                if let Some((connection, _)) = kept.idle.pop() {
                    return Some(Pooled { connection, pool: Some(self.clone()) });
                }
                kept.returning.pop()?
            };
            timeout(ROLLBACK_TIME, rollback).await.ok();
        }
    }

    pub async fn take(self: &Arc<Self>) -> Result<Pooled> {
        match self.take_kept().await {
            Some(kept) => Ok(kept),
            None => Ok(Pooled { connection: Arc::new(self.address.connect().await?), pool: Some(self.clone()) }),
        }
    }

    /// A connection that has run `begin`, which also proves that a kept one still works.
    pub async fn begin(self: &Arc<Self>, begin: &str) -> Result<Pooled> {
        if let Some(mut kept) = self.take_kept().await {
            if matches!(timeout(ANSWER_TIME, kept.client.batch_execute(begin)).await, Ok(Ok(()))) {
                return Ok(kept);
            }
            kept.pool = None;
            self.kept().idle.clear();
        }
        let connection = self.take().await?;
        connection.client.batch_execute(begin).await?;
        Ok(connection)
    }
}

impl Pooled {
    /// For a connection that is in no transaction.
    pub fn give_back(mut self) {
        if let Some(pool) = self.pool.take() {
            pool.kept().idle.push((self.connection.clone(), Instant::now()));
        }
    }

    /// If a statement is still running, dropping the connection cancels that.
    pub async fn roll_back(mut self) {
        let pool = self.pool.take();
        if matches!(timeout(ROLLBACK_TIME, self.client.batch_execute("ROLLBACK")).await, Ok(Ok(()))) {
            self.pool = pool;
            self.give_back();
        }
    }
}

impl Deref for Pooled {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let (Some(pool), Ok(runtime)) = (self.pool.take(), tokio::runtime::Handle::try_current()) {
            let (connection, home) = (self.connection.clone(), pool.clone());
            let rollback = runtime.spawn(async { Self { connection, pool: Some(home) }.roll_back().await });
            let mut kept = pool.kept();
            kept.returning.retain(|earlier| !earlier.is_finished());
            kept.returning.push(rollback);
        }
    }
}
