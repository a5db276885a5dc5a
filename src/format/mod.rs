//! The formats. A reader cuts its source into chunks of whole records, in order and cheaply; the
//! costly part, [`Chunk::decode`], then runs on any core.
//!
//! [`Reader::read`] picks the format's reader, which sends each [`Chunk`] to an [`Outlet`].

mod aliases;
pub(crate) mod arena;
pub(crate) mod batches;
mod chunk;
mod constants;
pub(crate) mod crs;
pub(crate) mod csv;
mod envelope;
pub(crate) mod formula;
mod geoparquet;
pub(crate) mod growth;
pub(crate) mod ipc;
mod json;
mod layout;
mod lines;
pub(crate) mod messages;
mod options;
mod outlet;
mod pandas;
pub(crate) mod parquet;
pub(crate) mod placement;
mod reader;
mod signature;
mod sizing;
mod window;
mod workbook;
pub(crate) mod writer;

pub(crate) use chunk::Chunk;
pub(crate) use constants::Constants;
pub(crate) use options::{ChildLists, Limits, ReadOptions, Sheets};
pub(crate) use outlet::{Flow, Outlet};
pub(crate) use reader::Reader;
pub(crate) use sizing::{LARGEST_CHUNK, Sizing};
pub(crate) use workbook::start_of_sheet_names;

use crate::{
    error::{Result, contain_panic, fail},
    spec::Format,
};

impl Reader<'_> {
    /// Reads the input as its format, until it ends or the outlet has had enough.
    pub fn read(&self, outlet: &mut dyn Outlet) -> Result<()> {
        if self.input.size == 0 {
            return Err(self.has_no_bytes());
        }
        match self.input.format {
            Format::Csv | Format::Tsv => csv::read(self, outlet),
            Format::Jsonl | Format::Json => json::read(self, outlet),
            Format::Avro => fail!(
                Usage,
                "{}: Avro is read only from Kafka, by `weirgate consume`",
                self.input.name
            ),
            Format::Parquet => self.guarded("Parquet", || parquet::read(self, outlet)),
            Format::Arrow => self.guarded("Arrow", || ipc::read(self, outlet)),
            Format::Xlsx | Format::Xls | Format::Ods => {
                self.guarded("a workbook", || workbook::read(self, outlet))
            }
        }
    }

    /// The libraries behind binary formats panic on some damaged files.
    fn guarded(&self, format: &str, read: impl FnOnce() -> Result<()>) -> Result<()> {
        contain_panic(read).unwrap_or_else(|cause| Err(self.damaged(format, cause)))
    }
}
