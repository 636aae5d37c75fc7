//! Writes frames into a datagram.

use octets::{BufferTooShortError, OctetsMut, varint_len};

use super::frame::{Fragment, Frame, Shard, kind};

/// Cutting off less than this would cost more in headers than it carries.
const MIN_CUT: usize = 16;

pub struct FrameWriter<'a> {
    out: &'a mut [u8],
    len: usize,
    previous: Option<(u64, u64)>,
}

impl<'a> FrameWriter<'a> {
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0, previous: None }
    }

    pub fn written(&self) -> &[u8] {
        &self.out[..self.len]
    }

    pub fn room(&self) -> usize {
        self.out.len() - self.len
    }

    /// Writes all of the frame or none of it, and says which.
    pub fn push(&mut self, frame: Frame<'_>) -> bool {
        let follows = matches!(frame, Frame::Fragment(fragment) if self.follows(&fragment));
        let mut out = OctetsMut::with_slice(&mut self.out[self.len..]);
        if write(&mut out, frame, follows).is_err() {
            return false;
        }
        self.len += out.off();
        if let Frame::Fragment(fragment) = frame {
            self.previous = Some((fragment.stream, fragment.message));
        }
        true
    }

    /// Writes as much of the fragment as fits, and returns how many of its bytes that was.
    pub fn push_cut(&mut self, fragment: Fragment<'_>) -> usize {
        if fragment.bytes.len() < self.room() && self.push(Frame::Fragment(fragment)) {
            return fragment.bytes.len();
        }
        let size = |number: usize| varint_len(number as u64);
        let place = if self.follows(&fragment) {
            0
        } else {
            varint_len(fragment.stream) + varint_len(fragment.message) + size(fragment.offset)
        };
        let len = self.room().saturating_sub(1 + place + size(fragment.message_len) + size(self.room()));
        let bytes = &fragment.bytes[..len.min(fragment.bytes.len())];
        if len >= MIN_CUT && self.push(Frame::Fragment(Fragment { bytes, ..fragment })) {
            bytes.len()
        } else {
            0
        }
    }

    fn follows(&self, fragment: &Fragment<'_>) -> bool {
        fragment.offset == 0 && self.previous == Some((fragment.stream, fragment.message.wrapping_sub(1)))
    }
}

fn write(out: &mut OctetsMut<'_>, frame: Frame<'_>, follows: bool) -> Result<(), BufferTooShortError> {
    let numbers = |out: &mut OctetsMut<'_>, numbers: &[u64]| {
        numbers.iter().try_for_each(|&number| out.put_varint(number).map(drop))
    };
    match frame {
        Frame::Fragment(Fragment { stream, message, message_len, offset, bytes }) => {
            let partial = bytes.len() != message_len;
            let flag = |set: bool, bit: u8| if set { bit } else { 0 };
            out.put_u8(kind::FRAGMENT | flag(follows, kind::FOLLOWS) | flag(partial, kind::PARTIAL))?;
            if !follows {
                numbers(out, &[stream, message])?;
            }
            numbers(out, &[message_len as u64])?;
            if partial {
                numbers(out, &[offset as u64, bytes.len() as u64][usize::from(follows)..])?;
            }
            out.put_bytes(bytes)
        }
        Frame::Ping(ping) => {
            out.put_u8(kind::PING)?;
            numbers(out, &[ping.floor, ping.credit_bytes])
        }
        Frame::Report(report) => {
            out.put_bytes(&[kind::REPORT, report.path])?;
            out.put_u64(report.arrived_ns)?;
            let (solid, bits) = (report.bitmap_start - report.first, report.last + 1 - report.bitmap_start);
            numbers(out, &[report.delay_us, report.marked, report.late, report.first, solid, bits])?;
            out.put_bytes(report.bitmap)
        }
        Frame::Repaired { path, newest, whole } => {
            out.put_bytes(&[kind::REPAIRED, path])?;
            numbers(out, &[newest])?;
            out.put_bytes(&whole.to_be_bytes())
        }
        Frame::End { stream, messages } => {
            out.put_u8(kind::END)?;
            numbers(out, &[stream, messages])
        }
        Frame::Credit { stream, released } => {
            out.put_u8(kind::CREDIT)?;
            numbers(out, &[stream, released])
        }
        Frame::Challenge(token) | Frame::Response(token) => {
            out.put_u8(if matches!(frame, Frame::Challenge(_)) { kind::CHALLENGE } else { kind::RESPONSE })?;
            out.put_bytes(&token.to_be_bytes())
        }
        Frame::Shard(Shard { block, index, data_count, bytes }) => {
            out.put_u8(kind::SHARD)?;
            out.put_bytes(&block.to_be_bytes()[3..])?;
            out.put_bytes(&[index, data_count])?;
            out.put_bytes(bytes)
        }
        Frame::Probe => out.put_bytes(&[kind::PROBE]),
    }
}
