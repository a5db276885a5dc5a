//! Bringing a copy's columns in line with its source's, ahead of the rows.
//!
//! Each step commits by itself, and the stamp follows with the next batch. So after a crash the same
//! difference is found again, and every step is one that may be repeated.

use super::{
    shape::{ShapeColumn, TableShape},
    stamp::{ColumnStamp, ShapeStamp, short_hash},
};
use crate::{
    error::{Error, Result},
    follow::FollowContext,
    schema::{Column, LogicalType, names},
    store::{Capabilities, Reshape, StoredColumn, StoredTable},
};

pub(super) struct Reshaping<'a> {
    context: &'a FollowContext,
    store: Capabilities,
    shape: &'a TableShape,
    /// The shape that the copy has followed so far, if that is of the same table.
    earlier: Option<&'a ShapeStamp>,
    pub stored: StoredTable,
    /// A column lacks its values.
    pub needs_copy: bool,
    /// The store cannot make room for a column in the table that it has.
    pub needs_new_table: bool,
}

impl<'a> Reshaping<'a> {
    pub async fn run(
        stored: StoredTable,
        shape: &'a TableShape,
        earlier: Option<&'a ShapeStamp>,
        context: &'a FollowContext,
    ) -> Result<Self> {
        let mut reshaping = Self {
            context,
            store: context.store().capabilities(),
            shape,
            earlier: earlier.filter(|stamp| stamp.oid == shape.oid),
            stored,
            needs_copy: false,
            needs_new_table: false,
        };
        reshaping.follow_names().await?;
        for column in &shape.columns {
            reshaping.follow_type(column).await?;
        }
        reshaping.note_dropped_columns();
        Ok(reshaping)
    }

    fn name_of(&self, column: &ShapeColumn) -> String {
        self.store.storable_name(&column.name)
    }

    fn before(&self, column: &ShapeColumn) -> Option<ColumnStamp> {
        self.earlier?.column(column.number)
    }

    fn stamped(&self, stamp: ColumnStamp) -> Option<&StoredColumn> {
        self.stored
            .columns
            .iter()
            .find(|column| short_hash(&column.name) == stamp.name)
    }

    async fn make(&mut self, step: Reshape) -> Result<bool> {
        let is_made = self
            .context
            .store()
            .reshape(&self.stored.name, &step)
            .await?;
        if is_made {
            self.stored = self
                .context
                .describe(&self.stored.name)
                .await?
                .ok_or_else(Error::cancelled)?;
        }
        Ok(is_made)
    }

    /// Keeps a column's values under another name, so that a new column can have this one.
    async fn set_aside(&mut self, name: &str) -> Result<()> {
        let stem = names::shortened(name, self.store.max_name_bytes.saturating_sub(12));
        let mut unused = (1..).map(|number| format!("{stem}_before_{number}"));
        let to = unused
            .find(|to| self.stored.column(to).is_none())
            .unwrap_or_default();
        let is_of_key = self.stored.keys.iter().flatten().any(|key| key == name);
        let rename = Reshape::Rename {
            from: name.to_owned(),
            to: to.clone(),
        };
        self.needs_copy = true;
        if is_of_key || !self.make(rename).await? {
            self.needs_new_table = true;
        } else {
            let table = &self.stored.name;
            self.context.notice(format!("column {name:?} of table {table} has changed in the source, and its old values stay as {to:?}"));
        }
        Ok(())
    }

