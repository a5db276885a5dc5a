//! Finding the records of a JSON document, without ever holding more than a chunk of the document.

use std::ops::Range;

use super::{
    framing::Framing,
    send::JsonCut,
    walker::{DocumentWalker, PassedValue},
};
use crate::{
    error::{Result, excerpt, fail, listed},
    format::{ChildLists, Flow, Outlet, Reader, lines::count_lines, window::Window},
    phrase::{option, phrase},
    schema::names,
};

/// How many of a wrapper's other keys are remembered for the notice.
const NAMED_KEYS: usize = 1000;
/// A longer key is remembered in part.
const REMEMBERED_BYTES: usize = 200;

/// An empty list has no items to show that it would hold the records. One of these names shows it
/// instead, or one of [`PAGING_WORDS`] in a key beside the list.
const LISTS_OF_RECORDS: [&str; 12] = [
    "data", "items", "results", "records", "rows", "value", "values", "entries", "elements",
    "content", "hits", "features",
];
const PAGING_WORDS: [&str; 14] = [
    "page",
    "pages",
    "paging",
    "pagination",
    "total",
    "count",
    "next",
    "previous",
    "cursor",
    "offset",
    "limit",
    "more",
    "meta",
    "links",
];

/// The dotted path of the records. None if they are the document itself or its items.
pub(super) fn records_path<'a>(source: &'a Reader<'a>) -> Result<Option<String>> {
    match source.options.records.as_deref() {
        Some("root") => return Ok(None),
        Some(path) => return Ok(Some(path.to_owned())),
        // A pushed object is one event, whatever lists it holds.
        None if source.input.is_body => return Ok(None),
        None => {}
    }
    let known = &source.input.records_path;
    if let Some(path) = known.get() {
        return Ok(path.clone());
    }
    let found = only_list_of_objects(source)?;
    Ok(known.get_or_init(|| found).clone())
}

pub(super) fn read<'a>(
    source: &'a Reader<'a>,
    window: Window<'a>,
    outlet: &mut dyn Outlet,
) -> Result<()> {
    let path = records_path(source)?;
    let mut reader = DocumentReader {
        source,
        walker: DocumentWalker::new(source, window),
        has_found_path: false,
        other_keys: Vec::new(),
    };
    let flow = match &path {
        Some(path) => reader.descend(path, outlet)?,
        None => reader.send_records(RecordsAt::Root, outlet)?,
    };
    if flow == Flow::Enough {
        return Ok(());
    }
    if reader.walker.peek()?.is_some() {
        return Err(reader.walker.expected("the end of the document"));
    }
    let Some(path) = path else {
        return Ok(());
    };
    let name = &source.input.name;
    let others = listed(&reader.other_keys);
    if !reader.has_found_path {
        fail!(
            Malformed,
            [
                "{name}: it has nothing at ",
                option("records"),
                " {path:?}; it has {others}"
            ]
        );
    }
    if !reader.other_keys.is_empty() {
        outlet.notice(phrase![
            "{name}: read the records in {path:?} and left out {others}; ",
            option("records").set_to("root|PATH"),
            " chooses others"
        ]);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum RecordsAt {
    /// Here records may also follow each other with no list around them, as in JSON Lines.
    Root,
    Key,
}

struct DocumentReader<'a> {
    source: &'a Reader<'a>,
    walker: DocumentWalker<'a>,
    has_found_path: bool,
    /// The keys that were passed over on the way to the records, and after them.
    other_keys: Vec<String>,
}

impl DocumentReader<'_> {
    /// Reads an object, and sends the records at `path` within it.
    fn descend(&mut self, path: &str, outlet: &mut dyn Outlet) -> Result<Flow> {
        if !self.walker.eat(b'{')? {
            let object = phrase!["an object with {path:?}, as ", option("records"), " says"];
            return Err(self.walker.expected(object));
        }
        let mut more = !self.walker.eat(b'}')?;
        while more {
            let key = self.walker.key()?;
            let flow = match path.strip_prefix(&key) {
                Some("") if self.has_found_path => {
                    return Err(self.walker.expected(format!("{key:?} only once")));
                }
                Some("") => {
                    self.has_found_path = true;
                    self.send_records(RecordsAt::Key, outlet)?
                }
                Some(rest) if rest.starts_with('.') => self.descend(&rest[1..], outlet)?,
                _ => {
                    if self.other_keys.len() < NAMED_KEYS {
                        self.other_keys.push(remembered(&key));
                    }
                    self.walker.pass(self.source.options.limits.depth)?;
                    Flow::More
                }
            };
            if flow == Flow::Enough {
                return Ok(flow);
            }
            more = self.walker.has_next_item(b'}')?;
        }
        Ok(Flow::More)
    }

    /// Sends a list's items, or a value that is no list as one record.
    fn send_records(&mut self, place: RecordsAt, outlet: &mut dyn Outlet) -> Result<Flow> {
        let sizing = self.source.sizing;
        let in_list = self.walker.eat(b'[')?;
        let mut more = !(in_list && self.walker.eat(b']')?);
        let mut records = Vec::new();
        self.walker.forget();
        loop {
            if more {
                records.push(self.walker.value()?);
                more = if in_list {
                    self.walker.has_next_item(b']')?
                } else {
                    place == RecordsAt::Root && self.walker.peek()?.is_some()
                };
            }
            if !more || self.walker.at >= sizing.bytes || records.len() >= sizing.rows(1) {
                let flow = self.send(std::mem::take(&mut records), outlet)?;
                if !more || flow == Flow::Enough {
                    return Ok(flow);
                }
            }
        }
    }

    /// Sends the bytes that the walker has passed, which hold `records`.
    fn send(&mut self, records: Vec<Range<usize>>, outlet: &mut dyn Outlet) -> Result<Flow> {
        let walker = &mut self.walker;
        let length = std::mem::take(&mut walker.at);
        let cut = JsonCut {
            framing: Framing::Document,
            records,
            length,
            lines: count_lines(&walker.window.view()[..length]),
        };
        cut.send(self.source, &mut walker.window, &walker.origin, outlet)
    }
}

