//! Waiting for a driver's call, which blocks and cannot be interrupted.
//!
//! A second connection asks the server why a call is not answered, so that a statement which is at
//! work may take as long as it needs. A second connection also ends the session of a call that is
//! no longer waited for, which frees the locks and the thread.

use std::{
    convert::Infallible,
    sync::{Mutex, PoisonError, Weak},
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{dialect::SqlDialect, endpoint::DriverEndpoint, wire::Wire};
use crate::{
    blocking::Blocking,
    error::Result,
    retry::Backoff,
    store::{
        TextRow,
        postgres::activity::{self, FIRST_LOOK_AFTER, FIRST_LOOK_TIME, LOOK_TIME, Unanswered},
        sql::AccessMode,
        text_at,
    },
    waiting::{Awaited, Wait},
};

/// Most calls that are abandoned end by themselves within this time.
const GRACE: Duration = Duration::from_millis(500);

/// How another connection finds a session in the server.
#[derive(Clone, Default)]
pub(super) struct Whereabouts {
    /// Queries for what [`activity::awaited`] takes. The first that the user may run is used.
    pub looks: Vec<String>,
    /// A query that ends the session. In MariaDB the query only gives the id to kill.
    pub ending: Option<String>,
}

#[derive(Clone)]
pub(super) struct DriverWatch {
    pub endpoint: DriverEndpoint,
    pub dialect: SqlDialect,
    /// Gone once the session's connection is closed.
    pub session: Weak<Mutex<Whereabouts>>,
}

/// The second connection, which is made when it is first needed.
type ObserverThread = Blocking<Option<Box<dyn Wire>>>;

struct EndsIfDropped<'a>(Option<&'a DriverWatch>);

impl Drop for EndsIfDropped<'_> {
    fn drop(&mut self) {
        if let Some(watch) = self
            .0
            .filter(|watch| watch.whereabouts().ending.is_some())
            .cloned()
        {
            std::thread::Builder::new()
                .spawn(move || watch.end_session().ok())
                .ok();
        }
    }
}

impl DriverWatch {
    /// Awaits a call. If the wait is given up or dropped, the session can only be closed.
    pub async fn over<T>(
        &self,
        call: impl Future<Output = Result<T>>,
        unanswered: Unanswered,
    ) -> Result<T> {
        // DuckDB works in this process, and never waits for a lock.
        if self.dialect == SqlDialect::DuckDb {
            return call.await;
        }
        let mut guard = EndsIfDropped(Some(self));
        let outcome = tokio::select! {
            biased;
            outcome = call => outcome,
            Err(cause) = self.keep_looking(unanswered) => return Err(cause),
        };
        guard.0 = None;
        outcome
    }

    fn whereabouts(&self) -> Whereabouts {
        self.session
            .upgrade()
            .map(|session| {
                session
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .clone()
            })
            .unwrap_or_default()
    }

    async fn keep_looking(&self, unanswered: Unanswered) -> Result<Infallible> {
        let server = &self.endpoint.name;
        let mut wait = Wait::begin();
        let mut time = FIRST_LOOK_TIME;
        let mut observer = None;
        let mut backoff = Backoff::for_costly_try();
        sleep(FIRST_LOOK_AFTER).await;
        loop {
            let awaited = match self.dialect {
                SqlDialect::Sqlite if unanswered == Unanswered::Commit => {
                    Some(Awaited::answer(format!("a lock on {server}, or its disk")).patiently())
                }
                SqlDialect::Sqlite => {
                    Some(Awaited::lock(format!("a lock on {server}, or its work")).patiently())
                }
                _ => activity::awaited(server, &self.look(&mut observer, time).await?, unanswered),
            };
            match awaited {
                Some(awaited) => wait.go_on(&awaited)?,
                None => wait = Wait::begin(),
            }
            time = LOOK_TIME;
            backoff.pause().await;
        }
    }

    async fn look(&self, observer: &mut Option<ObserverThread>, time: Duration) -> Result<TextRow> {
        let only = |state: &str| vec![Some(state.to_owned())];
        let looks = self.whereabouts().looks;
        if looks.is_empty() {
            // A known server's first statements are never long.
            return Ok(only(if self.dialect == SqlDialect::Other {
                "unknown"
            } else {
                "silent"
            }));
        }
        let observer = match observer {
            Some(thread) => thread,
            None => observer.insert(Blocking::new("store", None)?),
        };
        let connector = self.endpoint.connector.clone();
        let connect = observer.call(move |wire| {
            if wire.is_none() {
                *wire = Some(connector.connect(AccessMode::Write)?.0);
            }
            Ok(())
        });
        let Ok(connected) = timeout(time, connect).await else {
            return Ok(only("silent"));
        };
        let ask = observer.call(move |slot| {
            let Some(mut wire) = slot.take() else {
                return Ok(None);
            };
            let row = looks.iter().find_map(|look| wire.query(look).ok()?.pop());
            // Within one transaction, PostgreSQL would give the same answer again.
            wire.commit().ok();
            *slot = row.is_some().then_some(wire);
            Ok(row)
        });
        // A pooler with no connection to spare lets a client in, and then keeps it waiting.
        Ok(timeout(time, ask)
            .await
            .ok()
            .and_then(|row| connected.and(row).ok()?)
            .unwrap_or_else(|| only("unknown")))
    }

    /// Blocks.
    fn end_session(&self) -> Result<()> {
        std::thread::sleep(GRACE);
        let Some(ending) = self.whereabouts().ending else {
            return Ok(());
        };
        let (mut wire, _) = self.endpoint.connector.connect(AccessMode::Write)?;
        let rows = wire.query(&ending)?;
        if self.dialect == SqlDialect::MariaDb {
            for row in rows {
                wire.execute(&format!("KILL {}", text_at(&row, 0)))?;
            }
        }
        Ok(())
    }
}
