//! The steps of one table's plan, in their order.

use super::{
    columns::SourceShape,
    layout::{Layout, OutputColumn},
    notice::Notice,
    snapshot::changed,
    state::{ColumnFacts, ParentTable, TablePlanner},
    target::ColumnTarget,
};
use crate::{
    error::{Result, fail, listed},
    phrase::{option, phrase},
    schema::{Column, names},
    spec::Mode,
    store::TableWrite,
    text::cells::TablePath,
};

impl TablePlanner<'_> {
    /// `tables` has the paths of all the entry's tables.
    pub(super) fn plan(
        mut self,
        tables: &[TablePath],
        parent: Option<ParentTable>,
    ) -> Result<Layout> {
        let mut layout = self.skipped_layout(parent);
        let parent = parent.map(|parent| parent.layout);
        if self.existing.is_some() && self.mode == Mode::Ignore {
            return Ok(self.left_alone(layout));
        }
        self.check_store_has_sets()?;
        self.check_is_no_history()?;
        self.has_decimal_commas = self.shows_decimal_commas();
        let SourceShape {
            mut columns,
            child_lists,
        } = self.source_shape(tables)?;
        let has_rows = self.profile.rows > 0;
        if columns.is_empty() && !has_rows && self.declared.is_none() && parent.is_none() {
            return self.without_records(layout);
        }

        let parent_link = match parent {
            Some(parent) => Some(self.link_to_parent(parent, &mut columns)?),
            None => None,
        };
        let key = self.choose_key(&mut columns, &child_lists);
        if parent.is_some() && !has_rows {
            if self.lacks_key_types(&key, &columns) {
                // The table must wait for rows.
                return Ok(layout);
            }
            Self::add_absent_key(&key, &mut columns);
        }
        self.add_absent(&mut columns);
        self.add_members_of_nulls(&mut columns);
        self.add_job_column(&mut columns)?;

        let targets = self.flow(&columns, parent, &mut layout)?;
        if targets.is_empty() && (self.intent.is_sparse || has_rows) {
            return self.without_values(layout);
        }
        self.add_outputs(targets, &key, &mut layout)?;
        self.plan_file_column(&mut layout)?;
        self.add_declared_columns(&layout.outputs)?;
        self.order_as_declared();
        if self.mode == Mode::History {
            self.add_version_columns(&layout)?;
        }
        let references = self.references(&mut layout, parent_link.clone())?;
        self.define_table(&mut layout, references)?;
        self.follow_blueprint(&mut layout);
        layout.child_lists = child_lists;
        layout.skipped = false;
        self.finish(layout, parent.zip(parent_link.as_ref()))
    }

    /// A layout that writes nothing, for the steps to fill in.
    fn skipped_layout(&self, parent: Option<ParentTable>) -> Layout {
        let after = changed(&self.name, self.existing.cloned(), &[], self.snapshot);
        let write = TableWrite {
            expected: self.existing.cloned(),
            owner: self.intent.target.owner.clone(),
            ..TableWrite::new(self.name.clone())
        };
        Layout {
            index: self.profile.index.clone(),
            parent: parent.map(|parent| parent.position),
            truncates_times: self.intent.shaping.truncate_times,
            ..Layout::skipped(self.path.clone(), self.shown.clone(), write, after)
        }
    }

    fn left_alone(&self, mut layout: Layout) -> Layout {
        let shown = &self.shown;
        let ignore = option("mode").set_to(Mode::Ignore);
        let text = phrase!["table {shown} exists, so ", ignore, " leaves it alone"];
        layout.notices.push(Notice::fit(text));
        layout
    }

    /// An empty source creates no table, though it may still empty a stored one.
    fn without_records(&mut self, mut layout: Layout) -> Result<Layout> {
        if !self.intent.is_sparse {
            layout.notices.push(Notice::fit(format!(
                "{}: there are no records, and so no columns for table {}",
                self.intent.source, self.shown
            )));
        }
        layout.write.apply = self.apply_without_merging();
        layout.skipped = self.stored.is_none();
        if !layout.skipped {
            if self.mode == Mode::History {
                self.add_version_columns(&layout)?;
            }
            layout.write.set = self.set_of_root(&layout)?;
            self.plan_file_column(&mut layout)?;
        }
        Ok(layout)
    }

    /// Records with nothing to store fail an import of files, and are bad rows in a batch of
    /// messages.
    fn without_values(&self, mut layout: Layout) -> Result<Layout> {
        if !self.intent.is_sparse {
            fail!(
                Schema,
                "{}: its records have no values, and so no columns for table {}",
                self.intent.source,
                self.shown
            );
        }
        layout.refuses_all = true;
        layout.skipped = self.stored.is_none();
        Ok(layout)
    }

    /// Fills in the columns that are written, and the key's positions among them.
    fn add_outputs(
        &self,
        targets: Vec<ColumnTarget>,
        key: &[String],
        layout: &mut Layout,
    ) -> Result<()> {
        if targets.is_empty() {
            return Ok(());
        }
        let outputs = Vec::from_iter(targets.iter().map(|target| target.name.clone()));
        let key = self.columns_named(
            &phrase![option("on"), ", or the schema's key,"],
            key,
            &outputs,
        )?;
        for mut target in targets {
            target.column.holds_job = self.intent.writing.job_column.as_ref() == Some(&target.name);
            let required = if key.contains(&target.name) {
                Some("is null, and part of the key")
            } else if target.column.not_null || self.is_declared_required(&target.name) {
                Some("is null, and required")
            } else {
                None
            };
            layout.outputs.push(OutputColumn {
                name: target.name,
                then: target.then,
                required,
                may_be_absent: false,
            });
            layout.write.columns.push(target.column);
        }
        layout.write.key = key
            .iter()
            .filter_map(|name| outputs.iter().position(|output| output == name))
            .collect();
        Ok(())
    }

    /// Declared columns that the source lacks are part of a new table all the same.
    fn add_declared_columns(&mut self, outputs: &[OutputColumn]) -> Result<()> {
        let Some(declared) = self.declared else {
            return Ok(());
        };
        let source = &self.intent.source;
        let has_source = !self.profile.columns.is_empty();
        for column in &declared.columns {
            let name = &column.name;
            if outputs.iter().any(|output| names::same(&output.name, name)) {
                continue;
            }
            if column.required && has_source {
                fail!(
                    Schema,
                    "{source}: the required column {name:?} of table {} is missing; it has {}",
                    self.shown,
                    listed(outputs.iter().map(|output| &output.name))
                );
            }
            if self.selects() || self.stored.is_some() {
                continue;
            }
            self.target(&ColumnFacts::outside_source(name, None))?;
            if has_source {
                self.notices.push(Notice::fit(format!(
                    "{source}: the declared column {name:?} is not there, and stays null"
                )));
            }
        }
        Ok(())
    }

    /// A schema that names every new column also gives their order.
    fn order_as_declared(&mut self) {
        let Some(declared) = self.declared else {
            return;
        };
        let place = |new: &Column| {
            declared
                .columns
                .iter()
                .position(|column| names::same(&column.name, &new.name))
        };
        if !self.selects() && self.new_columns.iter().all(|new| place(new).is_some()) {
            self.new_columns.sort_by_cached_key(place);
        }
    }
}
