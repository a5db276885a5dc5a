//! Writing a graph's two tables, within an import's transaction.

use std::{collections::HashMap, sync::Arc};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use async_trait::async_trait;

use super::{IDS_A_STATEMENT, SqlGraph, edge, parameters, placeholders};
use crate::{
    error::{Error, Result, fail},
    phrase::option,
    store::{
        Encoded, Probe, StoredColumn, TableWrite,
        graph::{Edge, EdgeMatch, GraphReader, GraphWriter, Node, parse_properties},
        sql::{Driver, RowStatement, ddl},
    },
};

// Positions of columns in the nodes' table and in the edges'.
const ID: usize = 0;
const SOURCE: usize = 0;
const TARGET: usize = 2;

/// What a [`SqlGraph`] needs in order to write.
pub(in crate::store::sql) struct Writing<'a> {
    pub driver: &'a dyn Driver,
    pub nodes: &'a TableWrite,
    pub edges: &'a TableWrite,
}

#[derive(Clone, Copy, PartialEq)]
enum GraphRowWrite {
    Insert,
    Upsert,
}

fn merged(stored: &Node, new: Node) -> Result<Node> {
    let mut labels = new.labels;
    labels.extend_from_slice(&stored.labels);
    labels.sort();
    labels.dedup();
    let kept = if new.is_whole {
        "{}"
    } else {
        &stored.properties
    };
    let mut properties = parse_properties(&stored.id, kept)?;
    properties.retain(|name, _| !new.nulls.contains(name));
    properties.extend(parse_properties(&new.id, &new.properties)?);
    Ok(Node {
        labels,
        properties: serde_json::to_string(&properties).map_err(Error::internal)?,
        id: new.id,
        ..Node::default()
    })
}

/// `jsonb` would drop the sign of -0.0, so there the number is stored as text, as NaN is
/// everywhere.
fn quote_negative_zeros(json: &mut String) {
    const ZERO: &str = "-0.0";
    if !json.contains(ZERO) {
        return;
    }
    let starts_with_zero = |text: &str| {
        text.strip_prefix(ZERO)
            .is_some_and(|rest| rest.starts_with([',', ']', '}', ' ']))
    };
    let mut quoted = String::new();
    let mut copied = 0;
    let mut is_in_text = false;
    let mut is_escaped = false;
    for (at, byte) in json.bytes().enumerate() {
        is_in_text ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        if byte == b'-' && !is_in_text && starts_with_zero(&json[at..]) {
            quoted.extend([&json[copied..at], "\"", ZERO, "\""]);
            copied = at + ZERO.len();
        }
    }
    *json = quoted + &json[copied..];
}

fn has_jsonb(table: &TableWrite) -> bool {
    table
        .columns
        .last()
        .is_some_and(|properties| properties.native.eq_ignore_ascii_case("jsonb"))
}

fn texts<'a, T: 'a, S: AsRef<str>>(
    rows: impl IntoIterator<Item = &'a T>,
    text: impl Fn(&'a T) -> S,
) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(
        rows.into_iter().map(text).collect::<Vec<_>>(),
    ))
}

impl SqlGraph<'_, Writing<'_>> {
    fn encode(&self, columns: &[StoredColumn], arrays: Vec<ArrayRef>) -> Result<Encoded> {
        let driver = self.writing.driver;
        let has_nul = |array: &ArrayRef| array.as_string::<i32>().value_data().contains(&0);
        if driver.capabilities().forbidden.nul && arrays.iter().any(has_nul) {
            fail!(
                StoreRefused,
                [
                    "a key or a name has a NUL character, which this store cannot hold; ",
                    "remove it with ",
                    option("set")
                ]
            );
        }
        let names = columns.iter().map(|column| &column.name);
        driver.encode(columns, &RecordBatch::try_from_iter(names.zip(arrays))?)
    }

    async fn write(
        &mut self,
        table: &TableWrite,
        arrays: Vec<ArrayRef>,
        how: GraphRowWrite,
    ) -> Result<()> {
        let rows = self.encode(&table.columns, arrays)?;
        if rows.rows() == 0 {
            return Ok(());
        }
        let statement = RowStatement {
            upserts: how == GraphRowWrite::Upsert,
            ..RowStatement::default()
        };
        self.session
            .write(&table.name, table, rows, &statement, false)
            .await?;
        Ok(())
    }

    async fn write_nodes(&mut self, nodes: &[Node], how: GraphRowWrite) -> Result<()> {
        let arrays = vec![
            texts(nodes, |node| &node.id),
            texts(nodes, |node| {
                serde_json::to_string(&node.labels).unwrap_or_default()
            }),
            texts(nodes, |node| &node.properties),
        ];
        self.write(self.writing.nodes, arrays, how).await
    }

