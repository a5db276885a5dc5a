//! The small pushes that wait for one table, and what is remembered of that table between them.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::{Map, Value};
use tokio::sync::{Semaphore, oneshot};
use uuid::Uuid;

use super::request::{Claimant, RequestedImport};
use crate::{
    error::{Error, Result},
    ledger::{JobKind, Trace},
    pipeline::{Preparer, Recipe},
    spec::{Report, Retention},
    store::{GroupMember, StoreHandle},
    waiting::WaitWatch,
};

/// Larger groups gain nothing, and cost more when one member is refused.
const MOST_MEMBERS: usize = 512;
const MOST_GROUP_BYTES: usize = 4 << 20;
const KEPT_RECIPES: usize = 16;
/// More would use up their caller's room for waiting, and the rest would then commit one by one.
const MOST_OPENING_STREAMS: usize = 256;

/// Who sent a member.
pub(super) struct PushOrigin {
    pub job: Uuid,
    pub kind: JobKind,
    pub claimant: Claimant,
    pub trace: Option<Trace>,
}

/// Unless it is `Committed` or `Failed`, nothing was stored.
pub(super) enum MemberEnd {
    Committed(Box<Report>),
    /// The table has changed, so the push must be planned again.
    Stale,
    Alone,
    Failed(Error),
}

/// The request that waits for a member's end.
pub(super) struct Awaiting {
    pub origin: PushOrigin,
    pub end: oneshot::Sender<MemberEnd>,
}

/// Members, and for each who waits for it.
#[derive(Default)]
pub(super) struct CommitGroup {
    pub members: Vec<GroupMember>,
    pub awaiting: Vec<Awaiting>,
}

#[derive(Default)]
struct LaneQueue {
    waiting: VecDeque<(GroupMember, Awaiting)>,
    /// Whether a task is committing this lane's groups.
    is_served: bool,
    /// The members of the group that is being committed.
    committing: usize,
}

struct KeptRecipe {
    /// As they were sent, but for the key.
    options: Map<String, Value>,
    source: String,
    /// The default differs between protocols.
    keep_keys: Option<Retention>,
    recipe: Arc<Recipe>,
}

pub(super) struct Lane {
    pub store_name: String,
    /// As its pushes name it.
    pub table: String,
    pub store: StoreHandle,
    pub preparer: Preparer,
    pub changing: Arc<tokio::sync::Mutex<()>>,
    pub opening_streams: Semaphore,
    pub watch: WaitWatch,
    queue: Mutex<LaneQueue>,
    recipes: Mutex<VecDeque<KeptRecipe>>,
}

fn but_for_key(options: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    options.iter().filter(|(name, _)| *name != "key")
}

impl Lane {
    pub fn new(import: &RequestedImport, store: StoreHandle, preparer: Preparer) -> Self {
        Self {
            store_name: import.store().to_owned(),
            table: import.table().to_owned(),
            store,
            preparer,
            changing: Arc::default(),
            opening_streams: Semaphore::new(MOST_OPENING_STREAMS),
            watch: WaitWatch::default(),
            queue: Mutex::default(),
            recipes: Mutex::default(),
        }
    }

    /// A producer sends the same options with every push, so they are checked once.
    pub fn recipe(
        &self,
        import: &RequestedImport,
        source: &str,
        is_named: bool,
    ) -> Result<Arc<Recipe>> {
        let mut recipes = self.recipes.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |kept: &&KeptRecipe| {
            kept.source == source
                && kept.keep_keys == import.spec.keep_keys
                && kept.options.iter().eq(but_for_key(&import.options))
        };
        if let Some(kept) = recipes.iter().find(is_same) {
            return Ok(kept.recipe.clone());
        }
        let recipe = Arc::new(Recipe::new(&import.spec, source, is_named)?);
        let options =
            but_for_key(&import.options).map(|(name, value)| (name.clone(), value.clone()));
        recipes.push_front(KeptRecipe {
            options: options.collect(),
            source: source.to_owned(),
            keep_keys: import.spec.keep_keys,
            recipe: recipe.clone(),
        });
        recipes.truncate(KEPT_RECIPES);
        Ok(recipe)
    }

