//! A driver and an address, from which connections are made.

use std::sync::Arc;

use super::{
    dialect::SqlDialect,
    wire::{Connector, Wire},
};
use crate::{
    blocking::Blocking, error::Result, spec::address, store::sql::AccessMode, waiting::Awaited,
};

#[derive(Clone)]
pub(super) struct DriverEndpoint {
    /// The address, with secrets masked.
    pub name: Arc<str>,
    pub connector: Arc<dyn Connector>,
}

impl DriverEndpoint {
    pub fn new(address: &str, connector: impl Connector) -> Self {
        Self {
            name: address::masked(address).into(),
            connector: Arc::new(connector),
        }
    }

    /// Connects, with a limit on the wait.
    pub async fn open(&self, access: AccessMode) -> Result<(Box<dyn Wire>, SqlDialect)> {
        let awaited = Awaited::answer(format!("{} to accept a connection", self.name));
        awaited.bound(self.open_unbounded(access)).await
    }

    /// A driver may never return, so it gets a thread that the runtime does not wait for as it
    /// shuts down.
    pub async fn open_unbounded(&self, access: AccessMode) -> Result<(Box<dyn Wire>, SqlDialect)> {
        let connector = self.connector.clone();
        let connecting = Blocking::new("store", ())?.call(move |()| connector.connect(access));
        connecting.await.map_err(|cause| cause.within(&self.name))
    }
}
