//! A cursor's checkpoint, as marks of its table. It commits with the rows in every store, and goes
//! when the table is overwritten or dropped. The marks are a stored format.

use std::sync::{Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use crate::{
    error::Result,
    schema::TableName,
    spec::{CursorKind, CursorRecord, CursorValue},
    store::{
        Catalog,
        loaded::{FilePlace, LoadedFile, Unloaded},
    },
};

/// A table with this mark has had a cursor.
pub(crate) const HAS_CURSORS: &str = "cursors";

/// A checkpoint takes two places of the kind that files have, each with two numbers: one for its
/// value, and one for the job that last committed it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CursorMarks {
    places: [(FilePlace, Option<LoadedFile>); 2],
}

impl CursorMarks {
    pub async fn read(catalog: &mut dyn Catalog, table: &TableName, id: &str) -> Result<Self> {
        let places = ["value", "job"].map(|part| FilePlace::of(&format!("cursor {part} {id}")));
        let mut stored = match catalog.describe(table).await? {
            Some(_) => catalog.loaded_files(table, &places).await?,
            None => Default::default(),
        };
        let places = places.map(|place| {
            let numbers = stored.remove(&place);
            (place, numbers)
        });
        Ok(Self { places })
    }

    pub fn value(&self) -> Option<CursorValue> {
        let numbers = self.places[0].1?;
        Some(CursorValue {
            kind: CursorKind::numbered(numbers.digest)?,
            number: numbers.size,
        })
    }

    /// The sign of a job id's second half is always set, and is not stored.
    pub fn job(&self) -> Option<Uuid> {
        let LoadedFile { size, digest } = self.places[1].1?;
        Some(Uuid::from_u64_pair(
            size.cast_unsigned(),
            (digest | i64::MIN).cast_unsigned(),
        ))
    }

    fn moved_to(&self, value: Option<CursorValue>, job: Uuid) -> Vec<String> {
        let value = LoadedFile {
            size: value.map_or(0, |value| value.number),
            digest: value.map_or(0, |value| value.kind as i64),
        };
        let (high, low) = job.as_u64_pair();
        let job = LoadedFile {
            size: high.cast_signed(),
            digest: low.cast_signed() & i64::MAX,
        };
        let [(of_value, _), (of_job, _)] = &self.places;
        vec![
            value.mark(of_value),
            job.mark(of_job),
            HAS_CURSORS.to_owned(),
        ]
    }
}

/// One import's move of a checkpoint.
pub(crate) struct CursorMove {
    /// The store's own name for the target.
    pub table: TableName,
    /// As they were before the source was read.
    pub from: CursorMarks,
    /// How far the rows have come. It is final once they have ended.
    reached: Mutex<CursorRecord>,
}

impl CursorMove {
    pub fn new(table: TableName, from: CursorMarks, start: CursorRecord) -> Self {
        Self {
            table,
            from,
            reached: Mutex::new(start),
        }
    }

    pub fn reached(&self) -> MutexGuard<'_, CursorRecord> {
        self.reached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the store checks under its lock, as for the files of `--once`.
    pub(super) fn relied_on(&self) -> Unloaded {
        Unloaded {
            files: self.from.places.to_vec(),
            ..Unloaded::default()
        }
    }

    pub(super) fn marks(&self, job: Uuid) -> Vec<String> {
        self.from.moved_to(self.reached().value, job)
    }

    /// Whether another import has committed this checkpoint since it was read.
    pub(super) async fn is_overtaken(&self, catalog: &mut dyn Catalog) -> Result<bool> {
        let id = self.reached().id.clone();
        Ok(CursorMarks::read(catalog, &self.table, &id).await? != self.from)
    }
}
