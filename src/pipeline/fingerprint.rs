//! What a key stands for: an import's content, and the options that decide which values it stores.

use std::{fmt, sync::Arc};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{JobContext, Load, pass, source::Extent};
use crate::{error::Result, source::Input, spec::Materialize};

/// Stored as `CONTENT OPTIONS`. The first release stored only a hash of the files, and none of
/// rows.
#[derive(Debug, Clone)]
pub(super) struct Fingerprint {
    content: String,
    options: String,
    /// The hash of the bytes that were read, which for rows are those of their spool.
    files: Option<String>,
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.content, self.options)
    }
}

fn hash(text: impl ToString) -> String {
    blake3::hash(text.to_string().as_bytes()).to_string()
}

/// It blocks, for an input that no pass has hashed yet.
pub(super) fn hash_of_files(inputs: &[Arc<Input>], stop: &CancellationToken) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for input in inputs {
        let content = input.record(stop)?.content.unwrap_or_default();
        hasher.update(input.with_partitions(&content).as_bytes());
        hasher.update(b"\n");
    }
    Ok(hasher.finalize().to_string())
}

impl Fingerprint {
    /// For a fingerprint that is only stored.
    pub fn new(content: String, options: String) -> Self {
        Self {
            content,
            options,
            files: None,
        }
    }

    pub fn of_query(sql: &str, materialize: Materialize, key: &[String]) -> Self {
        Self {
            content: hash(sql),
            options: hash(json!([materialize, key])),
            files: Some(hash(sql)),
        }
    }

    /// Completes `the key was used ...`. None if the stored fingerprint is this one.
    pub fn difference_from(&self, stored: &str) -> Option<&'static str> {
        const CONTENT: &str = "for other content";
        match stored.split_once(' ') {
            Some((content, _)) if content != self.content => Some(CONTENT),
            Some((_, options)) if options != self.options => {
                Some("with other options for reading or shaping the values")
            }
            None if self.files.as_ref().is_some_and(|files| files != stored) => Some(CONTENT),
            _ => None,
        }
    }
}

impl Load {
    /// It costs a pass over each source that no pass has hashed yet.
    pub(super) async fn fingerprint(&self, job: &JobContext) -> Result<Fingerprint> {
        let mut of_graph = Vec::new();
        if let Some(graph) = &self.graph {
            let (settings, tables) = graph.recipe()?;
            of_graph.push(settings);
            for table in tables {
                let target = &table.intent.target;
                of_graph.push(json!([
                    target.name,
                    target.table,
                    table.value_options(&table.names()),
                    table.digest_of_rows(job).await?
                ]));
            }
        }
        let files = self.hash_of_files(job).await?;
        let rows = self.digest_of_rows(job).await?;
        Ok(Fingerprint {
            content: rows.or(files.clone()).unwrap_or_default(),
            options: self.hash_of_options(&self.names(), of_graph),
            files,
        })
    }

    async fn hash_of_files(&self, job: &JobContext) -> Result<Option<String>> {
        let inputs = if self.named.is_empty() && self.intent.writing.transaction_rows.is_some() {
            self.row_source.inputs().to_vec()
        } else {
            self.named.clone()
        };
        if inputs.is_empty() {
            return Ok(None);
        }
        job.blocking(move |stop| hash_of_files(&inputs, stop).map(Some))
            .await
    }

    /// For rows that come from no file.
    async fn digest_of_rows(&self, job: &JobContext) -> Result<Option<String>> {
        if self.named.is_empty() && self.graph.is_none() && self.rows_digest.get().is_none() {
            pass::survey(job, std::slice::from_ref(self), Extent::Digest).await?;
        }
        Ok(self.rows_digest.get().map(ToString::to_string))
    }

    fn names(&self) -> Vec<&str> {
        self.named.iter().map(|input| &*input.name).collect()
    }

    /// `names` are those of the files.
    pub(super) fn hash_of_options(&self, names: &[&str], of_graph: Vec<Value>) -> String {
        hash(json!([self.value_options(names), of_graph]))
    }

    fn value_options(&self, names: &[&str]) -> Value {
        // A file's name is a value only where a column holds it.
        let has_column = self.intent.sourcing.source_column.is_some();
        let names = if has_column { names } else { &[] };
        json!([self.intent.value_options, self.intent.declarations(), names])
    }
}
