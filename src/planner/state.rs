//! What the steps of one table's plan share: the facts that they read, and the changes and notices
//! that they gather.

use super::{
    intent::Intent,
    layout::{ColumnSource, Layout},
    notice::Notice,
    snapshot::{Snapshot, TableLookup},
};
use crate::{
    error::{Result, fail},
    infer::{ColumnProfile, Evidence, Rules, TableProfile},
    phrase::{option, phrase},
    schema::{Change, Column, LogicalType, TableName, names},
    spec::{IfMissing, Mode, SchemaChanges, TableSchema},
    store::{StoredColumn, StoredTable},
    text::cells::TablePath,
};

pub(super) struct TablePlanner<'a> {
    pub intent: &'a Intent,
    pub snapshot: &'a Snapshot,
    pub path: &'a TablePath,
    pub profile: &'a TableProfile,
    pub declared: Option<&'a TableSchema>,
    /// The tables that this import has planned before this one.
    pub earlier: &'a [&'a Layout],
    /// The store's own name for the table.
    pub name: TableName,
    /// The table's name in messages.
    pub shown: String,
    pub existing: Option<&'a StoredTable>,
    /// The existing table, unless it is to be made anew.
    pub stored: Option<&'a StoredTable>,
    pub mode: Mode,
    pub changes: Vec<Change>,
    /// The columns to create, until the table's definition turns them into changes.
    pub new_columns: Vec<Column>,
    pub notices: Vec<Notice>,
    /// See [`Layout::by_majority`].
    pub by_majority: bool,
    pub has_decimal_commas: bool,
    /// See [`Layout::maybe_unused`].
    pub maybe_unused: Vec<String>,
}

/// The table whose records hold a child table's list.
#[derive(Clone, Copy)]
pub(super) struct ParentTable<'a> {
    /// Among the entry's tables.
    pub position: usize,
    pub layout: &'a Layout,
}

/// A column that the rows bring, before any is selected or computed.
pub(super) struct SourcedColumn {
    pub name: String,
    pub source: ColumnSource,
}

impl SourcedColumn {
    pub fn new(name: &str, source: ColumnSource) -> Self {
        Self {
            name: name.to_owned(),
            source,
        }
    }

    pub fn position(columns: &[Self], name: &str) -> Option<usize> {
        names::position(columns.iter().map(|column| column.name.as_str()), name)
    }
}

/// What is known of one column's values.
pub(super) struct ColumnFacts<'a> {
    pub name: &'a str,
    pub evidence: Evidence,
    /// A type that the plan itself dictates, as for a parent's key.
    pub dictated: Option<LogicalType>,
    /// None unless the source's own values decide the type.
    pub profile: Option<&'a ColumnProfile>,
}

impl<'a> ColumnFacts<'a> {
    /// For a column that the source does not have. `ty` is the type of what computes the column, if
    /// anything does.
    pub fn outside_source(name: &'a str, ty: Option<LogicalType>) -> Self {
        Self {
            name,
            evidence: Evidence::of_type(ty),
            dictated: None,
            profile: None,
        }
    }
}

