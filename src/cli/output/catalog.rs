//! A store's tables and migrations.

use serde_json::json;

use super::{
    printer::Printer,
    terminal::{row, say, say_table, yes_or_no},
};
use crate::{Maintenance, MigrationStatus, TableInfo};

impl Printer {
    pub fn migration_status(&self, all: &[MigrationStatus]) {
        let migration_row = |migration: &MigrationStatus| {
            let state = match migration.applied_at {
                Some(time) => time.format("applied %FT%TZ").to_string(),
                None => "pending".to_owned(),
            };
            row([&migration.file, &state])
        };
        self.json_or(&json!({ "applied": null, "migrations": all }), || {
            say_table(all.iter().map(migration_row), "");
        });
    }

    /// `applied` has the numbers of the migrations that this command applied.
    pub fn applied_migrations(&self, all: &[MigrationStatus], applied: &[u32]) {
        self.json_or_summary(&json!({ "applied": applied, "migrations": all }), || {
            if applied.is_empty() {
                say("nothing to apply");
            }
            for migration in all {
                if applied.contains(&migration.number) {
                    say(format!("applied {}", migration.file));
                }
            }
        });
    }

    pub fn maintenance(&self, done: &Maintenance, store: &str) {
        let counted = |count: u64, noun| pluralizer::pluralize(noun, count as isize, true);
        self.notices(&done.notices);
        self.json_or_summary(done, || {
            for table in &done.tables {
                say(format!(
                    "{}: {} joined into {}, {} removed ({})",
                    table.name,
                    counted(table.compacted_files, "small file"),
                    table.written_files,
                    counted(table.removed_files, "unused file"),
                    bytesize::ByteSize(table.removed_bytes)
                ));
            }
            if done.dropped_staging_tables > 0 {
                let tables = counted(done.dropped_staging_tables, "leftover staging table");
                say(format!("{tables} dropped"));
            }
            say(format!("{store} is maintained"));
        });
    }

    pub fn tables(&self, tables: &[TableInfo]) {
        let table_row =
            |table: &TableInfo| row([&table.name, if table.view { "view" } else { "" }]);
        self.json_or(&json!({ "tables": tables }), || {
            say_table(tables.iter().map(table_row), "");
        });
    }

    pub fn table(&self, table: &TableInfo) {
        self.json_or(&json!({ "tables": [table] }), || {
            let mut rows = vec![row(["column", "type", "stored as", "required"])];
            for column in &table.columns {
                let ty = String::from(column.ty);
                let required = yes_or_no(column.required);
                rows.push(row([&column.name, &ty, &column.stored_as, required]));
            }
            say_table(rows, "");
            for key in &table.keys {
                say(format!("key: {}", key.join(", ")));
            }
            for cursor in &table.cursors {
                say(format!(
                    "cursor: {} = {} in {}",
                    cursor.column, cursor.value, cursor.source
                ));
            }
        });
    }
}
