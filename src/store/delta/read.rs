//! Rows out of a Delta table, a file at a time.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch, StringArray, new_null_array},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::{
    arrow::{ParquetRecordBatchStreamBuilder, async_reader::ParquetRecordBatchStream},
    errors::ParquetError,
};

use super::{
    client::DeltaClient,
    data_file::DataFile,
    live_file::{FileFacts, LiveFile},
    table::TableVersion,
};
use crate::{
    convert::{as_logical, fit::Fit, typed::cast},
    error::{Result, fail},
    format::parquet::legacy_times::Calendar,
    schema::{LogicalType, NestedType, names},
    store::{Batches, StoredColumn, StoredTable},
};

/// What the files of one table are read with.
struct TableScan {
    client: Arc<DeltaClient>,
    name: String,
    columns: Vec<StoredColumn>,
    schema: SchemaRef,
}

struct FileScan {
    table: Arc<TableScan>,
    facts: FileFacts,
    calendar: Calendar,
    batches: ParquetRecordBatchStream<DataFile>,
}

pub(super) async fn read(
    stored: &StoredTable,
    table: &Arc<TableVersion>,
) -> Result<(SchemaRef, Batches)> {
    let name = &stored.name;
    if let Some(why) = table.protocol.why_unreadable(&table.usage) {
        fail!(StoreRefused, "table {name} cannot be read: {why}");
    }
    if table.usage.has_type("variant") {
        fail!(
            StoreRefused,
            "table {name} cannot be read: it has a variant column, whose encoding weirgate lacks"
        );
    }
    let files = table.files(|_| true).await?;
    check_no_deletion_vectors(&table.name, &files)?;
    let columns = stored.columns.clone();
    let fields = Vec::from_iter(columns.iter().map(field_of));
    let schema = Arc::new(Schema::new(fields));
    let scan = Arc::new(TableScan {
        client: table.client.clone(),
        name: table.name.clone(),
        columns,
        schema: schema.clone(),
    });
    let each_file = stream::iter(files).then(move |file| scan.clone().batches_of(file));
    Ok((schema, each_file.try_flatten().boxed()))
}

/// A nested column is read as JSON, and a copy in another Delta table gets its type back.
fn field_of(column: &StoredColumn) -> Field {
    let field = column.ty.field(&column.name);
    if let Fit::Nested(data_type) = &column.fit
        && let Some(nested) = NestedType::of_field(&Field::new("", data_type.clone(), true))
    {
        return nested.mark(field);
    }
    field
}

pub(super) fn check_no_deletion_vectors(table: &str, files: &[LiveFile]) -> Result<()> {
    if files.iter().any(|file| file.hidden_rows.is_some()) {
        fail!(
            StoreRefused,
            "table {table} has deletion vectors, which weirgate does not read; \
             rewrite it with REORG ... APPLY (PURGE)"
        );
    }
    Ok(())
}

impl TableScan {
    async fn batches_of(self: Arc<Self>, file: LiveFile) -> Result<Batches> {
        let data = self.client.data_file(&self.name, &file)?;
        let scan = self
            .client
            .ask(FileScan::open(self.clone(), data, file.facts))
            .await?;
        Ok(stream::try_unfold(scan, FileScan::next).boxed())
    }
}

impl FileScan {
    async fn open(
        table: Arc<TableScan>,
        mut data: DataFile,
        facts: FileFacts,
    ) -> Result<Self, ParquetError> {
        let footer = data.footer().await?;
        let calendar = Calendar::of(footer.metadata().file_metadata());
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(data, footer)
            .with_batch_size(2048)
            .build()?;
        Ok(Self {
            table,
            facts,
            calendar,
            batches,
        })
    }

    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let Some(batch) = self.table.client.ask(self.batches.try_next()).await? else {
            return Ok(None);
        };
        self.calendar.check(&batch)?;
        let mut arrays = Vec::new();
        for column in &self.table.columns {
            arrays.push(values(column, &batch, &self.facts)?);
        }
        let batch = RecordBatch::try_new(self.table.schema.clone(), arrays)?;
        Ok(Some((batch, self)))
    }
}

/// A partition's value is in the log, and a column that was added later is in no older file.
fn values(column: &StoredColumn, batch: &RecordBatch, facts: &FileFacts) -> Result<ArrayRef> {
    let fields = batch.schema_ref().fields();
    let in_file = names::position(
        fields.iter().map(|field| field.name().as_str()),
        &column.name,
    );
    match (facts.partition_value(&column.name), in_file) {
        (Some(Some(value)), _) => repeated(column, value, batch.num_rows()),
        (None, Some(at)) => converted(&fields[at], batch.column(at), column.ty),
        _ => Ok(new_null_array(&column.ty.arrow_type(), batch.num_rows())),
    }
}

fn repeated(column: &StoredColumn, partition_value: &str, rows: usize) -> Result<ArrayRef> {
    let mut text = partition_value.to_owned();
    if column.ty == LogicalType::Timestamptz && !text.ends_with('Z') {
        text.push('Z');
    }
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(std::iter::repeat_n(
        &text, rows,
    )));
    as_logical(
        &Field::new(&column.name, DataType::Utf8, true),
        &texts,
        column.ty,
    )
}

fn converted(field: &Field, array: &ArrayRef, ty: LogicalType) -> Result<ArrayRef> {
    let wanted = ty.arrow_type();
    let (DataType::Timestamp(_, zone), DataType::Timestamp(..)) = (field.data_type(), &wanted)
    else {
        return as_logical(field, array, ty);
    };
    // The table's type says whether a timestamp is an instant, and a file's type may differ.
    let in_file = match zone {
        Some(_) => LogicalType::Timestamptz,
        None => LogicalType::Timestamp,
    };
    let micros = cast(&as_logical(field, array, in_file)?, &DataType::Int64)?;
    cast(&micros, &wanted)
}
