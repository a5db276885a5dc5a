//! Rows of the copy, read before a batch is written: for the values that the log leaves out, and for
//! the versions that a change ends. The table's checkpoint ensures that they still stand at the commit.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use futures::TryStreamExt;

use super::{
    pgoutput::{Tuple, TupleValue},
    table::ReplicaTable,
};
use crate::{
    convert::{TextRows, as_logical, fit::Fit},
    error::{Result, error},
    schema::{LogicalType, names},
    store::{
        Batches, Catalog, ReadLimits, Store, StoredColumn, StoredTable, VALID_FROM, VALID_TO,
        WantedRows,
    },
    text::render::ColumnView,
};

pub(super) struct FoundRow {
    /// The positions of the keys that were asked for and are this row's.
    pub asked: Vec<usize>,
    /// A value for each column. Those that were not read are null.
    pub values: Vec<u8>,
    /// In a table of history, when this version began.
    pub since: Vec<u8>,
}

pub(super) struct CopyLookup<'a> {
    table: &'a ReplicaTable,
    /// None if every row is wanted.
    wanted: Option<HashMap<Vec<u8>, Vec<usize>>>,
    batches: Batches,
    /// It holds the snapshot.
    _catalog: Box<dyn Catalog>,
}

fn write_value(array: Option<&ArrayRef>, ty: LogicalType, row: usize, out: &mut Vec<u8>) {
    match array.and_then(|array| ColumnView::new(array, ty).text(row)) {
        Some(text) => TupleValue::Text(text.as_bytes()).write(out),
        None => TupleValue::Null.write(out),
    }
}

/// The keys as arrays. Written out again, they are spelt as a stored row's will be.
fn typed_keys(table: &ReplicaTable, keys: &[&[u8]]) -> Result<RecordBatch> {
    let columns = table.key.iter().map(|at| &table.columns[*at]);
    let mut rows = TextRows::new(&Vec::from_iter(
        columns.map(|own| (own.name.clone(), own.ty)),
    ));
    for key in keys {
        for (at, value) in Tuple(key).enumerate() {
            if let TupleValue::Text(text) = value {
                rows.set(at, |out| out.extend_from_slice(text));
            }
        }
        rows.end_row();
    }
    rows.take()
}

impl<'a> CopyLookup<'a> {
    /// Reads the current rows with these keys, or all. `is_needed` says which columns are read beside
    /// the key.
    pub async fn open(
        store: &dyn Store,
        table: &'a ReplicaTable,
        keys: Option<&[&[u8]]>,
        is_needed: &[bool],
        limits: ReadLimits,
    ) -> Result<Self> {
        let mut catalog = store.catalog().await?;
        let described = catalog.describe(&table.target).await?;
        let stored =
            described.ok_or_else(|| error!(Conflict, "table {} was dropped", table.target))?;
        let as_read = |name: &str| {
            let column = stored.column(&table.store.storable_name(name))?.clone();
            if !table.store.exact_copies {
                return Some(column);
            }
            Some(StoredColumn {
                ty: LogicalType::String,
                fit: Fit::Any,
                as_text: true,
                ..column
            })
        };
        let own = table.columns.iter().enumerate();
        let own = own.filter(|(at, _)| table.key.contains(at) || is_needed.get(*at) == Some(&true));
        let of_versions = [VALID_FROM, VALID_TO]
            .into_iter()
            .filter(|_| table.keeps_history);
        let read = StoredTable {
            columns: own
                .map(|(_, own)| own.name.as_str())
                .chain(of_versions)
                .filter_map(as_read)
                .collect(),
            ..stored.clone()
        };
        let mut rows = WantedRows {
            null_in: table.keeps_history.then_some(VALID_TO),
            among: Vec::new(),
        };
        let mut wanted = None;
        if let Some(keys) = keys {
            let typed = typed_keys(table, keys)?;
            let mut spelt = vec![Vec::new(); keys.len()];
            for (at, array) in table.key.iter().zip(typed.columns()) {
                let own = &table.columns[*at];
                for (row, key) in spelt.iter_mut().enumerate() {
                    write_value(Some(array), own.ty, row, key);
                }
                let view = ColumnView::new(array, own.ty);
                let texts = (0..keys.len()).filter_map(|row| view.text(row)).collect();
                rows.among.extend(
                    read.column(&table.store.storable_name(&own.name))
                        .map(|column| (column, texts)),
                );
            }
            let wanted = wanted.insert(HashMap::<_, Vec<_>>::new());
            for (at, key) in spelt.into_iter().enumerate() {
                wanted.entry(key).or_default().push(at);
            }
        }
        catalog.limit_values(limits);
        let (_, batches) = catalog.read_wanted(&read, &rows).await?;
        Ok(Self {
            table,
            wanted,
            batches,
            _catalog: catalog,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<FoundRow>>> {
        let Some(batch) = self.batches.try_next().await? else {
            return Ok(None);
        };
        let table = self.table;
        let fields = batch.schema_ref().fields();
        let array_of = |name: &str, ty| {
            let at = names::position(
                fields.iter().map(|field| field.name().as_str()),
                &table.store.storable_name(name),
            );
            at.map(|at| as_logical(&fields[at], batch.column(at), ty))
                .transpose()
        };
        let arrays = table.columns.iter().map(|own| array_of(&own.name, own.ty));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (mut since, mut until) = (None, None);
        if table.keeps_history {
            (since, until) = (
                array_of(VALID_FROM, table.time_type())?,
                array_of(VALID_TO, table.time_type())?,
            );
        }
        let mut found = Vec::new();
        for row in (0..batch.num_rows())
            .filter(|row| until.as_ref().is_none_or(|until| until.is_null(*row)))
        {
            let values_at = |positions: &mut dyn Iterator<Item = usize>| {
                let mut values = Vec::new();
                for at in positions {
                    write_value(arrays[at].as_ref(), table.columns[at].ty, row, &mut values);
                }
                values
            };
            let asked = match &self.wanted {
                None => Vec::new(),
                Some(wanted) => match wanted.get(&values_at(&mut table.key.iter().copied())) {
                    Some(asked) => asked.clone(),
                    None => continue,
                },
            };
            let since = since
                .as_ref()
                .and_then(|since| ColumnView::new(since, table.time_type()).text(row));
            found.push(FoundRow {
                asked,
                values: values_at(&mut (0..arrays.len())),
                since: since.unwrap_or_default().into_bytes(),
            });
        }
        Ok(Some(found))
    }
}
