//! From a small import to a member of a group, by the last plan if that holds for it, and else by
//! a new one.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use tokio::sync::Mutex;

use super::{known_plan::KnownPlan, recipe::SmallImport, table_view::TableView};
use crate::{
    error::Result,
    infer::Profile,
    pipeline::{
        JobContext, conventions,
        in_memory::{ConvertedRows, FewRows},
        plan::Plan,
        preflight::Preflight,
        sink::process_user,
    },
    planner::Layout,
    store::{Catalog, GroupMember, Store},
};

pub(crate) enum Prepared {
    Member(Box<GroupMember>),
    /// The import must run alone, and will change what the store says of the table.
    ChangesTable,
    /// The import must run alone: it fails, or it needs answers from within its transaction.
    Alone,
}

/// Prepares the small imports into one table.
pub(crate) struct Preparer {
    job: JobContext,
    /// The view, and its generation. Imports are planned one at a time, so that they ask the store
    /// once.
    view: Mutex<(TableView, u64)>,
    /// Rises whenever the view is found or suspected to be out of date.
    generation: AtomicU64,
}

impl Preparer {
    /// `job` lends its store, workers and budget.
    pub fn new(job: JobContext) -> Self {
        Self {
            job,
            view: Mutex::default(),
            generation: AtomicU64::new(0),
        }
    }

    /// Has the store asked again.
    pub fn forget_table(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    /// The member, if the last plan for these options holds for the import. It asks the store
    /// nothing.
    pub async fn by_known_plan(&self, import: &Arc<SmallImport>) -> Option<Box<GroupMember>> {
        let known = import.recipe.known.load_full()?;
        if known.generation != self.generation.load(SeqCst) || known.outlines.is_empty() {
            return None;
        }
        check_scope(import, &known.plan).ok()?;
        let user = process_user().await.ok()?;
        let convert = move |import: &SmallImport| {
            let rows = import.few_rows().convert(&known.plan, 0, import.job)?;
            if !known.holds_for(&rows.profile) {
                return Ok(None);
            }
            Ok(Some(Box::new(import.member(&known, rows, user)?)))
        };
        self.work(import, convert).await.ok()?
    }

    /// An error is one of the store. An import's own fault makes it run alone, which names the
    /// fault for the table as it is now.
    pub async fn by_new_plan(&self, import: &Arc<SmallImport>) -> Result<Prepared> {
        let Ok(profiles) = self.work(import, survey).await else {
            return Ok(Prepared::Alone);
        };
        let store = self.job.connect().await?;
        match self.plan_and_convert(import, profiles, store).await {
            Err(cause) if !cause.kind().is_retryable() => Ok(Prepared::Alone),
            prepared => prepared,
        }
    }

    async fn plan_and_convert(
        &self,
        import: &Arc<SmallImport>,
        profiles: Vec<Profile>,
        store: Arc<dyn Store>,
    ) -> Result<Prepared> {
        let recipe = &import.recipe;
        recipe.loads[0].check_store(&*store)?;
        let mut preflight = Preflight::new(
            self.job.clone(),
            Some(store.clone()),
            recipe.loads.clone(),
            Vec::new(),
        );
        preflight.profiles = profiles;

        let mut view = self.view.lock().await;
        let generation = self.generation.load(SeqCst);
        if view.1 != generation {
            *view = (TableView::default(), generation);
        }
        let mut catalog = view.0.catalog(&*store);
        let snapshot = preflight.look_up(&mut catalog).await?;
        let plan = Arc::new(preflight.plan(&mut catalog, snapshot).await?);
        check_scope(import, &plan)?;
        if plan.tables().any(changes_table) {
            return Ok(Prepared::ChangesTable);
        }
        let on_duplicate = recipe.intent().writing.on_duplicate;
        if plan
            .tables()
            .any(|layout| layout.needs_own_transaction(on_duplicate))
        {
            return Ok(Prepared::Alone);
        }
        let convert = {
            let plan = plan.clone();
            move |import: &SmallImport| import.few_rows().convert(&plan, 0, import.job)
        };
        let rows = self.work(import, convert).await?;
        if shows_new_convention(&plan, &rows, &mut catalog).await? {
            return Ok(Prepared::ChangesTable);
        }
        let mut known = KnownPlan {
            plan,
            assumed_marks: catalog.assumed_marks.split_off(0),
            generation,
            outlines: Vec::new(),
        };
        drop(catalog);
        drop(view);
        known.learn(&recipe.loads, &rows.profile, recipe.known.load().as_deref());
        let known = Arc::new(known);
        recipe.known.store(Some(known.clone()));

        let user = process_user().await?;
        let member = self.work(import, move |import| import.member(&known, rows, user));
        Ok(member
            .await
            .map_or(Prepared::Alone, |member| Prepared::Member(Box::new(member))))
    }

    async fn work<T: Send + 'static>(
        &self,
        import: &Arc<SmallImport>,
        work: impl FnOnce(&SmallImport) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if import.is_tiny() {
            return work(import);
        }
        let import = import.clone();
        self.job.pool.start(move || work(&import)).filled().await
    }
}

/// The evidence of each entry.
fn survey(import: &SmallImport) -> Result<Vec<Profile>> {
    let mut profiles = vec![import.few_rows().survey()?];
    for letters in &import.recipe.loads[1..] {
        let no_rows = FewRows {
            intent: &letters.intent,
            rows: &letters.row_source,
            ..import.few_rows()
        };
        profiles.push(no_rows.survey()?);
    }
    Ok(profiles)
}

/// Callers share the view and the plans, and each has a scope of its own.
fn check_scope(import: &SmallImport, plan: &Plan) -> Result<()> {
    if import.scope.is_everything() {
        return Ok(());
    }
    for (asked, (name, _)) in &plan.snapshot.tables {
        import.scope.check_resolved(asked, name)?;
    }
    Ok(())
}

fn changes_table(layout: &Layout) -> bool {
    let write = &layout.write;
    let is_unfilled = write
        .expected
        .as_ref()
        .is_none_or(|stored| stored.is_unfilled);
    is_unfilled || !write.changes.is_empty()
}

/// Later imports are read by a convention, so one that shows it first cannot share their commit.
async fn shows_new_convention(
    plan: &Plan,
    rows: &ConvertedRows,
    catalog: &mut dyn Catalog,
) -> Result<bool> {
    for layout in &plan.layouts[0] {
        let Some(profile) = rows.profile.tables.get(&layout.source) else {
            continue;
        };
        let table = &layout.write.name;
        let shown = conventions::shown(layout, profile, plan.snapshot.remembered.get(table));
        let stored = catalog.known_marks(table, &shown).await?;
        if !shown.iter().all(|mark| stored.contains(mark)) {
            return Ok(true);
        }
    }
    Ok(false)
}
