//! The stored column that takes one column's values: a new one, or one that the table has.

use super::{
    notice::Notice,
    reading::ReadAs,
    state::{ColumnFacts, TablePlanner},
};
use crate::{
    convert::Reading,
    error::{Result, fail},
    infer::{ColumnProfile, Conventions, Evidence, Seen},
    phrase::{option, phrase},
    schema::{Column, Geometry, LogicalType, NestedType, names},
    spec::SchemaChanges,
    store::StoredColumn,
};

pub(super) struct ColumnTarget {
    /// The column's name among the inputs and what `--set` makes.
    pub name: String,
    pub column: StoredColumn,
    pub read_as: ReadAs,
    /// The stored column has its type from an earlier import's values.
    pub is_inferred: bool,
    /// The way from `read_as` to the stored type, where a declared type is not the stored one.
    pub then: Option<Reading>,
}

impl TablePlanner<'_> {
    /// Finds or adds the column, and widens it if that is allowed.
    pub(super) fn target(&mut self, facts: &ColumnFacts) -> Result<ColumnTarget> {
        let name = facts.name;
        if let Some(target) = self.verbatim_target(name)? {
            return Ok(target);
        }
        let stored_name = self.storable_name(name);
        if stored_name != name {
            self.notices.push(Notice::fit(format!(
                "the store cannot hold the column name {name:?}, so it becomes {stored_name:?}"
            )));
        }
        let declared = self.declared_type(name).or(self.referenced_type(name)?);
        let ty = facts
            .dictated
            .or(declared)
            .unwrap_or_else(|| self.inferred_type(name, &facts.evidence));
        // How the values would be read if the table had no say.
        let own = ReadAs {
            ty: self.with_srid(ty, &facts.evidence),
            fixed: declared.is_some(),
        };
        let stored = self.stored_column(name);
        if let Some(LogicalType::Geometry(geometry)) = facts.evidence.typed
            && geometry.srid == Geometry::NO_CODE
        {
            self.check_crs_is_named(name, own.ty, stored)?;
        }
        match stored {
            Some(stored) => self.stored_target(facts, stored, declared, own),
            None => self.new_target(facts, declared, own),
        }
    }

    /// The reading of a column that is stored as it is read. Times that travel as text make the
    /// target's column text too.
    pub(super) fn reading_into(
        &mut self,
        target: &mut ColumnTarget,
        facts: &ColumnFacts,
    ) -> Result<Reading> {
        let ty = target.read_as.ty;
        let mut reading = self.reading(facts, target.read_as)?;
        self.check_conventions(facts.name, ty, &facts.evidence)?;
        reading.refuses_codes = target.is_inferred && ty.is_number();
        if reading.spells.is_some() && target.then.is_none() {
            target.column.ty = reading.ty;
        }
        Ok(reading)
    }

    fn new_target(
        &mut self,
        facts: &ColumnFacts,
        declared: Option<LogicalType>,
        own: ReadAs,
    ) -> Result<ColumnTarget> {
        let name = facts.name;
        let is_typed_by_messages = self
            .intent
            .typed_by_messages
            .iter()
            .any(|typed| typed == name);
        let has_few_values = facts.profile.is_some_and(ColumnProfile::has_few_distinct);
        let column = Column {
            name: self.storable_name(name),
            ty: declared.map_or(own.ty, |ty| self.with_srid(ty, &facts.evidence)),
            required: self.is_declared_required(name) && self.stored.is_none(),
            declared: self.declared_type(name).is_some() && !is_typed_by_messages,
            low_cardinality: has_few_values
                && own.ty == LogicalType::String
                && self.snapshot.capabilities().low_cardinality,
            definition: None,
            nested: self
                .nested_type(facts)
                .filter(|_| declared.is_none() && own.ty == LogicalType::Json),
        };
        let target = self.target_for(name, self.snapshot.column_for(&column), own);
        self.check_may_add(&column.name)?;
        self.new_columns.push(column);
        Ok(target)
    }

    /// The source's own type for a struct, a list or a map, if the store can keep it.
    fn nested_type(&self, facts: &ColumnFacts) -> Option<NestedType> {
        let is_wanted = self.snapshot.capabilities().nested_columns && self.intent.read.flatten;
        let nested = facts.profile.filter(|_| is_wanted)?.nested()?;
        let is_storable = |name: &str| self.snapshot.capabilities().storable_name(name) == name;
        nested.has_only_names(&is_storable).then(|| nested.clone())
    }

    pub(super) fn check_may_add(&self, column: &str) -> Result<()> {
        let source = &self.intent.source;
        if self.stored.is_some() && self.allowed_changes() == SchemaChanges::None {
            let shown = &self.shown;
            let stored = self
                .stored_columns()
                .iter()
                .map(|stored| stored.name.as_str());
            let why = if self.intent.target.schema_changes.is_some() {
                phrase![
                    option("schema_changes").set_to("none"),
                    " forbids adding it"
                ]
            } else {
                phrase!["weirgate did not create that table"]
            };
            fail!(
                Schema,
                [
                    "{source}: table {shown} has no column {column:?}, and ",
                    why,
                    "; pass ",
                    option("schema_changes").set_to("add"),
                    ", or use ",
                    option("map"),
                    " or ",
                    option("select"),
                    names::suggestion(column, stored)
                ]
            );
        }
        if self.new_columns.iter().any(|other| other.name == column) {
            fail!(
                Schema,
                [
                    "{source}: two columns would both be stored as {column:?}; rename one with ",
                    option("map")
                ]
            );
        }
        Ok(())
    }

    fn stored_target(
        &mut self,
        facts: &ColumnFacts,
        stored: &StoredColumn,
        declared: Option<LogicalType>,
        own: ReadAs,
    ) -> Result<ColumnTarget> {
        let name = facts.name;
        if stored.generated {
            let column = format!("column {:?} of table {}", stored.name, self.shown);
            fail!(
                Schema,
                [
                    "{column} is generated, and takes no values; leave it out with ",
                    option("select")
                ]
            );
        }
        if stored.untyped {
            let column = StoredColumn {
                ty: own.ty,
                ..stored.clone()
            };
            return Ok(self.target_for(name, column, own));
        }
        if own.ty != LogicalType::String && self.is_unused(stored) {
            let column = self.retype_unused(stored, own.ty);
            return Ok(self.target_for(name, column, own));
        }
        let conventions = facts.evidence.conventions(own.ty, self.rules(name));
        let is_undecided = conventions.contains(Conventions::UNDECIDED_TEXT);
        if is_undecided && declared.is_none() && self.is_unused(stored) {
            return Ok(self.target_for(name, stored.clone(), own));
        }
        self.check_same_crs(name, own.ty, stored.ty)?;
        self.settled_target(facts, stored, facts.dictated.or(declared))
    }

    /// For a stored column whose type stands, or at most widens. `asked` is the declared or
    /// dictated type.
    fn settled_target(
        &mut self,
        facts: &ColumnFacts,
        stored: &StoredColumn,
        asked: Option<LogicalType>,
    ) -> Result<ColumnTarget> {
        let name = facts.name;
        if asked.is_none() && facts.evidence.seen.contains(Seen::TEXT) {
            self.check_folder_labels(name, stored)?;
        }
        if asked == Some(LogicalType::String) && stored.ty.is_number() {
            self.notices.push(Notice::fit(format!("column {name:?} of table {} is {}, so it is read as that and not as the declared string", self.shown, stored.ty)));
        }
        let is_inferred = self.was_inferred(stored) && asked.is_none_or(|ty| !ty.is_number());
        // Text and geometry are read as the stored type at once. Any other asked type is read
        // first, and then converted.
        let asked =
            asked.filter(|ty| !matches!(ty, LogicalType::String | LogicalType::Geometry(_)));
        let evidence = asked.map_or(facts.evidence, |ty| Evidence::of_type(Some(ty)));
        let column = self.widened(stored, &evidence, name);
        let read_as = ReadAs::fixed(asked.unwrap_or(column.ty));
        Ok(ColumnTarget {
            is_inferred,
            ..self.target_for(name, column, read_as)
        })
    }

    pub(super) fn target_for(
        &self,
        name: &str,
        column: StoredColumn,
        read_as: ReadAs,
    ) -> ColumnTarget {
        ColumnTarget {
            name: name.to_owned(),
            then: (read_as.ty != column.ty).then(|| self.typed_reading(name, column.ty)),
            column,
            read_as,
            is_inferred: false,
        }
    }

    /// A store that cannot widen keeps no record of which types were declared, so all of weirgate's
    /// count as inferred.
    fn was_inferred(&self, stored: &StoredColumn) -> bool {
        let is_ours = self.stored.is_some_and(|table| table.ours);
        stored.inferred || (is_ours && !self.snapshot.capabilities().widens)
    }

    /// A type that was inferred from earlier folders must not merge a new folder with one of them.
    fn check_folder_labels(&self, name: &str, stored: &StoredColumn) -> Result<()> {
        let ty = stored.ty;
        let loses_spelling = ty.is_number() || ty == LogicalType::Boolean;
        if !(loses_spelling && self.was_inferred(stored)) {
            return Ok(());
        }
        for (folder, value) in &self.intent.folder_labels {
            if names::same(&self.intent.name_of(folder), name) {
                let source = &self.intent.source;
                let shown = &self.shown;
                let label = format!("{folder}={value}");
                fail!(
                    Schema,
                    [
                        "{source}: the folder {label:?} would lose its spelling in column {name:?} of table {shown}, ",
                        "which is {ty}; load all the folders into a new table, or pass ",
                        option("type").set_to(format!("{name}={ty}"))
                    ]
                );
            }
        }
        Ok(())
    }

    /// A geometry that was declared without details takes them from its source, or from `--srid`.
    fn with_srid(&self, ty: LogicalType, evidence: &Evidence) -> LogicalType {
        let lacks_srid = |geometry: Geometry| matches!(geometry.srid, 0 | Geometry::NO_CODE);
        if !matches!(ty, LogicalType::Geometry(geometry) if lacks_srid(geometry)) {
            return ty;
        }
        let mut geometry = match evidence.typed {
            Some(LogicalType::Geometry(of_source)) => of_source,
            _ => Geometry::default(),
        };
        if lacks_srid(geometry) {
            geometry.srid = self.intent.shaping.srid.unwrap_or(0);
        }
        LogicalType::Geometry(geometry)
    }

    fn check_same_crs(&self, name: &str, own: LogicalType, stored: LogicalType) -> Result<()> {
        if let (LogicalType::Geometry(ours), LogicalType::Geometry(theirs)) = (own, stored)
            && ![0, theirs.srid].contains(&ours.srid)
            && theirs.srid != 0
        {
            fail!(
                Schema,
                "{}: the CRS of column {name:?} has SRID {}, and table {} has {}; reproject it, or use another table",
                self.intent.source,
                ours.srid,
                self.shown,
                theirs.srid
            );
        }
        Ok(())
    }

    /// A table keeps a CRS only as its code. So for a CRS that has none, the user must give a code
    /// or give the CRS up.
    fn check_crs_is_named(
        &self,
        name: &str,
        own: LogicalType,
        stored: Option<&StoredColumn>,
    ) -> Result<()> {
        let stored = stored.map_or(own, |column| column.ty);
        let (LogicalType::Geometry(ours), LogicalType::Geometry(theirs)) = (own, stored) else {
            return Ok(());
        };
        let is_given_up = self.intent.shaping.srid == Some(0) && theirs.srid == 0;
        // The reader knows WGS 84 without its code, so this CRS is another.
        if !is_given_up && matches!(ours.srid, 0 | Geometry::WGS_84) {
            let source = &self.intent.source;
            let shown = &self.shown;
            fail!(
                Schema,
                [
                    "{source}: the CRS of column {name:?} has no EPSG code and is not WGS 84, ",
                    "so table {shown} cannot keep it; reproject the layer, pass ",
                    option("srid"),
                    " with the number that your database has for this CRS, or pass ",
                    option("srid").set_to(0),
                    " to store the shapes in a column with no CRS"
                ]
            );
        }
        Ok(())
    }
}
