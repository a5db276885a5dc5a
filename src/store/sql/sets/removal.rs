//! The stored rows that a set stands for and does not have: which they are, and taking them out.

use super::staging::{ScopeValues, StagedSet, StagedSets, names};
use crate::{
    error::{Error, Result, fail},
    store::{
        ParentLink, RowScope, TableWrite,
        sql::{ddl, dml::JoinSyntax, session::Session},
    },
};

impl StagedSets {
    /// The condition that the stored row `t` is to be removed. None if no row can be.
    pub(super) fn is_removed(&self, staged: &StagedSet) -> Result<Option<String>> {
        let Some(in_scope) = self.is_in_scope(staged)? else {
            return Ok(None);
        };
        let mut conditions = vec![in_scope];
        if staged.matches_keys() {
            conditions.push(lacks_key(&staged.staging));
        }
        conditions.extend(staged.is_current());
        Ok(Some(conditions.join(" AND ")))
    }

    fn is_in_scope(&self, staged: &StagedSet) -> Result<Option<String>> {
        Ok(match &staged.set.scope {
            RowScope::NoRows => None,
            RowScope::AllRows if staged.spares_everything => None,
            RowScope::AllRows => Some(
                staged
                    .spared_keys
                    .as_ref()
                    .map_or("1 = 1".into(), lacks_key),
            ),
            RowScope::Within(within) => {
                let columns =
                    Vec::from_iter(within.iter().map(|at| &staged.table.columns[*at].name));
                staged
                    .bounds
                    .as_ref()
                    .map(|bounds| is_within(&columns, bounds))
            }
            RowScope::OfParent(link) => self.has_replaced_parent(link)?,
        })
    }

    fn has_replaced_parent(&self, link: &ParentLink) -> Result<Option<String>> {
        let mut sets = self.sets.values();
        let parent = sets.find(|staged| staged.table.name == link.parent);
        let parent = parent.ok_or_else(|| Error::internal("a child's parent takes no set"))?;
        let key = ddl::columns(&link.parent_key);
        let mut parents = Vec::new();
        if parent.matches_keys() {
            parents.push(format!("SELECT {key} FROM {}", parent.staging_name()));
        }
        if let Some(in_scope) = self.is_in_scope(parent)? {
            parents.push(format!(
                "SELECT {key} FROM {} t WHERE {in_scope}",
                parent.own_rows
            ));
        }
        if parents.is_empty() {
            return Ok(None);
        }
        let columns = ddl::each(&link.columns, "t.{}", ", ");
        let parents = parents.join(" UNION ");
        Ok(Some(format!(
            "({columns}) IN (SELECT * FROM ({parents}) p)"
        )))
    }

    /// Deletes or closes the rows that are to be removed, and gives how many they were.
    pub(super) async fn remove(
        &self,
        session: &mut dyn Session,
        staged: &StagedSet,
    ) -> Result<u64> {
        let Some(condition) = self.is_removed(staged)? else {
            return Ok(0);
        };
        let rows = &staged.own_rows;
        let sql = match staged.closing() {
            Some(close) => format!("UPDATE {rows} AS t SET {close} WHERE {condition}"),
            // Only this form lets MariaDB join a subquery.
            None if staged.dialect.joins == JoinSyntax::StraightJoin => {
                format!("DELETE t FROM {rows} t WHERE {condition}")
            }
            None => format!("DELETE FROM {rows} AS t WHERE {condition}"),
        };
        let removed = session.write_counted(&sql).await?;
        if staged.table.may_skip_rows() {
            let kept = session
                .count(&format!("{rows} t WHERE {condition}"))
                .await?;
            if kept > 0 {
                fail!(
                    StoreRefused,
                    "a trigger or a rule keeps {kept} row(s) that the source lacks"
                );
            }
        }
        Ok(removed.unwrap_or(0))
    }
}

/// The condition that a temporary table lacks the key of the stored row `t`.
fn lacks_key(keys: &TableWrite) -> String {
    let is_equal = ddl::each(names(&keys.key_columns()), "t.{} = k.{}", " AND ");
    format!(
        "NOT EXISTS (SELECT 1 FROM {} k WHERE {is_equal})",
        ddl::table(&keys.name)
    )
}

fn is_within(columns: &[&String], ScopeValues { table, has_nulls }: &ScopeValues) -> String {
    if *has_nulls {
        // No store joins on this by a hash, so it serves only where it must.
        let is_equal = "(t.{} = b.{} OR (t.{} IS NULL AND b.{} IS NULL))";
        let are_equal = ddl::each(columns, is_equal, " AND ");
        return format!("EXISTS (SELECT 1 FROM {table} b WHERE {are_equal})");
    }
    let stored = ddl::each(columns, "t.{}", ", ");
    format!(
        "({stored}) IN (SELECT {} FROM {table})",
        ddl::columns(columns)
    )
}
