//! The conversion actor's work on one chunk: transforms, the stored types and their limits, and the
//! store's encoding.
//!
//! No row is removed here, only marked, so that a row keeps its place and with it its line.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array,
        new_null_array,
    },
    buffer::BooleanBuffer,
    compute::{is_null, kernels::cmp, nullif, take},
    datatypes::{Field, Schema},
};

use super::{
    converted::{ConvertedChunk, Fate, TableRows},
    key_hashes::hashes_of,
    plan::{Plan, Purpose},
    typing::{TypedChunk, TypedTable, fault_of},
};
use crate::{
    convert::{
        Converted, Reading,
        fit::{self, Forbidden},
        transform::Expression,
        typed,
    },
    error::{Error, Result},
    infer::Evidence,
    phrase::{option, phrase},
    planner::{ColumnSource, Layout},
    schema::LogicalType,
    text::{
        cells::{ChildRow, Fault, Misfit, TypedColumn},
        render::ColumnView,
    },
};

/// An expression's result may nest as deep as any option allows.
const RESULT_DEPTH: usize = 1000;

pub(super) fn shape(
    TypedChunk {
        load,
        records: typed,
        permit,
    }: TypedChunk,
    plan: &Plan,
) -> Result<ConvertedChunk> {
    let mut fates = vec![Fate::Kept; typed.records.len()];
    for record in typed.faults.keys() {
        fates[*record] = Fate::Bad;
    }
    let mut chunk = ConvertedChunk {
        load,
        origin: typed.origin,
        records: typed.records,
        fates,
        faults: typed.faults,
        deleted: typed.deleted,
        tables: Vec::new(),
        lost_nan: Vec::new(),
        _permit: permit,
    };
    let layouts = &plan.layouts[load];
    if layouts.iter().any(|layout| layout.refuses_all) {
        for record in 0..chunk.fates.len() {
            chunk.reject(
                record,
                Fault::unreadable("it has no value that the table could take"),
            );
        }
    }
    let forbidden = plan.snapshot.capabilities().forbidden;
    for (index, (layout, table)) in layouts.iter().zip(typed.tables).enumerate() {
        if let Some(table) = table
            && table.rows > 0
            && !layout.outputs.is_empty()
        {
            let rows = Shaper::new(&mut chunk, layout, index, table).run(forbidden)?;
            chunk.tables.push(rows);
        }
    }
    // Only checks of keys make the sink drop rows, so without them the workers can encode too.
    let has_keys = layouts
        .iter()
        .filter(|layout| !layout.defers_checks)
        .any(|layout| !layout.write.key.is_empty() || !layout.checks.is_empty());
    if plan.purpose == Purpose::Import && !has_keys {
        encode_ahead(&mut chunk, plan)?;
    }
    Ok(chunk)
}

fn encode_ahead(chunk: &mut ConvertedChunk, plan: &Plan) -> Result<()> {
    let records = 0..chunk.fates.len();
    let keeps_all = chunk.keeps_all(&records);
    for table in chunk
        .tables
        .iter_mut()
        .filter(|table| table.absent.is_empty())
    {
        let kept = if keeps_all {
            table.batch.clone()
        } else {
            table.select(&table.kept(&records, &chunk.fates))?
        };
        let write = &plan.layouts[chunk.load][table.layout].write;
        if !write.key.is_empty() {
            table.key_hashes = hashes_of(kept.project(&write.key)?.columns())?;
        }
        table.encoded = Some(plan.encode(&write.columns, &kept)?);
    }
    Ok(())
}

/// An input, or what `--set` has made.
#[derive(Clone)]
struct ShapedColumn<'a> {
    name: &'a str,
    ty: LogicalType,
    array: ArrayRef,
}

/// Shapes one table of a chunk.
struct Shaper<'a> {
    chunk: &'a mut ConvertedChunk,
    layout: &'a Layout,
    /// The layout's position among its entry's.
    index: usize,
    rows: usize,
    child_rows: Vec<ChildRow>,
    columns: Vec<ShapedColumn<'a>>,
    /// By a column's name, the rows that lack it.
    absent: HashMap<&'a str, BooleanBuffer>,
}

impl<'a> Shaper<'a> {
    fn new(
        chunk: &'a mut ConvertedChunk,
        layout: &'a Layout,
        index: usize,
        table: TypedTable,
    ) -> Self {
        let columns = layout
            .inputs
            .iter()
            .zip(table.columns)
            .map(|(input, array)| ShapedColumn {
                name: &input.name,
                ty: input.reading.ty,
                array,
            });
        let absent = table
            .absent
            .into_iter()
            .map(|(input, rows)| (layout.inputs[input].name.as_str(), rows));
        Self {
            chunk,
            layout,
            index,
            rows: table.rows,
            child_rows: table.child_rows,
            columns: columns.collect(),
            absent: absent.collect(),
        }
    }

