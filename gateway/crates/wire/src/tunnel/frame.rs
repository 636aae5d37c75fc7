//! The frames inside a data datagram, and their parser. Numbers are QUIC varints unless noted.

use octets::{BufferTooShortError, Octets};

pub(super) mod kind {
    /// Ends the datagram, so a shard may be filled up with zeros.
    pub const PADDING: u8 = 0;
    pub const PING: u8 = 1;
    pub const REPORT: u8 = 2;
    pub const REPAIRED: u8 = 3;
    pub const END: u8 = 4;
    pub const CREDIT: u8 = 5;
    pub const CHALLENGE: u8 = 6;
    pub const RESPONSE: u8 = 7;
    pub const SHARD: u8 = 8;
    pub const PROBE: u8 = 9;
    pub const FRAGMENT: u8 = 0x10;
    /// The start of the message after the previous fragment's: no stream, number or offset is given.
    pub const FOLLOWS: u8 = 1;
    /// Less than a whole message, so its length is given.
    pub const PARTIAL: u8 = 2;
    pub const LAST_FRAGMENT: u8 = FRAGMENT | FOLLOWS | PARTIAL;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Fragment(Fragment<'a>),
    Ping(Ping),
    Report(Report<'a>),
    /// Bit n of `whole` says that the receiver has all of block `newest - n` of `path`.
    Repaired {
        path: u8,
        newest: u64,
        whole: u64,
    },
    /// The stream ends once `messages` were delivered. Zero aborts it.
    End {
        stream: u64,
        messages: u64,
    },
    /// The receiver has freed this many of the stream's bytes in all.
    Credit {
        stream: u64,
        released: u64,
    },
    /// Proves a new address: only its holder can echo the token.
    Challenge(u64),
    Response(u64),
    /// Takes the rest of the datagram.
    Shard(Shard<'a>),
    /// Asks for a report and says nothing else.
    Probe,
}

/// A piece of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    pub stream: u64,
    /// Counts the stream's messages from 0.
    pub message: u64,
    pub message_len: usize,
    pub offset: usize,
    /// Never empty, and never past `message_len`.
    pub bytes: &'a [u8],
}

/// Sent regularly on each path, from the port at which its sender wants replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ping {
    /// Reports on this path need not reach below this packet number.
    pub floor: u64,
    /// What the receiver of the ping may have outstanding over all its streams.
    pub credit_bytes: u64,
}

/// Which packets from `first` to `last` arrived on `path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report<'a> {
    pub path: u8,
    pub first: u64,
    /// Everything from `first` up to here arrived.
    pub bitmap_start: u64,
    pub last: u64,
    /// Least significant bit first. Reaches `last`.
    pub bitmap: &'a [u8],
    /// When the newest packet arrived, by the reporter's clock, and how long ago that was.
    pub arrived_ns: u64,
    pub delay_us: u64,
    /// Running totals of packets that came with a CE mark, and behind a later one.
    pub marked: u64,
    pub late: u64,
}

/// One member of a block of parity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard<'a> {
    /// Five bytes on the wire.
    pub block: u64,
    /// Data counts from 0 and parity from [`Self::FIRST_PARITY`].
    pub index: u8,
    /// The block's number of data shards. Only parity knows it.
    pub data_count: u8,
    /// For data, frames.
    pub bytes: &'a [u8],
}

impl Shard<'_> {
    /// Fixed, so that parity is never longer than the data it covers.
    pub const HEADER_LEN: usize = 8;
    pub const FIRST_PARITY: u8 = 128;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<BufferTooShortError> for Malformed {
    fn from(_: BufferTooShortError) -> Self {
        Self
    }
}

/// The frames of a decrypted datagram. Stops after the first error.
pub struct Frames<'a> {
    rest: Octets<'a>,
    previous: Option<(u64, u64)>,
}

