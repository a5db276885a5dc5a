//! What a plan that changes no table can depend on in a profile. Two imports with one outline get
//! one plan, so the second need not be planned.

use super::{Evidence, Profile, TableProfile, evidence::Digits};
use crate::text::cells::ColumnPath;

#[derive(Debug, Clone, PartialEq)]
struct ColumnOutline {
    path: ColumnPath,
    is_optional: bool,
    has_values: bool,
    counts_digits: bool,
    evidence: Evidence,
}

/// The outline of a source that gives one table.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Outline {
    has_rows: bool,
    columns: Vec<ColumnOutline>,
}

/// How many digits a number has matters only to a decimal, or to a number that would need one.
fn deciding(evidence: &Evidence, counts_digits: bool) -> Evidence {
    let kept = |digits: Digits| {
        if counts_digits || digits.exceeds_float || digits.exceeds_int {
            return digits;
        }
        Digits {
            whole: 0,
            scale: 0,
            ..digits
        }
    };
    Evidence {
        point: kept(evidence.point),
        comma: kept(evidence.comma),
        ..evidence.shape()
    }
}

fn only_table(profile: &Profile) -> Option<&TableProfile> {
    let mut tables = profile.tables.values();
    tables.next().filter(|_| tables.len() == 0)
}

impl Outline {
    /// None for a source of several tables. `is_decimal` says which columns are read as decimals.
    pub fn of(profile: &Profile, is_decimal: impl Fn(&ColumnPath) -> bool) -> Option<Self> {
        let table = only_table(profile)?;
        let columns = table.index.paths.iter().enumerate().map(|(at, path)| {
            let column = &table.columns[at];
            let counts_digits = is_decimal(path);
            ColumnOutline {
                path: path.clone(),
                is_optional: table.optional[at],
                has_values: column.values > 0,
                counts_digits,
                evidence: deciding(&column.evidence, counts_digits),
            }
        });
        Some(Self {
            has_rows: table.rows > 0,
            columns: columns.collect(),
        })
    }

    pub fn matches(&self, profile: &Profile) -> bool {
        let Some(table) = only_table(profile) else {
            return false;
        };
        let is_same = |(at, outline): (usize, &ColumnOutline)| {
            let column = &table.columns[at];
            outline.path == table.index.paths[at]
                && outline.is_optional == table.optional[at]
                && outline.has_values == (column.values > 0)
                && outline.evidence == deciding(&column.evidence, outline.counts_digits)
        };
        self.has_rows == (table.rows > 0)
            && self.columns.len() == table.columns.len()
            && self.columns.iter().enumerate().all(is_same)
    }
}
