//! The cap on work that runs at once, and the bounded queue in front of it.
//!
//! Work first gets a [`QueuePermit`], or is refused at once. It then waits for a [`RunPermit`].
//! Running work cannot be made to give its place up. So no table or caller may take the last
//! places, and those that wait are served in turn.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::oneshot;

use super::{refusals::RefusalCause, request::Claimant};
use crate::{
    error::{Error, Result},
    waiting,
};

/// How many requests of a caller are let into a queue that others have filled.
const KEPT_FOR_A_CALLER: usize = 4;

/// The places of one process. Clones share them.
#[derive(Clone)]
pub(super) struct Places(Arc<Mutex<PlaceBook>>);

struct PlaceBook {
    max_running: usize,
    /// A store cannot take all places, so one that hangs leaves room for the others.
    of_store: usize,
    max_waiting: usize,
    running: Vec<Ticket>,
    waiting: Vec<Ticket>,
    tickets: u64,
    /// When each caller and each table last got a place, by the count of places given.
    last_served: HashMap<u64, u64>,
    served: u64,
}

struct Ticket {
    id: u64,
    claimant: Claimant,
    /// Set once its holder is ready to run.
    wake: Option<oneshot::Sender<()>>,
}

/// The right to wait for a place.
pub(super) struct QueuePermit {
    places: Places,
    id: u64,
    claimant: Claimant,
}

/// The right to run.
pub(super) struct RunPermit {
    _ticket: QueuePermit,
    _running: GaugeGuard,
}

/// Adds one to a gauge until it is dropped.
struct GaugeGuard(metrics::Gauge);

impl GaugeGuard {
    fn new(gauge: metrics::Gauge) -> Self {
        gauge.increment(1);
        Self(gauge)
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

/// How many of some tickets share something with a claimant.
#[derive(Default)]
struct Shares {
    store: usize,
    caller: usize,
    table: usize,
}

fn shares<'a>(tickets: impl IntoIterator<Item = &'a Ticket>, claimant: &Claimant) -> Shares {
    let mut shares = Shares::default();
    for Ticket {
        claimant: other, ..
    } in tickets
    {
        shares.store += usize::from(other.store == claimant.store);
        shares.caller += usize::from(other.caller == claimant.caller);
        shares.table += usize::from(other.table == claimant.table);
    }
    shares
}

impl PlaceBook {
    /// Whoever holds more places than are free gets no more, and the last is for one who holds none.
    fn may_run(&self, claimant: &Claimant, held: &Shares) -> bool {
        let free = self.max_running - self.running.len();
        let is_fair = |held: usize| held == 0 || held.max(2) <= free;
        free > 0
            && held.store < self.of_store
            && is_fair(held.table)
            && (is_fair(held.caller) || !claimant.has_rivals)
    }

    /// A full queue still takes a caller or a table that is not among those who filled it.
    fn has_room_for(&self, claimant: &Claimant) -> bool {
        let held = shares(self.running.iter().chain(&self.waiting), claimant);
        let most = self.of_store + self.max_waiting;
        let is_newcomer = held.caller < KEPT_FOR_A_CALLER.min(held.store) || held.table == 0;
        held.store < most || (is_newcomer && held.store < most + self.max_waiting)
    }

    /// Gives free places to those who hold the fewest, and were served the longest ago.
    fn serve(&mut self) {
        while self.running.len() < self.max_running {
            let last = |party: u64| self.last_served.get(&party).copied().unwrap_or(0);
            let ready = self.waiting.iter().enumerate();
            let ready = ready.filter(|(_, ticket)| ticket.wake.is_some());
            // Of a flood's tickets, only the first can be next.
            let mut previous = None;
            let firsts = ready.filter(|(_, Ticket { claimant, .. })| {
                let parties = (claimant.caller, claimant.table);
                previous.replace(parties) != Some(parties)
            });
            let turns = firsts.filter_map(|(at, Ticket { claimant, .. })| {
                let held = shares(&self.running, claimant);
                let (caller, table) = (claimant.caller, claimant.table);
                self.may_run(claimant, &held)
                    .then(|| (held.caller, last(caller), held.table, last(table), at))
            });
            let Some((.., at)) = turns.min() else { break };
            let mut ticket = self.waiting.remove(at);
            self.served += 1;
            for party in [ticket.claimant.caller, ticket.claimant.table] {
                self.last_served.insert(party, self.served);
            }
            if let Some(wake) = ticket.wake.take() {
                wake.send(()).ok();
            }
            self.running.push(ticket);
        }
        let lately = self.served.saturating_sub(self.waiting.len() as u64 + 256);
        if self.last_served.len() > 4 * (self.waiting.len() + 256) {
            self.last_served.retain(|_, served| *served > lately);
        }
    }
}

impl Places {
    pub fn new(stores: usize, max_running: usize, max_waiting: usize) -> Self {
        let kept_for_others = stores.saturating_sub(1).min(max_running / 2);
        Self(Arc::new(Mutex::new(PlaceBook {
            max_running,
            of_store: max_running - kept_for_others,
            max_waiting,
            running: Vec::new(),
            waiting: Vec::new(),
            tickets: 0,
            last_served: HashMap::new(),
            served: 0,
        })))
    }