    async fn follow_names(&mut self) -> Result<()> {
        // Each column whose name is new, with the stored column that has its values.
        let mut moving = Vec::new();
        for column in &self.shape.columns {
            let (to, before) = (self.name_of(column), self.before(column));
            if before.is_none_or(|before| before.name != short_hash(&to)) {
                moving.push((
                    before.and_then(|before| Some(self.stamped(before)?.name.clone())),
                    to,
                ));
            }
        }
        while !moving.is_empty() {
            let occupant = |(from, to): &(Option<String>, String)| {
                let occupant = self.stored.column(to)?.name.clone();
                let was_another = self.earlier.is_some_and(|stamp| {
                    stamp
                        .columns
                        .iter()
                        .any(|own| own.name == short_hash(&occupant))
                });
                (from.as_ref() != Some(&occupant) && (was_another || from.is_some()))
                    .then_some(occupant)
            };
            let free = moving.iter().position(|step| occupant(step).is_none());
            let step = moving.remove(free.unwrap_or(0));
            if let Some(occupant) = occupant(&step) {
                self.set_aside(&occupant).await?;
                for (from, _) in &mut moving {
                    from.take_if(|from| *from == occupant);
                }
            }
            if let (Some(from), to) = step
                && !self.needs_new_table
            {
                let table = self.stored.name.clone();
                let is_renamed = self
                    .make(Reshape::Rename {
                        from: from.clone(),
                        to: to.clone(),
                    })
                    .await?;
                self.needs_copy |= !is_renamed;
                let outcome = if is_renamed {
                    "is renamed to"
                } else {
                    "stays as it is, since the source has renamed it to"
                };
                self.context
                    .notice(format!("column {from:?} of table {table} {outcome} {to:?}"));
            }
        }
        Ok(())
    }

    async fn follow_type(&mut self, column: &ShapeColumn) -> Result<()> {
        let (name, before) = (self.name_of(column), self.before(column));
        let now = ColumnStamp::of(column, &self.store);
        let may_differ = before.map_or(self.stored.ours, |before| {
            (before.ty, before.modifier) != (now.ty, now.modifier)
        });
        if let Some(stored) = self.stored.column(&name).filter(|_| may_differ).cloned() {
            let is_generated_otherwise = stored.generated && (column.is_sent || before.is_some());
            if is_generated_otherwise || !self.takes_values(&stored, column).await? {
                self.set_aside(&stored.name).await?;
            }
        }
        if self.stored.column(&name).is_some() {
            return Ok(());
        }
        self.needs_copy |= column.is_sent && before.is_some();
        if let Some(generation) = column
            .generation
            .as_ref()
            .filter(|_| !column.is_sent && self.store.exact_copies)
        {
            let definition = format!("{} {generation}", column.native());
            self.make(Reshape::Add {
                column: name,
                definition,
            })
            .await?;
        }
        Ok(())
    }

    /// In an exact copy, it gives the column the source's type if no stored value is lost by that.
    async fn takes_values(&mut self, stored: &StoredColumn, column: &ShapeColumn) -> Result<bool> {
        if self.store.exact_copies {
            let retype = Reshape::Retype {
                column: stored.name.clone(),
                native: column.native().to_owned(),
            };
            return Ok(stored.native == column.native() || self.make(retype).await?);
        }
        let wanted = self
            .context
            .store()
            .column_for(&Column::new(&stored.name, column.logical().0))
            .ty;
        // The import widens one kind of exact number to another.
        let is_exact_number = |ty: LogicalType| ty.is_number() && ty != LogicalType::Float64;
        let widens = self.store.widens
            && stored.inferred
            && is_exact_number(stored.ty)
            && is_exact_number(wanted);
        Ok(stored.ty == wanted || widens)
    }

    fn note_dropped_columns(&self) {
        for (number, stamp) in (1..).zip(self.earlier.iter().flat_map(|stamp| &stamp.columns)) {
            if !stamp.is_dropped()
                && self.shape.column(number).is_none()
                && !self
                    .shape
                    .columns
                    .iter()
                    .any(|other| short_hash(&self.name_of(other)) == stamp.name)
                && let Some(stored) = self.stamped(*stamp)
            {
                let (name, table) = (&stored.name, &self.stored.name);
                self.context.notice(format!(
                    "the source has dropped column {name:?}, and table {table} keeps its values"
                ));
            }
        }
    }
}
