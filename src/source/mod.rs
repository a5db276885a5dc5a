//! Where bytes come from: files, objects, and spools of what cannot be read twice.
//!
//! An [`Input`] is pinned when it is first seen. Every later read gets those same bytes, or fails.

mod archive;
mod aws_profile;
mod blob;
mod compression;
mod connect;
mod draft;
mod failure;
mod file_name;
mod guard;
mod input;
mod lookup;
mod object;
pub(crate) mod partition;
mod pointer;
mod producer;
mod resolve;
mod search;
mod spool;
mod staging;
mod surplus;
mod upload;
mod web;

pub(crate) use blob::{Blob, BlobReader};
pub(crate) use compression::Compression;
pub(crate) use draft::Draft;
pub(crate) use guard::{SourceGuard, check_path};
pub(crate) use input::{Input, Pin};
#[cfg(feature = "delta")]
pub(crate) use object::Remote;
pub(crate) use resolve::{Resolver, Uploaded};
pub(crate) use spool::Spool;
pub(crate) use staging::Staging;
#[cfg(feature = "delta")]
pub(crate) use upload::{UPLOAD_PIECE, upload};
