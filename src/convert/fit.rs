//! What a store's column can hold, where that is less than its logical type. Stores round and cut
//! without an error, so every value is checked before it is sent.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, StringArray},
    datatypes::DataType,
};

use super::{Reading, cells, from_json, pg_array, scalar::fits_single};
use crate::{
    error::Result,
    infer::Evidence,
    schema::LogicalType,
    spec::DecimalMark,
    text::{
        cells::{CellKind, Misfit, cells_of_strings},
        json,
        number::Number,
        render::{ColumnView, Typed},
        temporal::Moment,
    },
};

const HAS_NUL: &str = "has a NUL character, which the store cannot hold";

/// A limit on a column's values.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Fit {
    #[default]
    Any,
    /// The store parses the values by rules that may round, and that are not checked here.
    Unchecked,
    /// A whole number of this many bits.
    Bits(u32),
    /// A type that weirgate does not write, and so only nulls.
    Nothing,
    /// From the first to the last: whole numbers, days since 1970, or microseconds since then.
    Between(i128, i128),
    /// Neither NaN nor an infinity.
    Finite,
    All(Vec<Fit>),
    /// A 32-bit float.
    Single,
    /// At most this many characters.
    Characters(usize),
    /// At most this many bytes.
    Bytes(usize),
    /// At most this many digits after the point of the seconds.
    SecondDigits(u32),
    /// A number with at most this many digits after the point; if negative, with that many zeros
    /// before it.
    Scale(i64),
    /// One of these texts.
    OneOf(Vec<String>),
    Ipv4Address,
    /// An IPv4 or IPv6 address.
    IpAddress,
    /// SQLite's numeric affinity, which turns text that looks like a number into a number.
    NumericAffinity,
    /// A PostgreSQL array, given as its literal or as a JSON list.
    Array(LogicalType, Box<Fit>),
    /// JSON that this struct, list or map holds whole.
    #[cfg_attr(not(feature = "delta"), allow(dead_code))]
    Nested(DataType),
}

/// What a store holds in no column.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Forbidden {
    pub nul: bool,
    /// The store turns NaN into null.
    pub nan: bool,
}

#[derive(Default)]
pub(crate) struct Fitted {
    pub misfits: Vec<Misfit>,
    pub lost_nan: bool,
}

/// Checks a column, and rewrites it where the store spells its values another way.
pub(crate) fn check(
    array: &mut ArrayRef,
    ty: LogicalType,
    fit: &Fit,
    native: &str,
    forbidden: Forbidden,
) -> Result<Fitted> {
    let mut fitted = Fitted::default();
    if let Fit::Array(item, item_fit) = fit {
        *array = array_literals(
            array.as_string(),
            *item,
            item_fit,
            native,
            &mut fitted.misfits,
        )?;
    }
    if let Fit::Nested(data_type) = fit {
        let parsed = from_json::parse(array.as_string(), data_type)?;
        fitted.misfits = parsed.misfits;
    }
    let view = ColumnView::new(array, ty);
    let mut refuse = |reason: &str, fits: &dyn Fn(usize) -> bool| {
        for row in (0..array.len()).filter(|row| !view.is_null(*row) && !fits(*row)) {
            let value = view.text(row).unwrap_or_default();
            fitted
                .misfits
                .push(Misfit::new(row, value.as_bytes(), reason));
        }
    };
    if !matches!(
        fit,
        Fit::Any | Fit::Unchecked | Fit::Array(..) | Fit::Nested(_)
    ) {
        let reason = format!("does not fit {native}, and is never rounded or cut");
        refuse(&reason, &|row| fit.holds(&view, row));
    }
    match view.values {
        Typed::String(texts) if forbidden.nul && memchr::memchr(0, used_bytes(texts)).is_some() => {
            refuse(HAS_NUL, &|row| !texts.value(row).contains('\0'))
        }
        Typed::Json(texts) if forbidden.nul && json::escapes_nul(used_bytes(texts)) => {
            refuse(HAS_NUL, &|row| {
                !json::escapes_nul(texts.value(row).as_bytes())
            })
        }
        Typed::Float64(numbers) if forbidden.nan => {
            fitted.lost_nan = numbers
                .iter()
                .enumerate()
                .any(|(row, number)| number.is_nan() && !view.is_null(row))
        }
        _ => {}
    }
    Ok(fitted)
}

/// The bytes of these texts alone: a sliced array shares its buffer with the whole array.
fn used_bytes(texts: &StringArray) -> &[u8] {
    let offsets = texts.value_offsets();
    &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize]
}

