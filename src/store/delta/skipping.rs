//! Which files may hold some values, by their partitions and statistics. Whatever is not sure
//! counts as "may".

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, StringArray},
    datatypes::{DataType, Field, Int64Type},
};
use serde_json::Value;

use super::live_file::{FileFacts, FileStatistics};
use crate::{convert::typed::cast, error::Result, store::comparable};

/// With more values than this, each further batch is one range.
const MOST_VALUES: usize = 4096;
/// The order of values is known from this much of their comparable bytes.
const PREFIX_BYTES: usize = 64;

type Prefix = Box<[u8]>;

fn prefix(value: &[u8]) -> Prefix {
    value[..value.len().min(PREFIX_BYTES)].into()
}

/// Ranges that cover some values of one column.
#[derive(Clone)]
pub(super) struct ValueRanges {
    column: Field,
    ranges: Vec<[Prefix; 2]>,
    has_null: bool,
}

impl ValueRanges {
    pub fn new(column: &Field) -> Self {
        Self {
            column: column.clone(),
            ranges: Vec::new(),
            has_null: false,
        }
    }

    pub fn of_null(column: &Field) -> Self {
        Self {
            has_null: true,
            ..Self::new(column)
        }
    }

    pub fn add(&mut self, values: &ArrayRef) -> Result<()> {
        self.has_null |= values.null_count() > 0;
        if self.ranges.len() + values.len() > MOST_VALUES {
            return self.add_span(values);
        }
        for value in &comparable(std::slice::from_ref(values))? {
            self.ranges
                .push([prefix(value.data()), prefix(value.data())]);
        }
        Ok(())
    }

    /// Adds all that lies between the least of the values and the greatest.
    pub fn add_span(&mut self, values: &ArrayRef) -> Result<()> {
        let values = comparable(std::slice::from_ref(values))?;
        if let Some((least, greatest)) = values.iter().min().zip(values.iter().max()) {
            self.ranges
                .push([prefix(least.data()), prefix(greatest.data())]);
        }
        if self.ranges.len() > 2 * MOST_VALUES {
            self.ranges.sort();
            let joined = |pair: &[[Prefix; 2]]| {
                let last = &pair[pair.len() - 1];
                [pair[0][0].clone(), (&pair[0][1]).max(&last[1]).clone()]
            };
            self.ranges = self.ranges.chunks(2).map(joined).collect();
        }
        Ok(())
    }

    fn may_be_in(&self, facts: &FileFacts, statistics: &FileStatistics) -> bool {
        let name = self.column.name();
        let (least, greatest) = match facts.partition_value(name) {
            Some(None) => return self.has_null,
            Some(Some(value)) => {
                let value = self.parsed(value);
                (value.clone(), value)
            }
            None if self.has_null && statistics.nulls(name) != Some(0) => return true,
            None if statistics.has_values(name) == Some(false) => return false,
            None => (
                self.bound(statistics.min_values.get(name)),
                self.upper_bound(statistics.max_values.get(name)),
            ),
        };
        let [least, greatest] = [least, greatest].map(|bound| {
            let bound = comparable(&[bound?]).ok()?;
            Some(prefix(bound.row(0).data()))
        });
        self.ranges.iter().any(|[first, last]| {
            least.as_ref().is_none_or(|least| least <= last)
                && greatest.as_ref().is_none_or(|greatest| first <= greatest)
        })
    }

    fn parsed(&self, text: &str) -> Option<ArrayRef> {
        cast(&StringArray::from(vec![text]), self.column.data_type()).ok()
    }

    /// Some writers round the bounds of floats and decimals.
    fn bound(&self, json: Option<&Value>) -> Option<ArrayRef> {
        match (self.column.data_type(), json?) {
            (whole, Value::Number(number)) if whole.is_integer() => {
                self.parsed(&number.as_i64()?.to_string())
            }
            (DataType::Utf8 | DataType::Date32 | DataType::Timestamp(..), Value::String(text)) => {
                self.parsed(text)
            }
            _ => None,
        }
    }

