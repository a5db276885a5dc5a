//! Batches of changes. Their last column marks the rows that delete, and the values that are absent.

use arrow::{
    array::{AsArray, RecordBatch},
    buffer::BooleanBuffer,
};

use crate::error::{Error, Result};

/// A whole row has a null there.
pub(crate) const MARKS_COLUMN: &str = "_weirgate_marks";
/// The mark of a row that deletes the stored row with its key.
pub(crate) const DELETES: &str = "-";
/// Any other mark has one of these two for each column.
pub(crate) const GIVEN: char = '0';
pub(crate) const ABSENT: char = '1';

#[derive(Default)]
pub(super) struct ChangeMarks {
    pub deleted: Option<BooleanBuffer>,
    /// For each column, if some row lacks it.
    pub absent: Vec<Option<BooleanBuffer>>,
}

impl ChangeMarks {
    /// Takes the last column out of `batch`.
    pub fn take(batch: &mut RecordBatch) -> Result<Self> {
        let unmarked = || Error::internal("a batch of changes has no marks");
        let last = batch.num_columns().checked_sub(1).ok_or_else(unmarked)?;
        let marks = batch.remove_column(last);
        if marks.null_count() == marks.len() {
            return Ok(Self::default());
        }
        let marks = marks.as_string_opt::<i32>().ok_or_else(unmarked)?;
        let rows_where = |is_marked: &dyn Fn(&str) -> bool| {
            let rows =
                BooleanBuffer::from_iter(marks.iter().map(|mark| mark.is_some_and(is_marked)));
            (rows.count_set_bits() > 0).then_some(rows)
        };
        let lacking = |at| rows_where(&|mark| mark.as_bytes().get(at) == Some(&(ABSENT as u8)));
        Ok(Self {
            deleted: rows_where(&|mark| mark == DELETES),
            absent: (0..last).map(lacking).collect(),
        })
    }
}
