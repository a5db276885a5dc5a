//! A group as one load, which has all the members' rows and commits a record for each member.

use std::sync::Arc;

use arrow::{
    array::{RecordBatch, new_null_array},
    compute::concat_batches,
    datatypes::{FieldRef, Schema, SchemaRef},
};
use chrono::Utc;

use super::{
    load::{TableLoad, TableStore},
    task::TableTask,
};
use crate::{
    convert::typed::cast,
    error::{Error, ErrorKind, Result, fail},
    store::{
        GroupMember, GroupOutcome, PendingRows, StoredTable, TableWrite, WritePlan,
        group::is_group_stale,
    },
};

/// [`Store::commit_group`](crate::store::Store::commit_group). The members are checked only at the
/// commit, since a group that has to be refused is rare and small.
pub(crate) async fn commit_group(
    store: &impl TableStore,
    members: &mut [GroupMember],
) -> Result<GroupOutcome> {
    let Some(task) = shared_task(members) else {
        return Ok(GroupOutcome::Contended);
    };
    match load_and_commit(store, task, members).await {
        Err(cause) if cause.is_stale() => Ok(GroupOutcome::Stale),
        Err(cause) if matches!(cause.kind(), ErrorKind::StoreRefused | ErrorKind::Schema) => {
            // Rows for a table that has changed are refused too.
            if is_group_stale(members, &mut *store.catalog().await?).await? {
                return Ok(GroupOutcome::Stale);
            }
            Ok(GroupOutcome::Refused)
        }
        outcome => outcome,
    }
}

/// None if the members' rows cannot share files.
fn shared_task(members: &[GroupMember]) -> Option<TableTask> {
    let first = &members.first()?.plan;
    let table = first.tables.first()?;
    let is_alike = |member: &GroupMember| match member.plan.tables.as_slice() {
        [only] => {
            (&only.name, &only.order, only.apply) == (&table.name, &table.order, table.apply)
                && (!table.apply.merges() || only.key_columns() == table.key_columns())
        }
        _ => false,
    };
    let plan = WritePlan {
        job: uuid::Uuid::now_v7().to_string(),
        tables: vec![TableWrite {
            expected: table.expected.clone(),
            order: table.order.clone(),
            apply: table.apply,
            columns: table.key_columns(),
            key: (0..table.key.len()).collect(),
            ..TableWrite::new(table.name.clone())
        }],
        memory: first.memory,
        ..WritePlan::default()
    };
    let task = TableTask::of_group(Arc::new(plan));
    members.iter().all(is_alike).then_some(task)
}

async fn load_and_commit(
    store: &impl TableStore,
    task: TableTask,
    members: &mut [GroupMember],
) -> Result<GroupOutcome> {
    let mut load = store.load(task.clone()).await?;
    let outcome = fill_and_commit(&mut *load, task.table(), members).await;
    load.clear_away().await;
    outcome
}

async fn merge(load: &mut dyn TableLoad, members: &mut [GroupMember]) -> Result<()> {
    for (at, member) in members.iter().enumerate() {
        for write in &member.writes {
            let columns = &member.plan.tables[write.table].columns;
            load.merge(at, columns, write.rows.clone()).await?;
        }
    }
    for (member, counts) in members.iter_mut().zip(load.apply().await?) {
        member.count_merged(0, counts);
    }
    Ok(())
}

async fn fill_and_commit(
    load: &mut dyn TableLoad,
    write: &TableWrite,
    members: &mut [GroupMember],
) -> Result<GroupOutcome> {
    let Some(table) = &write.expected else {
        return Err(Error::internal("a group's table does not exist"));
    };
    if write.apply.merges() {
        merge(load, members).await?;
    } else {
        for batch in joined(table, &batches_of(members)?)? {
            load.write(batch).await?;
        }
        load.apply().await?;
    }
    load.finish().await?;
    let now = Utc::now();
    for member in members.iter_mut() {
        member.date(now);
    }
    load.commit_group(members).await
}

fn batches_of(members: &[GroupMember]) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for write in members.iter().flat_map(|member| &member.writes) {
        match &write.rows {
            PendingRows::Whole(rows) if rows.rows() == 0 => {}
            PendingRows::Whole(rows) => batches.push(rows.clone().into_batch()?),
            PendingRows::Changed(_) => {
                return Err(Error::internal("rows that are added are whole"));
            }
        }
    }
    Ok(batches)
}

/// The rows in as few batches as can be. Nulls stand in for a column that only some batches have,
/// unless a row without that column gets a default.
fn joined(table: &StoredTable, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
    let field_in = |batch: &RecordBatch, name: &str| {
        let (_, field) = batch.schema_ref().fields().find(name)?;
        Some(field.clone())
    };
    let mut sent: Vec<(FieldRef, bool)> = Vec::new();
    for column in &table.columns {
        let field = batches
            .iter()
            .find_map(|batch| field_in(batch, &column.name));
        let is_in = |batch| field_in(batch, &column.name).is_some();
        if field.is_some() && column.not_null && !column.has_default && !batches.iter().all(is_in) {
            fail!(Schema, "a member lacks the column {:?}", column.name);
        }
        let defaults_to_null = !column.has_default;
        sent.extend(field.map(|field| (field, defaults_to_null)));
    }
    let mut kinds: Vec<(SchemaRef, Vec<RecordBatch>)> = Vec::new();
    for batch in batches {
        let fields = sent.iter().filter(|(field, defaults_to_null)| {
            *defaults_to_null || field_in(batch, field.name()).is_some()
        });
        let fields = Vec::from_iter(fields.map(|(field, _)| field.clone()));
        let schema = Arc::new(Schema::new(fields));
        let padded = padded(batch, &schema)?;
        match kinds.iter_mut().find(|(known, _)| *known == schema) {
            Some((_, alike)) => alike.push(padded),
            None => kinds.push((schema, vec![padded])),
        }
    }
    kinds
        .iter()
        .map(|(schema, alike)| Ok(concat_batches(schema, alike)?))
        .collect()
}

fn padded(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    let mut taken = 0;
    for field in schema.fields() {
        let given = batch.column_by_name(field.name());
        taken += usize::from(given.is_some());
        columns.push(match given {
            Some(column) => cast(column, field.data_type())?,
            None => new_null_array(field.data_type(), batch.num_rows()),
        });
    }
    if taken < batch.num_columns() {
        return Err(Error::stale("a member has a column that the table lacks"));
    }
    if columns.is_empty() {
        fail!(Schema, "a member has no columns");
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

/// The keys that the members claim, each with its member's position.
pub(crate) fn claimed_keys(members: &[GroupMember]) -> Vec<(usize, &str)> {
    let mut keys = Vec::new();
    for (position, member) in members.iter().enumerate() {
        let claims = member.plan.claims.iter();
        keys.extend(claims.map(|claim| (position, claim.key.as_str())));
    }
    keys
}
