//! What two terminators say to each other: one record to a message or datagram.
//!
//! A record starts with a tag byte. An IP packet starts with 0x4_ or 0x6_, which no tag does, so requests,
//! READ data and most relayed packets travel as they are. Numbers are big-endian.
//!
//! | Carried on | Records |
//! | --- | --- |
//! | a flow's request stream | `Open`, then `Packet`, `Stamp`, `After` |
//! | a flow's response stream | `Answers`, then `Packet`, `Verdict`, `After`, `Gated`, `Gone`, `Signal` |
//! | the control stream | `Waiting`, `Mark`, `MarksThrough`, `Withdrawn`, `Interrupted`, `Signal` |
//! | datagrams | `Packet`, `Signal` |

use std::net::IpAddr;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{Psn, Qpn};
use smallvec::SmallVec;

use crate::key::{Hosts, Qp};
use crate::{Failure, StreamId};

/// Starts a flow, or starts it again from its oldest unconfirmed request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Open {
    pub responder: Qp,
    pub dscp: u8,
    pub is_early: bool,
    /// The responder has confirmed something before, on an earlier stream.
    pub is_established: bool,
    pub stamp: Instant,
}

/// Says that a flow's requests before `through` were completed early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    /// Counts up from 1 across the tunnel.
    pub number: u64,
    pub stream: StreamId,
    pub through: Psn,
    /// From here on they are all SENDs.
    pub writes_through: Psn,
}

/// Hosts are local and remote as the holder of the value sees them. Times are on the sender's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Record<'a> {
    /// The whole message is an IP packet.
    Packet,
    Open(Open),
    /// The requester was waiting at this time.
    Stamp(Instant),
    /// What follows on this stream waits for the marks up to this number.
    After(u64),
    /// Names the request stream that this stream answers.
    Answers(StreamId),
    /// The responder's ACK or NAK. Whatever PSN it names, only those before `confirmed` count as executed.
    Verdict {
        confirmed: Psn,
        is_lan_limited: bool,
        packet: &'a [u8],
    },
    /// The flow waits at a barrier that is moving.
    Gated,
    /// The far side has given the flow up.
    Gone(Failure),
    /// A relayed packet that waits for the marks up to `after`.
    Signal {
        after: u64,
        packet: &'a [u8],
    },
    /// A `Stamp` that overtakes the flow's backlog. A retry ends the pause after an RNR NAK.
    Waiting {
        stream: StreamId,
        stamp: Instant,
        is_retry: bool,
    },
    Mark(Hosts, Mark),
    /// After a reset: every mark up to this number that still matters has been sent again.
    MarksThrough(u64),
    /// The flow has ended at its near side, and its marks hold nothing back any more.
    Withdrawn(Hosts, StreamId),
    /// After a reset: this many of the receiver's flows were open in `early`.
    Interrupted(u64),
}

mod tag {
    pub const OPEN: u8 = 1;
    pub const STAMP: u8 = 2;
    pub const AFTER: u8 = 3;
    pub const ANSWERS: u8 = 4;
    pub const VERDICT: u8 = 5;
    pub const GATED: u8 = 6;
    pub const GONE: u8 = 7;
    pub const SIGNAL: u8 = 8;
    pub const WAITING: u8 = 9;
    pub const MARK: u8 = 10;
    pub const MARKS_THROUGH: u8 = 11;
    pub const WITHDRAWN: u8 = 12;
    pub const INTERRUPTED: u8 = 13;
}

impl<'a> Record<'a> {
    /// `None` for an unknown tag or a short record. Bytes after the known fields are ignored.
    pub fn decode(message: &'a [u8]) -> Option<Self> {
        let mut input = Reader(message);
        Some(match input.u8()? {
            0x40..=0x4f | 0x60..=0x6f => Self::Packet,
            tag::OPEN => Self::Open(Open {
                responder: input.hosts()?.qp(Qpn::new(input.u32()?)),
                dscp: input.u8()? & 0x3f,
                is_early: input.flag()?,
                is_established: input.flag()?,
                stamp: input.time()?,
            }),
            tag::STAMP => Self::Stamp(input.time()?),
            tag::AFTER => Self::After(input.u64()?),
            tag::ANSWERS => Self::Answers(input.stream()?),
            tag::VERDICT => {
                Self::Verdict { confirmed: input.psn()?, is_lan_limited: input.flag()?, packet: input.0 }
            }
            tag::GATED => Self::Gated,
            tag::GONE => Self::Gone(Failure::from_repr(input.u8()?)?),
            tag::SIGNAL => Self::Signal { after: input.u64()?, packet: input.0 },
            tag::WAITING => {
                Self::Waiting { stream: input.stream()?, stamp: input.time()?, is_retry: input.flag()? }
            }
            tag::MARK => Self::Mark(
                input.hosts()?,
                Mark {
                    number: input.u64()?,
                    stream: input.stream()?,
                    through: input.psn()?,
                    writes_through: input.psn()?,
                },
            ),
            tag::MARKS_THROUGH => Self::MarksThrough(input.u64()?),
            tag::WITHDRAWN => Self::Withdrawn(input.hosts()?, input.stream()?),
            tag::INTERRUPTED => Self::Interrupted(input.u64()?),
            _ => return None,
        })
    }

