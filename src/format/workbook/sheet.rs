//! The cells of one sheet into chunks. A typed cell becomes its exact text, and is then read like any other.

use std::{collections::BTreeMap, sync::Arc};

use calamine::Data;
use chrono::{NaiveTime, TimeDelta};

use crate::{
    error::{Result, fail},
    format::{
        Body, Chunk, Flow, Outlet, Reader,
        header::{self, SAMPLE_ROWS, SampleRow},
        writer::write_csv_cell,
    },
    schema::names,
    text::cells::{Cell, CellKind, Decoded, Faults, Origin, RecordSpan, Records, SourceColumn, SourceTable, TablePath, Values},
    text::number::EXACT_IN_FLOAT,
};

#[derive(Default)]
struct Row {
    line: u64,
    cells: Vec<Option<(String, CellKind)>>,
}

impl Row {
    fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.as_ref().map_or("", |(text, _)| text))
    }

    /// The row as a line of CSV, which is its raw text.
    fn write(&self, out: &mut Vec<u8>) {
        for (at, text) in self.texts().enumerate() {
            out.extend((at > 0).then_some(b','));
            if !text.is_empty() {
                write_csv_cell(text.as_bytes(), b',', out);
            }
        }
    }
}

pub(super) struct SheetReader<'a> {
    source: &'a Reader<'a>,
    outlet: &'a mut dyn Outlet,
    name: Arc<str>,
    table: TablePath,
    current: Row,
    /// Rows not yet sent, and the size of their text.
    rows: Vec<Row>,
    bytes: usize,
    /// Once the header is found: the origin, and each column's name as written, blank if it has none.
    header: Option<(Arc<Origin>, Vec<String>)>,
    /// By column, what happened to some of its cells, and on which line first.
    remarks: BTreeMap<(usize, &'static str), u64>,
}

pub(super) fn is_blank(value: &Data) -> bool {
    matches!(value, Data::Empty) || matches!(value, Data::String(text) if text.trim().is_empty())
}

impl<'a> SheetReader<'a> {
    pub fn new(source: &'a Reader<'a>, sheet: &str, table: Option<String>, outlet: &'a mut dyn Outlet) -> Self {
        let (name, table) = (format!("{}[{sheet}]", source.input.name).into(), TablePath { sheet: table, lists: Vec::new() });
        Self { source, outlet, name, table, current: Row::default(), rows: Vec::new(), bytes: 0, header: None, remarks: BTreeMap::new() }
    }

    pub fn cell(&mut self, row: u32, column: u32, value: &Data, unsaved: bool) -> Result<Flow> {
        let (line, column, options) = (u64::from(row) + 1, column as usize, self.source.options);
        if line <= options.skip_rows.unwrap_or(0) {
            return Ok(Flow::More);
        }
        if line != self.current.line && self.end_row(line)? == Flow::Enough {
            return Ok(Flow::Enough);
        }
        if matches!(value, Data::Float(number) if (EXACT_IN_FLOAT as f64..9e18).contains(&number.abs())) {
            self.remarks.entry((column, "whole numbers above 2^53 have only the 15 to 17 digits that a workbook keeps")).or_insert(line);
        }
        let cell = match value {
            Data::Error(_) => Some(self.null(column, "error cells are read as null")),
            _ if unsaved => Some(self.null(column, "formulas with no saved value are read as null")),
            _ => text_of(value),
        };
        if let Some(cell) = cell {
            options.limits.check_columns(&self.name, column + 1)?;
            if cell.0.len() > options.limits.record {
                return Err(options.limits.record_too_large(&self.name, line));
            }
            self.bytes += cell.0.len();
            self.current.cells.resize(self.current.cells.len().max(column + 1), None);
            self.current.cells[column] = Some(cell);
        }
        Ok(Flow::More)
    }

    /// A null that keeps its row from being blank.
    fn null(&mut self, column: usize, cause: &'static str) -> (String, CellKind) {
        self.remarks.entry((column, cause)).or_insert(self.current.line);
        ("\\N".to_owned(), CellKind::Text)
    }

    fn end_row(&mut self, next_line: u64) -> Result<Flow> {
        let row = std::mem::replace(&mut self.current, Row { line: next_line, cells: Vec::new() });
        let width = row.cells.len();
        if row.texts().any(|text| !text.trim().is_empty()) {
            self.rows.push(row);
        }
        let due = match self.header {
            None => self.rows.len() >= SAMPLE_ROWS,
            Some(_) => self.bytes >= self.source.sizing.bytes / 2 || self.rows.len() >= self.source.sizing.rows(width),
        };
        if due { self.send() } else { Ok(Flow::More) }
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_row(0)?;
        self.send()?;
        let written = self.header.iter().flat_map(|(_, written)| written.iter().map(String::as_str));
        let names = names::distinct(written);
        for ((column, cause), line) in self.remarks {
            let name = names.get(column).cloned().unwrap_or_else(|| format!("column_{}", column + 1));
            self.outlet.notice(format!("{}:{line}: in column {name:?}, {cause}", self.name));
        }
        Ok(())
    }

