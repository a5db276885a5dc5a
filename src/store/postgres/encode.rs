//! Arrow columns as the body of a `COPY`.
//!
//! Binary `COPY` checks no types, so each column is encoded for the type that the catalogue gave
//! under the table's lock. Rows are measured first and then filled column by column, which keeps
//! the choice of type out of the inner loops. The body starts as all nulls, so that a sparse column
//! costs only its values.

use arrow::{
    array::{AsArray, GenericByteArray, RecordBatch, types::ByteArrayType},
    buffer::NullBuffer,
};
use bytes::Bytes;

use crate::{
    convert::fit::Fit,
    error::{Error, error, excerpt},
    store::StoredColumn,
    text::{
        geometry,
        render::{ColumnView, Typed},
        temporal::MICROS_A_DAY,
    },
};

pub(super) const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const BINARY_TRAILER: &[u8] = b"\xff\xff";
/// Unused bytes before the rows. The driver copies them to 5 bytes past a page's start, and AMD's
/// processors copy several times slower to a place that is only just past the source's within its
/// page.
const LEAD: usize = 1024;
/// PostgreSQL counts from 2000-01-01.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_A_DAY;

/// One column that the server must parse makes the whole `COPY` text.
pub(super) fn is_text(columns: &[StoredColumn]) -> bool {
    columns.iter().any(|column| column.as_text)
}

/// The first value that the server would alter as it parsed it.
pub(super) fn refusal(columns: &[StoredColumn], batch: &RecordBatch) -> Option<Error> {
    columns
        .iter()
        .zip(batch.columns())
        .find_map(|(column, array)| {
            let literal = column.literal.as_ref()?;
            let (part, wanted) = array
                .as_string_opt::<i32>()?
                .iter()
                .flatten()
                .find_map(|text| literal.misfit(text))?;
            Some(error!(
                BadRow,
                "{:?} in column {:?}, which is {}, is not {wanted}",
                excerpt(part.as_bytes(), 80),
                column.name,
                column.native
            ))
        })
}

pub(crate) fn rows(columns: &[StoredColumn], batch: &RecordBatch) -> Bytes {
    let views: Vec<_> = columns
        .iter()
        .zip(batch.columns())
        .map(|(column, array)| ColumnView::new(array, column.ty))
        .collect();
    if is_text(columns) {
        text_rows(&views, batch.num_rows()).into()
    } else {
        binary_rows(columns, &views, batch)
    }
}

fn text_rows(views: &[ColumnView], rows: usize) -> Vec<u8> {
    let mut out = Vec::new();
    let mut value = Vec::new();
    for row in 0..rows {
        for (at, view) in views.iter().enumerate() {
            value.clear();
            match view.values {
                _ if view.is_null(row) => out.extend_from_slice(b"\\N"),
                Typed::Geometry(shapes, srid) => {
                    geometry::write_with_srid(shapes.value(row), srid, &mut value);
                    value = hex::encode(&value).into_bytes();
                }
                _ => view.write(row, &mut value),
            }
            for byte in &value {
                match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    _ => out.push(*byte),
                }
            }
            out.push(if at + 1 == views.len() { b'\n' } else { b'\t' });
        }
    }
    out
}

/// A column's values in their wire form, before they have their places.
enum WireValues<'a> {
    Fixed(usize),
    Borrowed(&'a [i32], &'a [u8]),
    Owned(Vec<i32>, Vec<u8>),
}

impl<'a> WireValues<'a> {
    fn of(view: &ColumnView<'a>, fit: &Fit, rows: usize) -> Self {
        fn borrowed<T: ByteArrayType<Offset = i32>>(array: &GenericByteArray<T>) -> WireValues<'_> {
            WireValues::Borrowed(array.value_offsets(), array.value_data())
        }
        let owned = |write: &dyn Fn(usize, &mut Vec<u8>)| {
            let mut offsets = vec![0];
            let mut data = Vec::new();
            for row in 0..rows {
                if !view.is_null(row) {
                    write(row, &mut data);
                }
                offsets.push(data.len() as i32);
            }
            Self::Owned(offsets, data)
        };
        match (&view.values, fit) {
            (Typed::Boolean(_), _) => Self::Fixed(1),
            (Typed::Int64(_), Fit::Bits(bits)) => Self::Fixed(*bits as usize / 8),
            (Typed::Float64(_), Fit::Single) | (Typed::Date(_), _) => Self::Fixed(4),
            (
                Typed::Int64(_)
                | Typed::Float64(_)
                | Typed::Time(_)
                | Typed::Timestamp(_)
                | Typed::Timestamptz(_),
                _,
            ) => Self::Fixed(8),
            (Typed::Uuid(_), _) => Self::Fixed(16),
            (Typed::String(texts) | Typed::Numeric(texts), _) => borrowed(texts),
            (Typed::Binary(bytes), _) => borrowed(bytes),
            (Typed::Decimal(numbers, scale), _) => {
                owned(&|row, out| write_numeric(numbers[row], *scale, out))
            }
            (Typed::Geometry(shapes, srid), _) => {
                owned(&|row, out| geometry::write_with_srid(shapes.value(row), *srid, out))
            }
            // jsonb starts with its version.
            (Typed::Json(texts), _) => {
                owned(&|row, out| out.extend([1].iter().chain(texts.value(row).as_bytes())))
            }
        }
    }

    fn variable(&self) -> Option<(&[i32], &[u8])> {
        match self {
            Self::Fixed(_) => None,
            Self::Borrowed(offsets, data) => Some((offsets, data)),
            Self::Owned(offsets, data) => Some((offsets, data)),
        }
    }
}