    fn book(&self) -> MutexGuard<'_, PlaceBook> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, book: &mut PlaceBook, claimant: &Claimant) -> QueuePermit {
        book.tickets += 1;
        book.waiting.push(Ticket {
            id: book.tickets,
            claimant: claimant.clone(),
            wake: None,
        });
        QueuePermit {
            places: self.clone(),
            id: book.tickets,
            claimant: claimant.clone(),
        }
    }

    /// None if the queue is full, which is not counted as a refusal.
    pub fn try_join(&self, claimant: &Claimant) -> Option<QueuePermit> {
        let mut book = self.book();
        book.has_room_for(claimant)
            .then(|| self.add(&mut book, claimant))
    }

    pub fn join(&self, claimant: &Claimant) -> Result<QueuePermit> {
        self.try_join(claimant)
            .ok_or_else(|| RefusalCause::QueueFull.busy(claimant.name()))
    }

    /// For work that holds no memory while it waits, or whose memory another limit bounds.
    pub fn join_past_limit(&self, claimant: &Claimant) -> QueuePermit {
        self.add(&mut self.book(), claimant)
    }
}

impl QueuePermit {
    /// Waits for a place, and counts in no gauge.
    pub async fn take_turn(&self, timeout: Option<Duration>) -> Result<()> {
        let (wake, mut woken) = oneshot::channel();
        {
            let mut book = self.places.book();
            if let Some(ticket) = book.waiting.iter_mut().rfind(|ticket| ticket.id == self.id) {
                ticket.wake = Some(wake);
            }
            book.serve();
        }
        if woken.try_recv().is_ok() {
            return Ok(());
        }
        let _shown = waiting::show("a place among the running imports");
        match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), woken).await {
            Ok(woken) => woken.map_err(Error::internal),
            Err(_) => Err(RefusalCause::QueueTimeout.busy(self.claimant.name())),
        }
    }

    pub async fn wait_to_run(self, timeout: Option<Duration>) -> Result<RunPermit> {
        let _waiting = GaugeGuard::new(metrics::gauge!("weirgate_queue_depth"));
        self.take_turn(timeout).await?;
        Ok(RunPermit {
            _ticket: self,
            _running: GaugeGuard::new(metrics::gauge!("weirgate_running_imports")),
        })
    }
}

impl Drop for QueuePermit {
    fn drop(&mut self) {
        let mut book = self.places.book();
        match book.running.iter().position(|ticket| ticket.id == self.id) {
            Some(at) => {
                book.running.swap_remove(at);
                book.serve();
            }
            None => book.waiting.retain(|ticket| ticket.id != self.id),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::select_all};

    use super::*;
    use crate::service::Requester;

    fn claimant(caller: &str, table: &str) -> Claimant {
        let requester = Requester {
            name: Some(caller.to_owned()),
            has_rivals: true,
            ..Requester::default()
        };
        requester.claimant("default", table)
    }

    fn run_now(places: &Places, claimant: &Claimant) -> Option<RunPermit> {
        let queued = places.try_join(claimant)?;
        queued.wait_to_run(None).now_or_never()?.ok()
    }

    #[tokio::test]
    async fn a_table_that_hangs_leaves_places_for_the_others() {
        let places = Places::new(1, 16, 64);
        let locked = Requester::default().claimant("default", "locked");

        let held = Vec::from_iter(std::iter::from_fn(|| run_now(&places, &locked)));

        assert_eq!(held.len(), 9);
        assert!(run_now(&places, &Requester::default().claimant("default", "free")).is_some());
    }

    #[tokio::test]
    async fn a_caller_cannot_take_every_place_by_naming_many_tables() {
        let places = Places::new(1, 16, 64);
        let greedy = (0..16).map(|table| claimant("greedy", &table.to_string()));

        let held = Vec::from_iter(greedy.filter_map(|claimant| run_now(&places, &claimant)));

        assert_eq!(held.len(), 9);
        assert!(run_now(&places, &claimant("modest", "0")).is_some());
    }

    #[tokio::test]
    async fn a_caller_who_comes_after_a_flood_is_let_in_and_served_next() {
        let places = Places::new(1, 1, 8);
        let flood = claimant("flood", "events");
        let running = run_now(&places, &flood).unwrap();
        let mut queued = Vec::from_iter(std::iter::from_fn(|| places.try_join(&flood)));
        assert_eq!(queued.len(), 8);
        queued.push(places.join(&claimant("other", "events")).unwrap());
        let mut waiting = select_all(
            queued
                .into_iter()
                .map(|queued| queued.wait_to_run(None).boxed()),
        );
        assert!((&mut waiting).now_or_never().is_none());

        drop(running);

        let (_, served, _) = waiting.await;
        assert_eq!(served, 8);
    }
}
