//! The way from a source's columns through `--set`, `--where` and `--select` to the columns that
//! are stored.

use std::collections::HashMap;

use arrow::datatypes::{Field, Schema};

use super::{
    layout::{ColumnSource, InputColumn, Layout},
    reading::ReadAs,
    state::{ColumnFacts, SourcedColumn, TablePlanner},
    target::ColumnTarget,
};
use crate::{
    convert::transform::Expression,
    error::{Result, fail},
    infer::Evidence,
    phrase::option,
    schema::{LogicalType, names},
    spec::Assignment,
};

/// What becomes of the columns, by their names.
struct ColumnChoice {
    /// What `--set` computes. One that replaces a column has that column's spelling.
    sets: Vec<Assignment>,
    /// The columns to store, in their order.
    selected: Vec<String>,
    /// See [`Layout::unwanted`].
    unwanted: Vec<String>,
}

impl ColumnChoice {
    fn computes(&self, name: &str) -> bool {
        self.sets.iter().any(|set| set.name == name)
    }

    fn stores_as_read(&self, name: &String) -> bool {
        self.selected.contains(name) && !self.computes(name)
    }
}

impl<'a> TablePlanner<'a> {
    /// Fills in the layout's inputs and expressions, and gives the target of each selected column.
    pub(super) fn flow(
        &mut self,
        columns: &[SourcedColumn],
        parent: Option<&Layout>,
        layout: &mut Layout,
    ) -> Result<Vec<ColumnTarget>> {
        let choice = self.choose_columns(columns)?;
        let mut of_inputs = HashMap::new();
        for column in columns {
            let facts = self.facts_of(column, parent);
            let reading = if choice.stores_as_read(&column.name) {
                let mut target = self.target(&facts)?;
                let reading = self.reading_into(&mut target, &facts)?;
                of_inputs.insert(&column.name, target);
                reading
            } else if let Some(read_as) = self.unstored_type(column, &facts, &choice) {
                self.reading(&facts, read_as)?
            } else {
                continue;
            };
            layout.inputs.push(InputColumn {
                name: column.name.clone(),
                feed: column.source,
                reading,
            });
        }
        let fields = self.add_expressions(&choice.sets, layout)?;

        let mut targets = Vec::new();
        for name in &choice.selected {
            let target = match of_inputs.remove(name) {
                Some(target) => target,
                None => self.computed_target(name, &fields)?,
            };
            targets.push(target);
        }
        // A computed column is planned last, and yet stands where it is selected.
        if !layout.sets.is_empty() {
            self.new_columns.sort_by_cached_key(|new| {
                targets
                    .iter()
                    .position(|target| target.column.name == new.name)
            });
        }
        layout.unwanted = choice.unwanted;
        Ok(targets)
    }

    fn choose_columns(&mut self, columns: &[SourcedColumn]) -> Result<ColumnChoice> {
        let mut available = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let mut sets = if self.is_root() {
            self.intent.shaping.set.clone()
        } else {
            Vec::new()
        };
        for set in &mut sets {
            match names::position(available.iter().map(String::as_str), &set.name) {
                Some(replaced) => set.name.clone_from(&available[replaced]),
                None => available.push(set.name.clone()),
            }
        }
        let mut selected = self.selected(&available)?;
        if let Some(job) = &self.intent.writing.job_column
            && !selected.contains(job)
        {
            selected.push(job.clone());
        }
        selected.retain(|name| !self.is_left_to_target(name));
        let unwanted = self.leave_out(columns, &mut selected);
        Ok(ColumnChoice {
            sets,
            selected,
            unwanted,
        })
    }

    fn facts_of<'c>(&self, column: &'c SourcedColumn, parent: Option<&Layout>) -> ColumnFacts<'c>
    where
        'a: 'c,
    {
        let dictated = match (column.source, parent) {
            (ColumnSource::Parent { output, .. }, Some(parent)) => {
                Some(parent.write.columns[output].ty)
            }
            (ColumnSource::Generated, _) => Some(LogicalType::Uuid),
            (ColumnSource::Job, _) => Some(LogicalType::String),
            _ => None,
        };
        let profile = match column.source.source() {
            Some(at) if dictated.is_none() => Some(&self.profile.columns[at]),
            _ => None,
        };
        let evidence = match profile {
            Some(profile) => self.in_context(&column.name, profile.evidence),
            None => Evidence::of_type(dictated),
        };
        ColumnFacts {
            name: &column.name,
            evidence,
            dictated,
            profile,
        }
    }

    /// The type of a column that is not stored as it is read. None if no expression or check needs
    /// its values.
    fn unstored_type(
        &self,
        column: &SourcedColumn,
        facts: &ColumnFacts,
        choice: &ColumnChoice,
    ) -> Option<ReadAs> {
        let declared = self.declared_type(&column.name);
        let is_needed = self.intent.shaping.has_expressions()
            || declared.is_some()
            || choice.unwanted.contains(&column.name);
        if !is_needed {
            return None;
        }
        // The declared type of a computed column is that of the result, and not of the input that
        // it replaces.
        let declared = if choice.computes(&column.name) {
            None
        } else {
            declared
        };
        Some(match declared.or(self.type_without_values(column)) {
            Some(ty) => ReadAs::fixed(ty),
            None => ReadAs::inferred(self.inferred_type(&column.name, &facts.evidence)),
        })
    }

    /// Fills in the layout's sets and filter, and gives the fields that a row has after the sets.
    fn add_expressions(&self, sets: &[Assignment], layout: &mut Layout) -> Result<Vec<Field>> {
        let mut fields = Vec::from_iter(
            layout
                .inputs
                .iter()
                .map(|input| input.reading.ty.field(&input.name)),
        );
        let filter = if self.is_root() {
            self.intent.shaping.filter.as_deref()
        } else {
            None
        };
        // A filter that needs only the inputs runs before the sets.
        let early_filter = filter.and_then(|sql| compile(sql, &fields).ok());
        for Assignment { name, value: sql } in sets {
            let expression = compile(sql, &fields)
                .map_err(|cause| cause.within(option("set").set_to(format!("{name}={sql}"))))?;
            let ty = LogicalType::of_field(&expression.field).unwrap_or(LogicalType::String);
            match fields.iter_mut().find(|field| field.name() == name) {
                Some(replaced) => *replaced = ty.field(name),
                None => fields.push(ty.field(name)),
            }
            layout.sets.push((name.clone(), expression));
        }
        let Some(sql) = filter else {
            return Ok(fields);
        };
        let place = || option("where").set_to(sql);
        layout.filter_after_sets = early_filter.is_none();
        let filter = match early_filter {
            Some(filter) => filter,
            None => compile(sql, &fields).map_err(|cause| cause.within(place()))?,
        };
        if LogicalType::of_field(&filter.field) != Some(LogicalType::Boolean) {
            let gives = filter.field.data_type();
            fail!(
                Schema,
                [place(), ": it must be true or false, and it gives {gives}"]
            );
        }
        layout.filter = Some(filter);
        Ok(fields)
    }

    fn computed_target(&mut self, name: &str, fields: &[Field]) -> Result<ColumnTarget> {
        let field = fields.iter().find(|field| field.name() == name);
        let ty = field.and_then(LogicalType::of_field);
        let mut target = self.target(&ColumnFacts::outside_source(name, ty))?;
        let stored_type = target.column.ty;
        target.then = (ty != Some(stored_type)).then(|| self.typed_reading(name, stored_type));
        Ok(target)
    }
}

fn compile(sql: &str, fields: &[Field]) -> Result<Expression> {
    Expression::new(sql, &Schema::new(fields.to_vec()))
}
