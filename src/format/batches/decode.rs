//! A record batch into typed columns, and one record back into text for a report.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::FieldRef,
};

use super::marks::ChangeMarks;
use crate::{
    convert::typed::normalize,
    error::Result,
    format::ReadOptions,
    schema::names,
    text::{
        cells::{Decoded, Faults, Origin, Records, SourceColumn, SourceTable, Values},
        json,
    },
};

/// As deep as an import's limit can be, so that every value that was read is also shown.
const SHOWN_DEPTH: usize = 1000;

pub(in crate::format) fn decode_batch(
    origin: Arc<Origin>,
    mut batch: RecordBatch,
    first_row: u64,
    options: &ReadOptions,
) -> Result<Decoded> {
    let marks = options.has_marks.then(|| ChangeMarks::take(&mut batch));
    let marks = marks.transpose()?.unwrap_or_default();
    let mut absent = marks.absent.into_iter();
    let fields = batch.schema_ref().fields();
    let names = names::distinct(fields.iter().map(|field| field.name()));
    let mut columns = Vec::with_capacity(names.len());
    for ((name, field), array) in names.into_iter().zip(fields).zip(batch.columns()) {
        let mut column = normalize(field, array, options.limits.depth)
            .map_err(|cause| cause.within(format!("{}, column {name:?}", origin.name)))?;
        column.absent = absent.next().flatten();
        columns.push(SourceColumn {
            path: Arc::new([name]),
            values: Values::Typed(column),
            optional: false,
        });
    }
    let table = SourceTable {
        rows: batch.num_rows(),
        columns,
        ..SourceTable::default()
    };
    Ok(Decoded {
        deleted: marks.deleted,
        origin,
        records: Records::Typed {
            batch,
            first_row,
            constants: Default::default(),
        },
        tables: vec![table],
        faults: Faults::new(),
        first_short_row: None,
    })
}

/// A record as it stood in its source. A typed row has no text, and is written as a line of JSON.
pub(crate) fn raw_record(records: &Records, record: usize) -> String {
    match records {
        Records::Text { text, spans, .. } => {
            let span = spans[record];
            let raw = String::from_utf8_lossy(&text[span.start as usize..span.end as usize]);
            raw.trim_end_matches(['\r', '\n']).to_owned()
        }
        Records::Typed { batch, .. } => first_row_as_json(&batch.slice(record, 1)),
    }
}

fn first_row_as_json(batch: &RecordBatch) -> String {
    let mut line = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        line.push(if line.is_empty() { b'{' } else { b',' });
        json::write_string(field.name().as_bytes(), &mut line);
        line.push(b':');
        write_first_value(field, array, &mut line);
    }
    String::from_utf8_lossy(&line).into_owned() + "}"
}

fn write_first_value(field: &FieldRef, array: &ArrayRef, out: &mut Vec<u8>) {
    let Ok(column) = normalize(field, array, SHOWN_DEPTH) else {
        return out.extend_from_slice(b"null");
    };
    if let Some(misfit) = column.misfits.first()
        && let Some(value) = &misfit.value
    {
        json::write_string(value.as_bytes(), out);
    } else if let Some(view) = column.view() {
        view.write_json(0, out);
    } else {
        out.extend_from_slice(b"null");
    }
}