    fn run(mut self, forbidden: Forbidden) -> Result<TableRows> {
        let layout = self.layout;
        self.take_parent_keys()?;
        if !layout.filter_after_sets {
            self.filter()?;
        }
        for (name, expression) in &layout.sets {
            self.set(name, expression)?;
        }
        if layout.filter_after_sets {
            self.filter()?;
        }
        self.refuse_unwanted();
        let batch = self.outputs(forbidden)?;
        let absent =
            (0..layout.outputs.len()).filter_map(|at| Some((at, self.absent_from(at)?.clone())));
        Ok(TableRows {
            layout: self.index,
            batch,
            absent: absent.collect(),
            child_rows: self.child_rows,
            key_numbers: Vec::new(),
            standings: Vec::new(),
            encoded: None,
            key_hashes: Vec::new(),
        })
    }

    fn record_of(&self, row: usize) -> usize {
        self.child_rows
            .get(row)
            .map_or(row, |child| child.record as usize)
    }

    fn absent_from(&self, output: usize) -> Option<&BooleanBuffer> {
        let output = &self.layout.outputs[output];
        if !output.may_be_absent {
            return None;
        }
        self.absent.get(output.name.as_str())
    }

    fn reject(&mut self, column: &str, ty: LogicalType, misfits: Vec<Misfit>) {
        for misfit in misfits {
            let record = self.record_of(misfit.row);
            self.chunk
                .reject(record, fault_of(self.index, column, ty, misfit));
        }
    }

    fn refuse_unwanted(&mut self) {
        for ShapedColumn { name, ty, array } in Vec::from_iter(
            self.columns
                .iter()
                .filter(|column| self.layout.unwanted.iter().any(|name| name == column.name))
                .cloned(),
        ) {
            let view = ColumnView::new(&array, ty);
            let reason = phrase![
                "has no place in the table, which only ",
                option("schema_changes").set_to("add"),
                " would give it"
            ];
            let misfits = (0..self.rows)
                .filter_map(|row| Some(Misfit::new(row, view.text(row)?.as_bytes(), &reason)));
            self.reject(name, ty, misfits.collect());
        }
    }

    /// Gives a child's rows their parents' keys. A value that the source has for such a column must
    /// agree.
    fn take_parent_keys(&mut self) -> Result<()> {
        let parent = self
            .chunk
            .tables
            .iter()
            .find(|table| Some(table.layout) == self.layout.parent);
        let Some(parent) = parent.map(|parent| parent.batch.clone()) else {
            return Ok(());
        };
        let parent_rows =
            UInt32Array::from_iter_values(self.child_rows.iter().map(|child| child.parent_row));
        for (at, input) in self.layout.inputs.iter().enumerate() {
            let ColumnSource::Parent { output, .. } = input.feed else {
                continue;
            };
            let keys = take(parent.column(output), &parent_rows, None)?;
            let own = std::mem::replace(&mut self.columns[at].array, keys.clone());
            let view = ColumnView::new(&own, input.reading.ty);
            let mut misfits = Vec::new();
            for (row, differs) in cmp::neq(&own, &keys)?.iter().enumerate() {
                if differs == Some(true) {
                    misfits.push(Misfit {
                        row,
                        value: view.text(row),
                        reason: "is not the key of the record that holds it".into(),
                    });
                }
            }
            self.reject(&input.name, input.reading.ty, misfits);
        }
        Ok(())
    }

    /// The columns, null in the rows that are out, so that a row which `--where` guards against
    /// cannot fail an expression.
    fn visible(&self) -> Result<RecordBatch> {
        let is_out: BooleanArray = self
            .chunk
            .fates
            .iter()
            .map(|fate| Some(*fate != Fate::Kept))
            .collect();
        let has_rows_out = is_out.true_count() > 0;
        let mut arrays = Vec::with_capacity(self.columns.len());
        for ShapedColumn { array, .. } in &self.columns {
            arrays.push(if has_rows_out {
                nullif(array, &is_out)?
            } else {
                array.clone()
            });
        }
        batch_of(
            self.columns
                .iter()
                .map(|column| column.ty.field(column.name)),
            arrays,
            self.rows,
        )
    }

    fn set(&mut self, name: &'a str, expression: &Expression) -> Result<()> {
        let mut failures = Vec::new();
        let result = expression.evaluate(&self.visible()?, 0, &mut failures)?;
        let ty = LogicalType::of_field(&expression.field).unwrap_or(LogicalType::String);
        let Converted { array, misfits } = self.typed_result(expression, &result, ty)?;
        for failure in &mut failures {
            failure.reason = phrase![
                "cannot be computed by ",
                option("set"),
                ": ",
                &failure.reason
            ];
        }
        self.reject(name, ty, failures);
        self.reject(name, ty, misfits);
        // A result that is null for want of an input is absent too.
        let absent_inputs = expression
            .used
            .iter()
            .filter_map(|used| self.absent.get(used.as_str()).cloned());
        match absent_inputs.reduce(|a, b| &a | &b) {
            Some(lacks_input) => self
                .absent
                .insert(name, &lacks_input & is_null(&array)?.values()),
            None => self.absent.remove(name),
        };
        let column = ShapedColumn { name, ty, array };
        match self.columns.iter_mut().find(|other| other.name == name) {
            Some(replaced) => *replaced = column,
            None => self.columns.push(column),
        }
        Ok(())
    }

