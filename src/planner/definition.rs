//! The changes that create a table or extend it: its columns, key, indexes and partitions.

use std::mem;

use super::{layout::Layout, notice::Notice, parts::by_name, state::TablePlanner};
use crate::{
    error::{Result, fail, listed},
    phrase::option,
    schema::{Change, Reference, names},
    spec::{Mode, OnDuplicate, SchemaChanges},
    store::{StoredTable, VALID_FROM},
};

impl TablePlanner<'_> {
    /// Turns the new columns, key and order into changes.
    pub(super) fn define_table(
        &mut self,
        layout: &mut Layout,
        references: Vec<Reference>,
    ) -> Result<()> {
        self.check_has_needed_key(layout)?;
        let target = &self.intent.target;
        let mut order = self.table_columns_named("order_by", &target.order_by)?;
        let partition_by = self.table_columns_named("partition_by", &target.partition_by)?;
        self.check_partitions(&partition_by)?;
        if self.snapshot.capabilities().lays_out_files {
            // Such a store sorts the rows, and needs no index.
            layout.write.order = mem::take(&mut order);
        }

        let key = layout.key_names();
        match self.stored {
            None => self.create_table(layout, references, partition_by),
            Some(table) => {
                self.add_new_columns();
                // A table of history has each key many times.
                if self.mode != Mode::History {
                    self.add_key(table, &key)?;
                }
            }
        }
        if !key.starts_with(&order) {
            self.add_order_index(order)?;
        }
        if self.stored.is_none() {
            for columns in self.intent.indexes {
                self.changes.push(Change::AddIndex {
                    columns: columns.iter().map(|name| (*name).to_owned()).collect(),
                    unique: false,
                });
            }
        }
        Ok(())
    }

    fn check_has_needed_key(&self, layout: &Layout) -> Result<()> {
        if layout.write.columns.is_empty() {
            return Ok(());
        }
        let on_duplicate = self.intent.writing.on_duplicate;
        let has_key = !layout.write.key.is_empty();
        let is_child = !self.is_root();
        let has_no_items = is_child && self.profile.rows == 0;
        let is_keyed_mode = matches!(self.mode, Mode::Upsert | Mode::Mirror | Mode::History);
        let replaces_rows = if is_child {
            let goes_with_parent = self.replaces_children() || self.mode == Mode::History;
            on_duplicate == OnDuplicate::Last || (is_keyed_mode && !goes_with_parent)
        } else {
            is_keyed_mode
        };
        if replaces_rows && !has_no_items && (!has_key || layout.generates_key()) {
            let shown = &self.shown;
            fail!(
                Usage,
                [
                    "replacing rows of table {shown} needs its key; pass ",
                    option("on").set_to("COL"),
                    ", or give it a key in the ",
                    option("schema")
                ]
            );
        }
        if on_duplicate != OnDuplicate::Error && !has_key && !is_child && self.path.sheet.is_none()
        {
            fail!(
                Usage,
                [
                    option("on_duplicate"),
                    " needs the key that may repeat; pass ",
                    option("on").set_to("COL")
                ]
            );
        }
        Ok(())
    }

    /// The stored and new columns that the option `key` names. Such an option says nothing of child
    /// tables.
    fn table_columns_named(&self, key: &'static str, entries: &[String]) -> Result<Vec<String>> {
        if !self.is_root() {
            return Ok(Vec::new());
        }
        let stored = self
            .stored_columns()
            .iter()
            .map(|column| column.name.clone());
        let new = self.new_columns.iter().map(|column| column.name.clone());
        let available = Vec::from_iter(stored.chain(new));
        let storable = |entry: &String| {
            if entry.contains(',') {
                entry.clone()
            } else {
                self.storable_name(entry)
            }
        };
        let entries = Vec::from_iter(entries.iter().map(storable));
        self.columns_named(&option(key).into(), &entries, &available)
    }

    fn check_partitions(&self, partition_by: &[String]) -> Result<()> {
        if partition_by.is_empty() {
            return Ok(());
        }
        if !self.snapshot.capabilities().lays_out_files {
            fail!(
                Usage,
                [
                    option("partition_by"),
                    " is for Delta tables, and this store has no partitions that weirgate makes"
                ]
            );
        }
        if let Some(table) = self.stored
            && table.partition_by != partition_by
        {
            let shown = &self.shown;
            let columns = listed(&table.partition_by);
            fail!(
                Schema,
                [
                    "table {shown} is partitioned by [{columns}]; leave out ",
                    option("partition_by"),
                    ", or pass ",
                    option("mode").set_to(Mode::Overwrite),
                    " ",
                    option("recreate")
                ]
            );
        }
        Ok(())
    }

    fn create_table(
        &mut self,
        layout: &Layout,
        references: Vec<Reference>,
        partition_by: Vec<String>,
    ) {
        let mut key = layout.key_names();
        let mut columns = mem::take(&mut self.new_columns);
        for column in &mut columns {
            column.required |= key.contains(&column.name);
        }
        if self.mode == Mode::History {
            key.push(VALID_FROM.to_owned());
        }
        // With no column to write, the table is made from its declaration alone.
        if layout.write.columns.is_empty()
            && let Some(declared) = self.declared
        {
            key.clone_from(&declared.key);
        }
        if self.existing.is_some() {
            self.changes.push(Change::DropTable);
        }
        self.changes.push(Change::CreateTable {
            columns,
            key,
            references,
            options: by_name(&self.intent.target.table_options),
            partition_by,
        });
    }

    fn add_new_columns(&mut self) {
        let columns = mem::take(&mut self.new_columns);
        if columns.is_empty() {
            return;
        }
        self.notices.push(Notice::schema_change(format!(
            "table {} gains {}, null in its earlier rows",
            self.shown,
            listed(columns.iter().map(|column| &column.name))
        )));
        for column in columns {
            self.changes.push(Change::AddColumn { column });
        }
    }

    /// Gives weirgate's own table a unique index on the key. Any other table must have one, if rows
    /// are to be updated.
    fn add_key(&mut self, table: &StoredTable, key: &[String]) -> Result<()> {
        if key.is_empty() || !self.snapshot.finds_keys() || table.has_key(key) {
            return Ok(());
        }
        let shown = &self.shown;
        let columns = quoted_and_joined(key, ", ");
        if table.ours && self.allowed_changes() != SchemaChanges::None {
            self.notices.push(Notice::schema_change(format!(
                "table {shown} had no key on ({columns}), and gains a unique index there"
            )));
            self.changes.push(Change::AddIndex {
                columns: key.to_vec(),
                unique: true,
            });
        } else if self.matches_stored_keys()
            || self.intent.writing.on_duplicate == OnDuplicate::Last
        {
            let index = names::quoted(&format!("{}_key", self.name.name));
            let on = quoted_and_joined(self.name.schema.iter().chain([&self.name.name]), ".");
            fail!(
                StoreRefused,
                [
                    "table {shown} has no primary key or unique constraint on ({columns}), which updating by ",
                    option("on"),
                    " needs; add one: CREATE UNIQUE INDEX {index} ON {on} ({columns})"
                ]
            );
        }
        Ok(())
    }

    fn add_order_index(&mut self, order: Vec<String>) -> Result<()> {
        if let Some(table) = self.stored {
            if table.indexes.iter().any(|index| index.starts_with(&order)) {
                return Ok(());
            }
            if self.intent.target.schema_changes == Some(SchemaChanges::None) {
                let shown = &self.shown;
                fail!(
                    Schema,
                    [
                        "table {shown} has no index for ",
                        option("order_by"),
                        ", and ",
                        option("schema_changes").set_to("none"),
                        " forbids adding it"
                    ]
                );
            }
        }
        self.changes.push(Change::AddIndex {
            columns: order,
            unique: false,
        });
        Ok(())
    }
}

fn quoted_and_joined<'a>(parts: impl IntoIterator<Item = &'a String>, separator: &str) -> String {
    Vec::from_iter(parts.into_iter().map(|part| names::quoted(part))).join(separator)
}
