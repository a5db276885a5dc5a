//! A replica as the command, the service and the library start it, look at it and remove it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{options::ReplicaOptions, server::SourceServer, source::DatabaseSource};
use crate::{
    engine::{Engine, until},
    error::{Error, Result, error, fail, listed},
    follow::{FollowOptions, Follower, OnNotice, SharedStatus, lock_status},
    phrase::{Spelling, option, phrase},
    schema::TableName,
    spec::{ConsumerStatus, ImportSpec, ReplicateSpec, Report, SlotStatus},
};

const LAG_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Replicator {
    engine: Engine,
    server: Arc<SourceServer>,
    options: FollowOptions,
    source: DatabaseSource,
    pub on_notice: OnNotice,
    pub status: SharedStatus,
}

impl Replicator {
    /// Checks the options. It connects to nothing yet.
    pub fn new(name: &str, engine: Engine, spec: ReplicateSpec) -> Result<Self> {
        let server = Arc::new(SourceServer::new(&spec, engine.store.clone())?);
        let options = ReplicaOptions::new(spec)?;
        // What is behind a generic driver shows only once it is connected.
        if let Some(store) = engine.store.connected() {
            options.check_store(&**store)?;
        }
        // Only a token for every table sees a replica of several.
        let table = TableName::bare("*");
        let status = ConsumerStatus {
            name: name.to_owned(),
            table: table.plain(),
            topic: server.name().to_owned(),
            ..ConsumerStatus::default()
        };
        Ok(Self {
            engine,
            options: FollowOptions {
                name: name.to_owned(),
                source: server.name().to_owned(),
                letters_table: table.clone(),
                table,
                skips_bad_records: false,
                letters_import: ImportSpec::default(),
                ends: options.spec.until_end,
                keep_receipts: options
                    .spec
                    .keep_receipts
                    .map_or(FollowOptions::KEEP_RECEIPTS, |time| time.0),
                spelling: Spelling::Flags,
            },
            source: DatabaseSource::new(server.clone(), options),
            server,
            on_notice: Box::new(|notice| tracing::warn!(notice)),
            status: Arc::new(Mutex::new(status)),
        })
    }

    /// Runs until it is stopped, has caught up under `until_end`, or meets what waiting does not cure.
    pub async fn run(mut self, stop: CancellationToken) -> Result<Report> {
        let follower = Follower::new(self.engine, self.options, self.on_notice, self.status);
        let outcome = follower.run(&mut self.source, &stop).await;
        outcome.map_err(|cause| match self.source.has_slot {
            true => cause.noting(phrase![
                "until this runs again the source keeps its log, which ",
                option("drop"),
                " lets go"
            ]),
            false => cause,
        })
    }

    /// Runs beside a service, which goes on if the replica fails. The lag is measured on every replica
    /// of the service, and after a failure too, since it then grows.
    pub async fn serve(mut self, stop: CancellationToken) {
        self.options.spelling = Spelling::Keys;
        let (server, status) = (self.server.clone(), self.status.clone());
        let run = async {
            if let Err(cause) = self.run(stop.clone()).await {
                tracing::error!(error = %cause.spelt(Spelling::Keys), "the consumer has stopped");
                lock_status(&status).has_stopped = true;
            }
            stop.cancelled().await;
        };
        tokio::select! {
            () = run => {}
            () = watch_lag(&server, &status) => {}
        }
    }
}

async fn watch_lag(server: &SourceServer, status: &SharedStatus) {
    loop {
        tokio::time::sleep(LAG_INTERVAL).await;
        let Ok(Some(slot)) = server.facts().await.map(|facts| facts.status("")) else {
            continue;
        };
        let mut status = lock_status(status);
        (status.lag_bytes, status.held_bytes) = (Some(slot.lag_bytes), Some(slot.held_bytes));
        let labels = [("consumer", status.name.clone())];
        metrics::gauge!("weirgate_replication_lag_bytes", &labels).set(slot.lag_bytes as f64);
        metrics::gauge!("weirgate_replication_held_bytes", &labels).set(slot.held_bytes as f64);
    }
}

fn no_slot(server: &SourceServer, slot: &str, others: &[String]) -> Error {
    let missing = error!(NotFound, "{} has no slot {slot}", server.name());
    match others {
        [] => missing,
        _ => missing.noting(phrase![
            "give the replica's own ",
            option("store"),
            ", or name one of ",
            listed(others),
            " with ",
            option("slot")
        ]),
    }
}

impl Engine {
    /// Copies PostgreSQL tables, and follows their changes until `stop` ends, or until it has caught up
    /// if the spec says so.
    ///
    /// Notices and retries are logged as they come. The report sums up all batches.
    pub async fn replicate(
        &self,
        spec: ReplicateSpec,
        stop: impl Future<Output = ()>,
    ) -> Result<Report> {
        let replicator = Replicator::new("", self.clone(), spec)?;
        until(stop, |stopping| replicator.run(stopping)).await
    }

    /// How far this store's replica of the spec's source is behind.
    pub async fn replica_status(&self, spec: &ReplicateSpec) -> Result<SlotStatus> {
        let server = SourceServer::new(spec, self.store.clone())?;
        let (slot, facts) = (server.slot().await?, server.facts().await?);
        facts
            .status(slot)
            .ok_or_else(|| no_slot(&server, slot, &facts.other_slots))
    }

    /// Removes the replica's slot and publication from the source, and gives their name. The copy stays.
    pub async fn drop_replica(&self, spec: &ReplicateSpec) -> Result<String> {
        let server = SourceServer::new(spec, self.store.clone())?;
        let (slot, facts) = (server.slot().await?, server.facts().await?);
        match &facts.slot {
            Some(own) if own.is_active => fail!(
                WrongState,
                "a process is reading the slot {slot}; stop that first"
            ),
            None if facts.publication.is_none() => {
                return Err(no_slot(&server, slot, &facts.other_slots));
            }
            _ => server.remove().await?,
        }
        Ok(slot.to_owned())
    }
}