    fn typed_result(
        &self,
        expression: &Expression,
        result: &ArrayRef,
        ty: LogicalType,
    ) -> Result<Converted> {
        let field = expression
            .field
            .clone()
            .with_data_type(result.data_type().clone());
        let column = typed::normalize(&field, result, RESULT_DEPTH)?;
        if column.ty.is_none() {
            return Ok(Converted {
                array: new_null_array(&ty.arrow_type(), self.rows),
                misfits: Vec::new(),
            });
        }
        let mut reading = Reading::plain(ty);
        reading.rules.truncates_times = self.layout.truncates_times;
        typed::convert(&column, &reading, &mut Evidence::default())
    }

    fn filter(&mut self) -> Result<()> {
        let Some(filter) = &self.layout.filter else {
            return Ok(());
        };
        let mut failures = Vec::new();
        let passed = filter.evaluate(&self.visible()?, 0, &mut failures)?;
        for failure in failures {
            let reason = phrase![option("where"), " cannot be computed: ", failure.reason];
            self.chunk.reject(
                failure.row,
                Fault {
                    table: Some(self.index),
                    ..Fault::unreadable(reason)
                },
            );
        }
        for (record, passed) in passed.as_boolean().iter().enumerate() {
            if passed != Some(true)
                && self.chunk.fates[record] == Fate::Kept
                && !self.chunk.deletes(record)
            {
                self.chunk.fates[record] = Fate::Filtered;
            }
        }
        Ok(())
    }

    /// The table's columns, as the types that are stored.
    fn outputs(&mut self, forbidden: Forbidden) -> Result<RecordBatch> {
        let layout = self.layout;
        let columns = std::mem::take(&mut self.columns).into_iter();
        let mut by_name: HashMap<_, _> = columns.map(|column| (column.name, column)).collect();
        let mut arrays = Vec::with_capacity(layout.outputs.len());
        for (at, output) in layout.outputs.iter().enumerate() {
            let column = by_name
                .remove(output.name.as_str())
                .ok_or_else(|| Error::internal("an output has no column"))?;
            arrays.push(self.fit_output(at, column, forbidden)?);
        }
        batch_of(
            layout
                .write
                .columns
                .iter()
                .map(|column| column.ty.field(&column.name)),
            arrays,
            self.rows,
        )
    }

    /// Rejects the rows whose value the stored column would change or refuse.
    fn fit_output(
        &mut self,
        at: usize,
        column: ShapedColumn<'_>,
        forbidden: Forbidden,
    ) -> Result<ArrayRef> {
        let layout = self.layout;
        let stored = &layout.write.columns[at];
        let mut array = column.array;
        if let Some(reading) = &layout.outputs[at].then {
            let converted = typed::convert(
                &TypedColumn::new(Some(column.ty), array),
                reading,
                &mut Evidence::default(),
            )?;
            self.reject(&stored.name, stored.ty, converted.misfits);
            array = converted.array;
        }
        // A value that a foreign key's target cannot hold is not in the target, and could not be
        // sent to look it up.
        let targets = layout
            .checks
            .iter()
            .filter(|check| check.output == at)
            .map(|check| &check.target);
        let mut loses_nan = false;
        for column in [stored].into_iter().chain(targets) {
            let fitted = fit::check(
                &mut array,
                stored.ty,
                &column.fit,
                &column.native,
                forbidden,
            )?;
            self.reject(&stored.name, stored.ty, fitted.misfits);
            loses_nan |= fitted.lost_nan;
        }
        if loses_nan {
            self.chunk.lost_nan.push(format!(
                "column {:?} of table {} has NaN, which the store keeps as null",
                stored.name, layout.shown
            ));
        }
        if array.null_count() > 0 || loses_nan {
            self.reject_required_nulls(at, &array, loses_nan);
        }
        Ok(array)
    }

    fn reject_required_nulls(&mut self, at: usize, array: &ArrayRef, loses_nan: bool) {
        let layout = self.layout;
        let Some(reason) = layout.outputs[at].required else {
            return;
        };
        let stored = &layout.write.columns[at];
        let is_key = layout.write.key.contains(&at);
        let view = ColumnView::new(array, stored.ty);
        let nulls = (0..self.rows)
            .filter(|row| {
                view.is_null(*row) || (loses_nan && view.text(*row).as_deref() == Some("NaN"))
            })
            // A row that deletes needs only its key.
            .filter(|row| is_key || !self.chunk.deletes(self.record_of(*row)))
            // Only the store knows whether a row that lacks the column has it already.
            .filter(|row| {
                !self
                    .absent_from(at)
                    .is_some_and(|absent| absent.value(*row))
            });
        let misfits = nulls
            .map(|row| Misfit {
                row,
                value: None,
                reason: reason.into(),
            })
            .collect();
        self.reject(&stored.name, stored.ty, misfits);
    }
}

fn batch_of(
    fields: impl Iterator<Item = Field>,
    arrays: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
}
