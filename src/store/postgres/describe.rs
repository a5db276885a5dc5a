//! Reading PostgreSQL's own catalogue.

use futures::future::BoxFuture;
use serde::Deserialize;

use super::{
    catalog_queries::{DESCRIBE, PARTS, RESOLVE, SEQUENCES, TABLES, TIES},
    common::{Nature, OnPostgres},
    types,
};
use crate::{
    convert::fit::Fit,
    error::{Error, Result, fail},
    phrase::Phrase,
    schema::{Geometry, LogicalType, TableName},
    spec::{Mode, Receipt},
    store::{
        StoredColumn, StoredTable,
        literal::Literal,
        sql::{Identity, Session},
        text_at,
    },
};

#[derive(Default, Deserialize)]
struct Ties {
    has_unlogged_part: bool,
    cascades_to: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct DescribedTable {
    id: String,
    is_view: bool,
    is_plain: bool,
    is_unlogged: bool,
    is_partition: bool,
    /// The table may have partitions, or be referenced.
    has_ties: bool,
    has_row_security: bool,
    groups_money_by_points: bool,
    comment: Option<String>,
    guarded: bool,
    may_skip_rows: bool,
    references_itself: bool,
    columns: Vec<DescribedColumn>,
    /// Whether each is unique, and its columns.
    indexes: Vec<(bool, Vec<String>)>,
}

#[derive(Deserialize)]
struct DescribedColumn {
    name: String,
    shown: String,
    type_name: String,
    modifier: i32,
    is_array: bool,
    is_derived: bool,
    not_null: bool,
    has_default: bool,
    generated: bool,
    type_with_parts: Option<u32>,
    checked_srid: Option<i32>,
    compared_as: Option<String>,
}

impl DescribedColumn {
    fn stored(&self) -> StoredColumn {
        let mut column = types::column(
            &self.name,
            &self.shown,
            &self.type_name,
            self.modifier,
            self.is_array,
        );
        if let (LogicalType::Geometry(Geometry { srid: 0, .. }), Some(srid)) =
            (column.ty, self.checked_srid)
        {
            column.ty = LogicalType::Geometry(Geometry::with_srid(srid));
        }
        StoredColumn {
            not_null: self.not_null,
            has_default: self.has_default,
            generated: self.generated,
            compared_as: self.compared_as.clone(),
            ..column
        }
    }
}

impl DescribedTable {
    fn refusals(&self) -> Vec<(Option<Mode>, Phrase)> {
        let mut refusals = Vec::new();
        if self.has_row_security {
            let why = "row-level security may hide rows that would then stay; use a role that is exempt from it";
            let modes = [Mode::Overwrite, Mode::Mirror, Mode::History];
            refusals.extend(modes.map(|mode| (Some(mode), why.into())));
        }
        if self.groups_money_by_points
            && self
                .columns
                .iter()
                .any(|column| column.type_name == "money")
        {
            let why = "under the database's lc_monetary, money would take a decimal point for a mark of thousands; use numeric";
            refusals.push((None, why.into()));
        }
        refusals
    }
}

fn literal(
    session: &mut dyn OnPostgres,
    oid: u32,
    modifier: i32,
) -> BoxFuture<'_, Result<Literal>> {
    Box::pin(async move {
        let json = session
            .value(PARTS, &[&oid.to_string()])
            .await?
            .unwrap_or_default();
        let (kind, name, parts, money_decimals): (char, String, Vec<(u32, i32)>, i32) =
            serde_json::from_str(&json).map_err(Error::internal)?;
        Ok(match (kind, parts.first().copied()) {
            ('d', Some((base, modifier))) => literal(session, base, modifier).await?,
            ('a', Some((item, _))) => {
                Literal::Array(Box::new(literal(session, item, modifier).await?))
            }
            ('r' | 'm', Some((bound, _))) => {
                Literal::Range(Box::new(literal(session, bound, -1).await?))
            }
            ('c', _) => {
                let mut fields = Vec::new();
                for (field, modifier) in parts {
                    fields.push(literal(session, field, modifier).await?);
                }
                Literal::Record(fields)
            }
            ('b', _) => types::literal(
                &name,
                if name == "money" {
                    money_decimals
                } else {
                    modifier
                },
            ),
            _ => Literal::Plain(LogicalType::String, Fit::Any),
        })
    })
}

