//! The classes and predicates of an import, and the identifiers that they become.

use std::collections::{BTreeMap, HashMap, HashSet};

use unicode_normalization::char::is_combining_mark;

use crate::error::{Result, fail};

/// They stay in memory. An IRI counts as its length and the room to name it.
const MOST_BYTES: usize = 64 << 20;
const TERM_BYTES: usize = 300;
const MOST_PREFIXES: usize = 10_000;

/// They win over a file's own, so that one graph has the same names in a syntax with no prefixes.
const WELL_KNOWN: [(&str, &str); 13] = [
    ("http://www.w3.org/1999/02/22-rdf-syntax-ns#", "rdf"),
    ("http://www.w3.org/2000/01/rdf-schema#", "rdfs"),
    ("http://www.w3.org/2002/07/owl#", "owl"),
    ("http://www.w3.org/2001/XMLSchema#", "xsd"),
    ("http://www.w3.org/2004/02/skos/core#", "skos"),
    ("http://www.w3.org/ns/shacl#", "sh"),
    ("http://www.w3.org/ns/prov#", "prov"),
    ("http://www.w3.org/ns/dcat#", "dcat"),
    ("http://xmlns.com/foaf/0.1/", "foaf"),
    ("http://purl.org/dc/elements/1.1/", "dc"),
    ("http://purl.org/dc/terms/", "dcterms"),
    ("http://schema.org/", "schema"),
    ("https://schema.org/", "schema"),
];

/// Names clash only within one use.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Label,
    Property,
    Edge,
    /// A language or a datatype, which needs no name.
    Tag,
}

#[derive(Default)]
pub(super) struct Vocabulary {
    /// For each use.
    terms: [HashMap<String, u32, foldhash::fast::RandomState>; 4],
    count: u32,
    bytes: usize,
    /// By namespace.
    prefixes: HashMap<String, String>,
}

pub(super) struct Names(Vec<String>);

impl Names {
    pub fn of(&self, term: u32) -> &str {
        self.0.get(term as usize).map_or("", String::as_str)
    }
}

fn identifier(text: &str) -> String {
    let text = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    let is_in_word = |sign: char| sign.is_alphanumeric() || sign == '_' || is_combining_mark(sign);
    let words = Vec::from_iter(text.split(|sign| !is_in_word(sign)).filter(|word| !word.is_empty()));
    words.join("_")
}

/// An IRI's namespace, and the identifier for the rest. Where that would be empty, the part before it stands in.
fn split(iri: &str) -> (&str, String) {
    let starts = iri.rmatch_indices(['#', '/', ':']).map(|(at, _)| at + 1).chain([0]);
    starts.map(|at| (&iri[..at], identifier(&iri[at..]))).find(|(_, name)| !name.is_empty()).unwrap_or((iri, "unnamed".to_owned()))
}

impl Vocabulary {
    pub fn term(&mut self, used_as: Use, iri: &str) -> Result<u32> {
        let terms = &mut self.terms[used_as as usize];
        if let Some(term) = terms.get(iri) {
            return Ok(*term);
        }
        self.bytes += iri.len() + TERM_BYTES;
        if self.bytes > MOST_BYTES {
            fail!(Limit, "{} distinct classes, predicates and datatypes are as many as one import takes; split the input", self.count);
        }
        terms.insert(iri.to_owned(), self.count);
        self.count += 1;
        Ok(self.count - 1)
    }

    pub fn declare(&mut self, prefix: &str, namespace: &str) {
        let prefix = identifier(prefix);
        if !prefix.is_empty() && self.prefixes.len() < MOST_PREFIXES {
            // The parser gives them in no order.
            let known = self.prefixes.entry(namespace.to_owned()).or_insert_with(|| prefix.clone());
            *known = prefix.min(std::mem::take(known));
        }
    }

    fn prefix(&self, namespace: &str) -> String {
        let known = WELL_KNOWN.iter().find(|(known, _)| *known == namespace).map(|(_, prefix)| (*prefix).to_owned());
        known.or_else(|| self.prefixes.get(namespace).cloned()).unwrap_or_else(|| split(namespace).1)
    }

    /// Also gives the names that have a prefix. None depends on the order of the statements.
    pub fn names(&self) -> (Names, Vec<String>) {
        let (mut names, mut prefixed) = (vec![String::new(); self.count as usize], Vec::new());
        for terms in &self.terms[..Use::Tag as usize] {
            let mut by_name = BTreeMap::<String, Vec<&String>>::new();
            terms.keys().for_each(|iri| by_name.entry(split(iri).1).or_default().push(iri));
            let mut taken: HashSet<String> = by_name.iter().filter(|(_, iris)| iris.len() == 1).map(|(name, _)| name.clone()).collect();
            for (name, iris) in by_name {
                if let [iri] = iris.as_slice() {
                    names[terms[*iri] as usize] = name;
                    continue;
                }
                let mut wished = Vec::from_iter(iris.into_iter().map(|iri| (format!("{}_{name}", self.prefix(split(iri).0)), iri)));
                wished.sort();
                for rivals in wished.chunk_by(|a, b| a.0 == b.0) {
                    for (wish, iri) in rivals {
                        let is_free = rivals.len() == 1 && taken.insert(wish.clone());
                        let name = if is_free { wish.clone() } else { format!("{wish}_{}", &blake3::hash(iri.as_bytes()).to_hex()[..12]) };
                        prefixed.push(name.clone());
                        names[terms[*iri] as usize] = name;
                    }
                }
            }
        }
        (Names(names), prefixed)
    }
}
