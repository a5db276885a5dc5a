//! The settings that shape a value or a commit, pinned for one transaction at a time so that a
//! pooler may stand between.

use crate::store::sql::AccessMode;

/// `DateStyle` keeps its order of day and month, and a writer its `TimeZone`: a table's defaults
/// and triggers, and a user's query, must mean what they do elsewhere. No value that weirgate sends
/// depends on either.
const VALUES: &str = "SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 3; \
    SET LOCAL bytea_output = 'hex'; SET LOCAL array_nulls = on; SET LOCAL xmloption = content; SET LOCAL standard_conforming_strings = on; \
    SET LOCAL gin_fuzzy_search_limit = 0";
/// `money` counts the locale's smallest coin, so a locale with other than two decimals must stay.
const MONEY: &str =
    "SELECT set_config('lc_monetary', 'C', true) WHERE scale(0::money::numeric) = 2";
/// Every other value makes a commit durable, and is the operator's choice of how many standbys must
/// have it.
pub(super) const DURABLE: &str = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/// As a reader's first statement, this lets it fill temporary tables.
pub(in crate::store) const WRITABLE: &str = "SET TRANSACTION READ WRITE";

/// As [`Session::allow_hash_joins`](crate::store::sql::Session::allow_hash_joins).
pub(in crate::store) fn hash_joins(allowed: bool) -> &'static str {
    if allowed {
        "SET LOCAL enable_hashjoin = DEFAULT"
    } else {
        "SET LOCAL enable_hashjoin = off"
    }
}

/// `first` are statements that come before the snapshot is taken.
pub(in crate::store) fn begin(access: AccessMode, first: &str) -> String {
    // A writer must see a racing key's commit, and a reader one snapshot.
    let (isolation, own) = match access {
        AccessMode::Write => ("READ COMMITTED", DURABLE),
        AccessMode::Read => ("REPEATABLE READ READ ONLY", "SET LOCAL TimeZone = 'UTC'"),
    };
    format!(
        "BEGIN ISOLATION LEVEL {isolation}; {first}; SET LOCAL jit = off; SET LOCAL client_min_messages = error; {VALUES}; {MONEY}; {own}"
    )
}