    fn queue(&self) -> MutexGuard<'_, LaneQueue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// True if no task serves the lane, so that the caller must start one.
    pub fn add(&self, member: GroupMember, awaiting: Awaiting) -> bool {
        let mut queue = self.queue();
        // While the store hangs, clients give up and send again, and their memory is free again.
        if queue.waiting.len() == queue.waiting.capacity() {
            queue
                .waiting
                .retain(|(_, awaiting)| !awaiting.end.is_closed());
        }
        queue.waiting.push_back((member, awaiting));
        !std::mem::replace(&mut queue.is_served, true)
    }

    /// None if the member's group is being committed already.
    pub fn withdraw(&self, job: Uuid) -> Option<PushOrigin> {
        let mut queue = self.queue();
        let is_asked = |(_, awaiting): &(_, Awaiting)| awaiting.origin.job == job;
        let at = queue.waiting.iter().position(is_asked)?;
        queue
            .waiting
            .remove(at)
            .map(|(_, awaiting)| awaiting.origin)
    }

    /// How many pushes wait or are being committed.
    pub fn pushes(&self) -> usize {
        let queue = self.queue();
        queue.waiting.len() + queue.committing
    }

    /// Whose place the next group takes: its first member's. If no push waits, the lane is no longer
    /// served.
    pub fn next_claimant(&self) -> Option<Claimant> {
        let mut queue = self.queue();
        queue.committing = 0;
        queue.is_served = !queue.waiting.is_empty();
        let (_, first) = queue.waiting.front()?;
        Some(first.origin.claimant.clone())
    }

    /// The pushes that wait, without those whose clients have gone. One that has the key or the
    /// checkpoint of an earlier one stays for the next group.
    pub fn next_group(&self) -> CommitGroup {
        let mut queue = self.queue();
        let mut group = CommitGroup::default();
        let mut later = Vec::new();
        let mut names = HashSet::with_hasher(foldhash::fast::RandomState::default());
        let mut bytes = 0;
        while group.members.len() < MOST_MEMBERS
            && bytes < MOST_GROUP_BYTES
            && let Some((member, awaiting)) = queue.waiting.pop_front()
        {
            if awaiting.end.is_closed() {
                continue;
            }
            let checkpoint = member
                .plan
                .advance
                .as_ref()
                .map(|advance| &advance.checkpoint.source);
            let name = member.commit.receipt.key.as_ref().or(checkpoint);
            if name.is_some_and(|name| !names.insert(name.clone())) {
                later.push((member, awaiting));
                continue;
            }
            bytes += member
                .writes
                .iter()
                .map(|write| write.rows.bytes())
                .sum::<usize>();
            group.members.push(member);
            group.awaiting.push(awaiting);
        }
        for waiting in later.into_iter().rev() {
            queue.waiting.push_front(waiting);
        }
        queue.committing = group.members.len();
        group
    }
}

impl CommitGroup {
    /// Leaves the first half, and gives the second.
    pub fn split(&mut self) -> Self {
        let middle = self.members.len() / 2;
        Self {
            members: self.members.split_off(middle),
            awaiting: self.awaiting.split_off(middle),
        }
    }

    /// Takes out the members at these positions.
    pub fn take_out(&mut self, positions: &[usize]) -> Self {
        let mut parts = [Self::default(), Self::default()];
        let all = self.members.drain(..).zip(self.awaiting.drain(..));
        for (at, (member, awaiting)) in all.enumerate() {
            let part = &mut parts[usize::from(positions.contains(&at))];
            part.members.push(member);
            part.awaiting.push(awaiting);
        }
        let [left, taken] = parts;
        *self = left;
        taken
    }

    pub fn end_all(self, end: impl Fn() -> MemberEnd) {
        for awaiting in self.awaiting {
            awaiting.end.send(end()).ok();
        }
    }
}
