//! Rows in the binary form of `COPY` as one array parameter for each column. A value has the same
//! bytes in both.

use bytes::{Buf, BufMut, BytesMut};
use tokio_postgres::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::error::{Error, Result};

/// One column's values, each after its length.
#[derive(Debug, Clone, Default)]
pub(super) struct ColumnArray {
    values: Vec<u8>,
    count: i32,
}

/// Adds the rows of `body` to `columns`.
pub(super) fn add_rows(columns: &mut [ColumnArray], mut body: &[u8]) -> Result<()> {
    let damaged = || Error::internal("rows were encoded for other columns");
    while let Ok(width) = body.try_get_i16() {
        if usize::try_from(width) != Ok(columns.len()) {
            return Err(damaged());
        }
        for column in columns.iter_mut() {
            let length = i32::from_be_bytes(*body.first_chunk().ok_or_else(damaged)?);
            // A null has the length -1.
            let end = 4 + usize::try_from(length).unwrap_or(0);
            let (value, rest) = body.split_at_checked(end).ok_or_else(damaged)?;
            column.values.extend_from_slice(value);
            column.count += 1;
            body = rest;
        }
    }
    Ok(())
}

impl ToSql for ColumnArray {
    fn to_sql(
        &self,
        ty: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let Kind::Array(item) = ty.kind() else {
            return Err("the parameter is no array".into());
        };
        // One dimension, and no flag: the server finds the nulls by their lengths.
        out.put_i32(1);
        out.put_i32(0);
        out.put_u32(item.oid());
        out.put_i32(self.count);
        // The index of the first item.
        out.put_i32(1);
        out.put_slice(&self.values);
        Ok(IsNull::No)
    }

    fn accepts(ty: &Type) -> bool {
        matches!(ty.kind(), Kind::Array(_))
    }

    to_sql_checked!();
}
