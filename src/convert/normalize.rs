//! An Arrow array of any type into the Arrow type of its logical type. A value that the logical
//! type cannot hold becomes a misfit.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, StringArray, make_array},
    compute::nullif,
    datatypes::{DataType, Date32Type, Field, Int32Type, Int64Type, TimeUnit},
    util::display::{ArrayFormatter, FormatOptions},
};

use super::{Reading, cast::cast, cells, nested};
use crate::{
    error::Result,
    infer::Evidence,
    phrase::{Phrase, option, phrase},
    schema::{LogicalType, NestedType},
    text::{
        cells::{CellKind, Misfit, TypedColumn, cells_of_strings},
        json,
        temporal::{DAYS, MICROS_A_DAY},
    },
};

/// The field metadata in which a geometry layer's reader notes its kinds of shape.
pub(crate) const SHAPES_KEY: &str = "weirgate:shapes";

pub(crate) fn normalize(field: &Field, array: &ArrayRef, max_depth: usize) -> Result<TypedColumn> {
    let mut column = TypedColumn::new(LogicalType::of_field(field), array.clone());
    column.shapes = field.metadata().get(SHAPES_KEY).cloned();
    let Some(ty) = column.ty else {
        return Ok(column);
    };
    match array.data_type() {
        DataType::Dictionary(_, values) => {
            return normalize_as(field, &cast(array, values)?, max_depth);
        }
        DataType::RunEndEncoded(_, values) => {
            return normalize_as(field, &cast(array, values.data_type())?, max_depth);
        }
        DataType::Date32 if has_only_days_in_range(array) => {}
        DataType::Date32 => column.rescale(ty, CountUnit::DAY)?,
        DataType::Date64 => column.rescale(ty, CountUnit::of(TimeUnit::Millisecond))?,
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Timestamp(unit, _) => {
            column.rescale(ty, CountUnit::of(*unit))?;
        }
        DataType::Duration(_) | DataType::Interval(_) => column.spell_durations()?,
        nested if nested.is_nested() => {
            let normalize_child =
                |field: &Field, child: &ArrayRef| normalize(field, child, max_depth);
            column.array = Arc::new(nested::to_json(array, &normalize_child)?);
            column.nested = NestedType::of_field(field).map(Arc::new);
        }
        _ => column.array = cast(array, &ty.arrow_type())?,
    }
    match ty {
        LogicalType::Json => {
            column.check_json(max_depth)?;
            column.nested = column
                .nested
                .or_else(|| NestedType::of_mark(field).map(Arc::new));
        }
        LogicalType::Numeric => column.check_numbers()?,
        _ => {}
    }
    Ok(column)
}

/// For an array that has been decoded, and so has another type than its field.
fn normalize_as(field: &Field, array: &ArrayRef, max_depth: usize) -> Result<TypedColumn> {
    let field = field.clone().with_data_type(array.data_type().clone());
    normalize(&field, array, max_depth)
}

fn has_only_days_in_range(array: &ArrayRef) -> bool {
    let days = array.as_primitive::<Date32Type>().values();
    // With no early exit, the loop is vectorised.
    days.iter()
        .fold(true, |fit, day| fit & DAYS.contains(&i64::from(*day)))
}

/// What an array of dates or times counts: `times / over` microseconds. One of the two is 1.
#[derive(Clone, Copy)]
struct CountUnit {
    times: i64,
    over: i64,
}

impl CountUnit {
    const DAY: Self = Self {
        times: MICROS_A_DAY,
        over: 1,
    };

    fn of(unit: TimeUnit) -> Self {
        let (times, over) = match unit {
            TimeUnit::Second => (1_000_000, 1),
            TimeUnit::Millisecond => (1000, 1),
            TimeUnit::Microsecond => (1, 1),
            TimeUnit::Nanosecond => (1, 1000),
        };
        Self { times, over }
    }

    #[inline]
    fn micros(self, count: i64) -> i64 {
        if self.over == 1 {
            count.saturating_mul(self.times)
        } else {
            count.div_euclid(self.over)
        }
    }
}

