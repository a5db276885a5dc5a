//! Logical types and their join, names, and changes to a table. No I/O.

mod change;
pub(crate) mod names;
mod nested;
mod types;

pub use change::{Change, Column, Reference};
pub use names::TableName;
pub(crate) use nested::NestedType;
pub use types::{Dimensions, Geometry, LogicalType};
pub(crate) use types::{EXTENSION_KEY, TYPE_KEY};