    fn find_header(&mut self) -> Result<(Arc<Origin>, Vec<String>)> {
        let sample: Vec<_> =
            self.rows.iter().map(|row| SampleRow { line: row.line, cells: row.texts().map(String::from).collect() }).collect();
        if sample.is_empty() {
            fail!(Malformed, "{}: the sheet has no header and no rows; check --sheet and --skip-rows", self.name);
        }
        let options = self.source.options;
        let header = header::find(&self.name, &sample, options.skip_rows.is_none(), options.header);
        header.notices.into_iter().for_each(|notice| self.outlet.notice(notice));
        let mut line = Vec::new();
        self.rows[header.titles].write(&mut line);
        self.rows.drain(..header.titles + usize::from(header.present));
        let written = header.names.iter().zip(header.unnamed).map(|(name, unnamed)| if unnamed { String::new() } else { name.join("") });
        let line = header.present.then(|| String::from_utf8_lossy(&line).into_owned());
        Ok((
            Arc::new(Origin { name: self.name.clone(), index: self.source.index, header: line, deletions: Default::default() }),
            written.collect(),
        ))
    }

    fn send(&mut self) -> Result<Flow> {
        let header = self.header.take().map_or_else(|| self.find_header(), Ok)?;
        let (origin, written) = self.header.insert(header);
        // A value to the right of the header is a column with a blank name, as it is when the sheet is saved as CSV.
        written.resize(self.rows.iter().map(|row| row.cells.len()).fold(written.len(), usize::max), String::new());
        let (mut text, mut spans, mut columns) = (Vec::new(), Vec::new(), vec![Vec::new(); written.len()]);
        for (index, row) in std::mem::take(&mut self.rows).into_iter().enumerate() {
            let start = text.len() as u32;
            row.write(&mut text);
            spans.push(RecordSpan { line: row.line, start, end: text.len() as u32 });
            for (cells, (value, kind)) in columns.iter_mut().zip(row.cells).filter_map(|(cells, cell)| Some((cells, cell?))) {
                cells.push(Cell::append(&mut text, value.as_bytes(), index, kind));
            }
        }
        self.bytes = 0;
        let columns = names::distinct(&*written).into_iter().zip(columns).zip(&*written);
        let columns = columns.map(|((name, cells), written)| SourceColumn {
            path: Arc::new([name]),
            values: Values::Cells(cells),
            optional: written.is_empty(),
        });
        let (rows, cost) = (spans.len(), self.source.sizing.cost(text.len(), spans.len(), written.len()));
        let tables = vec![SourceTable { path: self.table.clone(), rows, columns: columns.collect(), ..SourceTable::default() }];
        let decoded = Decoded {
            origin: origin.clone(),
            records: Records::Text { text: text.into(), spans, offset: 0 },
            tables,
            faults: Faults::new(),
            first_short_row: None,
        };
        self.outlet.send(Chunk { origin: origin.clone(), cost, records: rows, body: Body::Ready(Box::new(decoded)) })
    }
}

fn text_of(value: &Data) -> Option<(String, CellKind)> {
    Some(match value {
        Data::Empty | Data::Error(_) => return None,
        Data::String(text) if text.is_empty() => return None,
        Data::String(text) => (text.clone(), CellKind::Text),
        Data::Bool(flag) => (flag.to_string(), CellKind::Flag),
        Data::Int(number) => (number.to_string(), CellKind::Number),
        Data::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => (number.to_string(), CellKind::Number),
        Data::Float(number) => (format!("{number:?}"), CellKind::Number),
        Data::DateTime(serial) if serial.is_duration() || (0.0..1.0).contains(&serial.as_f64()) => elapsed(serial.as_f64() * 86_400.0),
        Data::DateTime(serial) => match serial.as_datetime().filter(|_| serial.as_f64().abs() < 3e6) {
            Some(moment) if moment.time() == NaiveTime::MIN => (moment.date().to_string(), CellKind::Moment),
            Some(moment) => (moment.to_string(), CellKind::Moment),
            None => (format!("{:?}", serial.as_f64()), CellKind::Number),
        },
        Data::DateTimeIso(text) => (text.strip_suffix("T00:00:00").unwrap_or(text).to_owned(), CellKind::Moment),
        Data::DurationIso(text) => iso_seconds(text).map_or_else(|| (text.clone(), CellKind::Literal), elapsed),
    })
}

/// A time of day, or hours, minutes and seconds as text if it is no time of day. Workbooks keep milliseconds.
fn elapsed(seconds: f64) -> (String, CellKind) {
    let millis = (seconds.abs() * 1000.0).round() as i64;
    let clock = (NaiveTime::MIN + TimeDelta::milliseconds(millis % 3_600_000)).to_string();
    let text = format!("{}{:02}{}", if seconds < 0.0 { "-" } else { "" }, millis / 3_600_000, &clock[2..]);
    (text, CellKind::Moment)
}

/// OpenDocument writes a time as `PT08H30M00S`.
fn iso_seconds(text: &str) -> Option<f64> {
    let (hours, rest) = text.strip_prefix("PT")?.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    Some(hours.parse::<f64>().ok()? * 3600.0 + minutes.parse::<f64>().ok()? * 60.0 + seconds.parse::<f64>().ok()?)
}
