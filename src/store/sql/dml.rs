//! The text of every statement that applies rows to a table: insert, update, delete and lookup by
//! key.
//!
//! The table is `t`, and a staging table is `s`. A store says how its SQL differs in a
//! [`DmlDialect`], and where the rows are in [`StagedRows`]. [`apply`](super::apply) runs the
//! statements on a whole staging table. SQLite runs them on one row of parameters at a time, which
//! is faster within one process.

use super::{ddl, statement::BatchLayout, times::TimeSyntax};
use crate::{
    schema::{TableName, names::quoted},
    store::StoredColumn,
};

const ANDS_IN_A_ROW: usize = 100;

/// Gives the condition that a column's `stored` value is exactly `value`, or that both are null.
pub(in crate::store) type IsSame = fn(column: &StoredColumn, stored: &str, value: &str) -> String;

/// How a database, and the client that reaches it, differ from [`DmlDialect::STANDARD`].
#[derive(Debug, Clone, Copy)]
pub(in crate::store) struct DmlDialect {
    pub joins: JoinSyntax,
    /// An identity column takes a given value only after `OVERRIDING SYSTEM VALUE`.
    pub overrides_identity: bool,
    /// The table is defined to replace or skip a row that breaks a constraint, which `OR ABORT`
    /// overrides.
    pub or_abort: bool,
    /// Another writer may insert a key between an upsert's update and its insert, which then
    /// updates that row.
    pub updates_on_conflict: bool,
    /// A trigger or a policy can keep a row from being deleted, without an error.
    pub deletes_may_skip: bool,
    /// An `UPDATE` and an `INSERT` can be parts of one query.
    pub chains_writes: bool,
    pub times: TimeSyntax,
    pub is_same: IsSame,
}

impl DmlDialect {
    pub const STANDARD: Self = Self {
        joins: JoinSyntax::UpdateFrom,
        overrides_identity: false,
        or_abort: false,
        updates_on_conflict: false,
        deletes_may_skip: false,
        chains_writes: false,
        times: TimeSyntax::WithZone,
        is_same: |_, stored, value| {
            format!("({stored} = {value} OR ({stored} IS NULL AND {value} IS NULL))")
        },
    };
}

/// How an update and a delete reach the staging table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum JoinSyntax {
    /// `UPDATE .. FROM`, and a subquery in a delete.
    UpdateFrom,
    /// `UPDATE .. FROM`, and `DELETE .. USING`.
    DeleteUsing,
    /// MariaDB's `STRAIGHT_JOIN` in both.
    StraightJoin,
}

#[derive(Debug, Clone)]
pub(in crate::store) enum DmlSource {
    /// A staging table, by its name in SQL.
    Table(String),
    /// One row, bound to the statement's parameters.
    Parameters,
}

/// Where a batch is, and the SQL for its values.
#[derive(Debug, Clone)]
pub(in crate::store) struct StagedRows {
    pub dialect: DmlDialect,
    pub source: DmlSource,
    /// For each column of the layout, the value to store.
    pub values: Vec<String>,
    /// For each column of the key, the value as the store compares it.
    pub key_values: Vec<String>,
    /// The column after those of the layout, if the batch has one: the mask, or in a lookup the
    /// row's number from 0.
    pub last_column: String,
}

impl StagedRows {
    /// For values that are compared just as they are stored.
    pub fn new(
        dialect: DmlDialect,
        source: DmlSource,
        layout: &BatchLayout,
        values: Vec<String>,
        last_column: String,
    ) -> Self {
        let key_values = layout.key.iter().map(|at| values[*at].clone()).collect();
        Self {
            dialect,
            source,
            values,
            key_values,
            last_column,
        }
    }

