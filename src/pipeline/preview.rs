//! What an import would do: a dry run under the plan that the store would get.

use std::{collections::HashMap, sync::Arc};

use arrow::array::RecordBatch;

use super::{
    DryRun, JobContext, Load,
    plan::{Migrated, Plan, Purpose},
    preflight::Preflight,
    source::Extent,
};
use crate::{
    error::{Result, excerpt},
    format::placement,
    planner::{self, Layout, Snapshot},
    schema::TableName,
    spec::{Placement, Report, Status, TablePreview, TableReport},
    store::late_statements,
    store::{
        Catalog,
        migrations::{self, Folder},
    },
    text::render::ColumnView,
};

const SAMPLE_ROWS: usize = 5;
const SAMPLE_VALUE_BYTES: usize = 200;
/// Finding where a table lies costs a pass over its input. The notices cover every input.
const PLACED_INPUTS: usize = 16;

/// By table, the statements of the migrations that are written and not applied.
type PendingStatements = HashMap<TableName, Vec<String>>;

/// What the import would do. With `writes_migrations`, its migration files are written, and nothing
/// else.
pub(crate) async fn plan(
    job: JobContext,
    loads: Vec<Load>,
    writes_migrations: bool,
) -> Result<Report> {
    let store = job.connect().await?;
    for load in &loads {
        load.check_store(&*store)?;
    }
    let mut preflight = Preflight::new(job, Some(store.clone()), loads, Vec::new());
    preflight.survey(Extent::Survey).await?;
    let folder_path = preflight.migrations_folder()?;
    let lock = match &folder_path {
        Some(path) if writes_migrations => Some(migrations::lock(path).await?),
        _ => None,
    };
    let mut catalog = store.catalog().await?;
    let mut snapshot = preflight.look_up(&mut *catalog).await?;
    if preflight
        .drop_finished_loads(&mut *catalog, &snapshot)
        .await?
    {
        if preflight.loads.is_empty() {
            return Ok(done_already(preflight));
        }
        preflight.survey(Extent::Survey).await?;
    }
    let mut folder = None;
    let mut pending = PendingStatements::new();
    if let Some(path) = &folder_path {
        let folder = folder.insert(Folder::read(path, &*store).await?);
        pending = assume_applied(folder, &mut preflight, &mut *catalog, &mut snapshot).await?;
    }
    let plan = preflight.plan(&mut *catalog, snapshot).await?;
    let previews = previews(&preflight, &plan, &mut *catalog, pending).await?;
    drop(catalog);
    if let (Some(folder), Some(lock)) = (&mut folder, &lock) {
        preflight.write_migrations(&plan, folder, lock).await?;
    }
    let dry_run = DryRun {
        job: preflight.job.clone(),
        loads: preflight.loads.clone(),
        profiles: std::mem::take(&mut preflight.profiles),
        plan: Arc::new(Plan {
            purpose: Purpose::Preview,
            migrated: preflight.migrated.clone(),
            resumes: None,
            ..plan
        }),
    };
    let mut report = read_rows(&dry_run, previews).await?;
    preflight.put_notices_first(&mut report);
    Ok(report)
}

fn done_already(mut preflight: Preflight) -> Report {
    preflight
        .notices
        .push("this import is done already, and would store nothing".into());
    let without_counts = |table: TableReport| TableReport {
        name: table.name,
        columns: table.columns,
        ..TableReport::default()
    };
    let mut report = Report {
        job: preflight.job.id.to_string(),
        status: Status::Planned,
        tables: preflight
            .nothing_new()
            .tables
            .into_iter()
            .map(without_counts)
            .collect(),
        ..Report::default()
    };
    preflight.put_notices_first(&mut report);
    report
}

