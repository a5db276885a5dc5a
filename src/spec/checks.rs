//! Refusing options that contradict each other, or that would have no effect.

use super::{
    GraphSource, GraphSpec, GraphTables, ImportSpec, Mode, Retention, address::check_no_password,
};
use crate::{
    error::{Result, fail},
    phrase::option,
};

const MOST_CONNECTIONS: u8 = 16;
const MOST_KEY_BYTES: usize = 512;

impl ImportSpec {
    /// Names go into receipts, the ledger and the log, so an address that strayed into one must not
    /// bring its password.
    pub(crate) fn check_names(&self) -> Result<()> {
        if let Some(table) = &self.table {
            check_no_password("table", table)?;
        }
        if let Some(key) = &self.key {
            check_no_password("key", key)?;
        }
        if let Some(table) = &self.dead_letters {
            check_no_password("dead_letters", table)?;
        }
        for table in &self.source_tables {
            check_no_password("source_table", table)?;
        }
        Ok(())
    }

    /// Refuses options that contradict each other.
    pub(crate) fn check_combinations(&self) -> Result<()> {
        self.check_names()?;
        self.check_mode()?;
        if self.exec.is_some() && (!self.sources.is_empty() || self.query.is_some()) {
            fail!(
                Usage,
                [
                    "the output of ",
                    option("exec"),
                    " is an import's only source; leave out the others"
                ]
            );
        }
        if let Some(key) = &self.key
            && (key.is_empty() || key.len() > MOST_KEY_BYTES || key.contains('\0'))
        {
            fail!(
                Usage,
                [
                    option("key"),
                    " must be 1 to {MOST_KEY_BYTES} bytes of text; is the variable that fills it set?"
                ]
            );
        }
        if matches!(self.keep_keys, Some(Retention::For(_))) && self.transaction_rows.is_some() {
            fail!(
                Usage,
                [
                    "an import in several commits resumes by its key, which must not expire; leave out ",
                    option("keep_keys")
                ]
            );
        }
        if self.dead_letters.is_some() && !self.skips_bad_rows() {
            let skip = option("on_error").set_to("skip");
            fail!(Usage, [option("dead_letters"), " needs ", skip]);
        }
        if let Some((letters, table)) = self.dead_letters.as_ref().zip(self.table.as_ref())
            && letters.eq_ignore_ascii_case(table)
        {
            fail!(
                Usage,
                [
                    option("dead_letters"),
                    " must name another table than {table:?}, which takes the good rows"
                ]
            );
        }
        if self.dead_letters.is_some() && self.transaction_rows.is_some() {
            fail!(
                Usage,
                [
                    option("dead_letters"),
                    " commit with all the rows, so leave out ",
                    option("transaction_rows"),
                    ", or use ",
                    option("rejects")
                ]
            );
        }
        if let Some(count) = self.connections
            && !(1..=MOST_CONNECTIONS).contains(&count)
        {
            fail!(
                Usage,
                [option("connections"), " is from 1 to {MOST_CONNECTIONS}"]
            );
        }
        if self.all_sheets && self.sheet.is_some() {
            fail!(
                Usage,
                [
                    "give ",
                    option("sheet"),
                    " or ",
                    option("all_sheets"),
                    ", not both"
                ]
            );
        }
        Ok(())
    }
}

impl GraphSpec {
    /// Refuses options, the graph's own and those of its `import`, that are wrong or would have no
    /// effect.
    pub(crate) fn check(&self, import: &ImportSpec) -> Result<()> {
        // A store's folder of migrations comes with every import into that store.
        let is_idle = |key: &&str| !self.from.takes(key) && *key != "migrations";
        let idle = import.given_keys()?.into_iter().find(is_idle);
        if let Some(key) = idle.or(self.option_of_another_kind()) {
            fail!(
                Usage,
                [
                    option(key),
                    " does not apply to this kind of graph; leave it out"
                ]
            );
        }
        if let Some(share) = self.min_coverage
            && !(0.0..=1.0).contains(&share)
        {
            fail!(
                Usage,
                [
                    option("min_coverage"),
                    " is a share from 0 to 1, such as 0.95"
                ]
            );
        }
        if self.from == GraphSource::Mapping && self.mapping.is_none() {
            fail!(Usage, "a graph from a mapping needs the `mapping`");
        }
        if import.mode == Some(Mode::Ignore) && import.transaction_rows.is_some() {
            fail!(
                Usage,
                [
                    option("mode").set_to(Mode::Ignore),
                    " would take a graph that was committed in part for a whole one; leave out ",
                    option("transaction_rows")
                ]
            );
        }
        // The graph's name must make two table names.
        GraphTables::of(self.name())?;
        Ok(())
    }

    /// The key of the first option that is set, and belongs to another kind of graph.
    fn option_of_another_kind(&self) -> Option<&'static str> {
        use GraphSource::{Mapping, Rdf, Tables};
        let options = [
            ("syntax", Rdf, self.syntax.is_some()),
            ("base", Rdf, self.base.is_some()),
            ("context", Rdf, !self.context.is_empty()),
            ("table_key", Tables, !self.table_key.is_empty()),
            ("relationship", Tables, !self.relationship.is_empty()),
            ("min_coverage", Tables, self.min_coverage.is_some()),
            ("mapping", Mapping, self.mapping.is_some()),
            (
                "create_missing_vertices",
                Mapping,
                self.create_missing_vertices,
            ),
            ("force", Mapping, self.force),
        ];
        let (key, ..) = options
            .into_iter()
            .find(|(_, kind, is_set)| *is_set && *kind != self.from)?;
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::phrase::Spelling;

    #[test]
    fn an_option_that_does_not_apply_to_a_graph_is_named_in_the_callers_spelling() {
        let import = ImportSpec {
            skip_rows: Some(1),
            ..ImportSpec::new("a.ttl")
        };

        let error = GraphSpec::new(GraphSource::Rdf).check(&import).unwrap_err();

        assert!(error.to_string().starts_with("--skip-rows does not apply"));
        assert!(
            error
                .spelt(Spelling::Keys)
                .starts_with(r#""skip_rows" does not apply"#)
        );
    }
}
