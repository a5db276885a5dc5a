//! A table's checkpoint, as positions. The parts' numbers and their meaning are a stored format.

use super::stamp::{ColumnStamp, ListStamp, ShapeStamp};
use crate::{
    follow::PartPositions,
    store::{Position, postgres::Lsn},
};

/// The end of the last transaction that changed the table, and its time.
pub(super) const APPLIED: i32 = 0;
/// How far the log was read for all tables, and the origin. Where tables commit together, the
/// replica's own checkpoint has it.
pub(super) const REACHED: i32 = 1;
const ORIGIN_AND_CLOCK: i32 = 2;
const TABLE_AND_ENTRY: i32 = 3;
const KEY_AND_WIDTH: i32 = 4;
const FILE: i32 = 5;
const PARTITIONS: i32 = 6;
const LABELS: i32 = 7;
/// Each column's part is its number past this.
const COLUMNS: i32 = 7;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct TableState {
    /// The copy has just the transactions that committed before this place.
    pub applied: Lsn,
    /// When the transaction that ends there committed. Zero after a copy.
    pub commit_time: i64,
    /// Stands for the server, its timeline and the publication, outside which places mean nothing.
    pub origin: i64,
    /// In a table of history, the latest time of a version.
    pub clock: i64,
    pub stamp: ShapeStamp,
}

/// The parts of a table whose columns are numbered up to this.
pub(super) fn parts(last_number: usize) -> Vec<i32> {
    (0..=COLUMNS + last_number as i32).collect()
}

pub(super) fn reached_position(place: Lsn, origin: i64) -> PartPositions {
    PartPositions::from([(REACHED, Position([place.cast_signed(), origin]))])
}

/// Zero if these positions have none of this origin.
pub(super) fn reached_in(positions: &PartPositions, origin: i64) -> Lsn {
    match positions.get(&REACHED) {
        Some(Position([place, own])) if *own == origin => place.cast_unsigned(),
        _ => 0,
    }
}

impl TableState {
    pub fn positions(&self) -> PartPositions {
        let stamp = &self.stamp;
        let list = |list: ListStamp| [list.hash, list.last_id.into()];
        let pair = |high: u32, low: u32| i64::from(high) << 32 | i64::from(low);
        let column = |own: &ColumnStamp| {
            [
                pair(own.name, own.modifier.cast_unsigned()),
                pair(own.ty, own.version),
            ]
        };
        let of_table = [
            (APPLIED, [self.applied.cast_signed(), self.commit_time]),
            (ORIGIN_AND_CLOCK, [self.origin, self.clock]),
            (TABLE_AND_ENTRY, [stamp.oid.into(), stamp.entry.into()]),
            (KEY_AND_WIDTH, [stamp.key, stamp.columns.len() as i64]),
            (FILE, [stamp.file.into(), 0]),
            (PARTITIONS, list(stamp.partitions)),
            (LABELS, list(stamp.labels)),
        ];
        let of_columns = (COLUMNS + 1..).zip(stamp.columns.iter().map(column));
        let all = of_table.into_iter().chain(of_columns);
        all.map(|(part, numbers)| (part, Position(numbers)))
            .collect()
    }

    /// None for a table that has not been copied.
    pub fn read(positions: &PartPositions) -> Option<Self> {
        let numbers = |part| positions.get(&part).map(|position| position.0);
        let list = |part| {
            numbers(part).map(|[hash, last]| ListStamp {
                hash,
                last_id: last as u32,
            })
        };
        let column = |number| {
            let [first, second] = numbers(COLUMNS + number).unwrap_or_default();
            ColumnStamp {
                name: (first >> 32) as u32,
                modifier: first as i32,
                ty: (second >> 32) as u32,
                version: second as u32,
            }
        };
        let [applied, commit_time] = numbers(APPLIED)?;
        let [origin, clock] = numbers(ORIGIN_AND_CLOCK)?;
        let [oid, entry] = numbers(TABLE_AND_ENTRY)?;
        let [key, width] = numbers(KEY_AND_WIDTH)?;
        Some(Self {
            applied: applied.cast_unsigned(),
            commit_time,
            origin,
            clock,
            stamp: ShapeStamp {
                oid: oid as u32,
                entry: entry as u32,
                key,
                file: numbers(FILE)?[0] as u32,
                partitions: list(PARTITIONS)?,
                labels: list(LABELS)?,
                columns: (1..=i32::from(width as i16)).map(column).collect(),
            },
        })
    }
}
