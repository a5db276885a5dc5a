//! Reading a mapping file, and making each of its entries an import of its own.
//!
//! An entry's paths start at the mapping's folder, and its options win over the command's.

use std::path::Path;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::paths::folder_of;
use crate::{
    error::{Error, Result, error, fail},
    spec::{
        GraphSource, GraphSpec, ImportSpec, Mapping, MappingSource, Mode, Role, VertexKey, keys,
    },
};

/// The options that an entry may not set for itself.
const OF_THE_WHOLE_IMPORT: [&str; 4] = ["graph", "store", "key", "transaction_rows"];

/// One value or a list of them.
#[derive(Deserialize)]
struct OneOrMore(#[serde(deserialize_with = "keys::list")] Vec<String>);

impl ImportSpec {
    /// The entries of the import's mapping, if it has one. This call blocks if the mapping is a
    /// file.
    pub(crate) fn mapped_entries(&self) -> Result<Vec<ImportSpec>> {
        let Some(graph) = &self.graph else {
            return Ok(Vec::new());
        };
        let entries = graph.mapped(self)?;
        Ok(entries.into_iter().map(|(spec, _)| spec).collect())
    }
}

impl GraphSpec {
    /// The entries of the graph's mapping, under the options of `command`. This call blocks if the
    /// mapping is a file.
    pub(crate) fn mapped(&self, command: &ImportSpec) -> Result<Vec<(ImportSpec, Role)>> {
        match &self.mapping {
            Some(MappingSource::Inline(mapping)) => mapping.entries(command, &self.folder),
            Some(MappingSource::File(path)) => {
                Mapping::read(path)?.entries(command, folder_of(path))
            }
            None => Ok(Vec::new()),
        }
    }
}

impl Mapping {
    fn read(path: &Path) -> Result<Self> {
        let file = path.display();
        let yaml = std::fs::read_to_string(path)
            .map_err(|cause| error!(NotFound, "cannot read the mapping {file}: {cause}"))?;
        keys::from_yaml(&yaml, file)
    }

    /// Each entry as an import of its own, vertices first.
    fn entries(&self, command: &ImportSpec, folder: &Path) -> Result<Vec<(ImportSpec, Role)>> {
        let sections = [
            ("vertices", &self.vertices),
            ("edges", &self.edges),
            ("tables", &self.tables),
        ];
        let mut entries = Vec::new();
        for (section, named) in sections {
            for (name, options) in named {
                let locate = |cause: Error| cause.within(format!("the mapping's {section}.{name}"));
                let mut options = options.clone();
                let role = take_role(section, name, &mut options).map_err(locate)?;
                let own = own_options(&options, &role, folder).map_err(locate)?;
                let spec = entry_spec(name, own, &role, command).map_err(locate)?;
                entries.push((spec, role));
            }
        }
        if self.vertices.is_empty() && self.edges.is_empty() {
            fail!(Usage, "the mapping has neither `vertices` nor `edges`");
        }
        Ok(entries)
    }

    /// The mapping with absolute paths, for a server to read.
    pub(crate) fn anchored(mut self, folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder.join("."))
            .map_err(|cause| error!(NotFound, "{}: {cause}", folder.display()))?;
        for section in [&mut self.vertices, &mut self.edges, &mut self.tables] {
            for options in section.values_mut() {
                rebase_sources(options, &folder)?;
            }
        }
        Ok(self)
    }
}

fn rebase_sources(options: &mut Map<String, Value>, folder: &Path) -> Result<()> {
    for name in ["source", "sources"] {
        let Some(OneOrMore(sources)) = take(options, name)? else {
            continue;
        };
        let mut spec = ImportSpec {
            sources,
            ..ImportSpec::default()
        };
        spec.rebase(folder);
        options.insert(name.to_owned(), spec.sources.into());
    }
    Ok(())
}