impl Fit {
    /// A limit that says nothing about the column's type holds.
    fn holds(&self, view: &ColumnView, row: usize) -> bool {
        match (self, &view.values) {
            (Self::Nothing, _) => false,
            (Self::All(fits), _) => fits.iter().all(|fit| fit.holds(view, row)),
            (_, Typed::String(texts)) => self.holds_text(texts.value(row)),
            (Self::Finite, Typed::Float64(numbers)) => numbers[row].is_finite(),
            (
                Self::Between(first, last),
                Typed::Int64(numbers) | Typed::Timestamp(numbers) | Typed::Timestamptz(numbers),
            ) => (*first..=*last).contains(&numbers[row].into()),
            (Self::Between(first, last), Typed::Date(days)) => {
                (*first..=*last).contains(&days[row].into())
            }
            (Self::Between(first, last), Typed::Decimal(numbers, _)) => {
                (*first..=*last).contains(&numbers[row])
            }
            (Self::Bits(bits), Typed::Int64(numbers)) => {
                matches!(numbers[row] >> (bits - 1), 0 | -1)
            }
            (Self::Single, Typed::Float64(numbers)) => fits_single(numbers[row]),
            (
                Self::SecondDigits(digits),
                Typed::Time(micros) | Typed::Timestamp(micros) | Typed::Timestamptz(micros),
            ) => micros[row] % 10i64.pow(6u32.saturating_sub(*digits)) == 0,
            (Self::Scale(most), Typed::Numeric(texts)) => {
                Number::scan(texts.value(row).as_bytes(), DecimalMark::Point)
                    .is_none_or(|number| number.needed_scale().is_none_or(|scale| scale <= *most))
            }
            (Self::NumericAffinity, Typed::Json(texts)) => text_survives_affinity(texts.value(row)),
            (Self::NumericAffinity, Typed::Decimal(..) | Typed::Numeric(_)) => {
                number_survives_affinity(&view.text(row).unwrap_or_default())
            }
            _ => true,
        }
    }

    fn holds_text(&self, text: &str) -> bool {
        match self {
            Self::Characters(most) => text.len() <= *most || text.chars().count() <= *most,
            Self::Bytes(most) => text.len() <= *most,
            Self::OneOf(names) => names.iter().any(|name| name == text),
            Self::Ipv4Address => text.parse::<std::net::Ipv4Addr>().is_ok(),
            Self::IpAddress => text.parse::<std::net::IpAddr>().is_ok(),
            Self::SecondDigits(digits) => fits_second_digits(text, *digits as usize),
            Self::NumericAffinity => text_survives_affinity(text),
            _ => true,
        }
    }
}

/// Whether no fraction of a second in a written time or interval needs more than `most` digits.
fn fits_second_digits(text: &str, most: usize) -> bool {
    text.split('.').skip(1).all(|after_point| {
        let digits = after_point.bytes().take_while(u8::is_ascii_digit).count();
        let (fraction, rest) = after_point.split_at(digits);
        let unit = rest.trim_start().to_ascii_lowercase();
        // A fraction of a day or an hour is no fraction of a second.
        unit.starts_with(['y', 'w', 'd', 'h', 'm']) || fraction.trim_end_matches('0').len() <= most
    })
}

/// SQLite gives text back unchanged if it is no number, or a whole number in its plain spelling.
fn text_survives_affinity(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_digit())
        || text.trim().parse::<f64>().is_err()
        || text
            .parse::<i64>()
            .is_ok_and(|whole| whole.to_string() == text)
}

/// SQLite keeps a whole number exactly, and 15 digits of any other.
fn number_survives_affinity(text: &str) -> bool {
    text.parse::<i64>().is_ok()
        || Number::scan(text.as_bytes(), DecimalMark::Point)
            .is_none_or(|number| number.significant_digits() <= 15)
}

/// Rewrites each list as a PostgreSQL array literal, and checks its items.
fn array_literals(
    texts: &StringArray,
    item: LogicalType,
    fit: &Fit,
    native: &str,
    misfits: &mut Vec<Misfit>,
) -> Result<ArrayRef> {
    let mut literals = Vec::with_capacity(texts.len());
    for (row, text) in texts.iter().enumerate() {
        let Some(text) = text else {
            literals.push(None);
            continue;
        };
        let parsed = pg_array::parse(text, item == LogicalType::Json);
        let fits = match &parsed {
            Some(parsed) => items_fit(&parsed.items, item, fit)?,
            None => false,
        };
        if !fits {
            let reason = format!("is not a list that fits {native}, and is never rounded or cut");
            misfits.push(Misfit::new(row, text.as_bytes(), reason));
        }
        literals.push(parsed.map(|parsed| parsed.literal));
    }
    Ok(Arc::new(StringArray::from(literals)))
}

fn items_fit(items: &[String], ty: LogicalType, fit: &Fit) -> Result<bool> {
    let may_be_altered =
        *fit != Fit::Any || ty.is_number() || ty.has_date() || ty == LogicalType::Time;
    if ty == LogicalType::Json || !may_be_altered {
        // The store refuses such an item if it cannot keep it.
        return Ok(true);
    }
    let texts = StringArray::from_iter_values(items);
    let (text, cells) = cells_of_strings(&texts, CellKind::Literal);
    let reading = Reading::plain(ty);
    let converted = cells::convert(
        text,
        &cells,
        items.len(),
        &reading,
        &mut Evidence::default(),
    )?;
    // The literal is sent as written, and the store has its own order of day and month.
    let is_iso = |date: &String| Moment::scan(date.as_bytes()).is_some_and(|date| date.iso);
    if !converted.misfits.is_empty() || (ty.has_date() && !items.iter().all(is_iso)) {
        return Ok(false);
    }
    let view = ColumnView::new(&converted.array, ty);
    Ok((0..items.len()).all(|at| view.is_null(at) || fit.holds(&view, at)))
}
