//! The tables that a caller may use.

use glob::Pattern;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result, error, fail},
    schema::TableName,
};

const EVERYTHING: &str = "*";

/// Patterns such as `orders` or `staging.*`. The default scope holds every table.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct TableScope(Vec<String>);

impl Default for TableScope {
    fn default() -> Self {
        Self(vec![EVERYTHING.to_owned()])
    }
}

impl TryFrom<Vec<String>> for TableScope {
    type Error = Error;

    fn try_from(patterns: Vec<String>) -> Result<Self> {
        for pattern in &patterns {
            TableName::parse(pattern)?;
            Pattern::new(pattern)
                .map_err(|cause| error!(Usage, "the pattern {pattern:?}: {cause}"))?;
        }
        Ok(Self(patterns))
    }
}

impl TableScope {
    pub fn is_everything(&self) -> bool {
        self.0.iter().any(|pattern| pattern == EVERYTHING)
    }

    /// Whether it holds every table that a name with a `*` stands for.
    pub fn holds_all(&self, template: &str) -> bool {
        self.is_everything() || self.0.iter().any(|pattern| pattern == template)
    }

    pub fn holds(&self, table: &TableName) -> bool {
        let matches = |pattern: &str, name: &str| {
            Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
        };
        let fits = |pattern: TableName| match (&pattern.schema, &table.schema) {
            (None, None) => matches(&pattern.name, &table.name),
            (Some(wanted), Some(schema)) => {
                pattern.catalog == table.catalog
                    && matches(wanted, schema)
                    && matches(&pattern.name, &table.name)
            }
            _ => false,
        };
        self.is_everything()
            || self
                .0
                .iter()
                .filter_map(|pattern| TableName::parse(pattern).ok())
                .any(fits)
    }

    pub fn check(&self, table: &TableName) -> Result<()> {
        if !self.holds(table) {
            fail!(
                Denied,
                "table {table} is outside this token's scope; use another table, or ask the server's operator"
            );
        }
        Ok(())
    }

    /// A store may know a table under another letter case than was asked for, so both names must be
    /// within the scope.
    pub fn check_resolved(&self, asked: &TableName, resolved: &TableName) -> Result<()> {
        self.check(asked)?;
        if asked.schema.is_some() && resolved.schema.is_none() {
            // A store with no schemas has made the two parts one name.
            return self.check(&TableName::parse(&resolved.name)?);
        }
        let mut found = asked.clone();
        found.name.clone_from(&resolved.name);
        // A table that was asked for with no schema is matched with none, whichever schema the
        // store has found it in.
        if asked.schema.is_some() {
            found.schema.clone_from(&resolved.schema);
        }
        self.check(&found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_reaches_no_other_schema_and_no_other_letter_case() {
        let scope = TableScope::try_from(vec!["Ord*".to_owned(), "staging.*".to_owned()]).unwrap();
        let name = |text| TableName::parse(text).unwrap();
        for (table, held) in [
            ("Orders", true),
            ("staging.a", true),
            ("Ordinary.a", false),
            ("\"staging.a\"", false),
            ("x.Orders", false),
        ] {
            assert_eq!(scope.holds(&name(table)), held, "{table}");
        }
        assert!(
            scope
                .check_resolved(&name("Orders"), &name("public.Orders"))
                .is_ok()
        );
        assert!(
            scope
                .check_resolved(&name("Orders"), &name("public.orders"))
                .is_err()
        );
    }
}
