//! Memory for small pushes, which wait in it and hold no place among the running imports.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::request::Claimant;

/// Clones share the memory.
#[derive(Clone)]
pub(super) struct Room(Arc<Mutex<RoomBook>>);

struct RoomBook {
    free: usize,
    /// By caller and by table.
    held: HashMap<u64, usize, foldhash::fast::RandomState>,
}

/// Bytes that are given back when this is dropped.
pub(super) struct Reservation {
    room: Room,
    parties: [u64; 2],
    has_rivals: bool,
    bytes: usize,
}

impl Room {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(RoomBook {
            free: bytes,
            held: HashMap::default(),
        })))
    }

    fn book(&self) -> MutexGuard<'_, RoomBook> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A reservation of no bytes yet.
    pub fn enter(&self, claimant: &Claimant) -> Reservation {
        Reservation {
            room: self.clone(),
            parties: [claimant.caller, claimant.table],
            has_rivals: claimant.has_rivals,
            bytes: 0,
        }
    }
}

impl Reservation {
    /// False if the bytes are not free, or if the table or the caller holds more than is free.
    pub fn grow(&mut self, bytes: usize) -> bool {
        if bytes == 0 {
            return true;
        }
        let mut book = self.room.book();
        let Some(free) = book.free.checked_sub(bytes) else {
            return false;
        };
        let [of_caller, of_table] = self
            .parties
            .map(|party| book.held.get(&party).copied().unwrap_or(0));
        if of_table > free || (of_caller > free && self.has_rivals) {
            return false;
        }
        book.free = free;
        for party in self.parties {
            *book.held.entry(party).or_default() += bytes;
        }
        self.bytes += bytes;
        true
    }

    pub fn release(&mut self) {
        let bytes = std::mem::take(&mut self.bytes);
        if bytes == 0 {
            return;
        }
        let mut book = self.room.book();
        book.free += bytes;
        for party in self.parties {
            let held = book.held.entry(party).or_default();
            *held -= bytes;
            if *held == 0 {
                book.held.remove(&party);
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::Requester;

    #[test]
    fn one_table_gets_half_of_the_room_and_gives_it_back() {
        let room = Room::new(1000);
        let of = |table| room.enter(&Requester::default().claimant("default", table));
        let mut flooded = of("flooded");

        while flooded.grow(10) {}

        assert_eq!(flooded.bytes, 500);
        assert!(of("other").grow(400));
        drop(flooded);
        assert!(of("flooded").grow(1000));
        assert!(room.book().held.is_empty());
    }
}
