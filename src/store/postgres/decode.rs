//! The body of a binary `COPY` as Arrow columns, for the types whose values need no grammar.

use std::sync::Arc;

use arrow::{
    array::{
        ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, FixedSizeBinaryArray,
        Float64Array, Int64Array, NullBufferBuilder, RecordBatch, StringArray,
    },
    buffer::OffsetBuffer,
    datatypes::SchemaRef,
};
use bytes::Buf;

use super::encode::{BINARY_HEADER, EPOCH_DAYS, EPOCH_MICROS};
use crate::{
    convert::{fit::Fit, typed::cast, unreadable_value},
    error::{Error, Result},
    schema::LogicalType,
    store::StoredColumn,
    text::temporal::{DAYS, MICROS_A_DAY},
};

/// Large enough to spread the cost of a batch, small enough to stay in a core's cache.
const BATCH_BYTES: usize = 1 << 20;
const NEGATIVE: u16 = 0x4000;
const POWERS_OF_TEN: [i128; 38] = {
    let mut powers = [1; 38];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// A `real` is left to its text, which is the number that its user sees.
pub(super) fn takes(column: &StoredColumn) -> bool {
    use LogicalType::*;
    !column.as_text
        && column.fit != Fit::Single
        && !matches!(column.ty, Numeric | Time | Json | Geometry(_))
}

pub(super) struct DecodedRows {
    schema: SchemaRef,
    columns: Vec<DecodedColumn>,
    bytes: usize,
}

/// Each type uses the vectors that it needs.
struct DecodedColumn {
    ty: LogicalType,
    nulls: NullBufferBuilder,
    numbers: Vec<i64>,
    decimals: Vec<i128>,
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

fn malformed() -> Error {
    Error::internal("PostgreSQL sent a malformed row")
}

impl DecodedRows {
    pub fn new(schema: SchemaRef, columns: &[StoredColumn]) -> Self {
        Self {
            schema,
            columns: columns
                .iter()
                .map(|column| DecodedColumn::new(column.ty))
                .collect(),
            bytes: 0,
        }
    }

    /// Takes one message, which is a row or the trailer. True if a batch is due.
    pub fn add(&mut self, message: &[u8]) -> Result<bool> {
        let mut rest = message.strip_prefix(BINARY_HEADER).unwrap_or(message);
        if rest.try_get_i16().map_err(|_| malformed())? < 0 {
            return Ok(false);
        }
        for (at, column) in self.columns.iter_mut().enumerate() {
            let length = rest.try_get_i32().map_err(|_| malformed())?;
            let Ok(length) = usize::try_from(length) else {
                column.add_null();
                continue;
            };
            let value = rest.split_off(..length).ok_or_else(malformed)?;
            if column.add(value).is_none() {
                let name = self.schema.field(at).name();
                return Err(unreadable_value(&spelt(column.ty, value), name, column.ty));
            }
        }
        self.bytes += message.len() + 8 * self.columns.len();
        Ok(self.bytes >= BATCH_BYTES)
    }

    pub fn take(&mut self) -> Result<RecordBatch> {
        self.bytes = 0;
        let arrays = self.columns.iter_mut().map(DecodedColumn::take);
        Ok(RecordBatch::try_new(
            self.schema.clone(),
            arrays.collect::<Result<_>>()?,
        )?)
    }
}

fn whole(value: &[u8]) -> Option<i64> {
    Some(match value.len() {
        8 => i64::from_be_bytes(value.try_into().ok()?),
        4 => i32::from_be_bytes(value.try_into().ok()?).into(),
        2 => i16::from_be_bytes(value.try_into().ok()?).into(),
        _ => (*value.first()?).into(),
    })
}

/// A `numeric` is digits of base 10,000, of which the first has the given weight.
fn decimal(mut value: &[u8], scale: u8) -> Option<i128> {
    let digits = i32::from(value.try_get_u16().ok()?);
    let weight = i32::from(value.try_get_i16().ok()?);
    let sign = value.try_get_u16().ok().filter(|sign| *sign <= NEGATIVE)?;
    value.try_get_u16().ok()?;
    let mut number = 0i128;
    for at in 0..digits {
        let digit = value.try_get_u16().ok()?;
        let exponent = 4 * (weight - at) + i32::from(scale);
        number += match usize::try_from(exponent) {
            Ok(zeros) => i128::from(digit) * POWERS_OF_TEN.get(zeros)?,
            Err(_) => i128::from(digit / 10u16.checked_pow(exponent.unsigned_abs())?),
        };
    }
    Some(if sign == NEGATIVE { -number } else { number })
}

/// For a value that its logical type cannot hold.
fn spelt(ty: LogicalType, value: &[u8]) -> String {
    let count = whole(value).unwrap_or_default();
    let (days, last) = match ty {
        LogicalType::Date => (count, i32::MAX.into()),
        LogicalType::Timestamp | LogicalType::Timestamptz => {
            (count.div_euclid(MICROS_A_DAY), i64::MAX)
        }
        _ => return "NaN".to_owned(),
    };
    if count == last || count == -last - 1 {
        return if count < 0 { "-infinity" } else { "infinity" }.to_owned();
    }
    let day = i32::try_from(days + i64::from(EPOCH_DAYS)).ok();
    let day = day.and_then(chrono::NaiveDate::from_epoch_days);
    day.map_or_else(
        || format!("{days} days after 2000-01-01"),
        |day| day.to_string(),
    )
}

impl DecodedColumn {
    fn new(ty: LogicalType) -> Self {
        Self {
            ty,
            nulls: NullBufferBuilder::new(0),
            numbers: Vec::new(),
            decimals: Vec::new(),
            offsets: vec![0],
            bytes: Vec::new(),
        }
    }

    fn add_null(&mut self) {
        self.nulls.append_null();
        match self.ty {
            LogicalType::Decimal(..) => self.decimals.push(0),
            LogicalType::String | LogicalType::Binary => self.offsets.push(self.bytes.len() as i32),
            LogicalType::Uuid => self.bytes.extend([0; 16]),
            _ => self.numbers.push(0),
        }
    }

    /// None if the logical type cannot hold the value.
    #[inline]
    fn add(&mut self, value: &[u8]) -> Option<()> {
        self.nulls.append_non_null();
        match self.ty {
            LogicalType::Decimal(_, scale) => self.decimals.push(decimal(value, scale)?),
            LogicalType::String | LogicalType::Binary => {
                self.bytes.extend_from_slice(value);
                self.offsets.push(self.bytes.len() as i32);
            }
            LogicalType::Uuid => self.bytes.extend_from_slice(value),
            LogicalType::Date => {
                let day = whole(value)? + i64::from(EPOCH_DAYS);
                self.numbers.push(DAYS.contains(&day).then_some(day)?);
            }
            LogicalType::Timestamp | LogicalType::Timestamptz => {
                let micros = whole(value)?.checked_add(EPOCH_MICROS)?;
                let is_in_range = DAYS.contains(&micros.div_euclid(MICROS_A_DAY));
                self.numbers.push(is_in_range.then_some(micros)?);
            }
            _ => self.numbers.push(whole(value)?),
        }
        Some(())
    }

    fn take(&mut self) -> Result<ArrayRef> {
        // The next batch will be about as large.
        let next = Self {
            numbers: Vec::with_capacity(self.numbers.len() * 9 / 8),
            decimals: Vec::with_capacity(self.decimals.len() * 9 / 8),
            bytes: Vec::with_capacity(self.bytes.len().min(BATCH_BYTES) * 9 / 8),
            ..Self::new(self.ty)
        };
        let mut full = std::mem::replace(self, next);
        let nulls = full.nulls.finish();
        let numbers = full.numbers.iter().copied();
        let offsets = OffsetBuffer::new(full.offsets.into());
        Ok(match self.ty {
            LogicalType::Boolean => Arc::new(BooleanArray::new(
                numbers.map(|flag| flag != 0).collect(),
                nulls,
            )),
            LogicalType::Float64 => {
                let floats = numbers.map(|bits| f64::from_bits(bits.cast_unsigned()));
                Arc::new(Float64Array::new(floats.collect(), nulls))
            }
            LogicalType::Date => Arc::new(Date32Array::new(
                numbers.map(|day| day as i32).collect(),
                nulls,
            )),
            LogicalType::Decimal(..) => {
                let decimals = Decimal128Array::new(full.decimals.into(), nulls);
                Arc::new(decimals.with_data_type(self.ty.arrow_type()))
            }
            LogicalType::String => {
                Arc::new(StringArray::try_new(offsets, full.bytes.into(), nulls)?)
            }
            LogicalType::Binary => {
                Arc::new(BinaryArray::try_new(offsets, full.bytes.into(), nulls)?)
            }
            LogicalType::Uuid => {
                Arc::new(FixedSizeBinaryArray::try_new(16, full.bytes.into(), nulls)?)
            }
            ty => cast(
                &Int64Array::new(full.numbers.into(), nulls),
                &ty.arrow_type(),
            )?,
        })
    }
}
