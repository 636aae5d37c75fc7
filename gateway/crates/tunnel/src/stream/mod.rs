//! Ordered streams of messages, cut to fill datagrams.

mod class;
mod coverage;
mod inbox;
mod outbound;
mod outbox;

pub use inbox::Inbox;
pub use outbox::{Outbox, RELAY_PATIENCE, Taste};

use crate::StreamId;

/// In each direction: four for each of a quarter of a million QPs. Past it, `open` refuses.
const MAX_STREAMS: usize = 1 << 20;

impl StreamId {
    fn new(serial: u64, relayed: bool) -> Self {
        Self(serial << 1 | u64::from(relayed))
    }

    fn serial(self) -> u64 {
        self.0 >> 1
    }

    /// Carries the packets given to `send_datagram`.
    fn is_relayed(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A piece of one message, as it was put into a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub stream: StreamId,
    pub message: u64,
    pub offset: u32,
    pub len: u32,
    pub attempt: Attempt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    First,
    Resend {
        /// How often it has been declared lost.
        losses: u8,
        /// How many more follow without waiting for news. Only the loss of the last calls for anything.
        copies: u8,
    },
}

impl Attempt {
    /// Of data that also travels another way.
    pub const DUPLICATE: Self = Self::Resend { losses: 0, copies: 0 };

    /// What follows the loss of this attempt. The unluckiest packet holds up its whole stream, and so few
    /// are lost three times that copies of them cost even a full path next to nothing.
    fn next(self, copies_early: bool) -> Option<Self> {
        let losses = match self {
            Self::First => 1,
            Self::Resend { losses, copies: 0 } => losses.saturating_add(1),
            Self::Resend { .. } => return None,
        };
        let copies = match losses {
            3.. => 4,
            2 if copies_early => 1,
            _ => 0,
        };
        Some(Self::Resend { losses, copies })
    }
}

/// Something in a datagram that must be sent again if it is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    Data(Span),
    End {
        stream: StreamId,
        aborts: bool,
    },
    /// For one of the peer's streams.
    Credit(StreamId),
}

/// Gives back what a burst made a queue grow to.
fn shrink_if_drained<T>(queue: &mut std::collections::VecDeque<T>) {
    if queue.is_empty() && queue.capacity() > 16 {
        queue.shrink_to(queue.capacity() / 4);
    }
}
