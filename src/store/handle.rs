//! From an address to a store that knows what it is.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::{Catalog, Store};
use crate::{
    error::{Error, Result, fail},
    schema::TableName,
};

/// A store's line in the registry.
pub(super) struct StoreKind {
    /// What its addresses start with.
    pub prefixes: &'static [&'static str],
    /// Its address as help shows it, such as `sqlite:PATH`.
    pub form: &'static str,
    /// Whether what follows the colon may be a path, which a pipeline file's folder is put before.
    pub has_path: bool,
    /// Whether a settings file's `user` and `password` can be added to the address as parameters.
    pub takes_login_parameters: bool,
    /// Checks an address, with no I/O.
    pub open: fn(&str) -> Result<StoreHandle>,
}

impl StoreKind {
    /// For a store that this build lacks. Its Cargo feature has the name of its scheme.
    #[cfg_attr(all(feature = "delta", feature = "odbc"), allow(dead_code))]
    pub const fn left_out(prefixes: &'static [&'static str], form: &'static str) -> Self {
        Self {
            prefixes,
            form,
            has_path: false,
            takes_login_parameters: false,
            open: |address| {
                let (feature, _) = address.split_once(':').unwrap_or_default();
                fail!(
                    Usage,
                    "this weirgate was built without it; build it with --features {feature}"
                )
            },
        }
    }
}

/// Opens a store whose address does not show what it is, such as the database behind a generic
/// driver.
#[async_trait]
pub(super) trait Connect: Send + Sync {
    async fn connect(&self) -> Result<Arc<dyn Store>>;
}

/// A store that may not have been reached yet. Clones share the store.
#[derive(Clone)]
pub(crate) struct StoreHandle {
    name: Arc<str>,
    store: Arc<OnceCell<Arc<dyn Store>>>,
    /// None if the address alone gave the store.
    connector: Option<Arc<dyn Connect>>,
}

impl StoreHandle {
    pub fn of(store: impl Store + 'static) -> Self {
        Self {
            name: store.name().into(),
            store: Arc::new(OnceCell::from(Arc::new(store) as Arc<dyn Store>)),
            connector: None,
        }
    }

    pub(super) fn on_first_use(name: &str, connector: impl Connect + 'static) -> Self {
        Self {
            name: name.into(),
            store: Arc::default(),
            connector: Some(Arc::new(connector)),
        }
    }

    /// The address, with secrets masked.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The store, whose capabilities are final. Only a store behind a generic driver is asked, and
    /// only once.
    pub async fn connect(&self) -> Result<Arc<dyn Store>> {
        let connect = || async {
            match &self.connector {
                Some(connector) => connector.connect().await,
                None => Err(Error::internal("a store has no connector")),
            }
        };
        self.store.get_or_try_init(connect).await.cloned()
    }

    /// Whether a generic driver reaches the store, which may then be one that has another address too.
    pub fn is_behind_driver(&self) -> bool {
        self.connector.is_some()
    }

    /// The store, if it is known without asking a server.
    pub fn connected(&self) -> Option<&Arc<dyn Store>> {
        self.store.get()
    }

    /// As [`Store::forget_expired`], for a table as a user or a report names it.
    pub async fn forget_expired(&self, table: &str) -> Result<()> {
        let store = self.connect().await?;
        let asked = store
            .capabilities()
            .storable_table(&TableName::parse(table)?);
        let name = store.catalog().await?.resolve(&asked).await?;
        store.forget_expired(&name).await
    }

    pub async fn catalog(&self) -> Result<Box<dyn Catalog>> {
        self.connect().await?.catalog().await
    }
}
