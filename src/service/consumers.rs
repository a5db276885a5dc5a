//! The consumers of the configuration. Every replica runs each of them: a topic's group shares out
//! the partitions, and a database's slot is read by one while the others wait.

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use futures::future::BoxFuture;
use indexmap::IndexMap;
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;
use uuid::Uuid;

use crate::{
    blocking,
    engine::Engine,
    error::{Result, error},
    follow::SharedStatus,
    kafka::Consumer,
    ledger::{ConsumerListing, ResumeOrder},
    replicate::Replicator,
    spec::{ConsumerStatus, FollowedSpec},
};

/// A consumer whose options have been checked.
pub(crate) struct CheckedConsumer {
    store: String,
    engine: Engine,
    spec: FollowedSpec,
    /// Differs whenever the options, or the files that they name, do.
    version: blake3::Hash,
    status: SharedStatus,
    serve: Serve,
}

/// Runs a consumer until it is stopped.
type Serve = Box<dyn FnOnce(CancellationToken) -> BoxFuture<'static, ()> + Send>;

impl CheckedConsumer {
    /// `engine` is that of the store named `store`. This blocks, to read the files that `spec`
    /// names.
    pub(super) fn new(
        name: &str,
        store: String,
        engine: &Engine,
        spec: FollowedSpec,
        version: blake3::Hash,
    ) -> Result<Self> {
        let engine = Engine {
            resources: engine.resources.beside(),
            ..engine.clone()
        };
        let (status, serve): (_, Serve) = match spec.clone() {
            FollowedSpec::Topic(spec) => {
                let consumer = Consumer::new(name, engine.clone(), *spec)?;
                (
                    consumer.status.clone(),
                    Box::new(|stop| Box::pin(consumer.serve(stop))),
                )
            }
            FollowedSpec::Database(spec) => {
                let replicator = Replicator::new(name, engine.clone(), *spec)?;
                (
                    replicator.status.clone(),
                    Box::new(|stop| Box::pin(replicator.serve(stop))),
                )
            }
        };
        Ok(Self {
            status,
            serve,
            version,
            store,
            engine,
            spec,
        })
    }
}

struct RunningConsumer {
    store: String,
    engine: Engine,
    spec: FollowedSpec,
    version: blake3::Hash,
    status: SharedStatus,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl RunningConsumer {
    fn status(&self) -> MutexGuard<'_, ConsumerStatus> {
        lock(&self.status)
    }
}

#[derive(Default)]
struct ConsumerBook {
    running: IndexMap<String, RunningConsumer>,
    obeyed: HashSet<Uuid>,
}

pub(super) struct Consumers {
    book: Mutex<ConsumerBook>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Consumers {
    pub fn new(tasks: TaskTracker, stopping: CancellationToken) -> Self {
        Self {
            book: Mutex::default(),
            tasks,
            stopping,
        }
    }

    fn book(&self) -> MutexGuard<'_, ConsumerBook> {
        lock(&self.book)
    }

    /// A consumer that fails stays stopped, and the service goes on. It begins once `former` has
    /// left its group.
    fn start(
        &self,
        name: &str,
        checked: CheckedConsumer,
        former: Option<RunningConsumer>,
    ) -> RunningConsumer {
        let CheckedConsumer {
            store,
            engine,
            spec,
            version,
            status,
            serve,
        } = checked;
        if let Some(former) = &former {
            former.stop.cancel();
            if former.spec.import().sources == spec.import().sources {
                let excused = former.status().excused.clone();
                lock(&status).excused = excused;
            }
        }
        let stop = self.stopping.child_token();
        let serve = serve(stop.clone());
        let successor = status.clone();
        let run = async move {
            if let Some(former) = former {
                former.task.await.ok();
                let unmetered = std::mem::take(&mut lock(&former.status).new_rows);
                lock(&successor).new_rows += unmetered;
            }
            serve.await;
        };
        let task = self
            .tasks
            .spawn(run.instrument(tracing::info_span!("consumer", name)));
        RunningConsumer {
            store,
            engine,
            spec,
            version,
            status,
            stop,
            task,
        }
    }

    /// Runs these consumers from now on. One that has not changed is not disturbed.
    pub fn run_only(&self, wanted: IndexMap<String, CheckedConsumer>) {
        let mut book = self.book();
        let mut former = std::mem::take(&mut book.running);
        for (name, checked) in wanted {
            let consumer = match former.shift_remove(&name) {
                Some(running) if running.version == checked.version => running,
                running => self.start(&name, checked, running),
            };
            book.running.insert(name, consumer);
        }
        for removed in former.values() {
            removed.stop.cancel();
        }
    }

    /// Carries out an order, unless that has been done. A consumer that runs goes on.
    pub async fn obey(&self, id: Uuid, order: &ResumeOrder) -> Result<()> {
        let name = order.consumer.clone();
        let check = {
            let mut book = self.book();
            if !book.obeyed.insert(id) {
                return Ok(());
            }
            let running = book.running.get(&name);
            let running =
                running.ok_or_else(|| error!(NotFound, "there is no consumer named {name:?}"))?;
            let mut status = running.status();
            status.excused.extend(order.skip);
            if !status.has_stopped {
                return Ok(());
            }
            let RunningConsumer {
                store,
                engine,
                spec,
                version,
                ..
            } = running;
            let (store, engine, spec, version) =
                (store.clone(), engine.clone(), spec.clone(), *version);
            move || CheckedConsumer::new(&name, store, &engine, spec, version)
        };
        let checked = blocking::run(check).await?;
        let mut book = self.book();
        let name = &order.consumer;
        let is_stopped = book
            .running
            .get(name)
            .is_some_and(|running| running.status().has_stopped);
        if is_stopped && let Some((at, name, former)) = book.running.shift_remove_full(name) {
            tracing::info!(consumer = name, "the consumer is resumed");
            let resumed = self.start(&name, checked, Some(former));
            book.running.shift_insert(at, name, resumed);
        }
        Ok(())
    }

    /// Forgets that it has obeyed orders which the ledger no longer has.
    pub fn forget_orders_before(&self, oldest: Uuid) {
        self.book().obeyed.retain(|id| *id >= oldest);
    }

    pub fn listings(&self) -> Vec<ConsumerListing> {
        let listing = |running: &RunningConsumer| ConsumerListing {
            store: running.store.clone(),
            status: running.status().clone(),
        };
        self.book().running.values().map(listing).collect()
    }

    /// Each consumer's store and table, and the rows that it has stored since the last call.
    pub fn take_new_rows(&self) -> Vec<(String, String, u64)> {
        let new_rows = |running: &RunningConsumer| {
            let mut status = running.status();
            let rows = std::mem::take(&mut status.new_rows);
            (running.store.clone(), status.table.clone(), rows)
        };
        self.book().running.values().map(new_rows).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.book().running.is_empty()
    }
}
