//! RC termination: near side, far side and pairing.
//!
//! A *flow* is one direction of requests on one QP, with its responses. Its *near* side sits on the
//! requester's LAN and acts as a responder. Its *far* side sits on the responder's LAN and acts as a
//! requester. So loss on either LAN is repaired there, and each packet crosses the WAN once.
//!
//! A [`Terminator`] plays both parts for one tunnel. It does no I/O and reads no clock: its driver
//! calls the `handle_*` methods, then [`Terminator::poll_lan`] until it yields nothing, then lets the
//! tunnel transmit, and comes back at [`Terminator::poll_timeout`].
//!
//! Three words for a request recur. It is *accepted* when the near side takes it, *answered* when the
//! requester has been sent an ACK or a response for it, and *confirmed* when the real responder has
//! executed it. `docs/semantics.md` states what holds between them.

mod agenda;
mod barrier;
mod config;
mod connections;
mod context;
mod far;
mod key;
mod meter;
mod near;
mod packet;
mod record;
mod report;
mod sizing;
mod table;
mod terminator;
mod wan;

pub use config::{Completion, Config, Rule};
pub use report::{DropReason, Event, Failure, FlowName, FlowSnapshot, FlowState, Limit, Role, Stats};
pub use terminator::Terminator;
pub use wan::{Estimate, StreamId, Wan};