/// The columns, with what only further queries tell: the parts of their types, and their sequences.
async fn stored_columns(
    session: &mut dyn OnPostgres,
    table: &DescribedTable,
) -> Result<Vec<StoredColumn>> {
    let mut columns = Vec::new();
    for column in &table.columns {
        let mut literal = match column.type_with_parts {
            Some(oid) => Some(literal(session, oid, -1).await?),
            None => match types::literal(&column.type_name, column.modifier) {
                Literal::Plain(..) => None,
                literal => Some(literal),
            },
        };
        if column.is_array {
            literal = literal.map(|item| Literal::Array(Box::new(item)));
        }
        columns.push(StoredColumn {
            literal,
            ..column.stored()
        });
    }
    let may_count = |column: &StoredColumn| column.has_default && column.ty.is_number();
    if table.is_partition || columns.iter().any(may_count) {
        for row in session.query(SEQUENCES, &[&table.id]).await? {
            for column in &mut columns {
                if column.name == text_at(&row, 0) && column.ty.is_number() {
                    column.sequence = text_at(&row, 1).parse().ok();
                }
            }
        }
    }
    Ok(columns)
}

async fn ties(session: &mut dyn OnPostgres, table: &DescribedTable) -> Result<Ties> {
    if table.has_ties
        && let Some(json) = session.value(TIES, &[&table.id]).await?
    {
        return serde_json::from_str(&json).map_err(Error::internal);
    }
    Ok(Ties::default())
}

pub(in crate::store) async fn describe(
    session: &mut dyn OnPostgres,
    name: &TableName,
) -> Result<Option<(StoredTable, Identity)>> {
    session
        .notes()
        .natures
        .insert(name.clone(), Nature::default());
    let schema = name.schema.as_deref().unwrap_or_default();
    let Some(json) = session.value(DESCRIBE, &[schema, &name.name]).await? else {
        return Ok(None);
    };
    let table: DescribedTable = serde_json::from_str(&json).map_err(Error::internal)?;
    let columns = stored_columns(session, &table).await?;
    let ties = ties(session, &table).await?;
    let nature = Nature {
        is_plain: table.is_plain,
        is_unlogged: (table.is_plain && table.is_unlogged) || ties.has_unlogged_part,
    };
    session.notes().natures.insert(name.clone(), nature);

    let may_refuse = |column: &DescribedColumn| column.is_derived || column.generated;
    let mut stored = StoredTable {
        columns,
        is_view: table.is_view,
        guarded: table.guarded || table.columns.iter().any(may_refuse),
        may_skip_rows: table.may_skip_rows,
        references_itself: table.references_itself,
        refusals: table.refusals(),
        ..StoredTable::new(name.clone())
    };
    for (is_unique, columns) in table.indexes {
        if is_unique {
            stored.keys.push(columns.clone());
        }
        stored.indexes.push(columns);
    }
    for (schema, name) in ties.cascades_to {
        stored.cascades_to.push(TableName {
            catalog: None,
            schema: Some(schema),
            name,
        });
    }
    let marked = table
        .comment
        .is_some_and(|comment| comment.starts_with(Receipt::COMMENT_PREFIX));
    Ok(Some((
        stored,
        Identity {
            id: table.id,
            marked,
            born_marked: false,
        },
    )))
}

pub(super) async fn resolve(session: &mut dyn Session, table: &TableName) -> Result<TableName> {
    table.check_no_catalog()?;
    let asked_schema = table.schema.as_deref().unwrap_or_default();
    let rows = session.query(RESOLVE, &[asked_schema, &table.name]).await?;
    if let Some([schema, Some(name)]) = rows.first().map(Vec::as_slice) {
        return Ok(TableName {
            catalog: None,
            schema: schema.clone(),
            name: name.clone(),
        });
    }
    let Some(schema) = table.schema.as_deref().or(session.default_schema()) else {
        fail!(
            Schema,
            "no schema on the search_path exists; name the table as schema.table"
        );
    };
    Ok(TableName {
        catalog: None,
        schema: Some(schema.to_owned()),
        name: table.name.clone(),
    })
}

/// As [`Session::tables`].
pub(super) async fn tables(session: &mut dyn Session) -> Result<Vec<(TableName, bool)>> {
    let mut tables = Vec::new();
    for row in session.query(TABLES, &[]).await? {
        let schema = row[0]
            .clone()
            .filter(|schema| Some(schema.as_str()) != session.default_schema());
        let name = TableName {
            catalog: None,
            schema,
            name: text_at(&row, 1).to_owned(),
        };
        tables.push((name, matches!(text_at(&row, 2), "v" | "m")));
    }
    Ok(tables)
}
