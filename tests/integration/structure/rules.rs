//! The rules for the crate's structure. Each gives one finding for every breach.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};

use super::{
    condition::can_be_built,
    outline::{Outline, Target, Text, TypeDefinition},
};

/// These stand above every module.
const ABOVE_THE_TABLE: [&str; 2] = ["lib", "hot_path"];
/// Only a user of the command line reads what these say.
const MAY_NAME_FLAGS: [&str; 3] = ["src/cli/", "src/phrase.rs", "src/server/config.rs"];
const DEFINE_SETTINGS: [&str; 2] = ["src/spec/", "src/server/config.rs"];

/// The top-level modules in the table of `docs/architecture.md`, highest first.
pub fn layers(manual: &str) -> Vec<&str> {
    let rows = manual
        .lines()
        .skip_while(|line| !line.starts_with("| `src/` |"))
        .take_while(|line| line.starts_with('|'))
        .skip(2);
    rows.map(|row| row.split('`').nth(1).unwrap().trim_end_matches(".rs"))
        .filter(|name| !name.contains('/'))
        .collect()
}

fn top_module(file: &str) -> &str {
    file.split(['/', '.']).nth(1).unwrap()
}

pub fn unlisted_modules(outline: &Outline, layers: &[&str]) -> BTreeSet<String> {
    let modules = outline.scopes.iter().map(|scope| top_module(&scope.file));
    modules
        .filter(|module| !layers.contains(module) && !ABOVE_THE_TABLE.contains(module))
        .map(|module| format!("docs/architecture.md does not list {module}"))
        .collect()
}

pub fn upward_imports(outline: &Outline, layers: &[&str]) -> BTreeSet<String> {
    let depth = |file: &str| layers.iter().position(|name| *name == top_module(file));
    let mut findings = BTreeSet::new();
    for mention in &outline.mentions {
        let file = &outline.scopes[mention.scope].file;
        let Some(own_depth) = depth(file) else {
            continue;
        };
        // A path that only passes through a higher module depends on that module too.
        let steps = 1..=mention.path.len();
        for target in steps.flat_map(|end| outline.resolve(mention.scope, &mention.path[..end])) {
            let other = outline.file_of(&target);
            if depth(other).is_some_and(|depth| depth < own_depth) {
                let path = mention.path.join("::");
                let module = top_module(other);
                findings.insert(format!("{file} imports {path} from {module}, above it"));
            }
        }
    }
    findings
}

/// One finding for each group of files that all reach each other, with the names on each edge.
pub fn circles(outline: &Outline) -> BTreeSet<String> {
    let mut edges = BTreeMap::<_, BTreeSet<String>>::new();
    for mention in outline
        .mentions
        .iter()
        .filter(|mention| !mention.is_re_export)
    {
        let from = outline.scopes[mention.scope].file.as_str();
        for target in outline.resolve(mention.scope, &mention.path) {
            let to = outline.file_of(&target);
            if let Target::Item { name, .. } = target
                && from != to
            {
                edges.entry((from, to)).or_default().insert(name);
            }
        }
    }

    let graph = DiGraphMap::<&str, ()>::from_edges(edges.keys().copied());
    let mut findings = BTreeSet::new();
    for group in tarjan_scc(&graph).iter().filter(|group| group.len() > 1) {
        let mut finding = format!("{} files import each other in a circle:", group.len());
        for ((from, to), names) in &edges {
            if group.contains(from) && group.contains(to) {
                let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
                finding += &format!("\n  {from} -> {to}: {names}");
            }
        }
        findings.insert(finding);
    }
    findings
}

/// Two types may share a name only if no build has both.
pub fn shared_type_names(outline: &Outline) -> BTreeSet<String> {
    let mut by_name = BTreeMap::<_, Vec<&TypeDefinition>>::new();
    for definition in &outline.types {
        by_name
            .entry(&definition.name)
            .or_default()
            .push(definition);
    }
    let mut findings = BTreeSet::new();
    for (name, definitions) in by_name {
        let clashes = definitions.iter().enumerate().any(|(position, one)| {
            definitions[..position]
                .iter()
                .any(|other| can_be_built(&[&one.conditions[..], &other.conditions].concat()))
        });
        if clashes {
            let files: Vec<_> = definitions.iter().map(|own| own.file.as_str()).collect();
            findings.insert(format!("{name} is defined in {}", files.join(", ")));
        }
    }
    findings
}

/// Each `--flag` in a text, also one that a format string makes, as `--{name}` does.
pub fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|sign: char| !sign.is_alphanumeric() && !"-{}".contains(sign));
    let words = words.map(|word| match word.find("}--") {
        Some(end) => &word[end + 1..],
        None => word,
    });
    words.filter(|word| {
        let name = word.strip_prefix("--").unwrap_or_default();
        name.starts_with(|sign: char| sign.is_ascii_lowercase() || sign == '{')
    })
}

fn is_under(file: &str, places: &[&str]) -> bool {
    places.iter().any(|place| file.starts_with(place))
}

pub fn flags_in_strings(outline: &Outline) -> BTreeSet<String> {
    let mut findings = BTreeSet::new();
    for Text { file, text } in &outline.strings {
        // A whole command in backticks is typed into a shell, and `--features` is cargo's.
        let commands = ["pg_dump ", "weirgate ", "eval "];
        let is_command = |part: &&str| commands.iter().any(|name| part.starts_with(name));
        let ours = text.split('`').filter(|part| !is_command(part));
        let names_a_flag = ours.flat_map(flags_in).any(|flag| flag != "--features");
        if names_a_flag && !is_under(file, &MAY_NAME_FLAGS) {
            findings.insert(format!(
                "{file} names a flag; use phrase::option in {text:?}"
            ));
        }
    }
    findings
}

/// `help` is the text of every command's `--help`.
pub fn unknown_options(outline: &Outline, help: &str) -> BTreeSet<String> {
    let mut keys: BTreeSet<_> = flags_in(help)
        .map(|flag| flag[2..].replace('-', "_"))
        .collect();
    for field in &outline.serde_fields {
        if is_under(&field.file, &DEFINE_SETTINGS) {
            keys.insert(field.text.clone());
        }
    }
    let unknown = outline
        .options
        .iter()
        .filter(|key| !keys.contains(&key.text));
    unknown
        .map(|Text { file, text }| format!("{file} names {text:?}, which is no option"))
        .collect()
}
