//! XLSX, XLS and ODS workbooks, through calamine: choosing the sheets, and reading each.

mod book;
mod cell;
mod compound_file;
mod marks;
mod merges;
mod ods;
mod package;
mod row;
mod sheet;
mod table;
mod xls;
mod xlsx;

pub(crate) use self::sheet::start_of_sheet_names;
use book::Workbook;
use calamine::{Data, Sheet, SheetType, SheetVisible};
use row::SheetValue;
use sheet::SheetReader;

use super::{
    Flow, Outlet, Reader, Sheets,
    layout::{self, SAMPLE_ROWS, SampleRow},
};
use crate::{
    error::{Error, Result, error, fail, listed},
    phrase::{Phrase, option, phrase},
    schema::names,
};

/// A sheet with a table is chosen before one with notes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SheetContent {
    Table,
    Notes,
}

/// A sheet that is not blank.
struct FilledSheet {
    name: String,
    is_hidden: bool,
    content: SheetContent,
}

struct ChosenSheet {
    name: String,
    /// The target table's name, where each sheet has its own.
    table: Option<String>,
}

pub(super) fn read(source: &Reader, outlet: &mut dyn Outlet) -> Result<()> {
    let name = &source.input.name;
    let mut book = Workbook::open(source)?;
    let mut all = book.sheets().to_vec();
    all.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let filled = match source.options.sheets {
        Sheets::One(_) => Vec::new(),
        _ => filled_sheets(&mut book, &all)?,
    };
    let chosen = choose(source, &all, &filled)?;
    if chosen.is_empty() {
        fail!(Malformed, "{name}: no sheet has any data; check the file");
    }
    if let Some(notice) = left_out_notice(name, &filled, &chosen) {
        outlet.notice(notice);
    }
    for sheet in chosen {
        let marks = book.marks(&sheet.name)?;
        let mut reader = SheetReader::new(source, &sheet.name, sheet.table, marks, outlet);
        if book.walk(&sheet.name, &mut |cell| reader.cell(cell))? == Flow::More {
            reader.finish()?;
        }
    }
    (source.progress)(source.input.size);
    Ok(())
}

fn filled_sheets(book: &mut Workbook, all: &[Sheet]) -> Result<Vec<FilledSheet>> {
    let mut filled = Vec::new();
    for sheet in all {
        if let Some(content) = content(book, &sheet.name)? {
            filled.push(FilledSheet {
                name: sheet.name.clone(),
                is_hidden: sheet.visible != SheetVisible::Visible,
                content,
            });
        }
    }
    Ok(filled)
}

fn choose(source: &Reader, all: &[Sheet], filled: &[FilledSheet]) -> Result<Vec<ChosenSheet>> {
    let position = |wanted| names::position(all.iter().map(|sheet| sheet.name.as_str()), wanted);
    let name_at = |at: Option<usize>, wanted| match at.and_then(|at| all.get(at)) {
        Some(sheet) => Ok(sheet.name.clone()),
        None => Err(no_such_sheet(source, wanted, all)),
    };
    let mut chosen = Vec::new();
    match &source.options.sheets {
        Sheets::One(wanted) => {
            let at = position(wanted).or_else(|| wanted.parse().ok());
            chosen.push(ChosenSheet {
                name: name_at(at, wanted)?,
                table: None,
            });
        }
        Sheets::Named(names) => {
            for wanted in names {
                chosen.push(ChosenSheet {
                    name: name_at(position(wanted), wanted)?,
                    table: Some(wanted.clone()),
                });
            }
        }
        Sheets::All => {
            for sheet in filled {
                chosen.push(ChosenSheet {
                    name: sheet.name.clone(),
                    table: Some(sheet.name.clone()),
                });
            }
        }
        Sheets::FirstWithData => {
            if let Some(sheet) = filled
                .iter()
                .min_by_key(|sheet| (sheet.is_hidden, sheet.content))
            {
                chosen.push(ChosenSheet {
                    name: sheet.name.clone(),
                    table: None,
                });
            }
        }
    }
    Ok(chosen)
}

fn no_such_sheet(source: &Reader, wanted: &str, all: &[Sheet]) -> Error {
    let name = &source.input.name;
    let sheets = listed(all.iter().map(|sheet| &sheet.name));
    error!(
        NotFound,
        "{name}: there is no sheet {wanted:?}; its sheets, counted from 0, are {sheets}"
    )
}

fn left_out_notice(name: &str, filled: &[FilledSheet], chosen: &[ChosenSheet]) -> Option<Phrase> {
    let read = Vec::from_iter(chosen.iter().map(|sheet| &sheet.name));
    let mut others = Vec::from_iter(filled.iter().map(|sheet| &sheet.name));
    others.retain(|sheet| !read.contains(sheet));
    if others.is_empty() {
        return None;
    }
    let read = listed(read);
    let others = listed(others);
    Some(phrase![
        "{name}: read {read} and left out {others}; ",
        option("sheet"),
        " or ",
        option("all_sheets"),
        " chooses others"
    ])
}

/// What a sheet's first rows look like. None if the sheet is blank.
fn content(book: &mut Workbook, sheet: &str) -> Result<Option<SheetContent>> {
    let mut rows: Vec<SampleRow> = Vec::new();
    book.walk(sheet, &mut |cell| {
        let text = match SheetValue::of(cell.value) {
            Some(value) if !value.text.trim().is_empty() => value.text,
            _ if matches!(cell.value, Data::Error(_)) => cell.value.to_string(),
            _ => return Ok(Flow::More),
        };
        let text = SampleRow::cell(text.as_bytes());
        let line = u64::from(cell.row) + 1;
        // A second cell in one row is enough to show a table.
        if let Some(last) = rows.last_mut()
            && last.line == line
        {
            last.cells.push(text);
            return Ok(Flow::Enough);
        }
        rows.push(SampleRow {
            line,
            cells: vec![text],
            ..SampleRow::default()
        });
        Ok(if rows.len() < SAMPLE_ROWS {
            Flow::More
        } else {
            Flow::Enough
        })
    })?;
    Ok(if rows.is_empty() {
        None
    } else if layout::is_notes(&rows) {
        Some(SheetContent::Notes)
    } else {
        Some(SheetContent::Table)
    })
}
