//! One value, in any spelling, into one type.

use chrono::{DateTime, MappedLocalTime, Offset, TimeZone};

use super::{
    Reading,
    unfit::{OrUnfit, Unfit},
};
use crate::{
    schema::LogicalType,
    spec::DecimalMark,
    text::{
        cells::CellKind,
        geometry,
        number::{self, Number},
        render,
        temporal::{self, Clock, DAYS, MICROS_A_DAY, Moment},
    },
};

fn number<'a>(value: &'a [u8], kind: CellKind, reading: &Reading) -> OrUnfit<Number<'a>> {
    let mark = if kind == CellKind::Number {
        DecimalMark::Point
    } else {
        reading.mark
    };
    let Some(number) = Number::scan(value, mark) else {
        let fits = |mark| Number::scan(value, mark).is_some();
        let fits_other_mark = fits(DecimalMark::Point) || fits(DecimalMark::Comma);
        return Err(if fits_other_mark {
            Unfit::OtherMark
        } else {
            Unfit::Other
        });
    };
    if number.currency.is_some() && number.currency != reading.currency {
        return Err(Unfit::OtherCurrency);
    }
    if number.decorated && reading.refuses_codes && number.currency.is_none() {
        return Err(Unfit::Code);
    }
    let is_mark_open = reading.rules.reads_alone && reading.rules.mark.is_none();
    if is_mark_open && value.contains(&b',') && Number::scan(value, DecimalMark::Comma).is_some() {
        Err(Unfit::EitherMark)
    } else {
        Ok(number)
    }
}

pub(super) fn int(value: &[u8], kind: CellKind, reading: &Reading) -> OrUnfit<i64> {
    number(value, kind, reading)?.to_i64().ok_or(Unfit::Inexact)
}

pub(super) fn float(
    value: &[u8],
    kind: CellKind,
    reading: &Reading,
    scratch: &mut Vec<u8>,
) -> OrUnfit<f64> {
    if let Some(special) = number::non_finite(value) {
        return Ok(special);
    }
    let number = number(value, kind, reading)?;
    number
        .to_f64(scratch)
        .filter(|float| !number.exceeds_float() || number.scaled(0) == Some(*float as i128))
        .ok_or(Unfit::Inexact)
}

pub(super) fn decimal(
    value: &[u8],
    kind: CellKind,
    reading: &Reading,
    limit: i128,
    scale: u8,
) -> OrUnfit<i128> {
    number(value, kind, reading)?
        .scaled(scale)
        .filter(|scaled| scaled.abs() < limit)
        .ok_or(Unfit::Inexact)
}

pub(super) fn flag(value: &[u8]) -> OrUnfit<bool> {
    let among = |words: [&str; 6]| {
        words
            .iter()
            .any(|word| word.as_bytes().eq_ignore_ascii_case(value))
    };
    if among(["true", "t", "yes", "y", "on", "1"]) {
        Ok(true)
    } else if among(["false", "f", "no", "n", "off", "0"]) {
        Ok(false)
    } else {
        Err(Unfit::Other)
    }
}

pub(super) fn uuid(value: &[u8]) -> OrUnfit<[u8; 16]> {
    uuid::Uuid::try_parse_ascii(value)
        .map(uuid::Uuid::into_bytes)
        .map_err(|_| Unfit::Other)
}

/// A time of day or a timestamp, with all its digits.
struct PreciseTime {
    /// From midnight, or from 1970.
    micros: i64,
    /// The nanoseconds past the microsecond.
    nanos: u16,
}

impl PreciseTime {
    fn in_micros(self, reading: &Reading) -> OrUnfit<i64> {
        if self.nanos == 0 || reading.rules.truncates_times {
            Ok(self.micros)
        } else {
            Err(Unfit::FinerThanMicros)
        }
    }
}

/// A time of day. `saw_nanos` is set if the value has nanoseconds.
pub(super) fn time(value: &[u8], reading: &Reading, saw_nanos: &mut bool) -> OrUnfit<i64> {
    let Clock { micros, nanos, .. } = clock(value, reading)?;
    *saw_nanos |= nanos > 0;
    PreciseTime { micros, nanos }.in_micros(reading)
}

/// Appends a time of the reading's type with all its digits.
pub(super) fn spelt_time(
    value: &[u8],
    kind: CellKind,
    reading: &Reading,
    out: &mut Vec<u8>,
) -> OrUnfit<()> {
    if reading.ty == LogicalType::Time {
        let clock = clock(value, reading)?;
        render::write_time(clock.micros, clock.nanos, out);
        return Ok(());
    }
    let time = instant(value, kind, reading)?;
    render::write_timestamp(time.micros, time.nanos, out);
    if reading.ty == LogicalType::Timestamptz {
        out.push(b'Z');
    }
    Ok(())
}

fn clock(value: &[u8], reading: &Reading) -> OrUnfit<Clock> {
    let formatted = reading
        .rules
        .date_format
        .as_ref()
        .and_then(|format| format.scan_clock(value));
    formatted
        .or_else(|| Clock::scan(value))
        .filter(|clock| clock.offset.is_none())
        .ok_or(Unfit::Other)
}

/// Why a value that is no date does not fit. With four digits, it is likely a date in another
/// format.
fn not_a_date(value: &[u8]) -> Unfit {
    let digits = value.iter().filter(|byte| byte.is_ascii_digit()).count();
    if digits >= 4 {
        Unfit::OtherDateFormat
    } else {
        Unfit::Other
    }
}

