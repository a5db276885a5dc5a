//! Debezium's change events as the rows, deletes and truncations of an upsert.
//!
//! An event's row is written out again as plain JSON, and then takes the way of any other message.

mod encoding;
mod event;
mod schema;

pub(super) use event::{ChangeEvent, EventReader, EventText, KnownColumns};
pub(super) use schema::RowSchema;