    /// For a staging table whose columns are named as the table's are.
    pub fn by_name(
        dialect: DmlDialect,
        staging_table: String,
        layout: &BatchLayout,
        last_column: String,
    ) -> Self {
        let values = layout
            .columns
            .iter()
            .map(|column| format!("s.{}", quoted(&column.name)));
        Self::new(
            dialect,
            DmlSource::Table(staging_table),
            layout,
            values.collect(),
            last_column,
        )
    }

    pub fn in_parameters(dialect: DmlDialect, layout: &BatchLayout) -> Self {
        let width = layout.columns.len();
        let values = (1..=width).map(|number| format!("?{number}")).collect();
        Self::new(
            dialect,
            DmlSource::Parameters,
            layout,
            values,
            format!("?{}", width + 1),
        )
    }
}

/// A column that an update sets, and the SQL for what the column becomes.
struct SetClause<'a> {
    column: &'a StoredColumn,
    value: String,
}

/// The statements for one batch and one table.
pub(in crate::store) struct Dml<'a> {
    table: String,
    /// The table as [`Session::own_rows`](super::Session::own_rows) names it. Only an insert does
    /// not use this name.
    own_rows: String,
    /// What a stored row must meet beside its key, to be matched.
    also_matched: Option<String>,
    layout: &'a BatchLayout,
    rows: StagedRows,
}

impl<'a> Dml<'a> {
    pub fn new(table: &TableName, layout: &'a BatchLayout, rows: StagedRows) -> Self {
        let table = ddl::table(table);
        Self {
            own_rows: table.clone(),
            also_matched: None,
            table,
            layout,
            rows,
        }
    }

    pub fn with_own_rows(self, own_rows: String) -> Self {
        Self { own_rows, ..self }
    }

    pub fn matching_only(self, also_matched: Option<String>) -> Self {
        Self {
            also_matched,
            ..self
        }
    }

    pub fn without_conflict_clause(mut self) -> Self {
        self.rows.dialect.updates_on_conflict = false;
        self
    }

    pub fn dialect(&self) -> DmlDialect {
        self.rows.dialect
    }

    /// Adds every row.
    pub fn insert(&self) -> String {
        match &self.rows.source {
            DmlSource::Table(staging) => self.insert_from(staging, ""),
            DmlSource::Parameters => self.insert_parameters(1),
        }
    }

    /// Adds `rows` rows, whose values are bound one row after another.
    pub fn insert_parameters(&self, rows: usize) -> String {
        let row = format!("({})", vec!["?"; self.layout.columns.len()].join(","));
        format!(
            "{} VALUES {}",
            self.insert_into(""),
            vec![row; rows].join(",")
        )
    }

    /// The first half of an upsert: updates the stored rows that have a row's key. It comes first,
    /// since `ON CONFLICT` alone would refuse a matching row for lacking a required column.
    ///
    /// If the batch has only its key, this sets the key.
    pub fn update(&self) -> String {
        let mut assignments = self.assignments();
        if assignments.is_empty() {
            let key = self.key_columns().zip(self.rows.key_values.iter().cloned());
            assignments.extend(key.map(|(column, value)| SetClause { column, value }));
        }
        let pairs = assignments
            .iter()
            .map(|set| (set.column.name.as_str(), set.value.as_str()));
        self.update_setting(&Vec::from_iter(pairs))
    }

    /// Gives each named column its value, in the stored rows that have a row's key.
    fn update_setting(&self, assignments: &[(&str, &str)]) -> String {
        let set = |prefix: &str| {
            let each = assignments
                .iter()
                .map(|(name, value)| format!("{prefix}{} = {value}", quoted(name)));
            Vec::from_iter(each).join(", ")
        };
        let target = &self.own_rows;
        let matched = self.matched();
        let from = match &self.rows.source {
            DmlSource::Table(staging) if self.dialect().joins == JoinSyntax::StraightJoin => {
                return format!(
                    "UPDATE {staging} s STRAIGHT_JOIN {target} t ON {matched} SET {}",
                    set("t.")
                );
            }
            DmlSource::Table(staging) => format!(" FROM {staging} s"),
            DmlSource::Parameters => String::new(),
        };
        format!(
            "UPDATE{} {target} AS t SET {}{from} WHERE {matched}",
            self.or_abort(),
            set("")
        )
    }

