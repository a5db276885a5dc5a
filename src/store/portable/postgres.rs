//! PostgreSQL through a driver, under the native store's rules.

use async_trait::async_trait;

use super::{connection::DriverConnection, session::PortableSession, watch::Whereabouts};
use crate::{
    convert::fit::Fit,
    error::{ErrorKind, Result},
    schema::LogicalType,
    store::{
        Selection, StoredTable,
        postgres::{
            activity::Backend,
            common::{Notes, OnPostgres},
            describe,
            errors::row_security_remedy,
            settings, snapshot,
        },
        sql::{AccessMode, Session},
    },
};

/// A waiting import is told from other sessions by its name.
const NAME: &str = "SELECT set_config('application_name', 'weirgate', true) WHERE current_setting('application_name') = ''";

impl DriverConnection {
    /// `first` is a statement that comes before the snapshot is taken, or is empty.
    pub fn begin_in_postgres(&mut self, access: AccessMode, first: &str) -> Result<Whereabouts> {
        // The ADBC driver takes one statement at a time, and would pass text on in the database's
        // own encoding.
        let begin = settings::begin(access, "");
        for statement in begin
            .split("; ")
            .chain(["SET LOCAL client_encoding = 'UTF8'", NAME])
        {
            // The empty statement marks the place for `first`, which may itself have a semicolon in
            // a name.
            let statement = if statement.is_empty() {
                first
            } else {
                statement
            };
            if !statement.is_empty() {
                self.wire.execute(statement)?;
            }
        }
        let row = self
            .wire
            .query(&Backend::query())?
            .pop()
            .unwrap_or_default();
        let backend = Backend::of(|at| row.get(at)?.as_deref());
        Ok(Whereabouts {
            looks: Vec::from_iter(backend.map(Backend::activity)),
            ending: backend.and_then(Backend::ending),
        })
    }
}

#[async_trait]
impl OnPostgres for PortableSession {
    fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }

    async fn begin_again(&mut self, first: &str) -> Result<()> {
        let first = first.to_owned();
        self.call(move |connection| {
            connection.wire.execute("ROLLBACK")?;
            connection.begin_transaction(AccessMode::Read, &first)
        })
        .await
    }
}

impl PortableSession {
    /// Adds what only the native store's description has. The columns' own names for their types
    /// stay, since they identify the table.
    pub async fn complete_from_postgres(&mut self, table: &mut StoredTable) -> Result<()> {
        let Some((native, _)) = describe::describe(self, &table.name).await? else {
            return Ok(());
        };
        for column in &mut table.columns {
            let Some(full) = native
                .columns
                .iter()
                .find(|full| full.name == column.name)
                .cloned()
            else {
                continue;
            };
            column.sequence = full.sequence;
            column.literal = full.literal;
            column.generated = full.generated;
            match (&column.fit, full.ty) {
                (Fit::Unchecked, LogicalType::Geometry(_)) => column.fit = Fit::Any,
                (Fit::Unchecked, _) => {
                    column.ty = full.ty;
                    column.fit = full.fit;
                }
                _ => {}
            }
        }
        table.may_skip_rows = native.may_skip_rows;
        table.cascades_to = native.cascades_to;
        table.refusals = native.refusals;
        Ok(())
    }

    /// With `row_security` off, a read that a policy would shorten fails. Planning it first gets
    /// the reason from any driver.
    pub async fn check_row_security(&mut self, selection: Selection<'_>) -> Result<()> {
        self.execute(
            &format!("SET LOCAL row_security = {}", self.allows_row_security),
            &[],
        )
        .await?;
        match self.execute(&snapshot::planning(selection), &[]).await {
            // The same read was planned without an error when the tables were locked, so only a
            // policy can fail it.
            Err(cause) if cause.kind() == ErrorKind::StoreRefused && !self.allows_row_security => {
                Err(cause
                    .with_kind(ErrorKind::Denied)
                    .noting(row_security_remedy()))
            }
            Err(cause) => Err(cause),
            Ok(_) => Ok(()),
        }
    }
}
