//! One import's options, checked, with its declared schema read.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    declarations::{DeclaredTable, import_rules, leads_to},
    parts::{
        BadRowOptions, ShapeOptions, SourceOptions, TableOptions, WriteOptions, value_options,
    },
};
use crate::{
    error::Result,
    format::{ChildLists, ReadOptions, Sheets},
    infer::Rules,
    schema::{Geometry, LogicalType, TableName, names},
    spec::{ImportSpec, NameStyle, Nested, Schema, TableSchema},
    store::TableBlueprint,
    text::cells::TablePath,
};

pub(crate) struct Intent {
    pub read: ReadOptions,
    pub sourcing: SourceOptions,
    pub shaping: ShapeOptions,
    pub target: TableOptions,
    pub writing: WriteOptions,
    pub bad_rows: BadRowOptions,
    /// The options that a key's fingerprint covers.
    pub value_options: BTreeMap<String, serde_json::Value>,
    /// What `--job-column` holds.
    pub job: uuid::Uuid,
    /// Set for a table of a whole database's copy.
    pub blueprint: Option<Arc<TableBlueprint>>,
    /// The import's first source, for messages.
    pub source: String,
    /// The indexes that a new table gets beside that of `--order-by`.
    pub indexes: &'static [&'static [&'static str]],
    /// For each name of the sources' `name=value` folders, a value that a number or a boolean would
    /// spell otherwise.
    pub folder_labels: BTreeMap<String, String>,
    /// What `--type` and `--geometry` declare.
    pub(super) types: Vec<(String, LogicalType)>,
    /// The columns in `types` whose types only the messages' schemas give. A later schema may widen
    /// those.
    pub(super) typed_by_messages: Vec<String>,
    /// The rows are a graph's nodes or edges, which the store merges in its own way.
    pub is_graph: bool,
    /// The rows are a batch of messages.
    pub(super) is_sparse: bool,
    pub(super) tables: Vec<DeclaredTable>,
    /// What `--table` names.
    pub(super) root: Option<TableName>,
    /// For the columns that the schema does not declare.
    rules: Rules,
}

impl Intent {
    /// Checks the options, before any source is touched.
    pub fn new(spec: ImportSpec, schema: Schema) -> Result<Self> {
        spec.check()?;
        let rules = import_rules(&spec)?;
        let tables = DeclaredTable::all_of(&schema, &rules)?;
        let types = types_by_option(&spec)?;
        let wanted = if tables.is_empty() && types.is_empty() {
            wanted_columns(&spec)
        } else {
            None
        };
        let read = ReadOptions::new(
            &spec,
            sheets(&spec, &tables),
            child_lists(&spec, &tables),
            wanted,
        )?;
        let root = spec.table.as_deref().map(TableName::parse).transpose()?;
        Ok(Self {
            read,
            sourcing: SourceOptions::of(&spec),
            shaping: ShapeOptions::of(&spec),
            target: TableOptions::of(&spec),
            writing: WriteOptions::of(&spec)?,
            bad_rows: BadRowOptions::of(&spec),
            value_options: value_options(&spec)?,
            job: uuid::Uuid::nil(),
            blueprint: None,
            source: String::new(),
            indexes: &[],
            folder_labels: BTreeMap::new(),
            types,
            typed_by_messages: Vec::new(),
            is_graph: false,
            is_sparse: false,
            tables,
            root,
            rules,
        })
    }

    /// Notes the first source, after which the table is named by default.
    pub fn with_source(mut self, source: &str, stem: Option<&str>) -> Self {
        self.source = source.to_owned();
        if self.target.name.is_none() {
            self.target.name = stem.map(|stem| self.styled(stem));
        }
        self
    }

    /// `given` has the types that the messages' own schemas give, by path. The user's types win.
    pub fn for_messages(mut self, given: &[(String, LogicalType)]) -> Self {
        for (path, ty) in given {
            let name = self.name_of(path);
            let declared = self.type_of(&name);
            if declared.unwrap_or(*ty) == LogicalType::Json {
                self.read.whole.insert(path.clone());
            }
            if declared.is_none() {
                self.typed_by_messages.push(name.clone());
                self.types.push((name, *ty));
            }
        }
        for (name, ty) in &self.types {
            if *ty == LogicalType::Json && self.name_of(name) == *name {
                self.read.whole.insert(name.clone());
            }
        }
        for rules in self.tables.iter_mut().flat_map(|table| &mut table.rules) {
            rules.reads_alone = true;
        }
        self.rules.reads_alone = true;
        self.is_sparse = true;
        self
    }

    pub fn has_child_tables(&self) -> bool {
        !matches!(&self.read.child_lists, ChildLists::Declared(lists) if lists.is_empty())
    }

    /// What is declared of the tables, as JSON that is the same in every release.
    pub fn declarations(&self) -> serde_json::Value {
        self.tables
            .iter()
            .map(|table| table.schema.to_value())
            .collect()
    }