impl<'a> TablePlanner<'a> {
    /// Finds the table, and refuses a mode in which it cannot be written.
    pub fn new(
        intent: &'a Intent,
        snapshot: &'a Snapshot,
        path: &'a TablePath,
        profile: &'a TableProfile,
        earlier: &'a [&'a Layout],
    ) -> Result<Self> {
        let asked = intent.table_name(path)?;
        let storable = snapshot.storable(&asked)?;
        let found = snapshot.look_up(&storable)?;
        let mode = effective_mode(intent.writing.mode, &found, snapshot);
        let recreates = intent.target.recreate && mode == Mode::Overwrite;
        let mut planner = Self {
            intent,
            snapshot,
            path,
            profile,
            declared: intent.declared(path),
            earlier,
            name: found.name,
            shown: storable.plain(),
            existing: found.existing,
            stored: if recreates { None } else { found.existing },
            mode,
            changes: Vec::new(),
            new_columns: Vec::new(),
            notices: Vec::new(),
            by_majority: false,
            has_decimal_commas: false,
            maybe_unused: Vec::new(),
        };
        planner.check_mode()?;
        planner.check_refusals()?;
        if storable != asked {
            let shown = &planner.shown;
            let text =
                format!("the name of table {asked} is too long for the store, and becomes {shown}");
            planner.notices.push(Notice::fit(text));
        }
        if intent.target.owner.is_some() && !snapshot.capabilities().owners {
            let text = phrase![
                "the store has no owners, so ",
                option("owner"),
                " has no effect"
            ];
            planner.notices.push(Notice::fit(text));
        }
        Ok(planner)
    }

    fn check_mode(&self) -> Result<()> {
        let shown = &self.shown;
        let append = || option("mode").set_to(Mode::Append);
        if self.existing.is_some() && self.mode == Mode::Error {
            fail!(
                AlreadyExists,
                [
                    "table {shown} exists, and ",
                    option("mode").set_to(Mode::Error),
                    " forbids that; use ",
                    append(),
                    ", overwrite or upsert"
                ]
            );
        }
        if self.existing.is_some_and(|table| table.is_view) && self.mode != Mode::Ignore {
            fail!(
                StoreRefused,
                "{shown} is a view; load into its table instead"
            );
        }
        if self.existing.is_none() && self.intent.target.if_missing == IfMissing::Error {
            fail!(
                NotFound,
                [
                    "table {shown} does not exist, and ",
                    option("if_missing").set_to("error"),
                    " forbids creating it"
                ]
            );
        }
        let can_upsert =
            self.snapshot.capabilities().abilities.has_merges() || self.intent.is_graph;
        if self.mode == Mode::Upsert && !can_upsert {
            fail!(
                Usage,
                ["this store cannot upsert; use ", append(), " or overwrite"]
            );
        }
        Ok(())
    }

    /// Passes on the store's own reason why this table cannot be written.
    fn check_refusals(&self) -> Result<()> {
        if self.mode == Mode::Ignore {
            return Ok(());
        }
        let mut refusals = self.existing.iter().flat_map(|table| &table.refusals);
        if let Some((_, why)) = refusals.find(|(only, _)| only.is_none_or(|only| only == self.mode))
        {
            let shown = &self.shown;
            fail!(
                StoreRefused,
                [
                    "table {shown} cannot be written with ",
                    option("mode").set_to(self.mode),
                    ": ",
                    why
                ]
            );
        }
        Ok(())
    }

    /// Whether all stored rows are deleted first.
    pub fn clears(&self) -> bool {
        self.mode == Mode::Overwrite && self.intent.writing.clears()
    }

    /// Whether a row meets the stored row that has its key.
    pub fn matches_stored_keys(&self) -> bool {
        match self.mode {
            Mode::Upsert | Mode::Mirror | Mode::History => true,
            Mode::Overwrite => !self.clears(),
            Mode::Append | Mode::Error | Mode::Ignore => false,
        }
    }

    /// Whether the rows are the source's records, and not the items of a list within them.
    pub fn is_root(&self) -> bool {
        self.path.lists.is_empty()
    }

    pub fn allowed_changes(&self) -> SchemaChanges {
        let by_default = match self.stored {
            Some(table) if !table.ours && self.intent.target.migrations.is_some() => {
                SchemaChanges::Add
            }
            Some(table) if !table.ours => SchemaChanges::None,
            _ => SchemaChanges::Widen,
        };
        self.intent.target.schema_changes.unwrap_or(by_default)
    }

    pub fn storable_name(&self, name: &str) -> String {
        self.snapshot.capabilities().storable_name(name)
    }

    pub fn stored_columns(&self) -> &'a [StoredColumn] {
        self.stored.map_or(&[], |table| &table.columns)
    }

    /// The stored column for a name as the source has it. A table may have it under its alias.
    pub fn stored_column(&self, name: &str) -> Option<&'a StoredColumn> {
        let stored = |name: &str| self.stored?.column(&self.storable_name(name));
        let aliases = self.intent.read.aliases.iter().filter(|_| self.is_root());
        let mut of_name =
            aliases.filter(|alias| names::same(&self.intent.styled(&alias.value), name));
        stored(name).or_else(|| of_name.find_map(|alias| stored(&self.intent.styled(&alias.name))))
    }

    pub fn declared_type(&self, name: &str) -> Option<LogicalType> {
        let by_option = self.intent.type_by_option(&self.shown, name);
        by_option.or_else(|| self.declared?.column(name)?.ty)
    }

    pub fn is_declared_required(&self, name: &str) -> bool {
        let column = self.declared.and_then(|table| table.column(name));
        column.is_some_and(|column| column.required)
    }

    pub fn rules(&self, column: &str) -> &'a Rules {
        self.intent.rules_named(self.path, column)
    }
}

/// A job appends to a table that it has begun. A table that an uncommitted import created does not
/// count as existing.
fn effective_mode(asked: Mode, table: &TableLookup, snapshot: &Snapshot) -> Mode {
    let is_begun = snapshot.begun.contains(&table.name);
    let is_unfilled = table.existing.is_some_and(|table| table.is_unfilled);
    match asked {
        Mode::Overwrite if is_begun => Mode::Append,
        Mode::Error | Mode::Ignore if is_begun || is_unfilled => Mode::Append,
        mode => mode,
    }
}
