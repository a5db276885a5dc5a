//! Reading a column under either of two names.

use std::sync::Arc;

use crate::{
    error::{Result, fail},
    phrase::option,
    schema::names,
    spec::Assignment,
    text::cells::{Decoded, SourceColumn, SourceTable, Values},
};

/// Gives the root table's columns their new names. An object's members follow it.
pub(super) fn rename(decoded: &mut Decoded, aliases: &[Assignment]) -> Result<()> {
    let source = &decoded.origin.name;
    let Some((root, children)) = decoded.tables.split_first_mut() else {
        return Ok(());
    };
    for Assignment {
        name: old,
        value: new,
    } in aliases
    {
        let mut lists = children.iter().filter_map(|child| child.path.lists.first());
        if lists.any(|list| list.first() == Some(old)) {
            fail!(
                Schema,
                [
                    "{source}: {old:?} holds a child table's rows, and ",
                    option("alias"),
                    " renames only columns"
                ]
            );
        }
        if !rename_in(root, old, new) {
            fail!(
                Schema,
                [
                    "{source}: a row has both {old:?} and {new:?}, which ",
                    option("alias"),
                    " makes one column"
                ]
            );
        }
    }
    Ok(())
}

/// False if a row has a value under both names.
fn rename_in(table: &mut SourceTable, old: &str, new: &str) -> bool {
    let case_sensitive = table.case_sensitive;
    let is_same = |a: &str, b: &str| a == b || (!case_sensitive && names::same(a.trim(), b.trim()));
    let is_named = |column: &SourceColumn, name| {
        column
            .path
            .first()
            .is_some_and(|first| is_same(first, name))
    };
    if !table.columns.iter().any(|column| is_named(column, old)) {
        return true;
    }
    let mut columns: Vec<SourceColumn> = Vec::new();
    for mut column in std::mem::take(&mut table.columns) {
        if !is_named(&column, old) && !is_named(&column, new) {
            columns.push(column);
            continue;
        }
        column.path = Arc::from_iter(
            [new.to_owned()]
                .into_iter()
                .chain(column.path[1..].iter().cloned()),
        );
        match columns
            .iter_mut()
            .find(|earlier| earlier.path == column.path)
        {
            Some(earlier) => {
                if !join(earlier, column) {
                    return false;
                }
            }
            None => columns.push(column),
        }
    }
    table.columns = columns;
    rename_nulls(table, old, new);
    true
}

/// False unless the two columns have their values in different rows.
fn join(column: &mut SourceColumn, other: SourceColumn) -> bool {
    let (Values::Cells(cells), Values::Cells(more)) = (&mut column.values, other.values) else {
        return false;
    };
    cells.extend(more);
    cells.sort_by_key(|cell| cell.row());
    cells.windows(2).all(|pair| pair[0].row() != pair[1].row())
}

fn rename_nulls(table: &mut SourceTable, old: &str, new: &str) {
    let Some(nulls) = &mut table.nulls else {
        return;
    };
    for (path, rows) in std::mem::take(nulls) {
        let path = match path.strip_prefix(old) {
            Some(rest) if rest.is_empty() || rest.starts_with('.') => format!("{new}{rest}"),
            _ => path,
        };
        nulls.entry(path).or_default().extend(rows);
    }
}
