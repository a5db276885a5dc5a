//! Small imports that share a commit, and keys that expire.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::fixture::{Fixture, STORED, TREES, trees};
use crate::{
    Mode, Receipt, Report,
    store::{
        Advance, Apply, AssumedMark, CheckpointName, Claim, Commit, GroupMember,
        GroupOutcome::{self, Committed, Overtaken, Refused, Stale},
        KeyUse, PendingRows, PendingWrite, Position, Provenance, Step, WritePlan,
    },
};

const FIRST: Position = Position([10, 1]);
const SECOND: Position = Position([20, 1]);
/// A key that is kept for so short a time has expired by [`forget_expired`].
pub(crate) const A_MOMENT: Option<Duration> = Some(Duration::from_millis(1));
pub(crate) const A_WEEK: Option<Duration> = Some(Duration::from_secs(7 * 86_400));

/// Makes the members of groups for the table `id,name`.
pub(crate) struct Members<'a> {
    store: &'a Fixture,
    plan: WritePlan,
}

impl<'a> Members<'a> {
    /// Creates the table with [`TREES`].
    pub async fn of(store: &'a Fixture, options: &str) -> Self {
        store.import(TREES, options).await.unwrap();
        let plan = store.append_plan().await;
        Self { store, plan }
    }

    /// It has only the columns at these positions.
    fn with_columns(&self, columns: &[usize], rows: &[(i64, Option<&str>)]) -> GroupMember {
        let mut plan = self.plan.clone();
        plan.job = uuid::Uuid::now_v7().to_string();
        let table = &mut plan.tables[0];
        table.columns = Vec::from_iter(columns.iter().map(|at| table.columns[*at].clone()));
        let batch = trees(rows).project(columns).unwrap();
        let write = PendingWrite {
            table: 0,
            rows: PendingRows::Whole(self.store.store().encode(&table.columns, &batch).unwrap()),
        };
        let report = Report {
            job: plan.job.clone(),
            ..Report::default()
        };
        GroupMember {
            commit: Commit {
                receipt: Receipt {
                    report,
                    ..Receipt::default()
                },
                provenance: [(table.name.clone(), Provenance::default())].into(),
            },
            writes: Vec::from_iter((!rows.is_empty()).then_some(write)),
            assumed_marks: Vec::new(),
            plan,
        }
    }

    pub fn row(&self, id: i64, name: &str) -> GroupMember {
        self.with_columns(&[0, 1], &[(id, Some(name))])
    }

    /// Its row's name is also its key and its fingerprint.
    pub fn keyed(&self, id: i64, key: &str, kept: Option<Duration>) -> GroupMember {
        let mut member = self.row(id, key);
        member.plan.keep_keys = kept;
        member.plan.claims.push(Claim {
            table: self.plan.tables[0].name.clone(),
            key: key.to_owned(),
            mode: Mode::Append,
        });
        member.commit.receipt.key = Some(key.to_owned());
        provenance(&mut member).fingerprint = Some(key.to_owned());
        member
    }

    fn assuming(&self, mark: &str, is_stored: bool) -> GroupMember {
        let mut member = self.row(9, "yew");
        member.assumed_marks.push(AssumedMark {
            table: self.plan.tables[0].name.clone(),
            mark: mark.to_owned(),
            is_stored,
        });
        member
    }

    fn checkpoint(&self, source: &str) -> CheckpointName {
        CheckpointName {
            table: self.plan.tables[0].name.clone(),
            source: source.to_owned(),
        }
    }

    /// With no id, it has no rows.
    fn stepping(
        &self,
        id: Option<i64>,
        source: &str,
        from: Option<Position>,
        to: Position,
    ) -> GroupMember {
        let rows = Vec::from_iter(id.map(|id| (id, Some(source))));
        let mut member = self.with_columns(&[0, 1], &rows);
        member.plan.advance = Some(Arc::new(Advance {
            others: Vec::new(),
            checkpoint: self.checkpoint(source),
            steps: vec![Step { part: 0, from, to }],
            keep_receipt: None,
        }));
        member
    }

    async fn position(&self, source: &str) -> Option<Position> {
        let store = self.store.store();
        let checkpoint = self.checkpoint(source);
        let positions = store.checkpoints().unwrap().positions(&checkpoint, &[0]);
        positions.await.unwrap().remove(&0)
    }

    pub async fn commit(&self, members: &mut [GroupMember]) -> GroupOutcome {
        let stop = CancellationToken::new();
        let outcome = self.store.store().commit_group(members, &stop).await;
        outcome.unwrap()
    }

    pub async fn key_use(&self, key: &str) -> Option<KeyUse> {
        let mut catalog = self.store.store().catalog().await.unwrap();
        let used = catalog.key_use(&self.plan.tables[0].name, key).await;
        used.unwrap()
    }

    pub async fn receipt(&self, member: &GroupMember) -> Option<Receipt> {
        let mut catalog = self.store.store().catalog().await.unwrap();
        let mut receipts = catalog.receipts(Some(member.job()), 1).await.unwrap();
        receipts.pop()
    }

