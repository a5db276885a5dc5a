//! What a stored column's values allow it to widen to. Statistics answer for most files, and the
//! others are read.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::Int64Type,
};
use tokio_util::sync::CancellationToken;

use super::{
    file_columns::FileColumns, file_reader::FileReader, live_file::FileStatistics,
    table::TableVersion, types,
};
use crate::{blocking, error::Result, text::number::EXACT_IN_FLOAT};

pub(super) async fn has_values(table: &Arc<TableVersion>, column: &str) -> Result<bool> {
    let is_one = |values: &ArrayRef| values.null_count() < values.len();
    has_any(table, column, FileStatistics::has_values, is_one).await
}

pub(super) async fn exceeds_float(table: &Arc<TableVersion>, column: &str) -> Result<bool> {
    fn is_large(number: i64) -> bool {
        number.unsigned_abs() > EXACT_IN_FLOAT
    }
    let by_statistics = |file: &FileStatistics, column: &str| {
        let least = file.min_values.get(column)?.as_i64()?;
        Some(is_large(least) || is_large(file.max_values.get(column)?.as_i64()?))
    };
    let is_one = |values: &ArrayRef| {
        let numbers = values.as_primitive_opt::<Int64Type>();
        numbers.is_none_or(|numbers| numbers.iter().flatten().any(is_large))
    };
    has_any(table, column, by_statistics, is_one).await
}

async fn has_any(
    table: &Arc<TableVersion>,
    column: &str,
    by_statistics: fn(&FileStatistics, &str) -> Option<bool>,
    by_values: fn(&ArrayRef) -> bool,
) -> Result<bool> {
    let mut unknown = Vec::new();
    for file in table.files(|_| true).await? {
        match by_statistics(&file.facts.statistics(), column) {
            Some(true) => return Ok(true),
            Some(false) => {}
            None => unknown.push(file),
        }
    }
    let mut fields = table.fields()?;
    fields.retain(|field| field["name"] == column);
    if fields.is_empty() {
        return Ok(false);
    }
    let columns = FileColumns::new(&table.name, fields.iter().map(types::stored).collect())?;
    let stop = CancellationToken::new();
    let _stop_if_dropped = stop.clone().drop_guard();
    let reader = FileReader::new(table.client.clone(), Arc::new(columns), stop);
    blocking::run(move || {
        let mut is_found = false;
        for file in &unknown {
            reader.read(file, &[0], None, &mut |_, batch| {
                is_found |= by_values(batch.column(0));
                Ok(())
            })?;
            if is_found {
                break;
            }
        }
        Ok(is_found)
    })
    .await
}
