//! One table's part of a plan, and whether another writer has made it stale.

use std::sync::Arc;

use crate::{
    error::{Error, Result},
    store::{Catalog, Claim, TableWrite, WritePlan, staleness::is_stale},
};

#[derive(Clone)]
pub(crate) struct TableTask {
    pub plan: Arc<WritePlan>,
    /// The table's position in the plan.
    position: usize,
    /// The rows are a group's, and the keys and checkpoints are in its members' plans.
    pub is_group: bool,
}

impl TableTask {
    pub fn new(plan: Arc<WritePlan>, position: usize) -> Self {
        Self {
            plan,
            position,
            is_group: false,
        }
    }

    pub(super) fn of_group(plan: Arc<WritePlan>) -> Self {
        Self {
            is_group: true,
            ..Self::new(plan, 0)
        }
    }

    pub fn table(&self) -> &TableWrite {
        &self.plan.tables[self.position]
    }

    pub fn claim(&self) -> Option<&Claim> {
        let name = &self.table().name;
        self.plan.claims.iter().find(|claim| claim.table == *name)
    }

    /// Whether the table will have only this task's rows.
    pub fn replaces(&self) -> bool {
        self.table().apply.clears() || self.table().creates()
    }

    /// Whether the table has changed since the plan was made, or the plan's key has been used.
    pub async fn is_stale(&self, catalog: &mut dyn Catalog) -> Result<bool> {
        let table = self.table();
        if is_stale(table, catalog).await? {
            return Ok(true);
        }
        let Some(claim) = self.claim() else {
            return Ok(false);
        };
        let used = catalog.key_use(&table.name, &claim.key).await?;
        Ok(used.is_some_and(|used| used.receipt.part >= self.plan.part))
    }

    /// The error for a task that another writer's commit has made stale.
    pub fn overtaken(&self) -> Error {
        let name = &self.table().name;
        Error::stale(format!(
            "another writer changed table {name} or took this import's key; \
             nothing was stored there, so run it again"
        ))
    }
}