impl TypedColumn {
    /// Makes a misfit and a null of each value that is `unfit`.
    fn refuse(
        &mut self,
        reason: impl Into<Phrase>,
        unfit: impl Fn(&ArrayRef, usize) -> bool,
    ) -> Result<()> {
        let array = self.array.clone();
        let refused: Vec<bool> = (0..array.len())
            .map(|row| array.is_valid(row) && unfit(&array, row))
            .collect();
        if !refused.contains(&true) {
            return Ok(());
        }
        let reason: Phrase = reason.into();
        let formatter = ArrayFormatter::try_new(&array, &FormatOptions::default())?;
        for row in (0..array.len()).filter(|row| refused[*row]) {
            let value = formatter.value(row).to_string();
            self.misfits
                .push(Misfit::new(row, value.as_bytes(), &reason));
        }
        self.array = nullif(&array, &refused.into())?;
        Ok(())
    }

    fn spell_durations(&mut self) -> Result<()> {
        let array = self.array.clone();
        let formatter = ArrayFormatter::try_new(&array, &FormatOptions::default())?;
        let spelt = |row| {
            array
                .is_valid(row)
                .then(|| formatter.value(row).to_string())
        };
        self.array = Arc::new((0..array.len()).map(spelt).collect::<StringArray>());
        // Arrow writes `<invalid>` for a duration that it cannot spell.
        self.refuse("is a duration too long to write", |array, row| {
            array.as_string::<i32>().value(row).starts_with('<')
        })
    }

    fn check_json(&mut self, max_depth: usize) -> Result<()> {
        let reason = phrase![
            "is not json: it repeats a key, nests past ",
            option("max_depth"),
            ", or holds a value out of range"
        ];
        self.refuse(reason, |array, row| {
            !json::is_json(array.as_string::<i32>().value(row).as_bytes(), max_depth)
        })
    }

    /// Unbounded decimals come as text, which may be anything.
    fn check_numbers(&mut self) -> Result<()> {
        let (text, cells) = cells_of_strings(&self.array, CellKind::Number);
        let reading = Reading::plain(LogicalType::Numeric);
        let rows = self.array.len();
        let checked = cells::convert(text, &cells, rows, &reading, &mut Evidence::default())?;
        self.array = checked.array;
        self.misfits = checked.misfits;
        Ok(())
    }

    /// Brings dates or times that count `unit`s to the Arrow type of `ty`.
    fn rescale(&mut self, ty: LogicalType, unit: CountUnit) -> Result<()> {
        if matches!(
            self.array.data_type(),
            DataType::Date32 | DataType::Time32(_)
        ) {
            self.array = cast(&self.array, &DataType::Int32)?;
        }
        self.array = cast(&self.array, &DataType::Int64)?;
        self.refuse_out_of_range(ty, unit)?;

        let counts = self.array.as_primitive::<Int64Type>();
        if unit.over > 1 && counts.iter().flatten().any(|count| count % unit.over != 0) {
            let nanos = |count: Option<i64>| count.unwrap_or(0).rem_euclid(unit.over) as u16;
            self.nanos = counts.iter().map(nanos).collect();
        }
        self.array = if ty == LogicalType::Date {
            let days =
                counts.unary::<_, Int32Type>(|count| (unit.micros(count) / MICROS_A_DAY) as i32);
            cast(&days, &DataType::Date32)?
        } else {
            let micros: Int64Array = counts.unary(|count| unit.micros(count));
            let retyped = micros.into_data().into_builder().data_type(ty.arrow_type());
            make_array(retyped.build()?)
        };
        Ok(())
    }

    /// The array must hold `Int64` counts of `unit`.
    fn refuse_out_of_range(&mut self, ty: LogicalType, unit: CountUnit) -> Result<()> {
        let range = if ty == LogicalType::Time {
            0..MICROS_A_DAY
        } else {
            DAYS.start() * MICROS_A_DAY..(DAYS.end() + 1) * MICROS_A_DAY
        };
        let may_split_days = ty == LogicalType::Date && unit.times != MICROS_A_DAY;
        let fits = |count: i64| {
            let micros = unit.micros(count);
            range.contains(&micros) && !(may_split_days && micros % MICROS_A_DAY != 0)
        };
        let counts = self.array.as_primitive::<Int64Type>().values();
        if counts.iter().all(|count| fits(*count)) {
            return Ok(());
        }
        let reason = format!("is out of range for {ty}, whose years run from 1 to 9999");
        self.refuse(reason, |array, row| {
            !fits(array.as_primitive::<Int64Type>().value(row))
        })
    }
}
