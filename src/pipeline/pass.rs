//! One pass over the sources: starting its actors, waiting for all of them, and naming the first
//! cause of a failure.

use tokio::{runtime::Handle, sync::mpsc, task::JoinSet};
use tracing::{Instrument, debug_span};

use super::{
    Imported, JobContext, Load,
    context::Stage,
    inference::{ActiveLoad, Inference, Inferred},
    source::{Extent, Source},
};
use crate::{
    error::{Error, ErrorKind, Result},
    waiting,
};

/// What an actor leaves when it ends well.
pub(super) enum ActorOutput {
    Nothing,
    Inferred(Inferred),
    Imported(Imported),
}

/// What all the actors of a pass have left.
#[derive(Default)]
pub(super) struct PassOutput {
    pub inferred: Option<Inferred>,
    pub imported: Option<Imported>,
}

pub(super) struct Pass {
    /// The job with a stop of its own, so that ending this pass does not cancel the next.
    pub job: JobContext,
    actors: JoinSet<(Stage, Result<ActorOutput>)>,
}

impl Pass {
    pub fn new(job: &JobContext) -> Self {
        let job = JobContext {
            stop: job.stop.child_token(),
            ..job.clone()
        };
        Self {
            job,
            actors: JoinSet::new(),
        }
    }

    /// Starts the source and inference actors. For each entry, `widths` has how many columns its
    /// rows become, or None if it is not to be read.
    pub fn start_reading(
        &mut self,
        loads: &[Load],
        extent: Extent,
        widths: Vec<Option<usize>>,
        loading: Option<ActiveLoad>,
    ) {
        let (outbox, inbox) = mpsc::channel(2);
        let source = Source {
            job: self.job.clone(),
            loads: loads.to_vec(),
            widths,
            extent,
            outbox,
            runtime: Handle::current(),
        };
        let span = debug_span!("source");
        self.actors.spawn_blocking(move || {
            let read = span.in_scope(|| source.run());
            (Stage::Source, read.and(Ok(ActorOutput::Nothing)))
        });

        let job = self.job.clone();
        let inference = Inference::new(job.clone(), loads.to_vec(), loading);
        let infer = async move {
            Ok(ActorOutput::Inferred(
                job.unless_stopped(inference.run(inbox)).await?,
            ))
        };
        self.spawn(Stage::Inference, infer.instrument(debug_span!("inference")));
    }

    pub fn spawn(
        &mut self,
        stage: Stage,
        actor: impl Future<Output = Result<ActorOutput>> + Send + 'static,
    ) {
        let actor = waiting::inherit(actor);
        self.actors.spawn(async move { (stage, actor.await) });
    }

    /// An actor that only saw its neighbour stop gives `Cancelled`, so the first other error is the
    /// cause.
    pub async fn join(mut self) -> Result<PassOutput> {
        let _stop_if_dropped = self.job.stop.clone().drop_guard();
        let mut output = PassOutput::default();
        let mut cause = None;
        let mut cancellation = None;
        while let Some(joined) = self.actors.join_next().await {
            let (stage, ended) = match joined {
                Ok((stage, ended)) => (Some(stage), ended),
                Err(panic) => (None, Err(Error::from(panic))),
            };
            match ended {
                Ok(ActorOutput::Nothing) => {}
                Ok(ActorOutput::Inferred(inferred)) => output.inferred = Some(inferred),
                Ok(ActorOutput::Imported(imported)) => output.imported = Some(imported),
                Err(error) if error.kind() != ErrorKind::Cancelled => {
                    self.job.stop.cancel();
                    cause.get_or_insert(error);
                }
                // Only the sink knows what stays committed.
                Err(error) if stage == Some(Stage::Sink) || cancellation.is_none() => {
                    cancellation = Some(error)
                }
                Err(_) => {}
            }
        }
        // Inference gives up a wrong guess by closing its outbox, which the later actors take for a
        // cancellation.
        if output
            .inferred
            .as_ref()
            .is_some_and(|inferred| inferred.gave_up_guess)
        {
            cancellation = None;
        }
        match cause.or(cancellation) {
            Some(cause) if output.imported.is_none() => Err(cause),
            _ => Ok(output),
        }
    }
}

/// Gathers evidence, and loads nothing.
pub(super) async fn survey(job: &JobContext, loads: &[Load], extent: Extent) -> Result<Inferred> {
    let mut pass = Pass::new(job);
    pass.start_reading(loads, extent, vec![Some(0); loads.len()], None);
    pass.join().await?.inferred.ok_or_else(Error::cancelled)
}
