//! Applying a batch as a set: the store stages the rows, and statements from [`Dml`] join them to
//! the table.
//!
//! A trigger, a rule or a policy can skip a row without an error, so each operation checks that
//! every row took effect.

use async_trait::async_trait;

use super::{
    dml::{Dml, StagedRows},
    session::{Session, text_at},
    statement::BatchLayout,
};
use crate::{
    error::{Error, Result, error, fail},
    schema::TableName,
    store::{Encoded, Probe, RowChanges, StoredColumn, TableWrite},
};

/// A batch on its way to a staging table.
pub(in crate::store) struct ToStage<'a> {
    pub table: &'a TableName,
    /// The columns that any batch for this table may have, so that one staging table can serve all
    /// those batches.
    pub possible_columns: &'a [StoredColumn],
    pub layout: &'a BatchLayout,
    pub rows: Encoded,
    /// The staging table must number the rows.
    pub is_numbered: bool,
    /// The table has an index on the layout's key.
    pub is_indexed: bool,
}

/// A session that applies rows by way of a temporary table.
#[async_trait]
pub(in crate::store) trait StagingSession: Session {
    /// Fills a staging table with just this batch. The next call may empty that table.
    async fn stage(&mut self, batch: ToStage<'_>) -> Result<StagedRows>;
}

pub(in crate::store) fn discarded_row() -> Error {
    error!(BadRow, "a trigger discarded the row")
}

/// Updates the stored rows that have a row's key and other values, and adds the rows whose key is
/// new. No key may come twice.
pub(in crate::store) async fn upsert(
    session: &mut dyn StagingSession,
    table: &TableWrite,
    layout: &BatchLayout,
    rows: Encoded,
) -> Result<RowChanges> {
    let sent = rows.rows() as u64;
    let batch = ToStage {
        table: &table.name,
        possible_columns: &table.columns,
        layout,
        rows,
        is_numbered: false,
        is_indexed: true,
    };
    let dml = stage(session, batch).await?;
    merge(session, &dml, sent, table.may_skip_rows()).await
}

/// As [`upsert`], for `sent` rows that are staged.
pub(super) async fn merge(
    session: &mut dyn Session,
    dml: &Dml<'_>,
    sent: u64,
    may_skip_rows: bool,
) -> Result<RowChanges> {
    let equal = unchanged_if(session, dml, may_skip_rows).await?;
    let [updated, inserted] = if dml.dialect().chains_writes && dml.has_values() && !may_skip_rows {
        let counts = session.query(&dml.chained_upsert(sent), &[]).await?;
        [0, 1].map(|at| text_at(counts.first()?, at).parse().ok())
    } else {
        update_then_insert(session, dml, sent.saturating_sub(equal.unwrap_or(0))).await?
    };
    if let (Some(equal), Some(updated), Some(inserted)) = (equal, updated, inserted)
        && equal + updated + inserted < sent
    {
        return Err(discarded_row());
    }
    let [updated, inserted] = [updated, inserted].map(|count| count.unwrap_or(0));
    Ok(RowChanges {
        inserted,
        updated,
        unchanged: sent.saturating_sub(updated + inserted),
        deleted: 0,
    })
}

/// The two counts. At most `due` rows are not stored as they are.
async fn update_then_insert(
    session: &mut dyn Session,
    dml: &Dml<'_>,
    due: u64,
) -> Result<[Option<u64>; 2]> {
    let mut updated = Some(0);
    if dml.has_values() {
        updated = session.write_counted(&dml.update_changed()).await?;
    }
    if updated >= Some(due) {
        return Ok([updated, Some(0)]);
    }
    Ok([updated, session.write_counted(&dml.insert_missing()).await?])
}

/// How many staged rows are stored as they are. Only where rows may be skipped is that not known
/// from the others.
pub(super) async fn unchanged_if(
    session: &mut dyn Session,
    dml: &Dml<'_>,
    may_skip_rows: bool,
) -> Result<Option<u64>> {
    if !may_skip_rows {
        return Ok(None);
    }
    let rows = format!("({}) found", dml.select_unchanged("1 AS one"));
    session.count(&rows).await.map(Some)
}

/// Deletes the stored rows that have one of the keys.
pub(in crate::store) async fn delete(session: &mut dyn StagingSession, keys: Probe) -> Result<()> {
    let layout = BatchLayout::whole(keys.columns, keys.key);
    let batch = ToStage {
        table: &keys.table,
        possible_columns: &layout.columns,
        layout: &layout,
        rows: keys.rows,
        is_numbered: false,
        is_indexed: keys.indexed,
    };
    let dml = stage(session, batch).await?;
    session.execute(&dml.delete(), &[]).await?;
    if dml.dialect().deletes_may_skip {
        let any_kept = format!("{} LIMIT 1", dml.select_matches("'kept'"));
        if !session.query(&any_kept, &[]).await?.is_empty() {
            fail!(
                BadRow,
                "a trigger or a policy kept the row that was to be deleted"
            );
        }
    }
    Ok(())
}

/// As [`KeyLookups::find`](crate::store::KeyLookups::find).
pub(in crate::store) async fn find(
    session: &mut dyn StagingSession,
    probe: Probe,
) -> Result<Vec<Option<bool>>> {
    let mut found = vec![None; probe.rows.rows()];
    if found.is_empty() {
        return Ok(found);
    }
    let layout = BatchLayout::whole(probe.columns, probe.key);
    let batch = ToStage {
        table: &probe.table,
        possible_columns: &layout.columns,
        layout: &layout,
        rows: probe.rows,
        is_numbered: true,
        is_indexed: probe.indexed,
    };
    let dml = stage(session, batch).await?;
    for row in session.query(&dml.look_up(), &[]).await? {
        if let Ok(at) = text_at(&row, 1).parse::<usize>()
            && let Some(slot) = found.get_mut(at)
        {
            *slot = Some(text_at(&row, 0) == "1");
        }
    }
    Ok(found)
}

async fn stage<'a>(session: &mut dyn StagingSession, batch: ToStage<'a>) -> Result<Dml<'a>> {
    let ToStage { table, layout, .. } = batch;
    let rows = session.stage(batch).await?;
    Ok(Dml::new(table, layout, rows).with_own_rows(session.own_rows(table)))
}