impl<'a> Frames<'a> {
    pub fn new(plaintext: &'a [u8]) -> Self {
        Self { rest: Octets::with_slice(plaintext), previous: None }
    }

    fn frame(&mut self, kind: u8) -> Result<Frame<'a>, Malformed> {
        let rest = &mut self.rest;
        Ok(match kind {
            kind::FRAGMENT..=kind::LAST_FRAGMENT => Frame::Fragment(self.fragment(kind)?),
            kind::REPORT => Frame::Report(self.report()?),
            kind::SHARD => Frame::Shard(self.shard()?),
            kind::PING => Frame::Ping(Ping { floor: rest.get_varint()?, credit_bytes: rest.get_varint()? }),
            kind::REPAIRED => {
                Frame::Repaired { path: rest.get_u8()?, newest: rest.get_varint()?, whole: rest.get_u64()? }
            }
            kind::END => Frame::End { stream: rest.get_varint()?, messages: rest.get_varint()? },
            kind::CREDIT => Frame::Credit { stream: rest.get_varint()?, released: rest.get_varint()? },
            kind::CHALLENGE => Frame::Challenge(rest.get_u64()?),
            kind::RESPONSE => Frame::Response(rest.get_u64()?),
            kind::PROBE => Frame::Probe,
            _ => return Err(Malformed),
        })
    }

    fn length(&mut self) -> Result<usize, Malformed> {
        u32::try_from(self.rest.get_varint()?).map(|len| len as usize).map_err(|_| Malformed)
    }

    fn fragment(&mut self, kind: u8) -> Result<Fragment<'a>, Malformed> {
        let (follows, partial) = (kind & kind::FOLLOWS != 0, kind & kind::PARTIAL != 0);
        let (stream, message) = if follows {
            self.previous.map(|(stream, message)| (stream, message + 1)).ok_or(Malformed)?
        } else {
            (self.rest.get_varint()?, self.rest.get_varint()?)
        };
        let message_len = self.length()?;
        let offset = if partial && !follows { self.length()? } else { 0 };
        let len = if partial { self.length()? } else { message_len };
        if len == 0 || offset + len > message_len {
            return Err(Malformed);
        }
        self.previous = Some((stream, message));
        Ok(Fragment { stream, message, message_len, offset, bytes: self.rest.get_bytes(len)?.buf() })
    }

    fn report(&mut self) -> Result<Report<'a>, Malformed> {
        let rest = &mut self.rest;
        let (path, arrived_ns, delay_us) = (rest.get_u8()?, rest.get_u64()?, rest.get_varint()?);
        let (marked, late, first) = (rest.get_varint()?, rest.get_varint()?, rest.get_varint()?);
        let bitmap_start = first + rest.get_varint()?;
        let bits = self.length()?;
        let last =
            (bitmap_start + bits as u64).checked_sub(1).filter(|&last| last >= first).ok_or(Malformed)?;
        let bitmap = self.rest.get_bytes(bits.div_ceil(8))?.buf();
        Ok(Report { path, first, bitmap_start, last, bitmap, arrived_ns, delay_us, marked, late })
    }

    fn shard(&mut self) -> Result<Shard<'a>, Malformed> {
        let rest = &mut self.rest;
        let block = u64::from(rest.get_u8()?) << 32 | u64::from(rest.get_u32()?);
        let (index, data_count) = (rest.get_u8()?, rest.get_u8()?);
        let counted = (1..=Shard::FIRST_PARITY).contains(&data_count);
        if counted != (index >= Shard::FIRST_PARITY) || rest.cap() == 0 {
            return Err(Malformed);
        }
        Ok(Shard { block, index, data_count, bytes: rest.get_bytes(rest.cap())?.buf() })
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        let frame =
            self.rest.get_u8().ok().filter(|&kind| kind != kind::PADDING).map(|kind| self.frame(kind));
        if !matches!(frame, Some(Ok(_))) {
            self.rest = Octets::with_slice(&[]);
        }
        frame
    }
}
