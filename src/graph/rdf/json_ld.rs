//! What the JSON-LD parser lets pass: nesting that would exhaust its stack, and the keys and digits that it drops.

use std::{collections::HashSet, io::Read};

use indexmap::IndexSet;
use json_event_parser::{JsonEvent, ReaderJsonParser};

use oxrdf::{BlankNodeRef, GraphName, Literal, NamedNodeRef, Quad, TermRef};

use crate::error::{Result, excerpt, fail, listed};

/// The parser recurses for each term that is defined through another.
const MOST_TERMS: usize = 10_000;
const KEYS_REMEMBERED: usize = 10_000;
/// A whole number with more digits is at least 1e21, which the standard makes a double.
const EXACT_DIGITS: usize = 21;

/// A look at a document and its contexts, which does not follow their scopes.
#[derive(Default, Clone)]
pub(super) struct Survey {
    terms: HashSet<String>,
    plain_keys: IndexSet<String>,
    rounded: Option<String>,
}

impl Survey {
    /// Faults of syntax are left to the parser, which stops at them too.
    pub fn read(&mut self, name: &str, json: impl Read, deepest: usize) -> Result<()> {
        let (mut parser, mut depth, mut context_at) = (ReaderJsonParser::new(json), 0_usize, None);
        loop {
            match parser.parse_next() {
                Ok(JsonEvent::StartArray | JsonEvent::StartObject) if depth == deepest => {
                    fail!(Limit, "{name}: JSON nests more than {deepest} deep; raise --max-depth")
                }
                Ok(JsonEvent::StartArray | JsonEvent::StartObject) => depth += 1,
                Ok(JsonEvent::EndArray | JsonEvent::EndObject) => {
                    depth = depth.saturating_sub(1);
                    context_at = context_at.filter(|at| *at < depth);
                }
                Ok(JsonEvent::ObjectKey(key)) if context_at.is_some_and(|at| at < depth) => {
                    if self.terms.insert(excerpt(key.as_bytes(), 200)) && self.terms.len() > MOST_TERMS {
                        fail!(Limit, "{name}: the contexts define more than {MOST_TERMS} terms; leave out those that are not used");
                    }
                }
                Ok(JsonEvent::ObjectKey(key)) => {
                    context_at = (key == "@context").then_some(depth);
                    if !key.starts_with('@') && !key.contains(':') && self.plain_keys.len() < KEYS_REMEMBERED {
                        self.plain_keys.insert(excerpt(key.as_bytes(), 200));
                    }
                }
                Ok(JsonEvent::Number(number)) if self.rounded.is_none() => {
                    let digits = number.trim_start_matches('-');
                    let is_long = digits.len() > EXACT_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
                    self.rounded = is_long.then(|| excerpt(number.as_bytes(), 80));
                }
                Ok(JsonEvent::Eof) | Err(_) => return Ok(()),
                Ok(_) => {}
            }
        }
    }

    pub fn notices(&self, name: &str) -> impl Iterator<Item = String> {
        let undefined = self.plain_keys.iter().filter(|key| !self.terms.contains("@vocab") && !self.terms.contains(*key));
        let undefined = Some(listed(undefined)).filter(|keys| !keys.is_empty()).map(|keys| {
            format!("{name}: no context defines {keys}, so they are left out unless they index a map; a context with @vocab keeps them")
        });
        let rounded = self.rounded.as_ref().map(|number| format!("{name}: JSON-LD makes {number} a double; in quotes it keeps its digits"));
        undefined.into_iter().chain(rounded)
    }
}

/// The first term that makes the standard leave this statement out. Keys that no context defines have a notice of their own.
pub(super) fn invalid_term(quad: &Quad) -> Option<String> {
    let invalid = |term: TermRef| match term {
        TermRef::NamedNode(node) => NamedNodeRef::new(node.as_str()).is_err().then(|| node.as_str().to_owned()),
        TermRef::BlankNode(node) => BlankNodeRef::new(node.as_str()).is_err().then(|| node.to_string()),
        TermRef::Literal(literal) => match literal.language() {
            Some(tag) => Literal::new_language_tagged_literal("", tag).is_err().then(|| tag.to_owned()),
            None => NamedNodeRef::new(literal.datatype().as_str()).is_err().then(|| literal.datatype().as_str().to_owned()),
        },
    };
    let graph = if let GraphName::NamedNode(name) = &quad.graph_name { Some(name.into()) } else { None };
    let terms = [(&quad.subject).into(), (&quad.predicate).into(), quad.object.as_ref()].into_iter().chain(graph);
    terms.filter(|_| quad.predicate.as_str().contains(':')).find_map(invalid)
}
