//! Small imports, made ready to share a commit.
//!
//! Each is read, planned and converted by itself, with the code of any import, but against what
//! the store last said of the table. The group's transaction verifies that. Only an import that
//! goes well becomes a member: any other runs alone, and so fails or changes the table as usual.

mod known_plan;
mod member;
mod preparer;
mod recipe;
mod table_view;

pub(crate) use preparer::{Prepared, Preparer};
pub(crate) use recipe::{Recipe, SmallImport};
