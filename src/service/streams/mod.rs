//! Named streams: pushes that stay open, from a producer with a log of its own.
//!
//! A stream's checkpoint has one part. Its two numbers are the producer's position and the epoch of
//! the writer that may move it. Opening the stream stores a new epoch, so every later commit of an
//! older writer fails its compare-and-set, on whichever replica.

mod acknowledgements;
mod checkpoint;
mod registry;
mod target;
mod writer;

pub(super) use registry::OpenStreams;
pub(crate) use writer::LogFeed;