    /// The second half of an upsert: adds the rows whose key is not stored. For a row in
    /// parameters, the caller knows that from the update's count.
    pub fn insert_missing(&self) -> String {
        self.insert_missing_if("")
    }

    /// `more` is empty, or goes on with the condition.
    fn insert_missing_if(&self, more: &str) -> String {
        let DmlSource::Table(staging) = &self.rows.source else {
            return self.insert();
        };
        let matched = self.matched();
        let missing = format!("WHERE {}{more}", self.is_missing());
        if !self.dialect().updates_on_conflict {
            return format!("{} {missing}", self.insert_from(staging, ""));
        }
        let assignments = self.assignments();
        let action = if assignments.is_empty() {
            "NOTHING".to_owned()
        } else {
            // `excluded` has no mask, so the values come from the staging table.
            let names = ddl::columns(assignments.iter().map(|set| &set.column.name));
            let values =
                Vec::from_iter(assignments.iter().map(|set| set.value.as_str())).join(", ");
            format!("UPDATE SET ({names}) = (SELECT {values} FROM {staging} s WHERE {matched})")
        };
        format!(
            "{} {missing} {}",
            self.insert_from(staging, " AS t"),
            self.on_conflict(&action)
        )
    }

    /// An upsert in one statement, for a query's result. Every row must be fit to insert, and its
    /// key is set too.
    pub fn insert_or_update(&self) -> String {
        let set = ddl::each(self.names(), "{} = excluded.{}", ", ");
        // Without a `WHERE`, SQLite takes the `ON` for a join's.
        format!(
            "{} WHERE true {}",
            self.insert(),
            self.on_conflict(&format!("UPDATE SET {set}"))
        )
    }

    /// Deletes the stored rows that have a row's key.
    pub fn delete(&self) -> String {
        let target = &self.own_rows;
        match &self.rows.source {
            DmlSource::Parameters => format!("DELETE FROM {target} AS t WHERE {}", self.matched()),
            DmlSource::Table(staging) if self.dialect().joins == JoinSyntax::DeleteUsing => {
                format!(
                    "DELETE FROM {target} t USING {staging} s WHERE {}",
                    self.matched()
                )
            }
            DmlSource::Table(staging) if self.dialect().joins == JoinSyntax::StraightJoin => {
                format!(
                    "DELETE t FROM {staging} s STRAIGHT_JOIN {target} t ON {}",
                    self.matched()
                )
            }
            DmlSource::Table(staging) => format!(
                "DELETE FROM {target} WHERE ({}) IN (SELECT {} FROM {staging} s)",
                self.key_names(),
                self.rows.key_values.join(", ")
            ),
        }
    }

    /// Selects `output` for each row whose key is stored.
    pub fn select_matches(&self, output: &str) -> String {
        let target = &self.own_rows;
        let matched = self.matched();
        match &self.rows.source {
            DmlSource::Table(staging) => {
                format!("SELECT {output} FROM {staging} s JOIN {target} t ON {matched}")
            }
            DmlSource::Parameters => format!("SELECT {output} FROM {target} t WHERE {matched}"),
        }
    }

    /// For each row whose key is stored: the text `1` if the stored row has the same values, else
    /// `0`. For a staging table, the row's number follows.
    pub fn look_up(&self) -> String {
        let same = self.all_same(self.layout.columns.iter().zip(&self.rows.values));
        let mut output = format!("CASE WHEN {same} THEN '1' ELSE '0' END");
        if let DmlSource::Table(_) = self.rows.source {
            output = format!("{output}, {}", self.rows.last_column);
        }
        self.select_matches(&output)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.layout.columns.iter().map(|column| &column.name)
    }

