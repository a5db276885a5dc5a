//! Reading a column as it would be read together with its table's earlier imports, and with its
//! file's other columns.

use super::{snapshot::Remembered, state::TablePlanner};
use crate::{
    error::{Result, fail},
    infer::{Conventions, Evidence, Seen},
    phrase::{Phrase, option, phrase},
    schema::{LogicalType, names},
    spec::Mode,
};

/// A decimal point, whether the values showed it or it was assumed.
const ANY_POINT: Conventions = Conventions::POINT.union(Conventions::ASSUMED_POINT);

impl TablePlanner<'_> {
    /// An overwrite's rows have nothing to agree with.
    fn remembered(&self) -> Option<&Remembered> {
        if self.clears() {
            return None;
        }
        self.snapshot.remembered.get(&self.name)
    }

    fn remembered_of(&self, name: &str) -> Conventions {
        let Some((column, known)) = self.stored_column(name).zip(self.remembered()) else {
            return Conventions::default();
        };
        known
            .by_column
            .get(&column.name)
            .copied()
            .unwrap_or_default()
    }

    /// Whether the stored column is text only because its values settled no type.
    pub(super) fn is_undecided_text(&self, name: &str) -> bool {
        self.remembered_of(name) & (Conventions::UNDECIDED_TEXT | Conventions::TEXT)
            == Conventions::UNDECIDED_TEXT
    }

    /// Whether the table's columns, in this import or earlier ones, have decimal commas, and none
    /// has a decimal point.
    pub(super) fn shows_decimal_commas(&self) -> bool {
        let rules = self.rules("");
        let mut all = Conventions::empty();
        for column in &self.profile.columns {
            let evidence = &column.evidence;
            if let Some(ty) = evidence.apparent_type(rules)
                && ty.is_number()
                && evidence.typed.is_none()
            {
                all |= evidence.conventions(ty, rules);
            }
        }
        if let Some(known) = self.remembered() {
            all.extend(known.by_column.values().copied());
        }
        all.contains(Conventions::COMMA_FRACTIONS) && !all.contains(Conventions::POINT)
    }

    /// Where the column's own values leave a convention open, what else is known settles it.
    pub(super) fn in_context(&self, name: &str, own: Evidence) -> Evidence {
        if self.rules(name).reads_alone {
            return own;
        }
        let mut known = self.remembered_of(name);
        if self.has_decimal_commas && own.typed.is_none() && !known.intersects(ANY_POINT) {
            known |= Conventions::COMMA;
        }
        own.given(known)
    }

    /// Refuses values that would have changed how the table's earlier rows were read, or been
    /// misread beside them.
    pub(super) fn check_conventions(
        &self,
        name: &str,
        ty: LogicalType,
        evidence: &Evidence,
    ) -> Result<()> {
        let conflict = self
            .convention_conflict(name, ty, evidence)
            .or_else(|| self.text_conflict(name, ty, evidence));
        let Some(how) = conflict else {
            return Ok(());
        };
        let source = &self.intent.source;
        let shown = &self.shown;
        fail!(Schema, ["{source}: column {name:?} of table {shown} ", how])
    }

    /// Completes a sentence about a column whose decimal mark, order of day and month, or currency
    /// has changed.
    fn convention_conflict(
        &self,
        name: &str,
        ty: LogicalType,
        evidence: &Evidence,
    ) -> Option<Phrase> {
        let rules = self.rules(name);
        let known = self.remembered_of(name);
        let now = evidence.conventions(ty, rules);
        let breaks = |ours: Conventions, theirs: Conventions| {
            now.intersects(ours) && known.intersects(theirs) && !known.intersects(ours)
        };
        let is_doubtful = self.has_decimal_commas
            && known.contains(Conventions::ASSUMED_POINT)
            && !known.intersects(Conventions::POINT | Conventions::COMMA);
        let remedy = "if the stored values are right, pass";
        if rules.mark.is_none() && (breaks(Conventions::COMMA, ANY_POINT) || is_doubtful) {
            return Some(phrase![
                "was read with a decimal point so far, and this source has a decimal comma; {remedy} ",
                option("decimal").set_to(",")
            ]);
        }
        if rules.mark.is_none() && breaks(Conventions::POINT, Conventions::COMMA) {
            return Some(phrase![
                "was read with a decimal comma so far, and this source has a decimal point; {remedy} ",
                option("decimal").set_to(".")
            ]);
        }
        let swaps_order = breaks(Conventions::DAY_FIRST, Conventions::MONTH_FIRST)
            || breaks(Conventions::MONTH_FIRST, Conventions::DAY_FIRST);
        if rules.date_format.is_none() && swaps_order {
            return Some(phrase![
                "has had day and month in the other order so far; {remedy} this source's ",
                option("date_format")
            ]);
        }
        if (now & known).contains(Conventions::MONEY) && !self.has_same_currency(name) {
            return Some(phrase![
                "has had another currency sign so far; load this source into another column or table"
            ]);
        }
        None
    }

    fn has_same_currency(&self, name: &str) -> bool {
        let mut columns = self
            .remembered()
            .into_iter()
            .flat_map(|known| &known.same_currency);
        columns.any(|column| names::same(column, name))
    }

    /// Completes a sentence about a column of undecided text, if these values decide its type.
    fn text_conflict(&self, name: &str, ty: LogicalType, evidence: &Evidence) -> Option<Phrase> {
        let settles_type = self.is_undecided_text(name)
            && ty == LogicalType::String
            && self.declared_type(name).is_none()
            && self.inferred_type(name, evidence) != LogicalType::String
            && evidence.typed.is_none()
            && !evidence.seen.intersects(Seen::NESTED);
        if !settles_type {
            return None;
        }
        Some(phrase![
            "is text only because its earlier values settled no type, and these do; pass ",
            option("type").set_to("COL=string"),
            " to keep it so, or load all the files again with ",
            option("mode").set_to(Mode::Overwrite),
            " ",
            option("recreate")
        ])
    }
}
