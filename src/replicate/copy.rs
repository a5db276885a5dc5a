//! A table's rows as a slot's snapshot has them, for its first copy or a later one.

use std::sync::Arc;

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::{Schema, SchemaRef},
};
use async_trait::async_trait;
use chrono::{DateTime, SecondsFormat};
use futures::{StreamExt, TryStreamExt};

use super::{
    shape::{ShapeColumn, TableShape},
    spelling::ValueSpelling,
    table::{ReplicaTable, exact_column},
};
use crate::{
    blocking,
    convert::TextRows,
    engine::{EntryRows, ImportEntry, ReadSettings, SnapshotPart, SourceSnapshot},
    error::{Error, Result},
    pipeline::{ReadsAgain, RowSource},
    schema::{LogicalType, names::quoted},
    spec::Mode,
    store::{Batches, ExactTable, TableBlueprint, VALID_TO, postgres::as_text},
};

pub(super) struct TableCopy<'a> {
    pub table: Arc<ReplicaTable>,
    pub shape: &'a TableShape,
    /// The stored table is replaced, columns and all.
    pub recreates: bool,
    /// In a table of history, the time of the versions.
    pub time: i64,
}

/// Rows of which some columns come as the text that the log has, and are read as the log's are.
struct RespeltRows {
    table: Arc<ReplicaTable>,
    schema: SchemaRef,
    /// The positions of those columns.
    as_text: Vec<usize>,
    rows: Arc<dyn ReadsAgain>,
}

impl TableCopy<'_> {
    pub async fn entry(&self, snapshot: &Arc<SourceSnapshot>) -> Result<ImportEntry> {
        let table = &self.table;
        let mut import = table.import.clone();
        import.allow_empty = true;
        import.recreate = self.recreates;
        import.mode = Some(if table.keeps_history {
            let time = DateTime::from_timestamp_micros(self.time).unwrap_or_default();
            import.as_of = Some(time.to_rfc3339_opts(SecondsFormat::Micros, true));
            Mode::History
        } else if self.recreates || table.key.is_empty() {
            Mode::Overwrite
        } else {
            Mode::Mirror
        });
        let unsent = self
            .shape
            .columns
            .iter()
            .filter(|column| !column.is_sent && self.generation(column).is_none());
        let left_out = |column: &ShapeColumn| {
            format!(
                "{}: the copy lacks the generated column {:?}, whose values are not in the log",
                table.source, column.name
            )
            .into()
        };
        let rows = EntryRows::Copied {
            name: table.source.clone(),
            rows: self.rows(snapshot).await?,
            blueprint: Arc::new(self.blueprint()),
            notices: unsent.map(left_out).collect(),
        };
        Ok((import, rows))
    }

    fn generation<'c>(&self, column: &'c ShapeColumn) -> Option<&'c str> {
        column
            .generation
            .as_deref()
            .filter(|_| !column.is_sent && self.table.store.exact_copies)
    }

    async fn rows(&self, snapshot: &Arc<SourceSnapshot>) -> Result<RowSource> {
        let table = &self.table;
        let (mut selected, mut fields, mut respelt) = (Vec::new(), Vec::new(), Vec::new());
        let sent = self.shape.columns.iter().filter(|column| column.is_sent);
        for (at, (column, own)) in sent.zip(&table.columns).enumerate() {
            let name = quoted(&column.name);
            let binary_type = column.binary_type().filter(|_| !table.store.exact_copies);
            selected.push(binary_type.map_or(as_text(&column.name), |ty| {
                format!("{name}::{ty} AS {name}")
            }));
            fields.push(own.ty.field(&own.name));
            if binary_type.is_none()
                && (own.ty, own.spelling) != (LogicalType::String, ValueSpelling::Plain)
            {
                respelt.push(at);
            }
        }
        let query = SnapshotPart::Query(format!(
            "SELECT {} FROM {}",
            selected.join(", "),
            self.shape.own_rows()
        ));
        let read = snapshot
            .rows(query, ReadSettings::of(&table.import), &table.source, false)
            .await?;
        let RowSource::Database(_, rows) = read else {
            return Err(Error::internal("a snapshot's rows cannot be read again"));
        };
        let schema = Arc::new(Schema::new(fields));
        let rows = RespeltRows {
            table: table.clone(),
            schema: schema.clone(),
            as_text: respelt,
            rows,
        };
        Ok(RowSource::Database(schema, Arc::new(rows)))
    }

    /// A copy has no constraint but its key, since a batch's folded changes may pass through others.
    fn blueprint(&self) -> TableBlueprint {
        let table = &self.table;
        let key = &table.import.on;
        let mut blueprint = TableBlueprint::default();
        if table.store.abilities.has_key_lookups() {
            (blueprint.key, blueprint.required) = (key.clone(), key.clone());
        }
        if table.keeps_history && table.store.joins_by_index {
            blueprint
                .indexes
                .push([key.clone(), vec![VALID_TO.to_owned()]].concat());
        }
        if !table.store.exact_copies {
            return blueprint;
        }
        let mut exact = ExactTable {
            prerequisites: self
                .shape
                .columns
                .iter()
                .filter_map(ShapeColumn::prerequisite)
                .collect(),
            ..ExactTable::default()
        };
        for column in &self.shape.columns {
            let mut own = exact_column(&column.name, column.native());
            if let Some(generation) = self.generation(column) {
                own.stored.generated = true;
                own.definition += &format!(" {generation}");
            } else if !column.is_sent {
                continue;
            }
            exact.columns.push(own);
        }
        if !key.is_empty() {
            let name = Vec::from_iter(table.target.parts().map(quoted)).join(".");
            let key = Vec::from_iter(key.iter().map(|column| quoted(column))).join(", ");
            exact
                .after_rows
                .push(format!("ALTER TABLE {name} ADD PRIMARY KEY ({key})"));
        }
        blueprint.exact = Some(Arc::new(exact));
        blueprint
    }
}

fn respelt(
    table: &ReplicaTable,
    batch: &RecordBatch,
    as_text: &[usize],
    schema: SchemaRef,
) -> Result<RecordBatch> {
    let mut arrays = batch.columns().to_vec();
    for at in as_text {
        let column = &table.columns[*at];
        let mut rows = TextRows::new(&[(column.name.clone(), column.ty)]);
        let texts = arrays[*at].as_string_opt::<i32>();
        for text in texts.ok_or_else(|| Error::internal("a column did not come as text"))? {
            if let Some(text) = text {
                rows.set(0, |out| column.spelling.write(text.as_bytes(), out));
            }
            rows.end_row();
        }
        arrays[*at] = rows
            .take()
            .map_err(|cause| table.with_text_remedy(cause))?
            .column(0)
            .clone();
    }
    Ok(RecordBatch::try_new(schema, arrays)?)
}

#[async_trait]
impl ReadsAgain for RespeltRows {
    async fn read(&self) -> Result<Batches> {
        let (table, schema, as_text) = (
            self.table.clone(),
            self.schema.clone(),
            self.as_text.clone(),
        );
        let respell = move |batch: RecordBatch| {
            let (table, schema, as_text) = (table.clone(), schema.clone(), as_text.clone());
            blocking::run(move || respelt(&table, &batch, &as_text, schema))
        };
        let table = self.table.clone();
        let with_remedy = move |cause: Error| table.with_text_remedy(cause);
        Ok(self
            .rows
            .read()
            .await?
            .map_err(with_remedy)
            .and_then(respell)
            .boxed())
    }

    async fn release(&self) {
        self.rows.release().await;
    }
}