    fn key_columns(&self) -> impl Iterator<Item = &StoredColumn> {
        self.layout.key.iter().map(|at| &self.layout.columns[*at])
    }

    fn key_names(&self) -> String {
        ddl::columns(self.key_columns().map(|column| &column.name))
    }

    fn or_abort(&self) -> &'static str {
        if self.dialect().or_abort {
            " OR ABORT"
        } else {
            ""
        }
    }

    fn overriding(&self) -> &'static str {
        if self.dialect().overrides_identity {
            " OVERRIDING SYSTEM VALUE"
        } else {
            ""
        }
    }

    fn staging(&self) -> &str {
        match &self.rows.source {
            DmlSource::Table(staging) => staging,
            DmlSource::Parameters => "",
        }
    }

    /// The condition that no stored row has the key of the batch's row.
    fn is_missing(&self) -> String {
        format!(
            "NOT EXISTS (SELECT 1 FROM {} t WHERE {})",
            self.own_rows,
            self.matched()
        )
    }

    fn insert_into(&self, alias: &str) -> String {
        let overriding = self.overriding();
        format!(
            "INSERT{} INTO {}{alias} ({}){overriding}",
            self.or_abort(),
            self.table,
            ddl::columns(self.names())
        )
    }

    fn insert_from(&self, staging: &str, alias: &str) -> String {
        format!(
            "{} SELECT {} FROM {staging} s",
            self.insert_into(alias),
            self.rows.values.join(", ")
        )
    }

    fn on_conflict(&self, action: &str) -> String {
        format!("ON CONFLICT ({}) DO {action}", self.key_names())
    }

    /// The condition that the stored row has the key of the batch's row.
    fn matched(&self) -> String {
        let pairs = self.key_columns().zip(&self.rows.key_values);
        let equal = pairs.map(|(column, value)| format!("t.{} = {value}", quoted(&column.name)));
        Vec::from_iter(equal.chain(self.also_matched.clone())).join(" AND ")
    }

    /// The condition that the stored row has exactly these values.
    fn all_same<'v>(&self, values: impl Iterator<Item = (&'v StoredColumn, &'v String)>) -> String {
        let is_same = self.dialect().is_same;
        let each = Vec::from_iter(values.map(|(column, value)| {
            if column.holds_job {
                // Always true. A statement must use each of its parameters.
                return format!("{value} IS NOT NULL");
            }
            is_same(column, &format!("t.{}", quoted(&column.name)), value)
        }));
        // SQLite allows more columns than levels in an expression, and each `AND` is a level.
        if matches!(self.rows.source, DmlSource::Parameters) {
            return format!("0 NOT IN (1, {})", each.join(", "));
        }
        let groups = each.chunks(ANDS_IN_A_ROW).map(|group| group.join(" AND "));
        match Vec::from_iter(groups).as_slice() {
            [only] => only.clone(),
            groups => format!("({})", groups.join(") AND (")),
        }
    }

    /// Each column but the key's. Where the mask says that a row lacks a column, the stored value
    /// stays.
    fn assignments(&self) -> Vec<SetClause<'_>> {
        let BatchLayout {
            columns,
            key,
            sparse,
        } = self.layout;
        let mut is_key = vec![false; columns.len()];
        for at in key {
            is_key[*at] = true;
        }
        let mask = &self.rows.last_column;
        let assignment = |at: usize| {
            let column = &columns[at];
            let new = &self.rows.values[at];
            let value = match sparse.binary_search(&at) {
                Ok(digit) => format!(
                    "CASE substr({mask}, {}, 1) WHEN '1' THEN t.{} ELSE {new} END",
                    digit + 1,
                    quoted(&column.name)
                ),
                Err(_) => new.clone(),
            };
            SetClause { column, value }
        };
        (0..columns.len())
            .filter(|at| !is_key[*at])
            .map(assignment)
            .collect()
    }
}

mod merges;
#[cfg(test)]
mod tests;