fn take<T: DeserializeOwned>(options: &mut Map<String, Value>, name: &str) -> Result<Option<T>> {
    let Some(value) = options.shift_remove(name) else {
        return Ok(None);
    };
    let value =
        serde_json::from_value(value).map_err(|cause| error!(Usage, "`{name}`: {cause}"))?;
    Ok(Some(value))
}

fn take_required<T: DeserializeOwned>(options: &mut Map<String, Value>, name: &str) -> Result<T> {
    take(options, name)?.ok_or_else(|| error!(Usage, "it needs `{name}`"))
}

/// Removes the keys that say what an entry's rows become, which leaves the options of an import.
fn take_role(section: &str, name: &str, options: &mut Map<String, Value>) -> Result<Role> {
    Ok(match section {
        "vertices" => Role::Vertices(VertexKey {
            label: take(options, "label")?.unwrap_or_else(|| name.to_owned()),
            column: take_required::<OneOrMore>(options, "key")?.0,
        }),
        "edges" => Role::Edges {
            kind: take(options, "type")?.unwrap_or_else(|| name.to_owned()),
            from: take_required(options, "from")?,
            to: take_required(options, "to")?,
        },
        _ => Role::Table,
    })
}

/// What the entry itself says, without the command's options.
fn own_options(options: &Map<String, Value>, role: &Role, folder: &Path) -> Result<ImportSpec> {
    let mut own = ImportSpec::from_options(options)?;
    // Stored vertices are updated by default, and follow an `on_duplicate` that is spelt out.
    let names_on_duplicate = options
        .keys()
        .any(|option| option.replace('-', "_") == "on_duplicate");
    if matches!(role, Role::Vertices(_)) && names_on_duplicate {
        own.mode.get_or_insert(Mode::Append);
    }
    own.rebase(folder);
    Ok(own)
}

/// The entry's `own` options over those of the `command`.
fn entry_spec(
    name: &str,
    own: ImportSpec,
    role: &Role,
    command: &ImportSpec,
) -> Result<ImportSpec> {
    let given = own.to_options()?;
    for option in OF_THE_WHOLE_IMPORT {
        if given.contains_key(option) {
            fail!(
                Usage,
                "`{option}` is for the whole import, and not for one entry"
            );
        }
    }
    let mut merged = inherited(command, &own, role).to_options()?;
    merged.extend(given);
    let mut spec = ImportSpec::from_options(&merged)?;
    spec.name = Some(name.to_owned());
    spec.table = own.table;
    spec.schema = own.schema.or_else(|| command.schema.clone());
    if spec.sources.is_empty() {
        fail!(Usage, "it needs a `source`, or the command one");
    }
    if matches!(role, Role::Table) {
        spec.table.get_or_insert_with(|| name.to_owned());
    } else {
        check_vertices_or_edges(&spec)?;
    }
    Ok(spec)
}

/// The options of the `command` that an entry takes over.
fn inherited(command: &ImportSpec, own: &ImportSpec, role: &Role) -> ImportSpec {
    let mut inherited = ImportSpec {
        graph: None,
        mode: None,
        transaction_rows: None,
        ..command.clone()
    };
    if matches!(role, Role::Table) {
        // A plain table has no key to upsert by or to find duplicates by, unless it names one
        // itself.
        inherited.mode = command.mode.filter(|mode| *mode != Mode::Upsert);
        if own.on.is_empty() {
            inherited.on_duplicate = own.on_duplicate;
        }
    }
    inherited
}

fn check_vertices_or_edges(spec: &ImportSpec) -> Result<()> {
    if !matches!(
        spec.mode,
        None | Some(Mode::Upsert | Mode::Append | Mode::Overwrite)
    ) {
        fail!(Usage, "its mode is upsert, append or overwrite");
    }
    for option in spec.to_options()?.keys() {
        let applies =
            GraphSource::Mapping.takes(option) || matches!(option.as_str(), "query" | "migrations");
        if !applies {
            fail!(
                Usage,
                "`{option}` applies only to plain tables; leave it out"
            );
        }
    }
    Ok(())
}