    pub async fn has_mark(&self, mark: &str) -> bool {
        let mut catalog = self.store.store().catalog().await.unwrap();
        let found = catalog.has_content(&self.plan.tables[0].name, mark).await;
        found.unwrap()
    }

    pub async fn forget_expired(&self) {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let table = &self.plan.tables[0].name;
        self.store.store().forget_expired(table).await.unwrap();
    }
}

pub(crate) fn provenance(member: &mut GroupMember) -> &mut Provenance {
    member.commit.provenance.values_mut().next().unwrap()
}

pub(crate) async fn members_commit_together_with_their_own_receipts_and_keys(store: Fixture) {
    let members = Members::of(&store, "").await;
    let mut group = [
        members.keyed(3, "oak", None),
        members.row(4, "fir"),
        members.keyed(5, "bay", A_WEEK),
    ];
    provenance(&mut group[1]).contents = vec!["firmark".into()];

    assert_eq!(members.commit(&mut group).await, Committed);

    assert_eq!(store.rows().await, format!("{STORED}|3,oak|4,fir|5,bay"));
    for member in &group {
        let receipt = &member.commit.receipt;
        assert_eq!(members.receipt(member).await.as_ref(), Some(receipt));
        let end = member
            .plan
            .keep_keys
            .map(|kept| receipt.committed_at + kept);
        assert_eq!(receipt.expires_at, end);
    }
    for (key, member) in [("oak", &group[0]), ("bay", &group[2])] {
        let used = members.key_use(key).await.unwrap();
        assert_eq!(used.receipt, member.commit.receipt);
        assert_eq!(used.fingerprint.as_deref(), Some(key));
        assert_eq!(used.mode, "append");
    }
    assert!(members.has_mark("firmark").await);
}

pub(crate) async fn members_may_have_different_columns(store: Fixture) {
    let members = Members::of(&store, "").await;
    let mut group = [
        members.with_columns(&[0], &[(3, None), (4, None)]),
        members.with_columns(&[1, 0], &[(5, Some("bay"))]),
        members.with_columns(&[1], &[(0, Some("fig"))]),
        members.row(6, "box"),
    ];

    assert_eq!(members.commit(&mut group).await, Committed);

    let added = "3,~|4,~|5,bay|6,box|~,fig";
    assert_eq!(store.rows().await, format!("{STORED}|{added}"));
}

pub(crate) async fn a_used_key_names_its_member_and_nothing_is_stored(store: Fixture) {
    let members = Members::of(&store, "").await;
    store.import("id,name\n3,oak\n", "key: oak").await.unwrap();
    let mut earlier = [members.keyed(4, "fir", A_WEEK)];
    assert_eq!(members.commit(&mut earlier).await, Committed);
    let mut group = [
        members.keyed(5, "bay", A_WEEK),
        members.keyed(6, "oak", A_WEEK),
        members.row(7, "fig"),
        members.keyed(8, "fir", None),
    ];

    assert_eq!(members.commit(&mut group).await, Overtaken(vec![1, 3]));

    assert_eq!(store.rows().await, format!("{STORED}|3,oak|4,fir"));
    assert!(members.key_use("bay").await.is_none());
    assert_eq!(members.receipt(&group[2]).await, None);
}

pub(crate) async fn of_two_racing_groups_with_one_key_one_commits(store: Fixture) {
    let members = Members::of(&store, "").await;
    let group = || [members.row(3, "oak"), members.keyed(4, "fir", A_WEEK)];
    let (mut one, mut other) = (group(), group());

    let outcomes = tokio::join!(members.commit(&mut one), members.commit(&mut other));

    assert_ne!(
        outcomes.0 == Committed,
        outcomes.1 == Committed,
        "{outcomes:?}"
    );
    assert_eq!(store.rows().await, format!("{STORED}|3,oak|4,fir"));
}

pub(crate) async fn a_group_for_a_table_that_has_changed_is_stale(store: Fixture) {
    let members = Members::of(&store, "").await;
    assert_eq!(
        members.commit(&mut [members.row(3, "oak")]).await,
        Committed
    );
    store.import("id,age\n4,5\n", "").await.unwrap();
    let before = store.rows().await;

    let mut group = [members.keyed(5, "bay", A_WEEK), members.row(6, "box")];

    assert_eq!(members.commit(&mut group).await, Stale);
    assert_eq!(store.rows().await, before);
    assert!(members.key_use("bay").await.is_none());
}

