//! Checkpoints move with their rows, by compare-and-set.

use std::{sync::Arc, time::Duration};

use super::fixture::{Fixture, STORED, TREES, commit};
use crate::{
    ErrorKind,
    error::Result,
    store::{Advance, CheckpointName, Position, Step, WritePlan},
};

const FIRST: Position = Position([10, 1]);
const SECOND: Position = Position([20, 1]);
const ONE_MORE: &str = "id,name|1,ash|2,elm|9,yew";

fn step(part: i32, from: Option<Position>, to: Position) -> Step {
    Step { part, from, to }
}

async fn checkpoint_of(store: &Fixture, source: &str) -> CheckpointName {
    CheckpointName {
        table: store.stored().await.unwrap().name,
        source: source.to_owned(),
    }
}

async fn plan(store: &Fixture, source: &str, steps: &[Step]) -> WritePlan {
    let advance = Advance {
        others: Vec::new(),
        checkpoint: checkpoint_of(store, source).await,
        steps: steps.to_vec(),
        keep_receipt: Some(Duration::from_secs(60)),
    };
    WritePlan {
        advance: Some(Arc::new(advance)),
        ..store.append_plan().await
    }
}

/// Commits one row with the steps. A store may compare them when it begins, or only when it
/// commits.
async fn advance(store: &Fixture, source: &str, steps: &[Step]) -> Result<()> {
    let plan = plan(store, source, steps).await;
    let mut transaction = store.begin(&plan).await?.unwrap();
    store.write(&mut transaction, &plan, 9, "yew").await?;
    commit(transaction, &plan).await?;
    Ok(())
}

async fn positions(store: &Fixture, source: &str) -> Vec<(i32, Position)> {
    let checkpoint = checkpoint_of(store, source).await;
    let store = store.store();
    let positions = store
        .checkpoints()
        .unwrap()
        .positions(&checkpoint, &[0, 1, 2])
        .await;
    Vec::from_iter(positions.unwrap())
}

pub(crate) async fn a_checkpoint_commits_with_its_rows_or_not_at_all(store: Fixture) {
    store.import(TREES, "").await.unwrap();
    let plan = plan(&store, "log", &[step(0, None, FIRST)]).await;
    store.begin_with_a_row(&plan).await.abort().await;

    let transaction = store.begin_with_a_row(&plan).await;
    assert_eq!(positions(&store, "log").await, []);
    assert_eq!(store.rows().await, STORED);
    commit(transaction, &plan).await.unwrap();

    assert_eq!(positions(&store, "log").await, [(0, FIRST)]);
    assert_eq!(store.rows().await, ONE_MORE);
}

pub(crate) async fn a_step_from_another_position_stores_nothing(store: Fixture) {
    store.import(TREES, "").await.unwrap();
    advance(&store, "log", &[step(1, None, FIRST)])
        .await
        .unwrap();

    for from in [None, Some(Position([9, 1])), Some(Position([10, 2]))] {
        let steps = [step(0, None, FIRST), step(1, from, SECOND)];
        let error = advance(&store, "log", &steps).await.unwrap_err();

        // A stale plan would be made again, and would store the same rows.
        assert_eq!(
            (error.kind(), error.is_stale()),
            (ErrorKind::Conflict, false),
            "{from:?}: {error}"
        );
    }
    assert_eq!(positions(&store, "log").await, [(1, FIRST)]);
    assert_eq!(store.rows().await, ONE_MORE);
}

pub(crate) async fn of_two_racing_steps_one_commits(store: Fixture) {
    store.import(TREES, "").await.unwrap();

    for steps in [[step(0, None, FIRST)], [step(0, Some(FIRST), SECOND)]] {
        let (one, other) = tokio::join!(
            advance(&store, "log", &steps),
            advance(&store, "log", &steps)
        );

        assert_ne!(one.is_ok(), other.is_ok());
        assert_eq!(one.and(other).unwrap_err().kind(), ErrorKind::Conflict);
    }
    assert_eq!(positions(&store, "log").await, [(0, SECOND)]);
    assert_eq!(store.rows().await, format!("{ONE_MORE}|9,yew"));
}

pub(crate) async fn parts_and_sources_move_apart(store: Fixture) {
    store.import(TREES, "").await.unwrap();

    advance(&store, "log", &[step(0, None, FIRST), step(2, None, FIRST)])
        .await
        .unwrap();
    advance(&store, "other", &[step(0, None, SECOND)])
        .await
        .unwrap();
    advance(&store, "log", &[step(2, Some(FIRST), SECOND)])
        .await
        .unwrap();

    assert_eq!(positions(&store, "log").await, [(0, FIRST), (2, SECOND)]);
    assert_eq!(positions(&store, "other").await, [(0, SECOND)]);
}

pub(crate) async fn a_position_comes_back_as_it_was_given(store: Fixture) {
    store.import(TREES, "").await.unwrap();
    let mut from = None;

    // The store does not know which way is forward.
    for to in [
        Position([i64::MAX, 0]),
        Position([0, i64::MAX]),
        Position([-1, -i64::MAX]),
    ] {
        advance(&store, "log", &[step(0, from, to)]).await.unwrap();

        assert_eq!(positions(&store, "log").await, [(0, to)]);
        from = Some(to);
    }
}