    /// The declared type of a column of the root table.
    pub fn type_of(&self, column: &str) -> Option<LogicalType> {
        let table = self.root.as_ref().map(TableName::plain).unwrap_or_default();
        self.type_by_option(&table, column)
            .or_else(|| self.declared(&TablePath::default())?.column(column)?.ty)
    }

    /// The last type that `--type` or `--geometry` gives the column.
    pub(super) fn type_by_option(&self, table: &str, column: &str) -> Option<LogicalType> {
        let (_, ty) = self
            .types
            .iter()
            .rfind(|(name, _)| Self::names_column(name, table, column))?;
        Some(*ty)
    }

    /// The columns of the root table that an option names.
    pub fn named_columns(&self) -> impl Iterator<Item = &str> {
        let lists = self
            .writing
            .on
            .iter()
            .chain(&self.writing.within)
            .chain(&self.shaping.select);
        let listed = lists.flat_map(|list| list.split(',')).map(str::trim);
        let typed = self.types.iter().map(|(name, _)| name.as_str());
        let declared = self
            .declared(&TablePath::default())
            .into_iter()
            .flat_map(|table| &table.columns)
            .map(|column| column.name.as_str());
        let assignments = self.shaping.map.iter().chain(&self.shaping.set);
        let assigned = assignments.map(|assignment| assignment.name.as_str());
        listed.chain(typed).chain(declared).chain(assigned)
    }

    /// The position among `tables` of the one that describes `path`. Of several, the sheet or
    /// `--table` picks one.
    pub(super) fn declared_position(&self, path: &TablePath) -> Option<usize> {
        let mut candidates =
            (0..self.tables.len()).filter(|at| leads_to(&self.tables[*at].lists, path));
        if candidates.clone().count() <= 1 {
            return candidates.next();
        }
        if let Some(sheet) = path.sheet.as_ref().or(self.sourcing.sheet.as_ref()) {
            return candidates.find(|at| names::same(self.tables[*at].sheet(), sheet));
        }
        let root = self.root.as_ref()?;
        candidates.find(|at| names::same(&self.tables[*at].schema.name, &root.name))
    }

    pub(super) fn declared(&self, path: &TablePath) -> Option<&TableSchema> {
        Some(&self.tables[self.declared_position(path)?].schema)
    }

    /// How to read a source's column.
    pub fn rules_for(&self, table: &TablePath, written: &[String], position: usize) -> &Rules {
        if self.declared(table).is_none() {
            return &self.rules;
        }
        let name = self.column_name(table, &written.join("."), position);
        self.rules_named(table, &name)
    }

    pub(super) fn rules_named(&self, table: &TablePath, column: &str) -> &Rules {
        let Some(at) = self.declared_position(table) else {
            return &self.rules;
        };
        let table = &self.tables[at];
        let declared = table
            .schema
            .columns
            .iter()
            .map(|column| column.name.as_str());
        names::position(declared, column).map_or(&self.rules, |at| &table.rules[at])
    }
}

fn types_by_option(spec: &ImportSpec) -> Result<Vec<(String, LogicalType)>> {
    let mut types = Vec::new();
    for declared in &spec.types {
        types.push((declared.name.clone(), declared.value.parse()?));
    }
    for column in &spec.geometry {
        types.push((column.clone(), LogicalType::Geometry(Geometry::default())));
    }
    Ok(types)
}

fn sheets(spec: &ImportSpec, tables: &[DeclaredTable]) -> Sheets {
    if let Some(sheet) = &spec.sheet {
        Sheets::One(sheet.clone())
    } else if let [only] = tables
        && let Some(sheet) = &only.schema.sheet
    {
        Sheets::One(sheet.clone())
    } else if spec.all_sheets {
        Sheets::All
    } else if tables.len() > 1 && tables.iter().all(|table| table.lists.is_empty()) {
        Sheets::Named(
            tables
                .iter()
                .map(|table| table.sheet().to_owned())
                .collect(),
        )
    } else {
        Sheets::FirstWithData
    }
}

fn child_lists(spec: &ImportSpec, tables: &[DeclaredTable]) -> ChildLists {
    let declared: Vec<_> = tables
        .iter()
        .map(|table| table.lists.clone())
        .filter(|lists| !lists.is_empty())
        .collect();
    if spec.nested == Nested::Tables && declared.is_empty() {
        ChildLists::All
    } else {
        ChildLists::Declared(declared)
    }
}

/// The source's columns that `--select` needs, where that can be told from their names alone.
fn wanted_columns(spec: &ImportSpec) -> Option<HashSet<String>> {
    let plain = !spec.select.is_empty()
        && !spec.has_expressions()
        && spec.map.is_empty()
        && spec.alias.is_empty()
        && spec.names == NameStyle::Keep
        && !spec.same_schema;
    plain.then(|| {
        spec.select
            .iter()
            .flat_map(|list| list.split(',').chain([list.as_str()]))
            .map(|name| name.trim().to_lowercase())
            .collect()
    })
}
