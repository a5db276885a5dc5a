//! The description of an import, and the report of one. No I/O.
//!
//! The command line, pipeline files, gRPC, Flight and the library all build the one [`ImportSpec`].

pub(crate) mod address;
mod assignment;
mod checks;
mod consume;
mod cursor;
mod graph;
mod import;
pub(crate) mod keys;
mod maintenance;
mod mapping;
mod modes;
mod receipt;
mod replicate;
mod report;
mod schema_file;
mod scope;
mod short_or;
mod unique;
mod values;

pub use assignment::Assignment;
pub use consume::{ConsumeSpec, Envelope, Start, TimeUnit};
pub(crate) use cursor::{CursorKind, CursorRecord, CursorValue, LoadedTies};
pub use graph::{GraphReport, GraphSource, GraphSpec, RdfSyntax, Relationship};
pub(crate) use graph::{GraphTables, split_named};
pub use import::ImportSpec;
pub(crate) use import::NAMED_STORE;
pub use maintenance::{MaintainedTable, Maintenance};
pub use mapping::{Mapping, MappingSource};
pub(crate) use mapping::{Role, VertexKey};
pub(crate) use receipt::JobColumn;
pub use receipt::{Receipt, SourceRecord};
pub(crate) use replicate::FollowedSpec;
pub use replicate::{ReplicateSpec, SlotStatus};
pub(crate) use report::ConsumerStatus;
pub use report::{
    ColumnFindings, ColumnReport, Failure, PartitionReport, Placement, Report, Status,
    TablePreview, TableReport, Witness,
};
pub use schema_file::{ColumnSchema, Schema, SchemaSource, TableSchema};
pub(crate) use scope::TableScope;
pub(crate) use short_or::ShortOr;
pub(crate) use unique::unique;
pub use values::{
    CommitOn, DecimalMark, Format, IfMissing, Materialize, Mode, NameStyle, Nested, OnChanged,
    OnDuplicate, OnError, Period, Retention, SchemaChanges, Size,
};
