//! The checks of an import's options that need to know whether a source is a store.

use crate::{
    error::{Result, fail},
    phrase::option,
    spec::{ImportSpec, NAMED_STORE},
    store,
};

impl ImportSpec {
    pub(crate) fn reads_database(&self) -> bool {
        self.sources
            .iter()
            .any(|source| store::is_store(source) || source.starts_with(NAMED_STORE))
    }

    /// Refuses options that contradict each other or the kind of source.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_combinations()?;
        if self.once && (self.commit_each_table || self.reads_database()) {
            fail!(
                Usage,
                [
                    option("once"),
                    " knows only files that were loaded whole, so it goes with neither ",
                    option("commit_each_table"),
                    " nor a database; use ",
                    option("key")
                ]
            );
        }
        if let Some(graph) = &self.graph {
            // A graph's tables are checked one by one.
            return graph.check(self);
        }
        if self.reads_database() {
            self.check_database_source()?;
        } else if self.all_tables.is_some() {
            fail!(
                Usage,
                [
                    option("all_tables"),
                    " copies a database, so give a store's address as the source"
                ]
            );
        } else if !self.source_tables.is_empty()
            || (self.query.is_some() && !self.sources.is_empty())
        {
            fail!(
                Usage,
                [
                    option("source_table"),
                    " and ",
                    option("query"),
                    " read a database, so give sources or a query, not both, or a store's address as the source"
                ]
            );
        }
        if self.all_tables.is_none() && !(self.include.is_empty() && self.exclude.is_empty()) {
            fail!(
                Usage,
                [
                    option("include"),
                    " and ",
                    option("exclude"),
                    " need ",
                    option("all_tables")
                ]
            );
        }
        if self.cursor.is_some() && !self.reads_database() {
            fail!(
                Usage,
                [
                    option("cursor"),
                    " is for a database as the source; for files, use ",
                    option("once")
                ]
            );
        }
        if self.query.is_none() && self.materialize.is_some() {
            fail!(
                Usage,
                "materialize says what a query becomes, and there is no query"
            );
        }
        Ok(())
    }

    fn check_whole_database(&self) -> Result<()> {
        /// The options that name no table and no column, and leave no row out.
        const FOR_EVERY_TABLE: &str = "sources store all_tables include exclude mode if_missing as_of partial \
            key keep_keys recreate allow_empty schema_changes commit_each_table connections owner meta \
            table_options timezone truncate_times batch_rows max_record_size max_columns max_depth \
            max_inflated_size max_text_size max_binary_size allow_row_security";
        let is_taken = |key: &str| FOR_EVERY_TABLE.split_whitespace().any(|taken| taken == key);
        if let Some(key) = self.given_keys()?.into_iter().find(|key| !is_taken(key)) {
            fail!(
                Usage,
                [
                    option("all_tables"),
                    " copies each table as it is, so leave out ",
                    option(key),
                    ", or load that table by itself with ",
                    option("source_table")
                ]
            );
        }
        Ok(())
    }

    fn check_database_source(&self) -> Result<()> {
        if self.all_tables.is_some() {
            self.check_whole_database()?;
        }
        let has_tables = !self.source_tables.is_empty() || self.all_tables.is_some();
        let has_both_or_neither = self.query.is_some() == has_tables;
        if self.sources.len() > 1 || has_both_or_neither || self.materialize.is_some() {
            fail!(
                Usage,
                [
                    "a database is an import's only source, and is read with either ",
                    option("source_table"),
                    " or ",
                    option("query"),
                    ", or with ",
                    option("all_tables")
                ]
            );
        }
        if self.table.is_some() && self.source_tables.len() > 1 {
            fail!(
                Usage,
                [
                    option("table"),
                    " names one table; rename each with ",
                    option("source_table").set_to("SOURCE=TARGET")
                ]
            );
        }
        Ok(())
    }
}
