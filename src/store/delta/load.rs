//! One import into one table. Its files are written on a thread of their own, and are removed
//! unless the log names them, or may.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use deltalake_core::kernel::Add;
use tokio::task::JoinHandle;

use super::{
    actions::NewVersion,
    client::DeltaClient,
    commit::{self, LogOutcome},
    files::DataFiles,
    types::{self, ZONELESS},
};
use crate::{
    error::{ErrorKind, Result},
    phrase::{Phrase, option, phrase},
    schema::Change,
    store::{
        Advance, GroupMember, GroupOutcome, TableWrite,
        blocking::Blocking,
        by_table::{CommitRecord, TableLoad, TableTask},
    },
};

pub(super) struct DeltaLoad {
    client: Arc<DeltaClient>,
    task: TableTask,
    files: Blocking<DataFiles>,
    /// The last write, which goes on while the next rows are made ready.
    writing: Option<JoinHandle<Result<()>>>,
    added: Vec<Add>,
}

impl DeltaLoad {
    pub fn new(client: Arc<DeltaClient>, task: TableTask) -> Result<Self> {
        let partition_by = partition_columns(task.table());
        let files = Blocking::new(DataFiles::new(client.clone(), task.clone(), partition_by))?;
        Ok(Self {
            client,
            task,
            files,
            writing: None,
            added: Vec::new(),
        })
    }

    async fn await_last_write(&mut self) -> Result<()> {
        match self.writing.take() {
            Some(writing) => writing.await?,
            None => Ok(()),
        }
    }

    async fn keep_files(&self) -> Result<()> {
        let keep = |files: &mut DataFiles| {
            files.keep();
            Ok(())
        };
        self.files.call(keep).await
    }

    async fn commit_records(
        &mut self,
        records: Vec<CommitRecord>,
        advances: Vec<Arc<Advance>>,
        members: &[GroupMember],
    ) -> Result<GroupOutcome> {
        let new = Arc::new(NewVersion {
            task: self.task.clone(),
            records,
            advances,
            added: std::mem::take(&mut self.added),
        });
        match commit::commit(&self.client, &new, members).await {
            Ok(LogOutcome::Committed { previous, keys }) => {
                self.keep_files().await?;
                if let Some(previous) = previous {
                    commit::tidy(&new, &previous, keys).await;
                }
                Ok(GroupOutcome::Committed)
            }
            Ok(LogOutcome::Declined(outcome)) => Ok(outcome),
            Err(cause) if cause.kind() == ErrorKind::CommitUnknown => {
                self.keep_files().await?;
                Err(cause)
            }
            Err(cause) => Err(cause),
        }
    }
}

fn partition_columns(table: &TableWrite) -> Vec<String> {
    for change in &table.changes {
        if let Change::CreateTable { partition_by, .. } = change {
            return partition_by.clone();
        }
    }
    let stored = table.expected.as_ref();
    stored
        .map(|stored| stored.partition_by.clone())
        .unwrap_or_default()
}

fn gets_first_zoneless_column(table: &TableWrite) -> bool {
    let mut stored = table.expected.iter().flat_map(|stored| &stored.columns);
    let mut added = table.changes.iter().flat_map(Change::new_columns);
    !stored.any(|column| column.native == ZONELESS)
        && added.any(|column| types::column_for(column).native == ZONELESS)
}

#[async_trait]
impl TableLoad for DeltaLoad {
    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.await_last_write().await?;
        let write = self.files.call(move |files| files.write(rows));
        self.writing = Some(tokio::spawn(write));
        Ok(())
    }

    async fn finish(&mut self) -> Result<Vec<Phrase>> {
        self.await_last_write().await?;
        self.added = self.files.call(DataFiles::finish).await?;
        let table = self.task.table();
        if !gets_first_zoneless_column(table) {
            return Ok(Vec::new());
        }
        let name = &table.name;
        Ok(vec![phrase![
            "table {name} gets a timestamp with no zone, ",
            "which shuts out readers that lack Delta's timestampNtz feature; ",
            option("timezone"),
            " makes it an instant"
        ]])
    }

    async fn commit(&mut self, record: CommitRecord) -> Result<()> {
        let advances = Vec::from_iter(self.task.plan.advance.clone());
        self.commit_records(vec![record], advances, &[]).await?;
        Ok(())
    }

    async fn commit_group(&mut self, members: &[GroupMember]) -> Result<GroupOutcome> {
        let records = members.iter().map(CommitRecord::of_member).collect();
        let advances = Vec::from_iter(
            members
                .iter()
                .filter_map(|member| member.plan.advance.clone()),
        );
        self.commit_records(records, advances, members).await
    }

    async fn clear_away(self: Box<Self>) {
        self.files.close().await;
    }
}
