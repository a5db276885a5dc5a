//! A file's statistics for the log, by which readers skip the file. A bound that is not sure is
//! left out.

use std::collections::HashSet;

use arrow::{
    array::{Array, ArrayRef},
    compute::{SortOptions, sort_limit},
    datatypes::{Field, Schema},
};
use parquet::{
    arrow::arrow_reader::statistics::StatisticsConverter, file::metadata::ParquetMetaData,
};

use crate::{
    convert::typed::normalize,
    error::{Error, Result},
    schema::LogicalType,
    text::render::ColumnView,
};

/// Delta's default for `dataSkippingNumIndexedCols`.
const COLUMNS: usize = 32;

const LEAST_FIRST: SortOptions = SortOptions {
    descending: false,
    nulls_first: false,
};
const GREATEST_FIRST: SortOptions = SortOptions {
    descending: true,
    nulls_first: false,
};

/// The first of the row groups' bounds in `order`, as JSON.
fn first_bound(field: &Field, bounds: &ArrayRef, order: SortOptions) -> Option<String> {
    let first = sort_limit(bounds, Some(order), Some(1)).ok()?;
    let column = normalize(field, &first, 1).ok()?;
    let ty = column.ty?;
    let has_value = !column.array.is_empty() && column.array.is_valid(0);
    if !has_value || matches!(ty, LogicalType::Binary | LogicalType::Boolean) {
        return None;
    }
    let mut json = Vec::new();
    ColumnView::new(&column.array, ty).write_json(0, &mut json);
    String::from_utf8(json).ok()
}

/// `unbounded` are the columns with a NaN or an infinity, which JSON cannot write and readers order
/// differently.
pub(super) fn of_file(
    schema: &Schema,
    file: &ParquetMetaData,
    unbounded: &HashSet<usize>,
) -> Result<String> {
    let groups = file.row_groups();
    let described = file.file_metadata().schema_descr();
    let mut least = Vec::new();
    let mut greatest = Vec::new();
    let mut nulls = Vec::new();
    for (at, field) in schema.fields().iter().enumerate().take(COLUMNS) {
        if field.data_type().is_nested() {
            continue;
        }
        let name = serde_json::Value::from(field.name().as_str());
        let column = StatisticsConverter::try_new(field.name(), schema, described)
            .map_err(Error::internal)?;
        let null_counts = column
            .row_group_null_counts(groups)
            .map_err(Error::internal)?;
        let null_count: u64 = null_counts.iter().flatten().sum();
        nulls.push(format!("{name}:{null_count}"));
        if unbounded.contains(&at) {
            continue;
        }
        if let Ok(bounds) = column.row_group_mins(groups)
            && let Some(bound) = first_bound(field, &bounds, LEAST_FIRST)
        {
            least.push(format!("{name}:{bound}"));
        }
        if let Ok(bounds) = column.row_group_maxes(groups)
            && let Some(bound) = first_bound(field, &bounds, GREATEST_FIRST)
        {
            greatest.push(format!("{name}:{bound}"));
        }
    }
    Ok(format!(
        r#"{{"numRecords":{},"minValues":{{{}}},"maxValues":{{{}}},"nullCount":{{{}}}}}"#,
        file.file_metadata().num_rows(),
        least.join(","),
        greatest.join(","),
        nulls.join(",")
    ))
}
