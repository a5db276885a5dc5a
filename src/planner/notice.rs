//! What a plan tells the user.

use crate::phrase::Phrase;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NoticeKind {
    /// The plan changes an existing table. Where a migration makes the change first, the next plan
    /// has no such notice.
    SchemaChange,
    /// How the source is read, or how its rows fit the table.
    Fit,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Notice {
    pub kind: NoticeKind,
    pub text: Phrase,
}

impl Notice {
    pub fn schema_change(text: impl Into<Phrase>) -> Self {
        Self {
            kind: NoticeKind::SchemaChange,
            text: text.into(),
        }
    }

    pub fn fit(text: impl Into<Phrase>) -> Self {
        Self {
            kind: NoticeKind::Fit,
            text: text.into(),
        }
    }
}

impl From<&Notice> for Phrase {
    fn from(notice: &Notice) -> Self {
        notice.text.clone()
    }
}
