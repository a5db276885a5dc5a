//! How Debezium encodes a column's values, and those values as plain JSON. Each error here completes
//! `column "price" ...`.

use std::io::Write;

use apache_avro::{BigDecimal, Decimal};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::NaiveDate;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    phrase::{Phrase, option, phrase},
    schema::LogicalType,
    spec::TimeUnit,
    text::{
        json::write_string,
        render,
        temporal::{DAYS, MICROS_A_DAY},
    },
};

/// What stands for a large value that has not changed, and that PostgreSQL did not send.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
/// The same as the one item of a list of UUIDs.
const UNAVAILABLE_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
/// PostgreSQL's own limit.
const LARGEST_SCALE: u64 = 16_383;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum ValueEncoding {
    /// It is as its type is spelt in JSON. With no type, it may be anything.
    Plain(Option<LogicalType>),
    /// The bytes of its digits in base 64, at this scale.
    Decimal(LogicalType, i64),
    /// An object of its scale and those bytes.
    VariableDecimal,
    Bytes,
    /// JSON within a string.
    Json,
    Days,
    /// With no unit, no schema has said which it is.
    Time(Option<TimeUnit>),
    Timestamp(Option<TimeUnit>),
    List(Box<ValueEncoding>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScaledBytes {
    scale: i64,
    value: String,
}

/// Avro's bytes have become hex by now.
fn bytes_of(text: &str) -> Result<Vec<u8>, Phrase> {
    let bytes = match text.strip_prefix("\\x") {
        Some(digits) => hex::decode(digits).ok(),
        None => BASE64_STANDARD.decode(text).ok(),
    };
    bytes.ok_or_else(|| "is not base 64".into())
}

fn write_decimal(text: &str, scale: i64, out: &mut Vec<u8>) -> Result<(), Phrase> {
    let bytes = bytes_of(text)?;
    if bytes.is_empty() || bytes.len() > 1 << 16 || scale.unsigned_abs() > LARGEST_SCALE {
        return Err("is no decimal".into());
    }
    let digits = Decimal::new(bytes).map_err(|_| Phrase::from("is no decimal"))?;
    let number = BigDecimal::new(digits.into(), scale);
    out.extend_from_slice(number.to_plain_string().as_bytes());
    Ok(())
}

/// Microseconds, and the nanoseconds past them. Without a unit, a count that is too large for
/// milliseconds is Debezium's usual microseconds.
fn split_time(count: i64, unit: Option<TimeUnit>, most_millis: i64) -> Result<(i64, u16), Phrase> {
    match unit {
        Some(TimeUnit::Ms) => Ok((count.saturating_mul(1000), 0)),
        Some(TimeUnit::Ns) => Ok((count.div_euclid(1000), count.rem_euclid(1000) as u16)),
        None if count != 0 && count.unsigned_abs() < most_millis.unsigned_abs() => Err(phrase![
            "is {count}, which may be milliseconds or microseconds; say which with ",
            option("time_unit")
        ]),
        _ => Ok((count, 0)),
    }
}

impl ValueEncoding {
    pub fn ty(&self) -> Option<LogicalType> {
        Some(match self {
            Self::Plain(ty) => (*ty)?,
            Self::Decimal(ty, _) => *ty,
            Self::VariableDecimal => LogicalType::Numeric,
            Self::Bytes => LogicalType::Binary,
            Self::Json | Self::List(_) => LogicalType::Json,
            Self::Days => LogicalType::Date,
            Self::Time(_) => LogicalType::Time,
            Self::Timestamp(_) => LogicalType::Timestamp,
        })
    }

    /// What an event with no schema has for a column of this type.
    pub fn for_column(ty: LogicalType, unit: Option<TimeUnit>) -> Self {
        match ty {
            LogicalType::Decimal(_, scale) => Self::Decimal(ty, scale.into()),
            LogicalType::Binary => Self::Bytes,
            LogicalType::Json => Self::Json,
            LogicalType::Date => Self::Days,
            LogicalType::Time => Self::Time(unit),
            LogicalType::Timestamp => Self::Timestamp(unit),
            _ => Self::Plain(None),
        }
    }

    /// With no schema, a whole decimal may have come as text, and some digits are also base 64.
    pub fn unless_digits(self, value: &RawValue) -> Result<Self, Phrase> {
        let text = value
            .get()
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        let is_whole = |text: &&str| {
            let digits = text.strip_prefix('-').unwrap_or(text);
            !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
        };
        match (&self, text.filter(is_whole)) {
            (Self::Decimal(ty, _), Some(text)) if bytes_of(text).is_err() => {
                Ok(Self::Plain(Some(*ty)))
            }
            (Self::Decimal(_, 0), Some(text)) => Err(phrase![
                "is {text:?}, which may be digits or base 64; have the connector send schemas"
            ]),
            _ => Ok(self),
        }
    }

    /// A connector's settings may have a value come as text or as a number in place of its encoding,
    /// and then it stays as it is.
    pub fn write(&self, value: &RawValue, out: &mut Vec<u8>) -> Result<(), Phrase> {
        let json = value.get();
        let text = || serde_json::from_str::<String>(json).ok();
        let out_of_range = || phrase!["is {json}, which is out of range"];
        match (self, json.as_bytes().first(), json.parse::<i64>()) {
            (Self::VariableDecimal | Self::Plain(None) | Self::Decimal(..), Some(b'{'), _) => {
                match serde_json::from_str::<ScaledBytes>(json) {
                    Ok(ScaledBytes { scale, value }) => return write_decimal(&value, scale, out),
                    Err(_) => out.extend_from_slice(json.as_bytes()),
                }
            }
            (Self::Decimal(_, scale), Some(b'"'), _) if !json.contains('.') => {
                return write_decimal(&text().unwrap_or_default(), *scale, out);
            }
            (Self::Bytes, Some(b'"'), _) => {
                let mut hex = Vec::new();
                render::write_binary(&bytes_of(&text().unwrap_or_default())?, &mut hex);
                write_string(&hex, out);
            }
            (Self::Json, Some(b'"'), _) => {
                let inner = text().filter(|inner| serde_json::from_str::<&RawValue>(inner).is_ok());
                out.extend_from_slice(inner.as_deref().unwrap_or(json).as_bytes());
            }
            (Self::Days, _, Ok(days)) => {
                let date = i32::try_from(days)
                    .ok()
                    .and_then(NaiveDate::from_epoch_days);
                write!(out, "\"{}\"", date.ok_or_else(out_of_range)?).ok();
            }
            (Self::Time(unit), _, Ok(count)) => {
                let (micros, nanos) = split_time(count, *unit, MICROS_A_DAY / 1000)?;
                if !(0..MICROS_A_DAY).contains(&micros) {
                    return Err(out_of_range());
                }
                out.push(b'"');
                render::write_time(micros, nanos, out);
                out.push(b'"');
            }
            (Self::Timestamp(unit), _, Ok(count)) => {
                let (micros, nanos) = split_time(
                    count,
                    *unit,
                    DAYS.end().saturating_add(1) * (MICROS_A_DAY / 1000),
                )?;
                if !DAYS.contains(&micros.div_euclid(MICROS_A_DAY)) {
                    return Err(out_of_range());
                }
                out.push(b'"');
                render::write_timestamp(micros, nanos, out);
                out.push(b'"');
            }
            // Avro takes Kafka Connect's timestamp, which has no zone, for one in UTC.
            (Self::Timestamp(Some(TimeUnit::Ms)), Some(b'"'), _) => {
                out.extend_from_slice(json.replace("Z\"", "\"").as_bytes());
            }
            (Self::List(item), Some(b'['), _) => {
                let items: Vec<&RawValue> =
                    serde_json::from_str(json).map_err(|cause| cause.to_string())?;
                out.push(b'[');
                for (at, value) in items.into_iter().enumerate() {
                    out.extend((at > 0).then_some(b','));
                    item.write(value, out)?;
                }
                out.push(b']');
            }
            _ => out.extend_from_slice(json.as_bytes()),
        }
        Ok(())
    }
}

/// Whether it is the placeholder, in the spelling of any type that can be so large.
pub(super) fn is_unavailable(value: &RawValue) -> bool {
    let json = value.get();
    if !(UNAVAILABLE.len()..200).contains(&json.len()) || !json.starts_with(['"', '[', '{']) {
        return false;
    }
    fn is_placeholder(value: &serde_json::Value, may_nest: bool) -> bool {
        match value {
            serde_json::Value::String(text) => {
                text == UNAVAILABLE
                    || bytes_of(text).is_ok_and(|bytes| bytes == UNAVAILABLE.as_bytes())
                    || serde_json::from_str(text).is_ok_and(|map: serde_json::Value| {
                        map.is_object() && is_placeholder(&map, true)
                    })
            }
            serde_json::Value::Array(items) if may_nest => match items.as_slice() {
                [only] => only == UNAVAILABLE_UUID || is_placeholder(only, false),
                _ => items
                    .iter()
                    .map(serde_json::Value::as_u64)
                    .eq(UNAVAILABLE.bytes().map(|byte| Some(byte.into()))),
            },
            serde_json::Value::Object(members) if may_nest => {
                members.contains_key(UNAVAILABLE)
                    || members
                        .get("value")
                        .is_some_and(|bytes| is_placeholder(bytes, false))
            }
            _ => false,
        }
    }
    serde_json::from_str(json).is_ok_and(|value| is_placeholder(&value, true))
}
