//! The messages of PostgreSQL's `pgoutput` plugin, in version 1 of its protocol, with values as text.

use bytes::{Buf, BufMut};

use crate::store::postgres::Lsn;

/// PostgreSQL counts from 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TupleValue<'a> {
    Null,
    /// It has not changed, and was not sent since it is large.
    Absent,
    Text(&'a [u8]),
}

impl TupleValue<'_> {
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(b'n'),
            Self::Absent => out.push(b'u'),
            Self::Text(text) => {
                out.push(b't');
                out.put_u32(text.len() as u32);
                out.extend_from_slice(text);
            }
        }
    }
}

/// Values one after another, as the log has them. Rows and keys wait in this form too.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tuple<'a>(pub &'a [u8]);

impl<'a> Iterator for Tuple<'a> {
    type Item = TupleValue<'a>;

    fn next(&mut self) -> Option<TupleValue<'a>> {
        match self.0.try_get_u8().ok()? {
            b'n' => Some(TupleValue::Null),
            b'u' => Some(TupleValue::Absent),
            b't' => {
                let length = self.0.try_get_u32().ok()?;
                self.0.split_off(..length as usize).map(TupleValue::Text)
            }
            _ => None,
        }
    }
}

pub(super) enum LogMessage<'a> {
    Begin {
        /// Where the transaction's commit begins.
        commit: Lsn,
        /// In microseconds since 1970.
        time: i64,
    },
    Commit {
        end: Lsn,
    },
    /// Names the columns of the table's later tuples, each with its type.
    Relation {
        table: u32,
        columns: Vec<(&'a str, u32)>,
    },
    Row {
        table: u32,
        /// Set for a delete, and for an update that has changed the key or sends whole rows.
        old: Option<Tuple<'a>>,
        /// None for a delete.
        new: Option<Tuple<'a>>,
        is_insert: bool,
    },
    Truncate(Vec<u32>),
    Other,
}

impl<'a> LogMessage<'a> {
    /// None if it is malformed.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let rest = &mut bytes;
        Some(match rest.try_get_u8().ok()? {
            b'B' => Self::Begin {
                commit: rest.try_get_u64().ok()?,
                time: rest.try_get_i64().ok()?.saturating_add(EPOCH_MICROS),
            },
            b'C' => Self::Commit {
                end: rest.get(9..)?.try_get_u64().ok()?,
            },
            b'R' => {
                let table = rest.try_get_u32().ok()?;
                let (_schema, _name, _identity) =
                    (name(rest)?, name(rest)?, rest.try_get_u8().ok()?);
                let count = rest.try_get_u16().ok()?;
                let columns = (0..count).map(|_| column(rest)).collect::<Option<_>>()?;
                Self::Relation { table, columns }
            }
            kind @ (b'I' | b'U' | b'D') => {
                let table = rest.try_get_u32().ok()?;
                let (mut old, mut new) = (None, None);
                while let Ok(which) = rest.try_get_u8() {
                    *(if which == b'N' { &mut new } else { &mut old }) = Some(tuple(rest)?);
                }
                Self::Row {
                    table,
                    old,
                    new,
                    is_insert: kind == b'I',
                }
            }
            b'T' => {
                let (count, _options) = (rest.try_get_u32().ok()?, rest.try_get_u8().ok()?);
                Self::Truncate(
                    (0..count)
                        .map(|_| rest.try_get_u32().ok())
                        .collect::<Option<_>>()?,
                )
            }
            _ => Self::Other,
        })
    }
}

fn name<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let (_, text) = rest.split_off(..=memchr::memchr(0, rest)?)?.split_last()?;
    str::from_utf8(text).ok()
}

fn column<'a>(rest: &mut &'a [u8]) -> Option<(&'a str, u32)> {
    let _flags = rest.try_get_u8().ok()?;
    let column = (name(rest)?, rest.try_get_u32().ok()?);
    let _modifier = rest.try_get_i32().ok()?;
    Some(column)
}

fn tuple<'a>(rest: &mut &'a [u8]) -> Option<Tuple<'a>> {
    let count = rest.try_get_u16().ok()?;
    let mut after = Tuple(rest);
    for _ in 0..count {
        after.next()?;
    }
    rest.split_off(..rest.len() - after.0.len()).map(Tuple)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_gives_both_tuples_and_none_that_is_cut_gives_a_row() {
        let update = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";

        let Some(LogMessage::Row {
            table: 7,
            old: Some(old),
            new: Some(new),
            ..
        }) = LogMessage::parse(update)
        else {
            panic!("it is an update of table 7");
        };

        assert_eq!(
            Vec::from_iter(old),
            [TupleValue::Text(b"1"), TupleValue::Null]
        );
        assert_eq!(
            Vec::from_iter(new),
            [TupleValue::Text(b"2"), TupleValue::Absent]
        );
        for length in 0..update.len() {
            let cut = LogMessage::parse(&update[..length]);
            assert!(!matches!(cut, Some(LogMessage::Row { new: Some(_), .. })));
        }
    }
}