/// The import would apply the pending files first, so the plan starts from their result.
async fn assume_applied(
    folder: &Folder,
    preflight: &mut Preflight,
    catalog: &mut dyn Catalog,
    snapshot: &mut Snapshot,
) -> Result<PendingStatements> {
    let mut pending = PendingStatements::new();
    for migration in folder.pending() {
        let name = catalog.resolve(&migration.content.table).await?;
        let changes = &migration.content.changes;
        let affected = snapshot
            .tables
            .iter()
            .filter(|(_, (stored_name, _))| *stored_name == name);
        let affected =
            Vec::from_iter(affected.map(|(asked, (_, stored))| (asked.clone(), stored.clone())));
        for (asked, before) in affected {
            if before.is_none() {
                preflight.begun.insert(name.clone());
            }
            let after = planner::changed(&name, before, changes, snapshot);
            preflight.migrated.insert(
                asked.plain(),
                Migrated {
                    number: migration.number,
                    changes: changes.clone(),
                },
            );
            snapshot.tables.insert(asked, (name.clone(), Some(after)));
        }
        preflight
            .notices
            .push(format!("the migration {} is pending", migration.file).into());
        let statements = catalog.statements(&name, changes).await?;
        pending.entry(name).or_default().extend(statements);
    }
    Ok(pending)
}

/// For each table, its statements and where it lies in its first inputs.
async fn previews(
    preflight: &Preflight,
    plan: &Plan,
    catalog: &mut dyn Catalog,
    mut pending: PendingStatements,
) -> Result<Vec<TablePreview>> {
    let mut previews = Vec::new();
    for (load, layouts) in preflight.loads.iter().zip(&plan.layouts) {
        let placements = placements(&preflight.job, load).await?;
        for layout in layouts {
            let write = &layout.write;
            let mut ddl = pending.remove(&write.name).unwrap_or_default();
            ddl.extend(catalog.statements(&write.name, &write.changes).await?);
            if write.creates() {
                ddl.extend(late_statements(write).concat());
            }
            let is_root = layout.source.lists.is_empty();
            let own = placements
                .iter()
                .filter(|(sheet, _)| is_root && *sheet == layout.source.sheet);
            previews.push(TablePreview {
                ddl,
                sample: Vec::new(),
                placements: own.map(|(_, placement)| placement.clone()).collect(),
            });
        }
    }
    Ok(previews)
}

/// Where the table lies in the first inputs, with the sheet's name where each sheet is a table.
async fn placements(job: &JobContext, load: &Load) -> Result<Vec<(Option<String>, Placement)>> {
    let mut found = Vec::new();
    for input in load.row_source.inputs().iter().take(PLACED_INPUTS) {
        let input = input.clone();
        let intent = load.intent.clone();
        found.extend(
            job.blocking(move |stop| placement::find(&input, &intent.read, stop))
                .await?,
        );
    }
    Ok(found)
}

/// Counts and checks every row, and completes the previews with the first rows.
async fn read_rows(dry_run: &DryRun, mut previews: Vec<TablePreview>) -> Result<Report> {
    let layouts = Vec::from_iter(dry_run.plan.tables());
    let mut rows = dry_run.start();
    while let Some(batch) = rows.next().await {
        add_sample(
            &mut previews[batch.table],
            layouts[batch.table],
            &batch.rows,
        );
    }
    let mut report = rows.finish().await?;
    for ((table, layout), preview) in report.tables.iter_mut().zip(layouts).zip(previews) {
        table.preview = Some(preview);
        for column in &mut table.columns {
            column.findings = dry_run.findings(layout, &column.name);
        }
    }
    Ok(report)
}

fn add_sample(preview: &mut TablePreview, layout: &Layout, batch: &RecordBatch) {
    let written = &layout.write.columns;
    for row in 0..batch.num_rows().min(SAMPLE_ROWS - preview.sample.len()) {
        let values = layout.after.columns.iter().map(|column| {
            let at = written
                .iter()
                .position(|written| written.name == column.name)?;
            let text = ColumnView::new(batch.column(at), written[at].ty).text(row)?;
            Some(excerpt(text.as_bytes(), SAMPLE_VALUE_BYTES))
        });
        preview.sample.push(values.collect());
    }
}
