//! A plan that has served a small import, and the outlines of the values that it holds for.

use std::sync::Arc;

use crate::{
    infer::{Outline, Profile},
    pipeline::{
        Load,
        plan::{Plan, lay_out},
    },
    planner::Layout,
    schema::LogicalType,
    store::AssumedMark,
    text::cells::ColumnPath,
};

/// A producer's values vary in a few ways: a null here, a fraction there.
const KEPT_OUTLINES: usize = 32;

#[derive(Clone)]
pub(super) struct KnownPlan {
    pub plan: Arc<Plan>,
    pub assumed_marks: Vec<AssumedMark>,
    /// The state of the table's view that the plan was made from.
    pub generation: u64,
    pub outlines: Vec<Outline>,
}

fn says_the_same(a: &Layout, b: &Layout) -> bool {
    a.notices == b.notices
}

impl KnownPlan {
    pub fn holds_for(&self, profile: &Profile) -> bool {
        let mut outlines = self.outlines.iter();
        outlines.any(|outline| outline.matches(profile))
    }

    /// Notes that the plan holds for values like those that `profile` was gathered from while they
    /// were converted. A plan that counts or quotes values holds for no others.
    pub fn learn(&mut self, loads: &[Load], profile: &Profile, earlier: Option<&Self>) {
        let [layout] = self.plan.layouts[0].as_slice() else {
            return;
        };
        if layout.by_majority || !self.has_general_notices(loads, profile) {
            return;
        }
        if let Some(earlier) = earlier.filter(|earlier| self.is_same_as(earlier)) {
            let kept = earlier.outlines.iter().take(KEPT_OUTLINES - 1);
            self.outlines.extend(kept.cloned());
        }
        let is_decimal = |path: &ColumnPath| {
            let at = layout.index.find(path, false);
            let mut inputs = layout.inputs.iter();
            inputs.any(|input| {
                input.feed.source() == at
                    && matches!(
                        input.reading.ty,
                        LogicalType::Decimal(..) | LogicalType::Numeric
                    )
            })
        };
        self.outlines.splice(..0, Outline::of(profile, is_decimal));
    }

    /// Conversion keeps no values, so a notice that comes out the same from its profile quotes none.
    fn has_general_notices(&self, loads: &[Load], profile: &Profile) -> bool {
        let layout = &self.plan.layouts[0][0];
        if layout.notices.is_empty() {
            return true;
        }
        let again = lay_out(
            &loads[..1],
            std::slice::from_ref(profile),
            &self.plan.snapshot,
        );
        again.is_ok_and(|again| {
            again[0]
                .first()
                .is_some_and(|other| says_the_same(layout, other))
        })
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let ([ours], [theirs]) = (&self.plan.layouts[0][..], &other.plan.layouts[0][..]) else {
            return false;
        };
        self.generation == other.generation
            && self.assumed_marks == other.assumed_marks
            && ours.agrees_with(theirs)
            && says_the_same(ours, theirs)
    }
}
