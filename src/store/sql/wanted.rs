//! A condition that at least the [wanted](WantedRows) rows meet, in SQL that every store takes.

use crate::{
    schema::{LogicalType, names::quoted},
    store::WantedRows,
};

/// None if no part of it can be spelt.
pub(super) fn condition(wanted: &WantedRows) -> Option<String> {
    let mut parts = Vec::from_iter(
        wanted
            .null_in
            .map(|name| format!("{} IS NULL", quoted(name))),
    );
    for (column, values) in &wanted.among {
        let literal = |value: &String| match column.ty {
            LogicalType::Int64 => value.parse::<i64>().ok().map(|number| number.to_string()),
            // Stores differ in what a backslash means.
            LogicalType::String | LogicalType::Uuid | LogicalType::Date
                if !value.contains(['\\', '\0']) =>
            {
                Some(format!("'{}'", value.replace('\'', "''")))
            }
            _ => None,
        };
        if let Some(literals) = values.iter().map(literal).collect::<Option<Vec<_>>>() {
            parts.push(format!(
                "{} IN ({})",
                quoted(&column.name),
                literals.join(", ")
            ));
        }
    }
    (!parts.is_empty()).then(|| parts.join(" AND "))
}
