//! The last step of a table's plan: how the rows are applied, and whether the store can do that.

use super::{
    layout::{Layout, WIDE_TABLE},
    notice::Notice,
    snapshot::changed,
    state::TablePlanner,
};
use crate::{
    convert::fit::Fit,
    error::{Result, fail, listed},
    phrase::{option, phrase},
    schema::{Change, Reference},
    spec::{Mode, OnDuplicate},
    store::{Apply, RowScope, StoredColumn, VALID_FROM, VALID_TO},
};

impl<'a> TablePlanner<'a> {
    pub(super) fn finish(
        mut self,
        mut layout: Layout,
        parent: Option<(&Layout, &Reference)>,
    ) -> Result<Layout> {
        self.plan_set(&mut layout, parent)?;
        layout.after = changed(
            &self.name,
            self.existing.cloned(),
            &self.changes,
            self.snapshot,
        );
        self.check_width(&layout)?;
        self.check_recreate()?;

        layout.write.apply = self.apply(&layout);
        self.allow_absent_values(&mut layout);
        layout.write.has_loose_key = self.has_loose_key(&layout);
        layout.checks_stored_keys =
            !layout.write.key.is_empty() && self.mode == Mode::Append && self.stored.is_some();
        self.check_abilities(&layout)?;
        let may_refuse_rows =
            layout.has_rules_in_store() || layout.after.columns.len() > WIDE_TABLE;
        layout.write.guarded =
            may_refuse_rows && self.snapshot.capabilities().abilities.has_savepoints();
        self.note_unchecked_columns(&layout);

        let lacking = self.lacking_columns(&layout);
        self.check_required_columns(&lacking, &layout)?;
        if !layout.write.columns.is_empty() {
            self.check_same_as_loaded_files(&lacking, &layout)?;
            self.note_lacking_columns(&lacking, &layout);
        }
        layout.write.changes = self.changes;
        layout.notices = self.notices;
        layout.by_majority = self.by_majority;
        layout.maybe_unused = self.maybe_unused;
        Ok(layout)
    }

    fn check_width(&self, layout: &Layout) -> Result<()> {
        let limits = &self.intent.read.limits;
        limits.check_columns(&self.intent.source, layout.write.columns.len())?;
        let width = layout.after.columns.len();
        let most = self.snapshot.capabilities().max_columns;
        if width > most {
            let shown = &self.shown;
            fail!(
                Limit,
                [
                    "table {shown} would have {width} columns, and the store holds at most {most}; use ",
                    option("select"),
                    ", or ",
                    option("nested").set_to("json")
                ]
            );
        }
        Ok(())
    }

    fn check_recreate(&self) -> Result<()> {
        let capabilities = self.snapshot.capabilities();
        if self.changes.contains(&Change::DropTable)
            && !capabilities.transactional_ddl
            && capabilities.several_tables
        {
            let shown = &self.shown;
            fail!(
                Usage,
                [
                    "this store cannot undo dropping table {shown}, so ",
                    option("recreate"),
                    " is not all or nothing; drop it yourself"
                ]
            );
        }
        Ok(())
    }

    pub(super) fn apply_without_merging(&self) -> Apply {
        if self.stored.is_some() && self.clears() {
            Apply::Replace { merges: false }
        } else {
            Apply::Append
        }
    }

    fn apply(&self, layout: &Layout) -> Apply {
        let is_stored = self.stored.is_some() || layout.write.set.is_some();
        let updates_stored = self.matches_stored_keys() && is_stored && !layout.generates_key();
        let keeps_last = self.intent.writing.on_duplicate == OnDuplicate::Last;
        let merges = !layout.write.key.is_empty() && (updates_stored || keeps_last);
        match self.apply_without_merging() {
            Apply::Replace { .. } => Apply::Replace { merges },
            _ if merges => Apply::Merge,
            _ => Apply::Append,
        }
    }

    /// Marks the columns that a row may leave to the stored row or to their default.
    fn allow_absent_values(&self, layout: &mut Layout) {
        if !self.snapshot.capabilities().abilities.has_merges() {
            return;
        }
        let write = &layout.write;
        // A set that replaces rows has whole ones.
        let replaces_rows = write
            .set
            .as_ref()
            .is_some_and(|set| set.scope != RowScope::NoRows || set.history.is_some());
        if replaces_rows {
            return;
        }
        for (at, output) in layout.outputs.iter_mut().enumerate() {
            let is_needed = self.is_declared_required(&output.name) || write.key.contains(&at);
            let has_fallback = write.apply.merges() || write.columns[at].has_default;
            output.may_be_absent = has_fallback && !is_needed;
        }
    }

