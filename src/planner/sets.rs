//! Which tables take their rows as a set, and which stored rows each set stands for.

use super::{keys::link_name, layout::Layout, notice::Notice, state::TablePlanner};
use crate::{
    convert::fit::Fit,
    error::{Result, fail, listed},
    phrase::{Phrase, option, phrase},
    schema::{Change, Column, LogicalType, Reference, names},
    spec::{Mode, OnDuplicate, SchemaChanges},
    store::{Apply, ParentLink, RowScope, SetWrite, StoredTable, VALID_FROM, VALID_TO, Versioning},
};

impl TablePlanner<'_> {
    /// The option that needs sets, if the import has one.
    fn option_for_sets(&self) -> Option<Phrase> {
        match self.mode {
            Mode::Mirror | Mode::History => Some(option("mode").set_to(self.mode).into()),
            _ if !self.intent.writing.within.is_empty() => Some(option("within").into()),
            _ => None,
        }
    }

    pub(super) fn check_store_has_sets(&self) -> Result<()> {
        if let Some(asked) = self.option_for_sets()
            && self.snapshot.store.is_some()
            && !self.snapshot.capabilities().abilities.has_sets()
        {
            fail!(
                Usage,
                [
                    "this store cannot change some of a table's rows and keep the others, as ",
                    asked,
                    " does; replace them all with ",
                    option("mode").set_to(Mode::Overwrite),
                    " alone"
                ]
            );
        }
        Ok(())
    }

    /// `link` is the foreign key to `parent`.
    pub(super) fn plan_set(
        &mut self,
        layout: &mut Layout,
        parent: Option<(&Layout, &Reference)>,
    ) -> Result<()> {
        layout.write.set = match parent {
            Some((parent, link)) => self.set_of_child(parent, link)?,
            None => self.set_of_root(layout)?,
        };
        let is_unchecked = layout
            .write
            .set
            .as_ref()
            .is_some_and(|set| !set.stages_only_keys);
        layout.defers_checks = is_unchecked && self.may_defer_checks(layout);
        Ok(())
    }

    fn new_set(&self, scope: RowScope) -> SetWrite {
        SetWrite {
            scope,
            repeats_keys: self.intent.writing.on_duplicate == OnDuplicate::Last,
            ..SetWrite::default()
        }
    }

    pub(super) fn set_of_root(&self, layout: &Layout) -> Result<Option<SetWrite>> {
        let writing = &self.intent.writing;
        let has_children = !layout.child_lists.is_empty()
            || self.snapshot.absent_children.contains_key(&self.name);
        if has_children
            && self.mode != Mode::Mirror
            && let Some(asked) = self.option_for_sets()
        {
            fail!(
                Usage,
                [
                    asked,
                    " is for one table, and the records' lists would be tables of their own; keep them as json with ",
                    option("nested").set_to("columns")
                ]
            );
        }
        if has_children
            && matches!(self.mode, Mode::Upsert | Mode::Mirror)
            && !self.snapshot.capabilities().several_tables
            && self.snapshot.store.is_some()
        {
            fail!(
                Usage,
                [
                    "this store commits one table at a time, so it cannot replace a record with its children; keep the lists in the row with ",
                    option("nested").set_to("columns")
                ]
            );
        }
        if self.mode == Mode::History {
            let scope = if writing.partial {
                RowScope::NoRows
            } else {
                RowScope::AllRows
            };
            return Ok(Some(SetWrite {
                history: Some(Versioning {
                    as_of: writing.as_of,
                }),
                ..self.new_set(scope)
            }));
        }
        let within = self.within(layout)?;
        if self.stored.is_none() || self.intent.is_graph {
            return Ok(None);
        }
        Ok(match self.mode {
            Mode::Mirror => Some(SetWrite {
                stages_only_keys: self.finds_refused_rows(layout),
                ..self.new_set(RowScope::AllRows)
            }),
            Mode::Overwrite if !writing.within.is_empty() => {
                Some(self.new_set(RowScope::Within(within)))
            }
            Mode::Upsert
                if layout.write.key.is_empty()
                    || !self.snapshot.capabilities().abilities.has_sets() =>
            {
                None
            }
            Mode::Upsert if has_children && self.replaces_children() => Some(SetWrite {
                stages_only_keys: true,
                ..self.new_set(RowScope::NoRows)
            }),
            // A set cannot say which row was refused, so only an attempt that may be given up takes
            // that way.
            Mode::Upsert
                if !has_children
                    && self.may_defer_checks(layout)
                    && !layout.write.may_skip_rows() =>
            {
                Some(self.new_set(RowScope::NoRows))
            }
            _ => None,
        })
    }

    /// Once a mirror's set was refused, its rows are written batch by batch, so that the store's
    /// savepoints show which it was.
    fn finds_refused_rows(&self, layout: &Layout) -> bool {
        self.snapshot.was_refused
            && self.snapshot.capabilities().abilities.has_savepoints()
            && !layout.write.key.is_empty()
            && !self.stored.is_some_and(|table| table.references_itself)
    }

    /// Whether a record's lists take the place of its stored children. A message's fault must be
    /// found by its batch, which a set does not allow.
    pub(super) fn replaces_children(&self) -> bool {
        self.mode == Mode::Mirror || (self.mode == Mode::Upsert && !self.intent.is_sparse)
    }

    /// The positions of the columns that `--within` names.
    fn within(&self, layout: &Layout) -> Result<Vec<usize>> {
        let outputs = Vec::from_iter(layout.outputs.iter().map(|output| output.name.clone()));
        if outputs.is_empty() {
            return Ok(Vec::new());
        }
        let named = self.columns_named(
            &option("within").into(),
            &self.intent.writing.within,
            &outputs,
        )?;
        Ok((0..outputs.len())
            .filter(|at| named.contains(&outputs[*at]))
            .collect())
    }

    fn set_of_child(&mut self, parent: &Layout, link: &Reference) -> Result<Option<SetWrite>> {
        if self.replaces_children() {
            self.index_link(&link.columns);
        }
        if parent.write.set.is_none() {
            return Ok(None);
        }
        let shown = &self.shown;
        if self.intent.writing.transaction_rows.is_some() {
            fail!(
                Usage,
                [
                    "the rows of table {shown} are replaced in one commit; leave out ",
                    option("transaction_rows")
                ]
            );
        }
        if self
            .stored
            .is_some_and(|table| !has_columns(table, &link.columns))
        {
            fail!(
                Schema,
                "table {shown} has no column {}, so its rows cannot be told by the key of table {}; use the key that it was loaded with",
                listed(&link.columns),
                parent.shown
            );
        }
        Ok(Some(self.new_set(RowScope::OfParent(ParentLink {
            parent: link.table.clone(),
            parent_key: link.target.clone(),
            columns: link.columns.clone(),
        }))))
    }

    /// Without an index, replacing a few records' children would read all children.
    fn index_link(&mut self, link: &[String]) {
        let may_change = self.stored.is_none_or(|table| table.ours)
            && self.allowed_changes() != SchemaChanges::None;
        let mut indexes = self.stored.iter().flat_map(|table| &table.indexes);
        let is_planned = self.changes.iter().any(|change| match change {
            Change::CreateTable { key, .. } => key.starts_with(link),
            Change::AddIndex { columns, .. } => columns.starts_with(link),
            _ => false,
        });
        let is_indexed = is_planned || indexes.any(|index| index.starts_with(link));
        if may_change && !is_indexed && self.snapshot.capabilities().joins_by_index {
            self.changes.push(Change::AddIndex {
                columns: link.to_vec(),
                unique: false,
            });
        }
    }

    /// See [`Layout::defers_checks`].
    fn may_defer_checks(&self, layout: &Layout) -> bool {
        let writing = &self.intent.writing;
        let can_roll_back =
            self.snapshot.capabilities().transactional_ddl || self.changes.is_empty();
        self.snapshot.may_defer_checks
            && can_roll_back
            && !self.intent.is_sparse
            && !self.intent.read.has_marks
            && writing.transaction_rows.is_none()
            && writing.on_duplicate == OnDuplicate::Error
            && layout.checks.is_empty()
            && !layout.has_inexact_key()
    }

    /// Gives a new table of history the columns of its versions, and checks that a stored table is
    /// one.
    pub(super) fn add_version_columns(&mut self, layout: &Layout) -> Result<()> {
        let shown = &self.shown;
        let history = || option("mode").set_to(Mode::History);
        let is_ours = |name: &str| {
            [VALID_FROM, VALID_TO]
                .iter()
                .any(|ours| names::same(ours, name))
        };
        if let Some(column) = layout
            .write
            .columns
            .iter()
            .find(|column| is_ours(&column.name))
        {
            let source = &self.intent.source;
            let name = &column.name;
            fail!(
                Schema,
                [
                    "{source} has a column {name:?}, which ",
                    history(),
                    " fills itself; rename it with ",
                    option("map")
                ]
            );
        }
        let Some(table) = self.stored else {
            self.new_columns
                .extend([VALID_FROM, VALID_TO].map(|name| Column {
                    declared: true,
                    required: name == VALID_FROM,
                    ..Column::new(name, LogicalType::Timestamptz)
                }));
            return Ok(());
        };
        if !keeps_history(table) {
            fail!(
                Schema,
                [
                    "table {shown} lacks {VALID_FROM} and {VALID_TO} as timestamptz with microseconds, which ",
                    history(),
                    " needs; load into a new ",
                    option("table")
                ]
            );
        }
        let key = layout.key_names();
        if table
            .keys
            .iter()
            .any(|unique| !unique.is_empty() && unique.iter().all(|column| key.contains(column)))
        {
            fail!(
                Schema,
                "table {shown} holds each key once, so it cannot keep versions; add {VALID_FROM} to its unique key"
            );
        }
        let versioned = versioned_keys(table);
        let is_asked = |own: &Vec<&String>| {
            own.len() == key.len() && own.iter().all(|column| key.contains(column))
        };
        if let Some(other) = versioned.first()
            && !key.is_empty()
            && !versioned.iter().any(is_asked)
        {
            let columns = listed(other.iter().copied());
            fail!(
                Schema,
                [
                    "table {shown} keeps the versions of {columns}; give that key with ",
                    option("on")
                ]
            );
        }
        Ok(())
    }

    /// Another mode would add rows with no time, or update every version of a key.
    pub(super) fn check_is_no_history(&self) -> Result<()> {
        let is_versioned = |table: &&StoredTable| {
            let ends_in_time = |key: &Vec<String>| {
                key.len() > 1 && key.last().is_some_and(|last| last == VALID_FROM)
            };
            table.ours
                && keeps_history(table)
                && (table.history_key.is_some() || table.keys.iter().any(ends_in_time))
        };
        let is_keyed_by_time = self
            .intent
            .writing
            .on
            .iter()
            .any(|list| list.contains(VALID_FROM));
        if matches!(self.mode, Mode::Upsert | Mode::Mirror)
            && !is_keyed_by_time
            && self.stored.filter(is_versioned).is_some()
        {
            let shown = &self.shown;
            fail!(
                Schema,
                [
                    "table {shown} keeps versions of its rows; use ",
                    option("mode").set_to(Mode::History)
                ]
            );
        }
        Ok(())
    }
}

