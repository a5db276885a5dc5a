//! Running a pipeline file: one job for each store, in the order in which the entries first name
//! the stores.
//!
//! Every store's address is checked before the first job starts. A job that fails stops those after
//! it.

use serde::Serialize;

use crate::{
    engine::{Engine, Resources},
    error::Result,
    pipeline_file::PipelineFile,
    spec::{ImportSpec, Report, Status},
};

/// The chosen entries of a pipeline file, ready to run. This is what `weirgate run` does.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("pipeline.yaml");
/// # let store = format!("sqlite:{}", folder.path().join("shop.db").display());
/// # std::fs::copy("examples/orders.csv", folder.path().join("orders.csv"))?;
/// use weirgate::{PipelineFile, PipelineRun, Resources};
///
/// std::fs::write(&path, "imports: {orders: {source: orders.csv}}")?;
///
/// let file = PipelineFile::read(&path, None).await?;
/// let resources = Resources::builder().build()?;
/// let outcome = PipelineRun::new(&file, &[], &store, resources)?.run().await?;
///
/// assert_eq!(outcome.report.tables[0].rows, 5);
/// # Ok(()) }
/// ```
pub struct PipelineRun {
    groups: Vec<StoreEntries>,
}

/// The entries that commit together.
struct StoreEntries {
    engine: Engine,
    entries: Vec<ImportSpec>,
}

/// The outcome of a pipeline file. `weirgate run --json` prints it as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PipelineReport {
    /// The reports of all stores as one. It has the last job's id, and is committed if any job is.
    #[serde(flatten)]
    pub report: Report,
    /// Each store's job, in the order in which they ran.
    pub stores: Vec<StoreReport>,
}

/// How the entries into one store ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StoreReport {
    /// The store's address, with secrets masked.
    pub store: String,
    /// The job's id.
    pub job: String,
    /// How the job ended.
    pub status: Status,
}

impl PipelineRun {
    /// Chooses the entries with these `names`, or all if there are none. It does not connect yet.
    ///
    /// The entries go to `default_store` if the file has no stores.
    pub fn new(
        file: &PipelineFile,
        names: &[String],
        default_store: &str,
        resources: Resources,
    ) -> Result<Self> {
        let mut groups = Vec::new();
        for (address, entries) in file.imports_by_store(names, default_store)? {
            let engine = Engine::with_resources(&address, resources.clone())?;
            groups.push(StoreEntries { engine, entries });
        }
        Ok(Self { groups })
    }

    /// Commits the entries store by store. After a failure, the earlier stores stay committed.
    pub async fn run(self) -> Result<PipelineReport> {
        self.run_with(|engine: Engine, entries| engine.job().import(entries))
            .await
    }

    /// What [`run`](Self::run) would do. It writes nothing.
    pub async fn plan(self) -> Result<PipelineReport> {
        self.run_with(|engine: Engine, entries| engine.job().plan_all(entries))
            .await
    }

    /// As [`run`](Self::run), for a caller who wants to watch or cancel each job, or to see each
    /// report as it comes.
    ///
    /// `import` gets each store's engine and entries, and hands the entries to
    /// [`Job::import`](crate::Job::import).
    pub async fn run_with(
        self,
        mut import: impl AsyncFnMut(Engine, Vec<ImportSpec>) -> Result<Report>,
    ) -> Result<PipelineReport> {
        let mut outcome = PipelineReport::default();
        for StoreEntries { engine, entries } in self.groups {
            let store = engine.store_name().to_owned();
            match import(engine, entries).await {
                Ok(report) => outcome.add(store, report),
                Err(cause)
                    if outcome
                        .stores
                        .iter()
                        .all(|store| store.status == Status::Planned) =>
                {
                    return Err(cause);
                }
                Err(cause) => {
                    let earlier = outcome.stores.len();
                    let remark =
                        format!("the entries into {earlier} earlier store(s) stay committed");
                    return Err(cause.noting(remark));
                }
            }
        }
        Ok(outcome)
    }
}

impl PipelineReport {
    fn add(&mut self, store: String, report: Report) {
        self.stores.push(StoreReport {
            store,
            job: report.job.clone(),
            status: report.status,
        });
        let all = &mut self.report;
        if all.status != Status::Committed {
            all.status = report.status;
        }
        all.job.clone_from(&report.job);
        all.add(report);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::error::ErrorKind;

    const TWO_STORES: &str = "
stores: {a: 'sqlite:a.db', b: 'sqlite:b.db'}
imports:
  first: {store: a, source: ids.csv}
  second: {store: b, source: more.csv}
  third: {store: a, source: ids.csv}
";

    async fn run(folder: &Path, yaml: &str) -> Result<PipelineReport> {
        let path = folder.join("pipeline.yaml");
        std::fs::write(&path, yaml).unwrap();
        std::fs::write(folder.join("ids.csv"), "id\n1\n").unwrap();
        let file = PipelineFile::read(&path, None).await?;
        let run = PipelineRun::new(&file, &[], "", Resources::builder().build()?)?;
        // Spawning shows that the future is `Send`.
        tokio::spawn(run.run()).await?
    }

    #[tokio::test]
    async fn the_entries_into_one_store_are_one_job() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("more.csv"), "id\n2\n").unwrap();

        let outcome = run(folder.path(), TWO_STORES).await.unwrap();

        let tables = Vec::from_iter(outcome.report.tables.iter().map(|table| &table.name));
        assert_eq!(tables, ["first", "third", "second"]);
        let json = serde_json::json!(outcome);
        assert_eq!(json["status"], "committed");
        assert_eq!(json["job"], json["stores"][1]["job"]);
        assert_ne!(json["job"], json["stores"][0]["job"]);
    }

    #[tokio::test]
    async fn a_failure_in_a_later_store_says_that_the_earlier_one_stays_committed() {
        let folder = tempfile::tempdir().unwrap();

        let error = run(folder.path(), TWO_STORES).await.unwrap_err();

        assert!(
            error
                .to_string()
                .ends_with("1 earlier store(s) stay committed"),
            "{error}"
        );
        let first = Engine::open(&format!("sqlite:{}", folder.path().join("a.db").display()));
        assert_eq!(first.unwrap().tables().await.unwrap().len(), 2);
    }

    #[tokio::test]
    async fn a_wrong_address_of_a_later_store_stops_the_run_before_the_first() {
        let folder = tempfile::tempdir().unwrap();
        let yaml = TWO_STORES.replace("sqlite:b.db", "no-such-store");

        let error = run(folder.path(), &yaml).await.unwrap_err();

        assert_eq!(error.kind(), ErrorKind::Usage);
        assert!(!folder.path().join("a.db").exists());
    }
}
