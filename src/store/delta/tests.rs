//! What groups and keys that expire leave in a table's folder.

use std::{collections::BTreeSet, fs, path::PathBuf, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    client::{DeltaClient, LOG, LakePlace},
    key_index::{FOLDER, KeyFiles, KeyIndex},
    key_run::{ExpiringKey, key_hash},
};
use crate::store::{
    self, GroupMember,
    GroupOutcome::{Committed, Overtaken},
    conformance::{
        Fixture,
        groups::{A_MOMENT, A_WEEK, Members},
    },
};

fn lake() -> Fixture {
    Fixture::at(|folder| format!("delta:{folder}/lake"))
}

/// The same table, with nothing in memory that the other has.
fn replica_of(store: &Fixture) -> Fixture {
    Fixture {
        table: store.table.clone(),
        ..Fixture::of(store::open(store.store().name()).unwrap())
    }
}

fn folder_of(store: &Fixture) -> PathBuf {
    store.folder.path().join("lake").join(&store.table)
}

fn files_in(folder: PathBuf, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path());
    Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|end| end == extension)))
}

fn keyed(members: &Members, ids: std::ops::Range<i64>, kept: Option<Duration>) -> Vec<GroupMember> {
    Vec::from_iter(ids.map(|id| members.keyed(id, &format!("k{id}"), kept)))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_makes_one_entry_and_one_file_for_each_partition() {
    let store = lake();
    let members = Members::of(&store, "partition_by: name").await;
    let names = (10..310).zip(["oak", "fir"].iter().cycle());
    let mut group = Vec::from_iter(names.map(|(id, name)| members.row(id, name)));

    assert_eq!(members.commit(&mut group).await, Committed);

    assert_eq!(files_in(folder_of(&store).join(LOG), "json").len(), 2);
    for partition in ["name=oak", "name=fir"] {
        assert_eq!(
            files_in(folder_of(&store).join(partition), "parquet").len(),
            1
        );
    }
    assert_eq!(store.rows().await.split('|').count(), 303);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_replicas_that_race_store_each_key_once() {
    let store = lake();
    let members = Members::of(&store, "table_option: {delta.checkpointInterval: '7'}").await;
    let commit_all = async |replica: Fixture| {
        for round in 0..40 {
            let kept = if round % 8 == 0 { None } else { A_WEEK };
            let mut group = keyed(&members, round * 40..round * 40 + 60, kept);
            while !group.is_empty() {
                let stop = CancellationToken::new();
                match replica
                    .store()
                    .commit_group(&mut group, &stop)
                    .await
                    .unwrap()
                {
                    Committed => break,
                    Overtaken(used) => used.iter().rev().for_each(|at| drop(group.remove(*at))),
                    other => panic!("{other:?}"),
                }
            }
        }
    };

    tokio::join!(
        commit_all(replica_of(&store)),
        commit_all(replica_of(&store))
    );

    let rows = store.rows().await;
    let rows = Vec::from_iter(rows.split('|').filter(|row| row.contains(",k")));
    assert_eq!((rows.len(), BTreeSet::from_iter(&rows).len()), (1620, 1620));
    assert!(members.key_use("k70").await.is_some());
    assert!(files_in(folder_of(&store).join(FOLDER), "json").len() < 34);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_expire_are_no_transactions_and_change_no_property() {
    let store = lake();
    let members = Members::of(&store, "").await;

    assert_eq!(
        members.commit(&mut keyed(&members, 3..9, A_WEEK)).await,
        Committed
    );

    let entry = folder_of(&store).join(LOG).join(format!("{:020}.json", 1));
    let entry = fs::read_to_string(entry).unwrap();
    assert_eq!(entry.matches("\"appId\"").count(), 3);
    assert!(!entry.contains("metaData"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_made_anew_has_none_of_the_old_keys() {
    let store = lake();
    let members = Members::of(&store, "").await;
    for ids in [3..4, 4..5] {
        assert_eq!(
            members.commit(&mut keyed(&members, ids, None)).await,
            Committed
        );
    }
    fs::remove_dir_all(folder_of(&store)).unwrap();
    let other = replica_of(&store);
    for row in ["1,ash", "2,elm"] {
        other
            .import(&format!("id,name\n{row}\n"), "")
            .await
            .unwrap();
    }

    assert_eq!(
        members.commit(&mut keyed(&members, 3..5, None)).await,
        Committed
    );

    assert_eq!(store.rows().await, "id,name|1,ash|2,elm|3,k3|4,k4");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_folder_of_keys_stops_keyed_commits_only_while_its_keys_count() {
    let store = lake();
    let members = Members::of(&store, "").await;
    for (ids, kept) in [(3..4, A_MOMENT), (4..5, A_WEEK)] {
        assert_eq!(
            members.commit(&mut keyed(&members, ids, kept)).await,
            Committed
        );
        members.forget_expired().await;
        fs::remove_dir_all(folder_of(&store).join(FOLDER)).unwrap();
    }

    let error = store
        .import("id,name\n5,bay\n", "key: k4")
        .await
        .unwrap_err();

    assert!(
        error
            .to_string()
            .contains("restore the folder _weirgate_keys"),
        "{error}"
    );
    assert_eq!(
        members.commit(&mut [members.row(6, "box")]).await,
        Committed
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_index_finds_every_living_key_and_stops_growing() {
    const KEYS_A_COMMIT: u64 = 400;
    const LIFETIME: u64 = 20;
    let folder = tempfile::tempdir().unwrap();
    let place = LakePlace::parse(folder.path().to_str().unwrap()).unwrap();
    let client = DeltaClient::connect(place).await.unwrap();
    let hash = |version: u64, number: u64| key_hash(&format!("{version} {number}"));
    let mut id = None;

    // The clock counts commits.
    for version in 0..120_u64 {
        let files = KeyFiles {
            client: &client,
            table: "t",
            now: version.cast_signed(),
        };
        let index = match id {
            Some(id) => files.read(id).await.unwrap(),
            None => KeyIndex::default(),
        };
        let asked = Vec::from_iter((0..=version).map(|earlier| hash(earlier, version)));
        let living =
            |earlier| (earlier < version && earlier + LIFETIME > version).then_some(earlier);
        let found = files.find(&index, &asked).await.unwrap();
        assert_eq!(found, Vec::from_iter((0..=version).map(living)));

        let keys = (0..KEYS_A_COMMIT).map(|number| ExpiringKey {
            hash: hash(version, number),
            version,
            until: (version + LIFETIME).cast_signed(),
        });
        let index = files.add(index, keys.collect(), version).await.unwrap();
        files.sweep(&index, version).await.unwrap();
        id = index.id();

        let runs = files_in(folder.path().join("t").join(FOLDER), "keys");
        let bytes: u64 = runs.iter().map(|run| run.metadata().unwrap().len()).sum();
        assert!(runs.len() <= 4, "{runs:?}");
        assert!(bytes <= 2 * LIFETIME * KEYS_A_COMMIT * 36, "{bytes}");
    }
}
