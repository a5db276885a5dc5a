//! Logical types as PostgreSQL's, and any PostgreSQL type as a logical type with its limits.

use crate::{
    convert::fit::Fit,
    schema::{Dimensions, Geometry, LogicalType},
    store::{
        StoredColumn,
        literal::{Literal, Unit},
    },
};

/// A type modifier counts the four bytes of a value's length.
const HEADER: i32 = 4;

pub(super) fn native(ty: LogicalType) -> String {
    match ty {
        LogicalType::Decimal(precision, scale) => return format!("numeric({precision},{scale})"),
        LogicalType::Geometry(Geometry {
            srid,
            dimensions: Some(dimensions),
        }) if srid != 0 => {
            return format!(
                "geometry(Geometry{},{srid})",
                if dimensions == Dimensions::Xyz {
                    "Z"
                } else {
                    ""
                }
            );
        }
        LogicalType::Geometry(_) => "geometry",
        LogicalType::Boolean => "boolean",
        LogicalType::Int64 => "bigint",
        LogicalType::Float64 => "double precision",
        LogicalType::Numeric => "numeric",
        LogicalType::Date => "date",
        LogicalType::Time => "time without time zone",
        LogicalType::Timestamp => "timestamp without time zone",
        LogicalType::Timestamptz => "timestamp with time zone",
        LogicalType::String => "text",
        LogicalType::Binary => "bytea",
        LogicalType::Uuid => "uuid",
        LogicalType::Json => "jsonb",
    }
    .to_owned()
}

/// How the text of a base type that has no parts is checked.
pub(super) fn literal(type_name: &str, modifier: i32) -> Literal {
    // The high half of an interval's modifier has a bit for each of its fields, as in
    // `interval day`.
    const FIELDS: [(i32, Unit); 6] = [
        (12, Unit::Second),
        (11, Unit::Minute),
        (10, Unit::Hour),
        (3, Unit::Day),
        (1, Unit::Month),
        (2, Unit::Year),
    ];
    let StoredColumn { ty, fit, .. } = column("", "", type_name, modifier, false);
    match type_name {
        "interval" => Literal::Interval(
            FIELDS
                .iter()
                .find(|(bit, _)| (modifier >> (16 + bit)) & 1 == 1)
                .map_or(Unit::Second, |(_, unit)| *unit),
            fit,
        ),
        "timetz" => Literal::ZonedTime(fit),
        _ => Literal::Plain(ty, fit),
    }
}

/// A column of the base type `type_name`, which is under any domains and is an array's item if
/// `is_array`.
pub(crate) fn column(
    name: &str,
    shown: &str,
    type_name: &str,
    modifier: i32,
    is_array: bool,
) -> StoredColumn {
    let second_digits = u32::try_from(modifier).map_or(Fit::Any, Fit::SecondDigits);
    let (ty, fit, as_text) = match type_name {
        "bool" => (LogicalType::Boolean, Fit::Any, false),
        "int2" => (LogicalType::Int64, Fit::Bits(16), false),
        "int4" => (LogicalType::Int64, Fit::Bits(32), false),
        "int8" => (LogicalType::Int64, Fit::Any, false),
        "float4" => (LogicalType::Float64, Fit::Single, false),
        "float8" => (LogicalType::Float64, Fit::Any, false),
        "numeric" if modifier < HEADER => (LogicalType::Numeric, Fit::Any, true),
        "numeric" => {
            // The scale is the low eleven bits, and may be negative.
            let scale = i64::from((((modifier - HEADER) & 0x7ff) ^ 0x400) - 0x400);
            let precision = i64::from((modifier - HEADER) >> 16);
            match LogicalType::decimal_of(precision, scale) {
                ty @ LogicalType::Decimal(..) if (0..=precision).contains(&scale) => {
                    (ty, Fit::Any, false)
                }
                _ => (LogicalType::Numeric, Fit::Scale(scale), true),
            }
        }
        // For `money`, the modifier is the number of decimals in the database's locale.
        "money" => (LogicalType::Numeric, Fit::Scale(modifier.into()), true),
        "date" => (LogicalType::Date, Fit::Any, false),
        "time" => (LogicalType::Time, second_digits, false),
        "timestamp" => (LogicalType::Timestamp, second_digits, false),
        "timestamptz" => (LogicalType::Timestamptz, second_digits, false),
        "timetz" | "interval" => (
            LogicalType::String,
            Fit::SecondDigits((modifier.cast_unsigned() & 0xffff).min(6)),
            true,
        ),
        "text" => (LogicalType::String, Fit::Any, false),
        "varchar" | "bpchar" => (
            LogicalType::String,
            usize::try_from(modifier - HEADER).map_or(Fit::Any, Fit::Characters),
            false,
        ),
        "name" => (LogicalType::String, Fit::Bytes(63), true),
        "char" => (LogicalType::String, Fit::Bytes(1), true),
        "bytea" => (LogicalType::Binary, Fit::Any, false),
        "uuid" => (LogicalType::Uuid, Fit::Any, false),
        "jsonb" => (LogicalType::Json, Fit::Any, false),
        "json" => (LogicalType::Json, Fit::Any, true),
        "geometry" | "geography" => (LogicalType::Geometry(geometry(modifier)), Fit::Any, false),
        _ => (LogicalType::String, Fit::Any, true),
    };
    if is_array {
        return StoredColumn {
            fit: Fit::Array(ty, Box::new(fit)),
            as_text: true,
            ..StoredColumn::new(name, LogicalType::String, shown)
        };
    }
    StoredColumn {
        fit,
        as_text,
        ..StoredColumn::new(name, ty, shown)
    }
}

/// PostGIS keeps the SRID in bits 8 to 27 of the modifier, and whether there is a Z or an M in the
/// lowest two.
fn geometry(modifier: i32) -> Geometry {
    let srid = if modifier < 0 {
        0
    } else {
        (modifier & 0x0fff_ff00) >> 8
    };
    let dimensions = match modifier & 3 {
        _ if srid == 0 => None,
        0 => Some(Dimensions::Xy),
        2 => Some(Dimensions::Xyz),
        _ => None,
    };
    Geometry { srid, dimensions }
}