    /// Deletes the rows whose columns from position `first` on have the values in `arrays`.
    async fn delete(
        &mut self,
        table: &TableWrite,
        first: usize,
        arrays: Vec<ArrayRef>,
    ) -> Result<()> {
        let columns = table.columns[first..first + arrays.len()].to_vec();
        let rows = self.encode(&columns, arrays)?;
        if rows.rows() == 0 {
            return Ok(());
        }
        let probe = Probe {
            table: table.name.clone(),
            key: (0..columns.len()).collect(),
            columns,
            indexed: true,
            rows,
        };
        self.session.delete(probe).await
    }
}

#[async_trait]
impl GraphWriter for SqlGraph<'_, Writing<'_>> {
    async fn keep_legend(&mut self, json: &str) -> Result<()> {
        let table = self.legend_table();
        let key = self.legend_key();
        let delete = format!("DELETE FROM {table} WHERE table_name = $1");
        self.session.execute(&delete, &[&key]).await?;
        let insert = format!("INSERT INTO {table} VALUES ($1, 'legend', $2)");
        self.session.execute(&insert, &[&key, json]).await?;
        Ok(())
    }

    async fn merge_nodes(&mut self, mut nodes: Vec<Node>) -> Result<()> {
        if has_jsonb(self.writing.nodes) {
            for node in &mut nodes {
                quote_negative_zeros(&mut node.properties);
            }
        }
        if self.writing.nodes.apply.clears() || self.writing.nodes.creates() {
            return self.write_nodes(&nodes, GraphRowWrite::Insert).await;
        }
        let ids = Vec::from_iter(nodes.iter().map(|node| node.id.clone()));
        let found = self.find(&ids).await?;
        let mut stored: HashMap<String, Node> = found
            .into_iter()
            .map(|node| (node.id.clone(), node))
            .collect();
        let mut new = Vec::new();
        let mut changed = Vec::new();
        for node in nodes {
            let Some(before) = stored.remove(&node.id) else {
                new.push(node);
                continue;
            };
            let after = merged(&before, node)?;
            if after.labels != before.labels || after.properties != before.properties {
                changed.push(after);
            }
        }
        self.write_nodes(&changed, GraphRowWrite::Upsert).await?;
        self.write_nodes(&new, GraphRowWrite::Insert).await
    }

    async fn add_edges(&mut self, mut edges: Vec<Edge>) -> Result<()> {
        if has_jsonb(self.writing.edges) {
            for edge in &mut edges {
                quote_negative_zeros(&mut edge.properties);
            }
        }
        let arrays = vec![
            texts(&edges, |edge| &edge.source),
            texts(&edges, |edge| &edge.kind),
            texts(&edges, |edge| &edge.target),
            texts(&edges, |edge| &edge.properties),
        ];
        self.write(self.writing.edges, arrays, GraphRowWrite::Insert)
            .await
    }

    async fn remove_edges(&mut self, matches: Vec<EdgeMatch>) -> Result<()> {
        let (to_one, to_any): (Vec<_>, Vec<_>) = matches
            .into_iter()
            .partition(|edges| edges.target.is_some());
        let arrays = vec![
            texts(&to_one, |edges| &edges.source),
            texts(&to_one, |edges| &edges.kind),
            texts(&to_one, |edges| edges.target.as_deref().unwrap_or_default()),
        ];
        self.delete(self.writing.edges, SOURCE, arrays).await?;
        let arrays = vec![
            texts(&to_any, |edges| &edges.source),
            texts(&to_any, |edges| &edges.kind),
        ];
        self.delete(self.writing.edges, SOURCE, arrays).await
    }

    async fn remove_kind(&mut self, kind: &str) -> Result<()> {
        let table = ddl::table(&self.tables.edges);
        let delete = format!("DELETE FROM {table} WHERE type = $1");
        self.session.execute(&delete, &[kind]).await?;
        Ok(())
    }

    async fn any_edge_at(&mut self, ids: &[String]) -> Result<Option<Edge>> {
        for ids in ids.chunks(IDS_A_STATEMENT) {
            let list = placeholders(ids.len());
            for end in ["source", "target"] {
                let sql = format!("{} WHERE {end} IN ({list}) LIMIT 1", self.select_edges());
                if let Some(row) = self.session.query(&sql, &parameters(ids)).await?.pop() {
                    return Ok(Some(edge(row)));
                }
            }
        }
        Ok(None)
    }

    async fn remove_nodes(&mut self, ids: &[String]) -> Result<()> {
        let ids = texts(ids, |id| id);
        let Writing { nodes, edges, .. } = self.writing;
        for (table, column) in [(edges, SOURCE), (edges, TARGET), (nodes, ID)] {
            self.delete(table, column, vec![ids.clone()]).await?;
        }
        Ok(())
    }
}