fn has_columns(table: &StoredTable, columns: &[String]) -> bool {
    columns.iter().all(|name| table.column(name).is_some())
}

/// The keys of which the table holds one version at a time.
fn versioned_keys(table: &StoredTable) -> Vec<Vec<&String>> {
    let unique = table.keys.iter();
    let versioned = unique.filter(|key| key.iter().any(|column| column == VALID_FROM));
    versioned
        .chain(&table.history_key)
        .map(|key| key.iter().filter(|column| *column != VALID_FROM).collect())
        .collect()
}

fn keeps_history(table: &StoredTable) -> bool {
    [VALID_FROM, VALID_TO].iter().all(|name| {
        table.columns.iter().any(|column| {
            column.name == *name
                && column.ty == LogicalType::Timestamptz
                && !matches!(column.fit, Fit::SecondDigits(_))
        })
    })
}

/// For a stored child table that no record has a list for: the layout that removes the children of
/// the records. `earlier` has the entry's tables so far, among which is its parent.
pub(super) fn childless(child: &StoredTable, earlier: &[Layout]) -> Result<Layout> {
    let name = &child.name.name;
    let link_to = |parent: &Layout| {
        let parent_key = match parent.key_names() {
            key if key.is_empty() => parent.after.keys.first()?.clone(),
            key => key,
        };
        let named = parent_key
            .iter()
            .map(|key| child.column(&link_name(&parent.write.name, key)));
        let columns = named
            .map(|column| Some(column?.name.clone()))
            .collect::<Option<_>>()?;
        Some(ParentLink {
            parent: parent.write.name.clone(),
            parent_key,
            columns,
        })
    };
    let Some(link) = earlier
        .iter()
        .rev()
        .filter(|parent| parent.write.set.is_some())
        .find_map(link_to)
    else {
        fail!(
            Schema,
            "table {name} holds lists of table {}, and has no column for this key; use the key that it was loaded with",
            earlier[0].shown
        );
    };
    let mut layout = Layout::emptying(child, &earlier[0]);
    let shown = &layout.shown;
    layout.notices = vec![Notice::fit(phrase![
        "no record has a list for table {shown}, so the records lose their rows there"
    ])];
    layout.write.apply = Apply::Append;
    layout.write.set = Some(SetWrite {
        scope: RowScope::OfParent(link),
        ..SetWrite::default()
    });
    layout.defers_checks = earlier[0].defers_checks;
    Ok(layout)
}