/// Days from 1970, under the column's order of day and month. None if there is no such date.
fn days(moment: &Moment, reading: &Reading) -> OrUnfit<Option<i32>> {
    let format = reading.rules.date_format.as_ref();
    let is_order_open =
        reading.rules.reads_alone && format.is_none_or(|format| format.order.is_none());
    if !is_order_open {
        return Ok(moment.days(reading.order));
    }
    match (moment.day_first, moment.month_first) {
        (Some(one), Some(other)) if one != other => Err(Unfit::EitherOrder),
        (one, other) => Ok(one.or(other)),
    }
}

pub(super) fn date(value: &[u8], kind: CellKind, reading: &Reading) -> OrUnfit<i32> {
    let micros = timestamp(value, kind, reading)?;
    if micros % MICROS_A_DAY == 0 {
        Ok((micros / MICROS_A_DAY) as i32)
    } else {
        Err(Unfit::Inexact)
    }
}

/// The usual spelling of a timestamp, which must have a zone exactly if `ty` has one.
#[inline]
pub(super) fn iso_timestamp(value: &[u8], ty: LogicalType) -> Option<i64> {
    let (date, [b'T' | b' ', time @ ..]) = value.split_at_checked(10)? else {
        return None;
    };
    let days = temporal::iso_date(date)?;
    let clock = Clock::scan(time).filter(|clock| clock.nanos == 0)?;
    let micros = i64::from(days) * MICROS_A_DAY + clock.micros;
    match (clock.offset, ty) {
        (None, LogicalType::Timestamp) => Some(micros),
        (Some(offset), LogicalType::Timestamptz) => {
            within_range(micros - i64::from(offset) * 1_000_000).ok()
        }
        _ => None,
    }
}

pub(super) fn timestamp(value: &[u8], kind: CellKind, reading: &Reading) -> OrUnfit<i64> {
    instant(value, kind, reading)?.in_micros(reading)
}

fn instant(value: &[u8], kind: CellKind, reading: &Reading) -> OrUnfit<PreciseTime> {
    let moment = reading
        .rules
        .formatted_moment(value, kind)
        .or_else(|| Moment::scan(value))
        .ok_or_else(|| not_a_date(value))?;
    let days = days(&moment, reading)?.ok_or_else(|| not_a_date(value))?;
    let clock = moment.clock.unwrap_or_default();
    let mut micros = i64::from(days) * MICROS_A_DAY + clock.micros
        - i64::from(clock.offset.unwrap_or(0)) * 1_000_000;
    if clock.offset.is_some() != (reading.ty == LogicalType::Timestamptz) {
        micros += i64::from(zone_shift(micros, &clock, reading)?) * 1_000_000;
    }
    Ok(PreciseTime {
        micros: within_range(micros)?,
        nanos: clock.nanos,
    })
}

/// The seconds that bring a zoned time into the user's time zone, or a local time out of it to UTC.
fn zone_shift(micros: i64, clock: &Clock, reading: &Reading) -> OrUnfit<i32> {
    let zone = reading.rules.timezone.ok_or(Unfit::NeedsZone)?;
    let time = DateTime::from_timestamp_micros(micros)
        .ok_or(Unfit::Other)?
        .naive_utc();
    if clock.offset.is_some() {
        return Ok(zone.offset_from_utc_datetime(&time).fix().local_minus_utc());
    }
    match zone.offset_from_local_datetime(&time) {
        MappedLocalTime::Single(offset) => Ok(-offset.fix().local_minus_utc()),
        MappedLocalTime::Ambiguous(..) => Err(Unfit::RepeatedTime),
        MappedLocalTime::None => Err(Unfit::SkippedTime),
    }
}

fn within_range(micros: i64) -> OrUnfit<i64> {
    if DAYS.contains(&micros.div_euclid(MICROS_A_DAY)) {
        Ok(micros)
    } else {
        Err(Unfit::Other)
    }
}

/// `\x` and hex digits stand for bytes; any other text is its own bytes.
pub(super) fn binary(value: &[u8], out: &mut Vec<u8>) {
    let decoded = value
        .strip_prefix(b"\\x")
        .and_then(|digits| hex::decode(digits).ok());
    out.extend_from_slice(decoded.as_deref().unwrap_or(value));
}

/// Appends an unbounded decimal, a shape or a JSON value.
pub(super) fn variable(
    value: &[u8],
    kind: CellKind,
    reading: &Reading,
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> OrUnfit<()> {
    match reading.ty {
        LogicalType::Numeric => match number::non_finite(value) {
            Some(special) if special.is_nan() => out.extend_from_slice(b"NaN"),
            Some(special) if special > 0.0 => out.extend_from_slice(b"Infinity"),
            Some(_) => out.extend_from_slice(b"-Infinity"),
            None => number(value, kind, reading)?.write(out),
        },
        LogicalType::Geometry(column) => {
            scratch.clear();
            geometry::from_text(value, scratch).ok_or(Unfit::Other)?;
            if column.srid != 0
                && geometry::srid_of(scratch).is_some_and(|srid| srid != column.srid)
            {
                return Err(Unfit::OtherSrid);
            }
            out.extend_from_slice(scratch);
        }
        _ if kind == CellKind::Text => return Err(Unfit::Other),
        // JSON has no NaN or infinity, so they become strings.
        _ if kind == CellKind::Number && number::non_finite(value).is_some() => {
            out.push(b'"');
            out.extend_from_slice(value);
            out.push(b'"');
        }
        _ => out.extend_from_slice(value),
    }
    Ok(())
}

/// Whether a 32-bit float has the same value, or is written with the same digits.
pub(super) fn fits_single(double: f64) -> bool {
    let single = double as f32;
    double.is_nan() || f64::from(single) == double || single.to_string().parse() == Ok(double)
}