/// Visits the rows that have a value. `for_each` lets the iterators run their own, tighter loops.
#[inline(always)]
fn for_values(
    nulls: Option<&NullBuffer>,
    places: &mut [usize],
    mut visit: impl FnMut(usize, &mut usize),
) {
    match nulls {
        Some(nulls) => nulls
            .valid_indices()
            .for_each(|row| visit(row, &mut places[row])),
        None => places
            .iter_mut()
            .enumerate()
            .for_each(|(row, place)| visit(row, place)),
    }
}

fn binary_rows(columns: &[StoredColumn], views: &[ColumnView], batch: &RecordBatch) -> Bytes {
    let rows = batch.num_rows();
    let nulls = Vec::from_iter(
        batch
            .columns()
            .iter()
            .map(|array| array.nulls().filter(|nulls| nulls.null_count() > 0)),
    );
    let wires: Vec<WireValues> = views
        .iter()
        .zip(columns)
        .map(|(view, column)| WireValues::of(view, &column.fit, rows))
        .collect();
    let mut places = vec![2 + 4 * views.len(); rows];
    for (wire, nulls) in wires.iter().zip(&nulls) {
        match (wire, wire.variable()) {
            (WireValues::Fixed(size), _) => {
                for_values(*nulls, &mut places, |_, length| *length += size)
            }
            (_, Some((offsets, _))) => for_values(*nulls, &mut places, |row, length| {
                *length += (offsets[row + 1] - offsets[row]) as usize
            }),
            (_, None) => {}
        }
    }
    // A null is a length of -1.
    let mut out = BinaryRows {
        bytes: vec![0xff; LEAD + places.iter().sum::<usize>()],
        places,
        lengths: 0,
    };
    let mut start = LEAD;
    for place in &mut out.places {
        out.bytes[start..start + 2].copy_from_slice(&(views.len() as u16).to_be_bytes());
        let length = *place;
        *place = start + 2;
        start += length;
    }
    for ((wire, view), nulls) in wires.iter().zip(views).zip(nulls) {
        match (&view.values, wire) {
            (Typed::Boolean(flags), _) => out.fill(nulls, |row| [u8::from(flags.value(row))]),
            (Typed::Int64(numbers), WireValues::Fixed(2)) => {
                out.fill(nulls, |row| (numbers[row] as i16).to_be_bytes())
            }
            (Typed::Int64(numbers), WireValues::Fixed(4)) => {
                out.fill(nulls, |row| (numbers[row] as i32).to_be_bytes())
            }
            (Typed::Int64(numbers) | Typed::Time(numbers), _) => {
                out.fill(nulls, |row| numbers[row].to_be_bytes())
            }
            (Typed::Float64(numbers), WireValues::Fixed(4)) => {
                out.fill(nulls, |row| (numbers[row] as f32).to_be_bytes())
            }
            (Typed::Float64(numbers), _) => out.fill(nulls, |row| numbers[row].to_be_bytes()),
            (Typed::Date(days), _) => out.fill(nulls, |row| (days[row] - EPOCH_DAYS).to_be_bytes()),
            (Typed::Timestamp(micros) | Typed::Timestamptz(micros), _) => {
                out.fill(nulls, |row| (micros[row] - EPOCH_MICROS).to_be_bytes())
            }
            (Typed::Uuid(ids), _) => out.fill(nulls, |row| ids.value(row)),
            _ => {
                if let Some((offsets, data)) = wire.variable() {
                    out.fill(nulls, |row| {
                        &data[offsets[row] as usize..offsets[row + 1] as usize]
                    });
                }
            }
        }
    }
    Bytes::from(out.bytes).slice(LEAD..)
}

struct BinaryRows {
    bytes: Vec<u8>,
    /// Where each row's next value goes, less `lengths`.
    places: Vec<usize>,
    /// The bytes that the lengths of the filled columns take in every row.
    lengths: usize,
}

impl BinaryRows {
    #[inline(always)]
    fn fill<V: AsRef<[u8]>>(&mut self, nulls: Option<&NullBuffer>, value_of: impl Fn(usize) -> V) {
        let bytes = self.bytes.get_mut(self.lengths..).unwrap_or_default();
        for_values(nulls, &mut self.places, |row, place| {
            let value = value_of(row);
            let value = value.as_ref();
            let (length, rest) = bytes[*place..*place + 4 + value.len()].split_at_mut(4);
            length.copy_from_slice(&(value.len() as u32).to_be_bytes());
            rest.copy_from_slice(value);
            *place += value.len();
        });
        self.lengths += 4;
    }
}

/// `numeric` is digits in base 10,000, which part at the decimal point.
fn write_numeric(scaled: i128, scale: u8, out: &mut Vec<u8>) {
    let mut groups = [0u16; 12];
    let mut count = 0;
    let mut rest = scaled.unsigned_abs();
    let mut push = |size: u64, times: u64, rest: &mut u128| {
        // Most values fit 64 bits, where division is many times faster.
        let (quotient, group) = u64::try_from(*rest).map_or_else(
            |_| (*rest / u128::from(size), (*rest % u128::from(size)) as u64),
            |small| ((small / size).into(), small % size),
        );
        *rest = quotient;
        groups[count] = (group * times) as u16;
        count += 1;
    };
    let partial = u32::from(scale % 4);
    if partial > 0 {
        push(10u64.pow(partial), 10u64.pow(4 - partial), &mut rest);
    }
    while rest > 0 {
        push(10_000, 1, &mut rest);
    }
    let weight = count as i16 - i16::from(scale.div_ceil(4)) - 1;
    let header = [
        count as u16,
        weight.cast_unsigned(),
        if scaled < 0 { 0x4000 } else { 0 },
        scale.into(),
    ];
    out.extend(
        header
            .iter()
            .chain(groups[..count].iter().rev())
            .flat_map(|word| word.to_be_bytes()),
    );
}
