//! A Kafka topic as a followed source. [`crate::follow`] has the loop that stores it.
//!
//! A consumer has two clients. The group member holds its place in the group: it stays paused and
//! never stops polling, however long a store takes. The reader is assigned the member's partitions
//! at the store's offsets, and fetches only as fast as its batches are taken.
//!
//! `source` implements the contract, and is the file to start from. A message passes through
//! `queues` and `reader` into a `batch`, which `schedule` hands over. `decoder` reads it by the
//! `rules`, and `stretch` makes it a record of an import. Only that import parses JSON,
//! unless the messages are `debezium`'s events. `pattern` follows several topics on the same two clients.

mod avro;
mod avro_json;
mod batch;
mod client;
mod consumer;
mod content;
mod debezium;
mod decoder;
mod envelope;
mod events;
mod evolution;
mod fitting;
mod group;
mod lag;
mod member;
mod merge;
mod offsets;
mod options;
mod overflow;
mod pattern;
mod queues;
mod reader;
mod registry;
mod resume;
mod rules;
mod schedule;
mod source;
mod stretch;
mod topic_id;
mod truncation;

pub(crate) use consumer::Consumer;