    /// # Panics
    /// For [`Self::Packet`], which is sent as it is.
    pub fn encode(&self) -> Buffer {
        let mut out = Writer::default();
        let mut tail: &[u8] = &[];
        match *self {
            Self::Packet => unreachable!("a packet is its own record"),
            Self::Open(Open { responder, dscp, is_early, is_established, stamp }) => {
                out.u8(tag::OPEN).hosts(responder.hosts).u32(responder.qpn.get());
                out.u8(dscp).u8(is_early.into()).u8(is_established.into()).u64(stamp.as_nanos())
            }
            Self::Stamp(stamp) => out.u8(tag::STAMP).u64(stamp.as_nanos()),
            Self::After(number) => out.u8(tag::AFTER).u64(number),
            Self::Answers(stream) => out.u8(tag::ANSWERS).u64(stream.0),
            Self::Verdict { confirmed, is_lan_limited, packet } => {
                tail = packet;
                out.u8(tag::VERDICT).u32(confirmed.get()).u8(is_lan_limited.into())
            }
            Self::Gated => out.u8(tag::GATED),
            Self::Gone(cause) => out.u8(tag::GONE).u8(cause as u8),
            Self::Signal { after, packet } => {
                tail = packet;
                out.u8(tag::SIGNAL).u64(after)
            }
            Self::Waiting { stream, stamp, is_retry } => {
                out.u8(tag::WAITING).u64(stream.0).u64(stamp.as_nanos()).u8(is_retry.into())
            }
            Self::Mark(hosts, Mark { number, stream, through, writes_through }) => {
                out.u8(tag::MARK).hosts(hosts).u64(number).u64(stream.0);
                out.u32(through.get()).u32(writes_through.get())
            }
            Self::MarksThrough(number) => out.u8(tag::MARKS_THROUGH).u64(number),
            Self::Withdrawn(hosts, stream) => out.u8(tag::WITHDRAWN).hosts(hosts).u64(stream.0),
            Self::Interrupted(flows) => out.u8(tag::INTERRUPTED).u64(flows),
        };
        Buffer::concat(&[&out.0, tail])
    }
}

#[derive(Default)]
struct Writer(SmallVec<[u8; 64]>);

impl Writer {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u8(&mut self, value: u8) -> &mut Self {
        self.bytes(&[value])
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    /// The sender's host first, each behind its IP version.
    fn hosts(&mut self, hosts: Hosts) -> &mut Self {
        for address in [hosts.local, hosts.remote] {
            match address {
                IpAddr::V4(address) => self.u8(4).bytes(&address.octets()),
                IpAddr::V6(address) => self.u8(6).bytes(&address.octets()),
            };
        }
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(head)
    }

    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn flag(&mut self) -> Option<bool> {
        self.u8().map(|byte| byte != 0)
    }

    fn psn(&mut self) -> Option<Psn> {
        self.u32().map(Psn::new)
    }

    fn stream(&mut self) -> Option<StreamId> {
        self.u64().map(StreamId)
    }

    fn time(&mut self) -> Option<Instant> {
        self.u64().map(Instant::from_nanos)
    }

    fn address(&mut self) -> Option<IpAddr> {
        match self.u8()? {
            4 => self.array::<4>().map(IpAddr::from),
            6 => self.array::<16>().map(IpAddr::from),
            _ => None,
        }
    }

    fn hosts(&mut self) -> Option<Hosts> {
        Some(Hosts { remote: self.address()?, local: self.address()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(hosts: Hosts) -> Vec<Record<'static>> {
        let (stream, stamp, psn) = (StreamId(7), Instant::from_nanos(1 << 40), Psn::new(0xff_fffe));
        let responder = hosts.qp(Qpn::new(17));
        vec![
            Record::Open(Open { responder, dscp: 26, is_early: true, is_established: false, stamp }),
            Record::Stamp(stamp),
            Record::After(3),
            Record::Answers(stream),
            Record::Verdict { confirmed: psn, is_lan_limited: true, packet: b"" },
            Record::Gated,
            Record::Gone(Failure::BarrierTimeout),
            Record::Signal { after: 9, packet: b"" },
            Record::Waiting { stream, stamp, is_retry: true },
            Record::Mark(hosts, Mark { number: 4, stream, through: psn + 5, writes_through: psn }),
            Record::MarksThrough(8),
            Record::Withdrawn(hosts, stream),
            Record::Interrupted(2),
        ]
    }

    #[test]
    fn records_arrive_with_hosts_swapped_and_never_when_cut_short() {
        for [a, b] in [["10.1.0.2", "10.2.0.2"], ["fd00:1::2", "fd00:2::2"]] {
            let (a, b) = (a.parse().unwrap(), b.parse().unwrap());
            let sent = samples(Hosts { local: a, remote: b });
            for (sent, received) in sent.iter().zip(samples(Hosts { local: b, remote: a })) {
                let message = sent.encode();
                assert_eq!(Record::decode(&message), Some(received));
                assert!((0..message.len()).all(|len| Record::decode(&message[..len]).is_none()));
            }
        }
    }
}
