//! What a group leaves on the server, also when its process dies.

use std::time::Duration;

use chrono::{TimeDelta, Utc};

use super::{
    client::ClickHouseClient,
    conformance::address,
    ledger::{CommitTurn, GROUP, TableLedger},
    quoting::{is_table, table},
    rows::{PublishStep, RecordColumns, TurnIntent},
};
use crate::store::{
    GroupOutcome::{Committed, Overtaken, Refused},
    by_table::CommitRecord,
    conformance::{
        Fixture,
        groups::{A_MOMENT, A_WEEK, Members, provenance},
    },
};

async fn server() -> (Fixture, ClickHouseClient) {
    let store = Fixture::at(|_| address()).connected().await;
    (store, ClickHouseClient::new(&address()).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ClickHouse, which tests/run starts"]
async fn a_group_makes_one_part_and_a_constraint_refuses_it_whole() {
    let (store, client) = server().await;
    let members = Members::of(&store, "").await;
    let name = store.stored().await.unwrap().name;
    let constrain = format!(
        "ALTER TABLE {} ADD CONSTRAINT small CHECK assumeNotNull(id) < 300",
        table(&name)
    );
    client.execute(&constrain).await.unwrap();
    let mut group = Vec::from_iter((3..=300).map(|id| members.keyed(id, &id.to_string(), A_WEEK)));

    assert_eq!(members.commit(&mut group).await, Refused);
    assert_eq!(members.commit(&mut group[..297]).await, Committed);

    let parts = format!(
        "SELECT toString(rows) FROM system.parts WHERE {} AND level = 0 ORDER BY rows",
        is_table("table", &name)
    );
    assert_eq!(client.rows(&parts).await.unwrap(), [["2"], ["297"]]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ClickHouse, which tests/run starts"]
async fn a_group_that_died_with_its_turn_is_completed_with_every_key() {
    let (store, client) = server().await;
    let members = Members::of(&store, "").await;
    let name = store.stored().await.unwrap().name;
    let ledger = TableLedger::new(&client, &name);
    let mut group = [members.keyed(3, "oak", None), members.keyed(4, "fir", None)];
    let owner = uuid::Uuid::now_v7().simple();
    let stage = format!("{}{GROUP}_{owner}", ledger.staging_prefix());
    let staged = ledger.sibling(&stage);
    for sql in [
        format!("CREATE TABLE {staged} AS {}", table(&name)),
        format!(
            "INSERT INTO {staged} SELECT number + 3, ['oak', 'fir'][number + 1] FROM numbers(2)"
        ),
    ] {
        client.execute(&sql).await.unwrap();
    }
    let columns = |member| RecordColumns::of(&CommitRecord::of_member(member), "");
    let intent = TurnIntent {
        step: PublishStep::MoveGroup,
        uuid: ledger.staging_table(&stage).await.unwrap().unwrap().uuid,
        statements: Vec::new(),
        comment: None,
        has_no_rows: false,
        members: group.iter().map(columns).collect(),
    };
    ledger
        .write_intent(&stage, &RecordColumns::of_group(), &intent)
        .await
        .unwrap();
    ledger
        .try_to_take(&CommitTurn { number: 2, stage })
        .await
        .unwrap();

    assert_eq!(members.commit(&mut group).await, Overtaken(vec![0, 1]));

    assert_eq!(store.rows().await, "id,name|1,ash|2,elm|3,oak|4,fir");
    assert!(members.receipt(&group[1]).await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ClickHouse, which tests/run starts"]
async fn expired_rows_are_deleted_but_for_their_marks_and_the_last_turn() {
    let (store, client) = server().await;
    let members = Members::of(&store, "").await;
    let name = store.stored().await.unwrap().name;
    let ledger = TableLedger::new(&client, &name);
    let mut group = [
        members.keyed(3, "oak", None),
        members.keyed(4, "fir", A_MOMENT),
        members.keyed(5, "bay", A_WEEK),
    ];
    provenance(&mut group[1]).contents = vec!["firmark".into()];
    assert_eq!(members.commit(&mut group).await, Committed);
    assert_eq!(
        members
            .commit(&mut [members.keyed(6, "box", A_MOMENT)])
            .await,
        Committed
    );

    ledger
        .delete_expired(Utc::now() + TimeDelta::days(2))
        .await
        .unwrap();

    let deleted = async {
        while ledger.has_row("import_key = 'fir'").await.unwrap() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), deleted)
        .await
        .unwrap();
    assert!(!ledger.has_row("position(intent, 'fir') > 0").await.unwrap());
    assert!(members.has_mark("firmark").await);
    let mut again = ["oak", "fir", "bay", "box"].map(|key| members.keyed(7, key, None));
    assert_eq!(members.commit(&mut again).await, Overtaken(vec![0, 2]));
}