    /// Delta lets a writer cut texts short, and times to the millisecond.
    fn upper_bound(&self, json: Option<&Value>) -> Option<ArrayRef> {
        let bound = self.bound(json)?;
        match bound.data_type() {
            DataType::Utf8 => {
                let start = bound.as_string::<i32>().value(0);
                Some(Arc::new(StringArray::from(vec![past_all_with(start)])))
            }
            time @ DataType::Timestamp(..) => {
                let micros = cast(&bound, &DataType::Int64).ok()?;
                let micros = micros.as_primitive::<Int64Type>().value(0);
                cast(&Int64Array::from(vec![micros.checked_add(1000)?]), time).ok()
            }
            _ => Some(bound),
        }
    }
}

/// A text that no text which starts so exceeds, as far as order is known here.
pub(super) fn past_all_with(start: &str) -> String {
    start.to_owned() + &char::MAX.to_string().repeat(PREFIX_BYTES / 4)
}

/// Takes the files that may have a row for one of its conditions. A condition holds for a row whose
/// values are within each of its ranges, so an empty one takes every file.
#[derive(Clone, Default)]
pub(super) struct FileFilter(Vec<Vec<ValueRanges>>);

impl FileFilter {
    pub fn or(&mut self, condition: impl IntoIterator<Item = ValueRanges>) {
        self.0.push(condition.into_iter().collect());
    }

    pub fn takes(&self, facts: &FileFacts) -> bool {
        let statistics = facts.statistics();
        let may_hold = |ranges: &ValueRanges| ranges.may_be_in(facts, &statistics);
        self.0
            .iter()
            .any(|condition| condition.iter().all(may_hold))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::LogicalType;

    fn takes(ty: LogicalType, values: &[Option<&str>], stats: Value) -> bool {
        let mut ranges = ValueRanges::new(&ty.field("c"));
        let values = cast(&StringArray::from(values.to_vec()), &ty.arrow_type());
        ranges.add(&values.unwrap()).unwrap();
        let facts = FileFacts {
            stats: Some(stats.to_string()),
            ..FileFacts::default()
        };
        FileFilter(vec![vec![ranges]]).takes(&facts)
    }

    fn between(least: impl Into<Value>, greatest: impl Into<Value>) -> Value {
        let (least, greatest) = (least.into(), greatest.into());
        json!({"numRecords": 9, "minValues": {"c": least}, "maxValues": {"c": greatest}, "nullCount": {"c": 0}})
    }

    #[test]
    fn a_file_between_two_values_is_skipped() {
        let values = [Some("1"), Some("900")];

        assert!(!takes(LogicalType::Int64, &values, between(2, 899)));
        assert!(takes(LogicalType::Int64, &values, between(2, 900)));
        assert!(takes(LogicalType::Int64, &values, json!({})));
    }

    #[test]
    fn a_bound_that_was_cut_short_skips_nothing_that_it_stood_for() {
        let time = "2024-03-01T10:00:00.123Z";
        let later = [Some("2024-03-01T10:00:00.123999Z")];

        assert!(takes(LogicalType::Timestamptz, &later, between(time, time)));
        assert!(takes(
            LogicalType::String,
            &[Some("abz")],
            between("a", "ab")
        ));
        assert!(!takes(
            LogicalType::String,
            &[Some("ac")],
            between("a", "ab")
        ));
        assert!(takes(
            LogicalType::Decimal(20, 2),
            &[Some("9")],
            between(1, 2)
        ));
    }

    #[test]
    fn a_null_is_sought_only_where_there_may_be_one() {
        let all_null = json!({"numRecords": 2, "nullCount": {"c": 2}});

        assert!(!takes(LogicalType::Int64, &[None], between(1, 2)));
        assert!(takes(LogicalType::Int64, &[None], all_null.clone()));
        assert!(!takes(LogicalType::Int64, &[Some("1")], all_null));
    }
}
