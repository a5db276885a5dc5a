//! One import into one table. Its files are written on a thread of their own, and are removed
//! unless the log names them, or may.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use deltalake_core::kernel::Add;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    actions::NewVersion,
    catalog::DeltaCatalog,
    client::DeltaClient,
    commit::{self, LogOutcome},
    file_reader::FileReader,
    files::DataFiles,
    known::TxnVersions,
    replacement::Replacement,
    rewrite::{self, Rewrite},
    table::TableVersion,
    types::{self, ZONELESS},
    upkeep,
    writers::RewriteTurn,
};
use crate::{
    blocking::Blocking,
    error::{Error, ErrorKind, Result},
    phrase::{Phrase, option, phrase},
    schema::Change,
    store::{
        Advance, Encoded, GroupMember, GroupOutcome, PendingRows, RowChanges, Spared, StoredColumn,
        TableWrite,
        by_table::{CommitRecord, TableLoad, TableTask},
    },
};

pub(super) struct DeltaLoad {
    client: Arc<DeltaClient>,
    task: TableTask,
    output: Blocking<LoadOutput>,
    /// The last write, which goes on while the next rows are made ready.
    writing: Option<JoinHandle<Result<()>>>,
    added: Vec<Add>,
    replacement: Option<Replacement>,
    /// As [`NewVersion::restored`].
    pub restored: TxnVersions,
    turn: Option<RewriteTurn>,
    stop: CancellationToken,
    stop_if_dropped: DropGuard,
}

/// Where a load's thread puts the rows.
struct LoadOutput {
    files: DataFiles,
    rewrite: Option<Rewrite>,
}

impl LoadOutput {
    fn rewrite(&mut self) -> Result<&mut Rewrite> {
        let rewrite = self.rewrite.as_mut();
        rewrite.ok_or_else(|| Error::internal("the load only adds rows"))
    }

    fn write(&mut self, member: usize, columns: &[StoredColumn], rows: PendingRows) -> Result<()> {
        let added = match rows {
            PendingRows::Whole(rows) if self.rewrite.is_none() => Some(rows.into_batch()?),
            rows => self.rewrite()?.stage(member, columns, rows)?,
        };
        added.map_or(Ok(()), |rows| self.files.write(rows))
    }
}

impl DeltaLoad {
    pub fn new(client: Arc<DeltaClient>, task: TableTask) -> Result<Self> {
        let write = task.table();
        let files = DataFiles::new(client.clone(), task.clone(), partition_columns(write));
        let rewrite = rewrite::is_needed(write).then(|| Rewrite::new(write, files.memory()));
        let rewrite = rewrite.transpose()?;
        let stop = CancellationToken::new();
        Ok(Self {
            client,
            task,
            output: Blocking::new("store", LoadOutput { files, rewrite })?,
            writing: None,
            added: Vec::new(),
            replacement: None,
            restored: TxnVersions::new(),
            turn: None,
            stop_if_dropped: stop.clone().drop_guard(),
            stop,
        })
    }

    async fn latest_version(&self) -> Result<Option<Arc<TableVersion>>> {
        let name = &self.task.table().name.name;
        let table = TableVersion::open(self.client.clone(), name).await?;
        Ok(table.map(Arc::new))
    }

    async fn rewrite(&mut self) -> Result<Vec<RowChanges>> {
        let mut table = None;
        if !self.task.replaces() {
            let name = &self.task.table().name.name;
            self.turn = Some(self.client.writers.turn_to_rewrite(name).await);
            let mut catalog = DeltaCatalog::new(self.client.clone());
            if self.task.is_stale(&mut catalog).await? {
                return Err(self.task.overtaken());
            }
            table = catalog.table(name).await?;
        }
        let seal = |output: &mut LoadOutput| {
            let rewrite = output.rewrite()?;
            Ok((Arc::new(rewrite.seal()?), rewrite.columns.clone()))
        };
        let (filter, columns) = self.output.call(seal).await?;
        let files = match (&table, filter.clone()) {
            (Some(table), filter) => table.files(move |facts| filter.takes(facts)).await?,
            (None, _) => Vec::new(),
        };
        let reader = FileReader::new(self.client.clone(), columns, self.stop.clone());
        let applying = self.output.call(move |output| {
            let rewrite = output.rewrite.take();
            let rewrite = rewrite.ok_or_else(|| Error::internal("rows are applied twice"))?;
            let rewritten = rewrite.apply(&reader, &files, Some(&mut output.files));
            Ok((rewritten, files))
        });
        let (rewritten, files) = applying.await?;
        let Some(table) = table else {
            return Ok(rewritten?.counts);
        };
        let is_replaced = |at| {
            rewritten
                .as_ref()
                .is_ok_and(|done| done.replaced.contains(&at))
        };
        let replacement = Replacement::new(table.version, filter, files, is_replaced);
        if rewritten.is_err() && replacement.has_lost(&table).await? {
            return Err(self.task.overtaken());
        }
        self.replacement = Some(replacement);
        Ok(rewritten?.counts)
    }

    async fn await_last_write(&mut self) -> Result<()> {
        match self.writing.take() {
            Some(writing) => writing.await?,
            None => Ok(()),
        }
    }

    async fn keep_files(&self) -> Result<()> {
        self.output.call(|output| Ok(output.files.keep())).await?;
        Ok(())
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
            replacement: self.replacement.take(),
            restored: std::mem::take(&mut self.restored),
        });
        match commit::commit(&self.client, &new, members).await {
            Ok(LogOutcome::Committed { previous, keys }) => {
                self.keep_files().await?;
                self.turn = None;
                if let Some(previous) = previous {
                    commit::tidy(&new, &previous, keys).await;
                    upkeep::after_commit(&previous);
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
        let rows = PendingRows::Whole(Encoded::Batch(rows));
        self.merge(0, &[], rows).await
    }

    async fn merge(
        &mut self,
        member: usize,
        columns: &[StoredColumn],
        rows: PendingRows,
    ) -> Result<()> {
        self.await_last_write().await?;
        let columns = columns.to_vec();
        let write = self
            .output
            .call(move |output| output.write(member, &columns, rows));
        self.writing = Some(tokio::spawn(write));
        Ok(())
    }

    async fn spare(&mut self, spared: Spared) -> Result<()> {
        self.output
            .call(|output| output.rewrite()?.spare(spared))
            .await
    }

    async fn apply(&mut self) -> Result<Vec<RowChanges>> {
        self.await_last_write().await?;
        let mut counts = vec![RowChanges::default()];
        if rewrite::is_needed(self.task.table()) {
            counts = self.rewrite().await?;
        }
        if self.task.table().apply.clears()
            && let Some(table) = self.latest_version().await?
        {
            counts[0].deleted = table.count_rows().await?;
        }
        Ok(counts)
    }

    async fn finish(&mut self) -> Result<Vec<Phrase>> {
        self.added = self.output.call(|output| output.files.finish()).await?;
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
        drop(self.stop_if_dropped);
        self.output.close().await;
    }
}
