//! Tests of the library and the command as their users see them. They need no service.

mod chunking;
mod command;
mod flight_endings;
mod json_records;
mod layers;
mod library;
mod round_trips;
mod silent_changes;
mod support;
