//! One try at loading: a pass with all four actors, wired to each other.

use std::sync::Arc;

use tokio::sync::mpsc;
use tracing::{Instrument, debug_span};

use super::{
    Imported, JobContext, Load,
    context::Stage,
    conversion::Conversion,
    inference::ActiveLoad,
    pass::{ActorOutput, Pass},
    plan::Plan,
    sink::{Destination, Sink},
    source::Extent,
};
use crate::{
    error::{Error, Result},
    infer::Profile,
    planner::Layout,
};

pub(super) enum Attempt {
    Ended(Imported),
    /// The guess was wrong and the load rolled back. This is the evidence of every row.
    GuessedWrong(Vec<Profile>),
}

/// Loads under the plan. With the evidence of a `guess`, the plan is checked against every value.
pub(super) async fn load(
    job: &JobContext,
    loads: &[Load],
    plan: Arc<Plan>,
    guess: Option<Vec<Profile>>,
    destination: Destination,
) -> Result<Attempt> {
    let mut pass = Pass::new(job);
    let job = pass.job.clone();
    let sink = Sink::new(job.clone(), loads.to_vec(), plan.clone(), destination).await?;
    let (to_conversion, conversion_inbox) = mpsc::channel(1);
    let (to_sink, sink_inbox) = mpsc::channel(job.queue_length());

    let widths = plan
        .layouts
        .iter()
        .map(|layouts| width(layouts, guess.is_some()))
        .collect();
    let loading = ActiveLoad {
        plan: plan.clone(),
        guess,
        outbox: to_conversion,
    };
    pass.start_reading(loads, Extent::Load, widths, Some(loading));

    let conversion = Conversion {
        job: job.clone(),
        plan,
        inbox: conversion_inbox,
        outbox: to_sink,
    };
    let convert = async move {
        job.unless_stopped(conversion.run()).await?;
        Ok(ActorOutput::Nothing)
    };
    pass.spawn(
        Stage::Conversion,
        convert.instrument(debug_span!("conversion")),
    );

    // The sink watches for the stop itself, since it must roll back or finish its commit.
    let write = async { Ok(ActorOutput::Imported(sink.run(sink_inbox).await?)) };
    pass.spawn(Stage::Sink, write.instrument(debug_span!("sink")));

    let output = pass.join().await?;
    match (output.imported, output.inferred) {
        (Some(imported), _) => Ok(Attempt::Ended(imported)),
        (None, Some(inferred)) => Ok(Attempt::GuessedWrong(inferred.profiles)),
        (None, None) => Err(Error::cancelled()),
    }
}

/// How many columns an entry's rows become. None if its tables are all left alone, so that it need
/// not be read.
fn width(layouts: &[Layout], is_guess: bool) -> Option<usize> {
    if !is_guess && layouts.iter().all(Layout::is_left_alone) {
        return None;
    }
    Some(layouts.iter().map(Layout::width).sum())
}
