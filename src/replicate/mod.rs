//! `weirgate replicate`: a PostgreSQL database as a followed source.
//!
//! ```text
//! slot ─► pgoutput ─► batch ─► fold (─► spill) ─► rows (◄─ lookup) ─► one import
//! ```
//!
//! Each table has a checkpoint of its own: how far it has the log, and a stamp of the shape that it
//! had there. So a table can be copied again at any place of the log, while the others keep theirs.
//!
//! A reader works with one set of tables and shapes. When the source's catalogue differs in a way
//! that matters, the reader is dropped, and `resume` brings the publication and the copy in line.

mod batch;
mod choice;
mod copy;
mod fold;
mod lookup;
mod options;
mod pgoutput;
mod reader;
mod replicator;
mod reshaping;
mod resume;
mod rows;
mod server;
mod shape;
mod source;
mod spelling;
mod spill;
mod stamp;
mod state;
mod table;

pub(crate) use replicator::Replicator;
