//! Which of the optional traits a store's transactions have.
//!
//! The planner must know before a transaction exists. A store lists an ability by naming the type
//! that implements its trait, and the sink reaches the trait only through that list. So the list
//! cannot promise what the code lacks.

use std::any::Any;

use tokio_util::sync::CancellationToken;

use super::{
    Commit, Graphs, KeyLookups, Merges, RowChanges, Savepoints, Sets, Tables, Transaction,
};
use crate::{
    error::{Error, Result},
    spec::Receipt,
};

/// Gives a transaction as the trait `A`.
type Cast<A> = fn(&mut dyn Transaction) -> Option<&mut A>;

/// Written as `Abilities::NONE.with_tables::<MyTransaction>().with_savepoints::<MyTransaction>()`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Abilities {
    tables: Option<Cast<dyn Tables>>,
    merges: Option<Cast<dyn Merges>>,
    sets: Option<Cast<dyn Sets>>,
    key_lookups: Option<Cast<dyn KeyLookups>>,
    savepoints: Option<Cast<dyn Savepoints>>,
    graphs: Option<Cast<dyn Graphs>>,
}

fn downcast<T: Transaction>(transaction: &mut dyn Transaction) -> Option<&mut T> {
    (transaction as &mut dyn Any).downcast_mut()
}

impl Abilities {
    pub const NONE: Self = Self {
        tables: None,
        merges: None,
        sets: None,
        key_lookups: None,
        savepoints: None,
        graphs: None,
    };

    pub fn with_tables<T: Transaction + Tables>(mut self) -> Self {
        self.tables = Some(|transaction| Some(downcast::<T>(transaction)?));
        self
    }

    pub fn with_merges<T: Transaction + Merges>(mut self) -> Self {
        self.merges = Some(|transaction| Some(downcast::<T>(transaction)?));
        self
    }

    pub fn with_sets<T: Transaction + Sets>(mut self) -> Self {
        self.sets = Some(|transaction| Some(downcast::<T>(transaction)?));
        self
    }

    pub fn with_key_lookups<T: Transaction + KeyLookups>(mut self) -> Self {
        self.key_lookups = Some(|transaction| Some(downcast::<T>(transaction)?));
        self
    }

    pub fn with_savepoints<T: Transaction + Savepoints>(mut self) -> Self {
        self.savepoints = Some(|transaction| Some(downcast::<T>(transaction)?));
        self
    }

    pub fn with_graphs<T: Transaction + Graphs>(mut self) -> Self {
        self.graphs = Some(|transaction| Some(downcast::<T>(transaction)?));
        self
    }

    pub fn has_tables(&self) -> bool {
        self.tables.is_some()
    }

    pub fn has_merges(&self) -> bool {
        self.merges.is_some()
    }

    pub fn has_sets(&self) -> bool {
        self.sets.is_some()
    }

    pub fn has_key_lookups(&self) -> bool {
        self.key_lookups.is_some()
    }

    pub fn has_savepoints(&self) -> bool {
        self.savepoints.is_some()
    }

    pub fn has_graphs(&self) -> bool {
        self.graphs.is_some()
    }
}

/// A transaction with its store's abilities. The planner has refused what they rule out, so asking
/// for one that is missing is an internal error.
pub(crate) struct OpenTransaction {
    transaction: Box<dyn Transaction>,
    abilities: Abilities,
}

impl OpenTransaction {
    pub fn new(transaction: Box<dyn Transaction>, abilities: Abilities) -> Self {
        Self {
            transaction,
            abilities,
        }
    }

    pub fn tables(&mut self) -> Result<&mut (dyn Tables + 'static)> {
        self.cast(self.abilities.tables)
    }

    pub fn merges(&mut self) -> Result<&mut (dyn Merges + 'static)> {
        self.cast(self.abilities.merges)
    }

    pub fn sets(&mut self) -> Result<&mut (dyn Sets + 'static)> {
        self.cast(self.abilities.sets)
    }

    pub fn key_lookups(&mut self) -> Result<&mut (dyn KeyLookups + 'static)> {
        self.cast(self.abilities.key_lookups)
    }

    pub fn savepoints(&mut self) -> Result<&mut (dyn Savepoints + 'static)> {
        self.cast(self.abilities.savepoints)
    }

    pub fn graphs(&mut self) -> Result<&mut (dyn Graphs + 'static)> {
        self.cast(self.abilities.graphs)
    }

    fn cast<A: ?Sized>(&mut self, cast: Option<Cast<A>>) -> Result<&mut A> {
        let ability = cast.and_then(|cast| cast(&mut *self.transaction));
        ability.ok_or_else(|| {
            Error::internal(format!("the plan needs {}", std::any::type_name::<A>()))
        })
    }

    pub async fn end_writes(&mut self) -> Result<()> {
        self.transaction.end_writes().await
    }

    pub fn row_changes(&self, table: usize) -> RowChanges {
        self.transaction.row_changes(table)
    }

    pub async fn commit(self, commit: Commit, stop: CancellationToken) -> Result<Receipt> {
        self.transaction.commit(commit, stop).await
    }

    pub async fn abort(self) {
        self.transaction.abort().await;
    }
}
