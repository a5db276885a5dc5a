//! The type of a struct, a list or a map, for a store that keeps those as they are. Their logical
//! type is `json` all the same.

use arrow::datatypes::{DataType, Field, TimeUnit};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{LogicalType, names};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum NestedType {
    Plain(LogicalType),
    List {
        item: Box<NestedType>,
    },
    Map {
        key: LogicalType,
        value: Box<NestedType>,
    },
    Struct {
        members: IndexMap<String, NestedType>,
    },
}

/// In the metadata of a field of JSON text: the type that its values had in their store.
const MARK: &str = "weirgate.nested";

impl NestedType {
    pub fn mark(&self, mut json: Field) -> Field {
        let mark = serde_json::to_string(self).map(|text| (MARK.to_owned(), text));
        json.metadata_mut().extend(mark);
        json
    }

    pub fn of_mark(json: &Field) -> Option<Self> {
        let marked = serde_json::from_str(json.metadata().get(MARK)?).ok();
        marked.filter(|ty| !matches!(ty, Self::Plain(_)))
    }

    /// None if only JSON holds all that the field may have.
    pub fn of_field(field: &Field) -> Option<Self> {
        use DataType::*;
        Some(match field.data_type() {
            List(item)
            | LargeList(item)
            | ListView(item)
            | LargeListView(item)
            | FixedSizeList(item, _) => Self::List {
                item: Self::of_field(item)?.into(),
            },
            Map(entry, _) => {
                let Struct(halves) = entry.data_type() else {
                    return None;
                };
                Self::Map {
                    key: plain(halves.first()?)?,
                    value: Self::of_field(halves.get(1)?)?.into(),
                }
            }
            Struct(fields) => {
                let mut members = IndexMap::<String, Self>::new();
                for field in fields {
                    let name = field.name();
                    if name.is_empty() || members.keys().any(|other| names::same(other, name)) {
                        return None;
                    }
                    members.insert(name.clone(), Self::of_field(field)?);
                }
                (!members.is_empty()).then_some(Self::Struct { members })?
            }
            _ => Self::Plain(plain(field)?),
        })
    }

    /// Whether each member's name, at any depth, passes the test.
    pub fn has_only_names(&self, is_allowed: &dyn Fn(&str) -> bool) -> bool {
        match self {
            Self::Plain(_) => true,
            Self::List { item: inner } | Self::Map { value: inner, .. } => {
                inner.has_only_names(is_allowed)
            }
            Self::Struct { members } => members
                .iter()
                .all(|(name, member)| is_allowed(name) && member.has_only_names(is_allowed)),
        }
    }
}

fn plain(field: &Field) -> Option<LogicalType> {
    use LogicalType::*;
    let has_nanoseconds = matches!(
        field.data_type(),
        DataType::Timestamp(TimeUnit::Nanosecond, _)
    );
    LogicalType::of_field(field)
        .filter(|ty| !has_nanoseconds && !matches!(ty, Numeric | Time | Uuid | Json | Geometry(_)))
}