/// The key of the list that holds the records, if the document is one object with a single list
/// of objects, or a page whose list is empty.
fn only_list_of_objects<'a>(source: &'a Reader<'a>) -> Result<Option<String>> {
    let mut walker = DocumentWalker::new(source, Window::open(source, &|_| {})?);
    let mut only = None;
    let mut empty_lists = Vec::new();
    let mut others = Vec::new();
    let mut more = walker.eat(b'{')? && !walker.eat(b'}')?;
    while more {
        let key = walker.key()?;
        match walker.pass(source.options.limits.depth)? {
            PassedValue::ListOfObjects if only.is_some() => return Ok(None),
            PassedValue::ListOfObjects => only = Some(key),
            _ if empty_lists.len() + others.len() >= NAMED_KEYS => {}
            PassedValue::EmptyList if key.len() <= REMEMBERED_BYTES => empty_lists.push(key),
            PassedValue::EmptyList | PassedValue::Other => others.push(remembered(&key)),
        }
        more = walker.has_next_item(b'}')?;
    }
    let Some(key) = only.or_else(|| list_of_empty_page(&empty_lists, &others).cloned()) else {
        return Ok(None);
    };
    let is_child_table = match &source.options.child_lists {
        ChildLists::Declared(tables) => tables.iter().any(|lists| lists[0] == key),
        ChildLists::All => false,
    };
    if is_child_table || walker.peek()?.is_some() {
        return Ok(None);
    }
    Ok(Some(key))
}

fn remembered(key: &str) -> String {
    if key.len() <= REMEMBERED_BYTES {
        key.to_owned()
    } else {
        excerpt(key.as_bytes(), REMEMBERED_BYTES)
    }
}

/// Which of an object's empty lists would hold its records. None if the object is rather a record
/// itself.
fn list_of_empty_page<'a>(empty: &'a [String], others: &[String]) -> Option<&'a String> {
    let by_name = empty
        .iter()
        .find(|key| LISTS_OF_RECORDS.iter().any(|name| names::same(name, key)));
    let is_paging = |key: &String| {
        names::snake(key)
            .split('_')
            .any(|word| PAGING_WORDS.contains(&word))
    };
    let has_id = others
        .iter()
        .any(|key| names::same(key.trim_start_matches('_'), "id"));
    let is_page = others.is_empty() || (others.iter().any(is_paging) && !has_id);
    match by_name {
        None if is_page => empty.first(),
        _ => by_name,
    }
}
