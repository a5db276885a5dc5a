use crate::store::conformance::{Fixture, suite};

suite!(
    on_disk,
    Fixture::at(|folder| format!("delta:{folder}/lake")),
    [changes, checkpoints]
);