pub(crate) async fn a_group_that_assumes_a_wrong_mark_is_stale(store: Fixture) {
    let members = Members::of(&store, "").await;
    let mut marking = [members.assuming("stored", false)];
    provenance(&mut marking[0]).contents = vec!["stored".into()];
    assert_eq!(members.commit(&mut marking).await, Committed);

    for (mark, is_stored) in [("stored", false), ("absent", true)] {
        let mut group = [members.row(3, "oak"), members.assuming(mark, is_stored)];
        assert_eq!(members.commit(&mut group).await, Stale, "{mark}");
    }
    let mut group = [
        members.assuming("stored", true),
        members.assuming("absent", false),
    ];
    assert_eq!(members.commit(&mut group).await, Committed);

    assert_eq!(store.rows().await, format!("{STORED}|9,yew|9,yew|9,yew"));
}

/// A store with no constraints takes both rows.
pub(crate) async fn a_refused_row_leaves_nothing_of_its_group(store: Fixture) {
    let members = Members::of(&store, "on: id").await;
    let mut group = [members.keyed(3, "oak", A_WEEK), members.row(1, "fir")];

    let outcome = members.commit(&mut group).await;

    if !store.can().abilities.has_key_lookups() {
        return assert_eq!(outcome, Committed);
    }
    assert_eq!(outcome, Refused);
    assert_eq!(store.rows().await, STORED);
    assert_eq!(members.commit(&mut group[..1]).await, Committed);
}

pub(crate) async fn only_what_has_expired_is_forgotten(store: Fixture) {
    let members = Members::of(&store, "").await;
    let mut group = [
        members.keyed(3, "oak", None),
        members.keyed(4, "fir", A_MOMENT),
        members.keyed(5, "bay", A_WEEK),
    ];
    provenance(&mut group[1]).contents = vec!["firmark".into()];
    assert_eq!(members.commit(&mut group).await, Committed);

    members.forget_expired().await;

    assert!(members.key_use("fir").await.is_none());
    assert_eq!(members.receipt(&group[1]).await, None);
    assert!(members.has_mark("firmark").await);
    assert!(members.receipt(&group[0]).await.is_some());
    assert!(members.receipt(&group[2]).await.is_some());
    let mut again = ["oak", "fir", "bay"].map(|key| members.keyed(6, key, None));
    assert_eq!(members.commit(&mut again).await, Overtaken(vec![0, 2]));
    assert_eq!(members.commit(&mut again[1..2]).await, Committed);
    assert_eq!(
        members.key_use("fir").await.unwrap().receipt.report.job,
        again[1].job()
    );
}

pub(crate) async fn a_lone_import_keeps_its_key_as_long_as_it_says(store: Fixture) {
    let members = Members::of(&store, "").await;
    let brief = members.keyed(9, "fir", A_MOMENT);
    let kept = members.keyed(9, "bay", A_WEEK);
    for member in [&brief, &kept] {
        let transaction = store.begin_with_a_row(&member.plan).await;
        let commit = transaction.commit(member.commit.clone(), CancellationToken::new());
        assert!(commit.await.unwrap().expires_at.is_some());
    }

    members.forget_expired().await;

    assert_eq!(members.receipt(&brief).await, None);
    assert!(members.receipt(&kept).await.is_some());
    assert!(store.begin(&kept.plan).await.unwrap().is_none());
    store
        .begin(&brief.plan)
        .await
        .unwrap()
        .unwrap()
        .abort()
        .await;
}

pub(crate) async fn members_merge_in_their_order(store: Fixture) {
    let mut members = Members::of(&store, "on: id").await;
    members.plan.tables[0].apply = Apply::Merge;
    members.plan.tables[0].key = vec![0];
    let mut group = [
        members.row(1, "fir"),
        members.row(3, "oak"),
        members.row(1, "bay"),
        members.row(3, "fig"),
        members.row(2, "elm"),
    ];
    for member in &mut group {
        member.commit.receipt.report.tables = vec![Default::default()];
    }

    assert_eq!(members.commit(&mut group).await, Committed);

    assert_eq!(store.rows().await, "id,name|1,bay|2,elm|3,fig");
    let counts = group.map(|member| {
        let table = &member.commit.receipt.report.tables[0];
        [table.inserted, table.updated, table.unchanged]
    });
    assert_eq!(
        counts,
        [[0, 1, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1]]
    );
}

pub(crate) async fn each_member_moves_its_own_checkpoint(store: Fixture) {
    let members = Members::of(&store, "").await;
    let mut first = [
        members.stepping(Some(3), "oak", None, FIRST),
        members.stepping(None, "fir", None, FIRST),
    ];
    assert_eq!(members.commit(&mut first).await, Committed);
    let mut second = [
        members.stepping(None, "fir", Some(FIRST), SECOND),
        members.stepping(Some(4), "oak", None, SECOND),
        members.row(5, "bay"),
    ];

    assert_eq!(members.commit(&mut second).await, Overtaken(vec![1]));
    assert_eq!(members.position("fir").await, Some(FIRST));
    assert_eq!(members.commit(&mut second[..1]).await, Committed);

    assert_eq!(members.position("fir").await, Some(SECOND));
    assert_eq!(members.position("oak").await, Some(FIRST));
    assert_eq!(store.rows().await, format!("{STORED}|3,oak"));
}
