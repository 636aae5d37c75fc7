//! Which flows have something to send, and when each next needs attention.

use std::collections::{BTreeSet, VecDeque};

use farqp_base::Instant;

/// A flow's place in an [`Agenda`].
#[derive(Debug, Default)]
pub(crate) struct Entry {
    is_ready: bool,
    wake_at: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct Agenda<Id> {
    /// Served in turn, a packet at a time.
    ready: VecDeque<Id>,
    timers: BTreeSet<(Instant, Id)>,
}

impl<Id: Copy + Ord> Agenda<Id> {
    pub fn make_ready(&mut self, id: Id, entry: &mut Entry) {
        if !std::mem::replace(&mut entry.is_ready, true) {
            self.ready.push_back(id);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The caller then calls [`Entry::take_turn`], if the flow still exists.
    pub fn pop_ready(&mut self) -> Option<Id> {
        self.ready.pop_front()
    }

    /// A timer is only ever moved forward. A busy flow puts its deadline off with each packet, and one
    /// needless wake-up costs less than all that sorting.
    pub fn wake_by(&mut self, id: Id, entry: &mut Entry, deadline: Option<Instant>) {
        if let Some(deadline) = deadline.filter(|&deadline| entry.wake_at.is_none_or(|set| deadline < set)) {
            self.cancel(id, entry);
            self.timers.insert((deadline, id));
            entry.wake_at = Some(deadline);
        }
    }

    pub fn cancel(&mut self, id: Id, entry: &mut Entry) {
        if let Some(set) = entry.wake_at.take() {
            self.timers.remove(&(set, id));
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.timers.first().map(|&(at, _)| at)
    }

    /// The caller then calls [`Self::cancel`].
    pub fn due(&self, now: Instant) -> Option<Id> {
        self.timers.first().filter(|&&(at, _)| at <= now).map(|&(_, id)| id)
    }
}

impl Entry {
    pub fn take_turn(&mut self) {
        self.is_ready = false;
    }
}

/// The earliest of some deadlines.
pub(crate) fn earliest<const N: usize>(deadlines: [Option<Instant>; N]) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}