    fn has_loose_key(&self, layout: &Layout) -> bool {
        // The store forgets the keys that it has compared at each commit.
        let commits_once = self.intent.writing.transaction_rows.is_none();
        let is_unique = self.mode == Mode::History || layout.after.has_key(&layout.key_names());
        commits_once && is_unique && layout.has_inexact_key()
    }

    fn check_abilities(&self, layout: &Layout) -> Result<()> {
        if self.intent.is_graph {
            return Ok(());
        }
        let shown = &self.shown;
        if layout.write.apply.merges() && !self.snapshot.capabilities().abilities.has_merges() {
            fail!(
                Usage,
                [
                    "table {shown}: this store cannot replace a row, as ",
                    option("on_duplicate").set_to("last"),
                    " does"
                ]
            );
        }
        if self.snapshot.finds_keys() {
            return Ok(());
        }
        if layout.checks_stored_keys && !layout.generates_key() {
            fail!(
                Usage,
                [
                    "table {shown}: this store cannot check a key against stored rows; leave out ",
                    option("on"),
                    ", or use ",
                    option("mode").set_to(Mode::Overwrite)
                ]
            );
        }
        if !layout.checks.is_empty() {
            fail!(
                Usage,
                "table {shown}: this store cannot check references; leave them out of the schema"
            );
        }
        Ok(())
    }

    fn note_unchecked_columns(&mut self, layout: &Layout) {
        for column in &layout.write.columns {
            let is_unchecked = match &column.fit {
                Fit::Array(_, item) => **item == Fit::Unchecked,
                fit => *fit == Fit::Unchecked,
            };
            if is_unchecked {
                self.notices.push(Notice::fit(format!("column {:?} of table {} is {}, which the store parses itself and may round or cut", column.name, self.shown, column.native)));
            }
        }
    }

    /// The stored columns that take values, and get none from this import.
    fn lacking_columns(&self, layout: &Layout) -> Vec<&'a StoredColumn> {
        self.stored_columns()
            .iter()
            .filter(|column| {
                self.mode != Mode::History
                    || ![VALID_FROM, VALID_TO].contains(&column.name.as_str())
            })
            .filter(|column| !column.generated && layout.written(&column.name).is_none())
            .collect()
    }

    fn check_required_columns(&self, lacking: &[&StoredColumn], layout: &Layout) -> Result<()> {
        // A merge may find the value in the stored row, and a guarded write leaves the verdict to
        // the store.
        if layout.write.apply.merges() || layout.write.guarded || self.profile.rows == 0 {
            return Ok(());
        }
        if let Some(column) = lacking
            .iter()
            .find(|column| column.not_null && !column.has_default)
        {
            fail!(
                Schema,
                [
                    format!(
                        "{}: table {} requires the column {:?}",
                        self.intent.source, self.shown, column.name
                    ),
                    ", which is missing; supply it with ",
                    option("map"),
                    " or ",
                    option("set")
                ]
            );
        }
        Ok(())
    }

    /// The files that `--once` skips are not read, so for `--same-schema` the table stands for
    /// them.
    fn check_same_as_loaded_files(&self, lacking: &[&StoredColumn], layout: &Layout) -> Result<()> {
        if !(self.intent.writing.once && self.intent.sourcing.same_schema && self.stored.is_some())
        {
            return Ok(());
        }
        let gained = self.changes.iter().flat_map(Change::new_columns).next();
        let name = match (gained, lacking.first()) {
            (Some(gained), _) => &gained.name,
            (None, Some(lacked)) if layout.after.ours => &lacked.name,
            _ => return Ok(()),
        };
        let source = &self.intent.source;
        let shown = &self.shown;
        fail!(
            Schema,
            [
                "{source} disagrees with the files that table {shown} has: only one has the column {name:?}; without ",
                option("same_schema"),
                ", columns are joined by name"
            ]
        )
    }

    fn note_lacking_columns(&mut self, lacking: &[&StoredColumn], layout: &Layout) {
        if lacking.is_empty() || self.intent.is_sparse {
            return;
        }
        let keeps_values =
            layout.write.apply.merges() && self.matches_stored_keys() && self.mode != Mode::History;
        let fate = if keeps_values {
            "matched rows keep their values, and new rows take"
        } else {
            "the rows take"
        };
        let source = &self.intent.source;
        let shown = &self.shown;
        let columns = listed(lacking.iter().map(|column| &column.name));
        let text = phrase!["{source} lacks {columns} of table {shown}; {fate} the default or null"];
        self.notices.push(Notice::fit(text));
    }
}
