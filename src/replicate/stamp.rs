//! A table's shape as numbers that a checkpoint can keep, and what a difference from it means.
//!
//! The hashes are a stored format.

use super::{
    server::SourceServer,
    shape::{ShapeColumn, TablePart, TableShape},
};
use crate::{error::Result, store::Capabilities};

/// Never negative.
pub(super) fn hash_of(text: &str) -> i64 {
    let hash = blake3::hash(text.as_bytes());
    hash.as_bytes()
        .first_chunk()
        .map_or(0, |bytes| i64::from_le_bytes(*bytes) & i64::MAX)
}

/// Of 31 bits.
pub(super) fn short_hash(text: &str) -> u32 {
    (hash_of(text) >> 32) as u32
}

/// All zeros for a number whose column was never seen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ColumnStamp {
    /// Of its name in the store.
    pub name: u32,
    pub ty: u32,
    pub modifier: i32,
    /// Zero once it is dropped.
    pub version: u32,
}

impl ColumnStamp {
    pub fn of(column: &ShapeColumn, store: &Capabilities) -> Self {
        let expression = column
            .expression_hash
            .as_deref()
            .filter(|_| !column.is_sent);
        let text = if column.is_text { " as text" } else { "" };
        Self {
            name: short_hash(&store.storable_name(&column.name)),
            ty: short_hash(&format!(
                "{}{}{text}",
                column.type_oid,
                expression.unwrap_or_default()
            )),
            modifier: column.modifier,
            version: column.version,
        }
    }

    /// Whether it is that of a plain column of this type.
    pub fn has_type(&self, type_oid: u32) -> bool {
        self.ty == short_hash(&type_oid.to_string())
    }

    pub fn is_dropped(&self) -> bool {
        self.version == 0
    }
}

/// A list to which members may be added, such as a table's partitions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ListStamp {
    pub hash: i64,
    pub last_id: u32,
}

impl ListStamp {
    /// `members` ascend.
    fn of(members: &[(u32, String)]) -> Self {
        let texts = members.iter().map(|(id, text)| format!("{id} {text}\0"));
        Self {
            hash: hash_of(&String::from_iter(texts)),
            last_id: members.last().map_or(0, |(id, _)| *id),
        }
    }

    fn has_only_grown_to(&self, members: &[(u32, String)]) -> bool {
        *self == Self::of(&members[..members.partition_point(|(id, _)| *id <= self.last_id)])
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct ShapeStamp {
    pub oid: u32,
    /// The table's entry in the publication.
    pub entry: u32,
    pub key: i64,
    pub file: u32,
    pub partitions: ListStamp,
    pub labels: ListStamp,
    /// By their numbers, from 1.
    pub columns: Vec<ColumnStamp>,
}

/// How a table has changed since its stamp.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ShapeChange {
    /// In nothing that the copy shows.
    None,
    /// Its columns differ, and the log has all its rows.
    Columns,
    /// The log lacks rows, for this reason.
    Rows(&'static str),
}

fn partitions(shape: &TableShape) -> Vec<(u32, String)> {
    let below = shape.parts.iter().filter(|part| part.oid != shape.oid);
    below
        .map(|part| (part.oid, format!("{} {}", part.file, part.link)))
        .collect()
}

impl ShapeStamp {
    /// `earlier` has the columns that were dropped.
    pub fn of(
        shape: &TableShape,
        entry: u32,
        earlier: Option<&Self>,
        store: &Capabilities,
    ) -> Self {
        let earlier = earlier.filter(|earlier| earlier.oid == shape.oid);
        let column = |number| match shape.column(number) {
            Some(column) => ColumnStamp::of(column, store),
            None => ColumnStamp {
                version: 0,
                ..earlier
                    .and_then(|stamp| stamp.column(number))
                    .unwrap_or_default()
            },
        };
        let mut key = Vec::from_iter(shape.key().iter().map(|column| column.number));
        key.sort_unstable();
        let own = shape.parts.iter().find(|part| part.oid == shape.oid);
        Self {
            oid: shape.oid,
            entry,
            key: hash_of(&String::from_iter(
                key.iter().map(|number| format!("{number} ")),
            )),
            file: own.map_or(0, |part| part.file),
            partitions: ListStamp::of(&partitions(shape)),
            labels: ListStamp::of(&shape.labels),
            columns: (1..=shape.last_number).map(column).collect(),
        }
    }

    /// None if no column with this number was seen.
    pub fn column(&self, number: usize) -> Option<ColumnStamp> {
        let stamp = *self.columns.get(number.checked_sub(1)?)?;
        (stamp != ColumnStamp::default()).then_some(stamp)
    }

    /// `now` is the stamp of `shape`.
    pub async fn change_to(
        &self,
        now: &Self,
        shape: &TableShape,
        server: &SourceServer,
    ) -> Result<ShapeChange> {
        if let Some(reason) = self.why_log_lacks_rows(now, shape) {
            return Ok(ShapeChange::Rows(reason));
        }
        let is_new =
            |part: &&TablePart| part.oid != shape.oid && part.oid > self.partitions.last_id;
        let new = Vec::from_iter(shape.parts.iter().filter(is_new));
        if new.iter().any(|part| ![0, part.oid].contains(&part.file)) {
            return Ok(ShapeChange::Rows(
                "a new partition was emptied or rewritten",
            ));
        }
        if !new.iter().all(|part| part.was_born_attached) && server.bytes_of(&new).await? > 0 {
            return Ok(ShapeChange::Rows("a partition was attached"));
        }
        let seen = |stamp: &ColumnStamp| (stamp.name, stamp.modifier, stamp.is_dropped());
        let is_same = self
            .columns
            .iter()
            .map(seen)
            .eq(now.columns.iter().map(seen));
        Ok(if is_same {
            ShapeChange::None
        } else {
            ShapeChange::Columns
        })
    }

    fn why_log_lacks_rows(&self, now: &Self, shape: &TableShape) -> Option<&'static str> {
        let reasons = [
            (self.oid != now.oid, "it was made anew"),
            (self.entry != now.entry, "it was not published for a while"),
            (self.key != now.key, "its key has changed"),
            // A new label may have had another name when rows were given it.
            (
                self.labels != now.labels,
                "the labels of an enum have changed",
            ),
            (
                !self.partitions.has_only_grown_to(&partitions(shape)),
                "a partition was attached, detached, emptied or rewritten",
            ),
        ];
        if let Some((_, reason)) = reasons.into_iter().find(|(holds, _)| *holds) {
            return Some(reason);
        }
        const RETYPED: &str = "a column's type has changed";
        let is_rewritten = self.file != now.file;
        let mut is_altered = false;
        for (number, stamp) in (1..).zip(&now.columns) {
            let before = self.column(number);
            let Some(column) = shape.column(number) else {
                // The log would give its values under a name that another column may have.
                if number > self.columns.len() {
                    return Some("a column was added and dropped");
                }
                continue;
            };
            let has_new_name = before.is_none_or(|before| before.name != stamp.name);
            if has_new_name && self.columns.iter().any(|other| other.name == stamp.name) {
                return Some("a column has taken the name of another");
            }
            match before {
                None if column.fills_rows || is_rewritten => {
                    return Some("a column was added with values");
                }
                Some(before) if before.ty != stamp.ty => return Some(RETYPED),
                Some(before) => is_altered |= before.version != stamp.version,
                None => {}
            }
        }
        // `USING` may have changed the values, though the type is the same.
        (is_rewritten && is_altered).then_some(RETYPED)
    }
}
