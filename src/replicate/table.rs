//! One table of a replica: the columns that are written, and how the log's tuples give them.

use std::sync::Arc;

use super::{
    choice::SourceTableChoice,
    options::ReplicaOptions,
    pgoutput::{Tuple, TupleValue},
    shape::ShapeColumn,
    spelling::ValueSpelling,
    stamp::{ColumnStamp, ShapeStamp, short_hash},
};
use crate::{
    engine::{EntryRows, ImportEntry},
    error::{Error, UnreadableValue, error},
    phrase::option,
    pipeline::RowSource,
    schema::{LogicalType, TableName},
    spec::{ImportSpec, Mode},
    store::{
        Capabilities, ExactColumn, ExactTable, StoredColumn, StoredTable, TableBlueprint,
        VALID_FROM, VALID_TO,
    },
};

pub(super) struct ReplicaColumn {
    pub name: String,
    /// In an exact copy, every value is text on its way.
    pub ty: LogicalType,
    pub spelling: ValueSpelling,
    native: String,
    /// Its number in the source, if it has or had one.
    number: Option<usize>,
    /// None for a column that only the copy has.
    type_oid: Option<u32>,
    /// How the part of the log that is yet to be applied may know it.
    former: Option<ColumnStamp>,
}

pub(super) struct ReplicaTable {
    /// For messages.
    pub source: String,
    own_name: String,
    pub target: TableName,
    /// Those that the source sends, and then those that only the copy has.
    pub columns: Vec<ReplicaColumn>,
    /// The positions of the key's columns, ascending. Empty if it has none.
    pub key: Vec<usize>,
    pub keeps_history: bool,
    pub store: Capabilities,
    /// With the table's name and its key.
    pub import: ImportSpec,
    blueprint: Arc<TableBlueprint>,
}

/// For each of a table's columns, its position in the log's tuples.
pub(super) struct TupleLayout(Vec<Option<usize>>);

pub(super) fn exact_column(name: &str, native: &str) -> ExactColumn {
    ExactColumn {
        stored: StoredColumn::new(name, LogicalType::String, native),
        definition: native.to_owned(),
    }
}

impl ReplicaColumn {
    fn sent(column: &ShapeColumn, earlier: Option<&ShapeStamp>, is_exact: bool) -> Self {
        let (ty, spelling) = if is_exact {
            (LogicalType::String, ValueSpelling::Plain)
        } else {
            column.logical()
        };
        Self {
            name: column.name.clone(),
            ty,
            spelling,
            native: column.native().to_owned(),
            number: Some(column.number),
            type_oid: Some(column.type_oid),
            former: earlier.and_then(|stamp| stamp.column(column.number)),
        }
    }

    fn kept(stored: &StoredColumn, earlier: Option<&ShapeStamp>, is_exact: bool) -> Self {
        let name = short_hash(&stored.name);
        let at = earlier.and_then(|stamp| stamp.columns.iter().rposition(|own| own.name == name));
        // Only the source's type could say whether these were an array or money.
        let may_be_respelt =
            !is_exact && matches!(stored.ty, LogicalType::Json | LogicalType::Numeric);
        Self {
            name: stored.name.clone(),
            ty: if is_exact {
                LogicalType::String
            } else {
                stored.ty
            },
            spelling: ValueSpelling::Plain,
            native: stored.native.clone(),
            number: at.map(|at| at + 1),
            type_oid: None,
            former: earlier
                .zip(at)
                .map(|(stamp, at)| stamp.columns[at])
                .filter(|_| !may_be_respelt),
        }
    }
}

impl ReplicaTable {
    /// `stored` is the copy as it stays, and `earlier` the shape where the log is taken up.
    pub fn new(
        server: &str,
        target: TableName,
        SourceTableChoice {
            shape, own_name, ..
        }: &SourceTableChoice,
        (stored, earlier): (Option<&StoredTable>, Option<&ShapeStamp>),
        store: Capabilities,
        options: &ReplicaOptions,
    ) -> Self {
        let (is_exact, keeps_history) = (store.exact_copies, options.keeps_history());
        let sent = shape.columns.iter().filter(|column| column.is_sent);
        let mut columns =
            Vec::from_iter(sent.map(|column| ReplicaColumn::sent(column, earlier, is_exact)));
        if let Some(stored) = stored {
            let of_source =
                |column: &ReplicaColumn| stored.position(&store.storable_name(&column.name));
            let taken = Vec::from_iter(columns.iter().filter_map(of_source));
            for (at, column) in stored.columns.iter().enumerate() {
                let is_of_version =
                    column.has_default || [VALID_FROM, VALID_TO].contains(&column.name.as_str());
                if !(taken.contains(&at) || column.generated || (keeps_history && is_of_version)) {
                    columns.push(ReplicaColumn::kept(column, earlier, is_exact));
                }
            }
        }
        let on = Vec::from_iter(shape.key().iter().map(|column| column.name.clone()));
        let mut exact = Vec::from_iter(
            columns
                .iter()
                .map(|column| exact_column(&column.name, &column.native)),
        );
        if keeps_history {
            exact.extend(
                [VALID_FROM, VALID_TO].map(|name| exact_column(name, "timestamp with time zone")),
            );
        }
        let exact = ExactTable {
            columns: exact,
            prerequisites: shape
                .columns
                .iter()
                .filter_map(ShapeColumn::prerequisite)
                .collect(),
            ..ExactTable::default()
        };
        Self {
            source: format!("{server} {own_name}"),
            own_name: own_name.name.clone(),
            key: (0..columns.len())
                .filter(|at| on.contains(&columns[*at].name))
                .collect(),
            import: ImportSpec {
                on,
                ..options.import_into(&target)
            },
            target,
            columns,
            keeps_history,
            store,
            blueprint: Arc::new(TableBlueprint {
                exact: is_exact.then(|| Arc::new(exact)),
                ..TableBlueprint::default()
            }),
        }
    }

