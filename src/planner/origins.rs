//! The columns that say where a row came from: its job, and its file.

use super::{
    layout::{ColumnSource, Layout},
    state::{SourcedColumn, TablePlanner},
};
use crate::{
    error::{Result, fail},
    phrase::option,
    schema::{LogicalType, names},
    spec::{Mode, OnChanged},
};

impl TablePlanner<'_> {
    pub(super) fn add_job_column(&self, columns: &mut Vec<SourcedColumn>) -> Result<()> {
        let Some(name) = &self.intent.writing.job_column else {
            return Ok(());
        };
        let shown = &self.shown;
        let is_computed = self
            .intent
            .shaping
            .set
            .iter()
            .any(|set| names::same(&set.name, name));
        if is_computed || SourcedColumn::position(columns, name).is_some() {
            let source = &self.intent.source;
            fail!(
                Schema,
                [
                    "{source} already has a column {name:?}; give ",
                    option("job_column"),
                    " another name"
                ]
            );
        }
        let can_hold_ids = |ty| matches!(ty, LogicalType::String | LogicalType::Uuid);
        if let Some(stored) = self.stored_column(name)
            && !can_hold_ids(stored.ty)
        {
            let ty = stored.ty;
            fail!(
                Schema,
                [
                    "column {name:?} of table {shown} is {ty}, and ",
                    option("job_column"),
                    " needs text or uuid"
                ]
            );
        }
        columns.push(SourcedColumn::new(name, ColumnSource::Job));
        Ok(())
    }

    /// For `--on-changed replace`: finds the stored column that names each row's file, and refuses
    /// a table whose rows could not all be found or deleted by it.
    pub(super) fn plan_file_column(&self, layout: &mut Layout) -> Result<()> {
        let intent = self.intent;
        let (Some(OnChanged::Replace), Some(name)) =
            (intent.writing.on_changed, &intent.sourcing.source_column)
        else {
            return Ok(());
        };
        let replace = || option("on_changed").set_to("replace");
        let shown = &self.shown;
        if !self.snapshot.capabilities().abilities.has_sets() {
            fail!(
                Usage,
                [
                    "this store cannot delete some of a table's rows, as ",
                    replace(),
                    " does"
                ]
            );
        }
        if !self.is_root()
            || self.snapshot.absent_children.contains_key(&self.name)
            || self.mode == Mode::History
        {
            fail!(
                Usage,
                [
                    replace(),
                    " is for one plain table, with no child tables and no history"
                ]
            );
        }
        let name = intent.name_of(name);
        let is_computed = layout.sets.iter().any(|(set, _)| names::same(set, &name));
        let is_stored = layout
            .outputs
            .iter()
            .any(|output| names::same(&output.name, &name));
        if is_computed || !(is_stored || layout.outputs.is_empty()) {
            fail!(
                Usage,
                [
                    replace(),
                    " finds a file's rows by the column {name:?}, so that must be stored as it is"
                ]
            );
        }
        if let Some(other) = self.stored.and_then(|table| table.cascades_to.first()) {
            fail!(
                StoreRefused,
                [
                    "deleting rows of {shown}, as ",
                    replace(),
                    " does, would also delete or change rows of {other}, through its foreign key"
                ]
            );
        }
        layout.write.file_column = self.stored_column(&name).cloned();
        Ok(())
    }
}
