//! The pipeline with the caller at its end, in place of a store: for a preview, for typed batches,
//! and for a graph.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use tokio::{runtime::Handle, sync::mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Imported, JobContext, Load, RowBatch, RowOutcomes,
    attempt::{self, Attempt},
    outcome::Delivery,
    pass,
    plan::{Plan, Purpose, lay_out},
    sink::Destination,
    source::Extent,
};
use crate::{
    error::{Error, Result},
    infer::Profile,
    planner::{self, Layout, Snapshot},
    schema::LogicalType,
    spec::{ColumnFindings, Report, Status},
};

/// Entries whose types are settled, and whose rows are not read yet.
pub(crate) struct DryRun {
    pub(super) job: JobContext,
    pub(super) loads: Vec<Load>,
    pub(super) profiles: Vec<Profile>,
    pub(super) plan: Arc<Plan>,
}

/// The rows of a dry run. They are read only as fast as they are taken, and dropping this ends the
/// run.
pub(crate) struct DryRows {
    deliveries: mpsc::Receiver<Delivery>,
    running: AbortOnDropHandle<Result<Attempt>>,
}

impl DryRun {
    /// Settles the types of a source that gives one table.
    pub async fn of_one_table(job: JobContext, load: Load) -> Result<Self> {
        let loads = vec![load];
        let profiles = pass::survey(&job, &loads, Extent::Survey).await?.profiles;
        let layouts = lay_out(&loads, &profiles, &Snapshot::default())?;
        let plan = Arc::new(Plan {
            purpose: Purpose::Read,
            layouts,
            ..Plan::default()
        });
        Ok(Self {
            job,
            loads,
            profiles,
            plan,
        })
    }

    /// Settles the types of a graph's tables. Each entry is planned alone, since they are not
    /// stored under their names.
    async fn of_graph_tables(job: JobContext, loads: Vec<Load>) -> Result<Self> {
        let profiles = pass::survey(&job, &loads, Extent::Survey).await?.profiles;
        let snapshot = Snapshot {
            takes_several: true,
            ..Snapshot::default()
        };
        let mut layouts = Vec::new();
        for (load, profile) in loads.iter().zip(&profiles) {
            layouts.push(planner::plan(&load.intent, profile, &snapshot, &[])?);
        }
        // A node keeps the properties that a row lacks.
        for output in layouts
            .iter_mut()
            .flatten()
            .flat_map(|layout| &mut layout.outputs)
        {
            output.may_be_absent = output.required.is_none();
        }
        let plan = Arc::new(Plan {
            purpose: Purpose::Graph,
            layouts,
            ..Plan::default()
        });
        Ok(Self {
            job,
            loads,
            profiles,
            plan,
        })
    }

    /// The schema of the batches of [`DryRun::of_one_table`].
    pub fn schema(&self) -> SchemaRef {
        let columns = self.plan.tables().flat_map(|layout| &layout.write.columns);
        Arc::new(Schema::new(Vec::from_iter(
            columns.map(|column| column.ty.field(&column.name)),
        )))
    }

    /// The name, type and findings of each column of [`DryRun::of_one_table`].
    pub fn columns(&self) -> impl Iterator<Item = (&str, LogicalType, ColumnFindings)> {
        self.plan.tables().flat_map(move |layout| {
            layout.write.columns.iter().map(move |column| {
                let findings = self.findings(layout, &column.name).unwrap_or_default();
                (column.name.as_str(), column.ty, findings)
            })
        })
    }

    /// What inference saw in a column of one of the plan's tables. None for a column that no source has.
    pub(super) fn findings(&self, layout: &Layout, column: &str) -> Option<ColumnFindings> {
        let input = layout.input_of(column)?;
        let is_own = |layouts: &Vec<Layout>| layouts.iter().any(|own| std::ptr::eq(own, layout));
        let entry = self.plan.layouts.iter().position(is_own)?;
        let profile = self.profiles.get(entry)?.tables.get(&layout.source)?;
        let reading = &input.reading;
        Some(profile.columns[input.feed.source()?].findings(
            profile.rows,
            reading.ty,
            &reading.rules,
        ))
    }

    /// Starts the four actors.
    pub fn start(&self) -> DryRows {
        let (to_caller, deliveries) = mpsc::channel(1);
        let job = self.job.clone();
        let loads = self.loads.clone();
        let plan = self.plan.clone();
        let run = async move {
            attempt::load(&job, &loads, plan, None, Destination::Caller(to_caller)).await
        };
        DryRows {
            deliveries,
            running: AbortOnDropHandle::new(tokio::spawn(run)),
        }
    }
}

impl DryRows {
    /// The next rows, all of which count as taken. None at the end, and after a failure.
    pub async fn next(&mut self) -> Option<RowBatch> {
        let delivery = self.deliveries.recv().await?;
        delivery.outcomes.send(RowOutcomes::default()).ok();
        Some(delivery.batch)
    }

    /// The report or the failure, once there are no more rows.
    pub async fn finish(self) -> Result<Report> {
        match self.running.await?? {
            Attempt::Ended(Imported::Done(report)) => Ok(Report {
                status: Status::Planned,
                ..*report
            }),
            _ => Err(Error::internal("a dry run was rolled back")),
        }
    }
}

/// A dry run of the tables that a graph is made from. Its calls block, since the graph is built on
/// a thread of its own.
pub(crate) struct GraphRows(DryRun);

impl GraphRows {
    pub fn survey(job: &JobContext, loads: Vec<Load>) -> Result<Self> {
        Handle::current()
            .block_on(DryRun::of_graph_tables(job.clone(), loads))
            .map(Self)
    }

    /// Each table's name and columns, entry by entry.
    pub fn tables(&self) -> Vec<(String, Vec<(String, LogicalType)>)> {
        let table = |layout: &Layout| {
            let columns = layout
                .write
                .columns
                .iter()
                .map(|column| (column.name.clone(), column.ty));
            (layout.shown.clone(), columns.collect())
        };
        self.0.plan.tables().map(table).collect()
    }

    pub fn run(self, mut take: impl FnMut(&RowBatch) -> Result<RowOutcomes>) -> Result<Report> {
        let mut rows = self.0.start();
        while let Some(delivery) = rows.deliveries.blocking_recv() {
            delivery.outcomes.send(take(&delivery.batch)?).ok();
        }
        Handle::current().block_on(rows.finish())
    }
}
