use crate::store::conformance::{Fixture, service, suite};

suite!(
    #[ignore = "needs ClickHouse, which tests/run starts"]
    server,
    Fixture::at(|_| address()),
    []
);

pub(super) fn address() -> String {
    let mut address = url::Url::parse(&service("WEIRGATE_TEST_CLICKHOUSE")).unwrap();
    // The embedded engine's default database is not Atomic.
    address.set_path("conformance");
    address.into()
}
