//! A graph import, and its dry run.
//!
//! The graph enters the pipeline as two placeholder loads, and a builder that fills their tables.
//! So its keys, modes, locks, scopes and receipts are those of any import.

mod builder;
mod placeholders;
mod related;
mod sources;

use std::sync::Arc;

pub(super) use builder::GraphBuilder;
pub use related::RelatedTables;

use super::{EntryRows, Job};
use crate::{
    error::{Error, Result, fail},
    graph::GraphTarget,
    phrase::option,
    pipeline::{self, JobContext, Load},
    spec::{GraphSpec, GraphTables, ImportSpec, Mode, Report, Status},
    store::Store,
};

struct GraphImport {
    builder: Arc<GraphBuilder>,
    /// The tables of a mapping that are stored as tables, beside the graph.
    plain_tables: Vec<Load>,
}

impl Job {
    /// A mapping's plain tables, and then the graph.
    pub(super) async fn graph_loads(
        &self,
        job: &JobContext,
        spec: ImportSpec,
        graph: GraphSpec,
        rows: EntryRows,
    ) -> Result<Vec<Load>> {
        let import = self.prepare_graph(job, spec, graph, rows).await?;
        let mut loads = import.plain_tables;
        loads.extend(placeholders::loads(&import.builder)?);
        Ok(loads)
    }

    /// Reads and measures everything, and writes nothing.
    pub(super) async fn plan_graph(
        &self,
        job: &JobContext,
        spec: ImportSpec,
        graph: GraphSpec,
        rows: EntryRows,
    ) -> Result<Report> {
        let tables = GraphTables::of(graph.name())?;
        let import = self.prepare_graph(job, spec, graph, rows).await?;
        let mut report = dry_run(job, import.builder, tables).await?;
        report.job = self.id();
        report.status = Status::Planned;
        report.tables.clear();
        for load in import.plain_tables {
            let planning = pipeline::plan(job.clone(), vec![load], false);
            let planned = job.unless_stopped(planning).await?;
            report.tables.extend(planned.tables);
            report.notices.extend(planned.notices);
        }
        Ok(report)
    }

    /// Checks the options and the store, and then finds the sources.
    async fn prepare_graph(
        &self,
        job: &JobContext,
        spec: ImportSpec,
        graph: GraphSpec,
        rows: EntryRows,
    ) -> Result<GraphImport> {
        spec.check()?;
        let tables = GraphTables::of(graph.name())?;
        job.options.tables.check(&tables.nodes)?;
        job.options.tables.check(&tables.edges)?;
        if let Some(store) = &job.store {
            let store = job.unless_stopped(store.connect()).await?;
            check_store(&*store, &spec)?;
        }
        if let EntryRows::Graph(builder) = rows {
            return Ok(GraphImport {
                builder,
                plain_tables: Vec::new(),
            });
        }
        let found = sources::find(self, job, &spec, &graph, rows).await?;
        let builder = Arc::new(GraphBuilder {
            spec,
            graph,
            sources: found.of_graph,
        });
        Ok(GraphImport {
            builder,
            plain_tables: found.plain_tables,
        })
    }
}

fn check_store(store: &dyn Store, spec: &ImportSpec) -> Result<()> {
    let abilities = store.capabilities().abilities;
    if !abilities.has_graphs() {
        fail!(
            Usage,
            "{} cannot commit a graph's nodes and edges together; use a SQL store or Neo4j",
            store.name()
        );
    }
    if spec.transaction_rows.is_some() && abilities.has_tables() {
        fail!(
            Usage,
            [
                "a SQL store takes a graph of any size in one transaction; leave out ",
                option("transaction_rows")
            ]
        );
    }
    Ok(())
}

async fn dry_run(
    job: &JobContext,
    builder: Arc<GraphBuilder>,
    unresolved: GraphTables,
) -> Result<Report> {
    let Some(store) = &job.store else {
        return Err(Error::internal("a plan has no store"));
    };
    let mut catalog = store.catalog().await?;
    let tables = GraphTables {
        nodes: catalog.resolve(&unresolved.nodes).await?,
        edges: catalog.resolve(&unresolved.edges).await?,
    };
    let exists = catalog.describe(&tables.nodes).await?.is_some();
    if exists && builder.spec.mode == Some(Mode::Error) {
        let table = &tables.nodes;
        fail!(
            AlreadyExists,
            [
                "table {table} exists, and ",
                option("mode").set_to("error"),
                " forbids that; use ",
                option("mode").set_to("append"),
                ", overwrite or upsert"
            ]
        );
    }
    let keeps_stored = exists && builder.spec.mode != Some(Mode::Overwrite);
    let context = job.clone();
    let build = job.blocking(move |stop| {
        let mut stored = if keeps_stored {
            catalog.graph(tables)
        } else {
            None
        };
        let stored = stored.as_mut().map(|graph| &mut **graph as _);
        builder.build(&context, &mut GraphTarget::read_only(stored, stop.clone()))
    });
    build.await
}
