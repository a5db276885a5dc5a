//! From cells or arrays to the target's types. Pure functions, which never round: a value fits, or
//! is a misfit.

mod cast;
pub(crate) mod cells;
pub(crate) mod distant;
#[cfg(feature = "sql")]
mod expression;
pub(crate) mod fit;
pub(crate) mod from_json;
mod nested;
mod normalize;
pub(crate) mod pg_array;
mod reading;
mod scalar;
mod text_rows;
pub(crate) mod transform;
pub(crate) mod typed;
mod unfit;

pub(crate) use reading::{Converted, Reading};
pub(crate) use text_rows::{TextRows, as_logical, unreadable_value};