    /// None if the log's columns are neither today's nor those of the stored stamp.
    pub fn layout_of(&self, sent: &[(&str, u32)]) -> Option<TupleLayout> {
        let mut positions = vec![None; self.columns.len()];
        let mut last_number = None;
        for (position, (name, type_oid)) in sent.iter().enumerate() {
            let is_present =
                |own: &ReplicaColumn| own.name == *name && own.type_oid == Some(*type_oid);
            let was_it = |own: &ReplicaColumn| {
                own.former.is_some_and(|former| {
                    former.name == short_hash(&self.store.storable_name(name))
                        && own
                            .type_oid
                            .map_or(former.has_type(*type_oid), |own| own == *type_oid)
                })
            };
            let at = self.columns.iter().position(is_present);
            let at = at.or_else(|| self.columns.iter().position(was_it))?;
            if self.columns[at].number <= last_number {
                return None;
            }
            last_number = self.columns[at].number;
            positions[at] = Some(position);
        }
        let has_key = self.key.iter().all(|at| positions[*at].is_some());
        has_key.then_some(TupleLayout(positions))
    }

    /// A tuple of the log with a value for each of the table's columns, spelt as its type is.
    pub fn row_of(&self, tuple: Tuple, layout: &TupleLayout) -> Vec<u8> {
        // A version of a row has nothing in a column that was dropped, and the row itself keeps its value.
        let unsent = if self.keeps_history {
            TupleValue::Null
        } else {
            TupleValue::Absent
        };
        let mut row = Vec::with_capacity(tuple.0.len() + 8);
        let (mut values, mut next) = (tuple, 0);
        for (column, position) in self.columns.iter().zip(&layout.0) {
            let value = position.and_then(|position| {
                if position < next {
                    (values, next) = (tuple, 0);
                }
                values.nth(position - std::mem::replace(&mut next, position + 1))
            });
            match value.unwrap_or(unsent) {
                TupleValue::Text(text) if column.spelling != ValueSpelling::Plain => {
                    let mut respelt = Vec::new();
                    column.spelling.write(text, &mut respelt);
                    TupleValue::Text(&respelt).write(&mut row);
                }
                value => value.write(&mut row),
            }
        }
        row
    }

    /// Appends the values of a row's key. False if the row lacks one.
    pub fn write_key(&self, row: &[u8], out: &mut Vec<u8>) -> bool {
        let (mut values, mut next) = (Tuple(row), 0);
        self.key.iter().all(|at| {
            let value = values.nth(at - std::mem::replace(&mut next, at + 1));
            let Some(value @ TupleValue::Text(_)) = value else {
                return false;
            };
            value.write(out);
            true
        })
    }

    /// The type in which the times of versions travel.
    pub fn time_type(&self) -> LogicalType {
        if self.store.exact_copies {
            LogicalType::String
        } else {
            LogicalType::Timestamptz
        }
    }

    /// The error of a value that the store's type cannot hold, with a replica's remedy for it.
    pub fn with_text_remedy(&self, cause: Error) -> Error {
        let Some(UnreadableValue { column, fault }) = cause.unreadable() else {
            return cause;
        };
        let as_text = option("type").set_to(format!("{}.{column}=string", self.own_name));
        let remedy = error!(BadRow, ["{fault}; ", as_text, " keeps the column as text"]);
        remedy.within(&self.source)
    }

    /// With `replaces_all`, the rows are all that the table has.
    pub fn changes_entry(&self, rows: RowSource, replaces_all: bool) -> ImportEntry {
        let mut import = self.import.clone();
        import.mode = Some(match (replaces_all, self.key.is_empty()) {
            (true, _) => Mode::Overwrite,
            (false, true) => Mode::Append,
            (false, false) => Mode::Upsert,
        });
        import.allow_empty = replaces_all;
        if self.keeps_history {
            import.on.push(VALID_FROM.to_owned());
        }
        let rows = EntryRows::Changed {
            name: self.source.clone(),
            rows,
            blueprint: self.blueprint.clone(),
        };
        (import, rows)
    }
}
