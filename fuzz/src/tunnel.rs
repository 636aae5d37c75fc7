//! A tunnel whose peer holds the session's keys, and sends whatever it likes.

use std::net::SocketAddr;
use std::time::Duration;

use arbitrary::Arbitrary;
use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};
use farqp_base::{Buffer, Instant};
use farqp_tunnel::{
    Arrival, Config, Event, Fec, Pairing, PathConfig, Session, Side, Source, StreamId, Transmit, Tunnel,
};
use farqp_wire::tunnel::{DataHeader, Frame, FrameWriter, Frames, Ping};

const SECRET: [u8; 32] = [7; 32];
const MEMORY_LIMIT: usize = 1 << 20;
/// Its tables and parity blocks, and the messages that this target lets it queue.
const OTHER_MEMORY_BYTES: usize = 64 << 20;
/// A tunnel that sends more batches than this at one instant is not pacing, but looping.
const MAX_BATCHES_AT_ONCE: usize = 10_000;

#[derive(Arbitrary)]
enum Step<'a> {
    /// Frames under a valid seal.
    Sealed {
        path: u8,
        skip: i16,
        port: u8,
        congested: bool,
        frames: &'a [u8],
    },
    /// Bytes as a stranger would send them.
    Raw(&'a [u8]),
    Wait {
        us: u16,
        shift: u8,
    },
    Send {
        is_new_stream: bool,
        len: u16,
    },
    Close {
        abort: bool,
    },
    Relay {
        len: u8,
    },
}

fn address(site: u8, path: u8) -> SocketAddr {
    ([10, 9, path, site], 4792).into()
}

/// The client's keys, derived as docs/protocol.md says.
struct Peer {
    session: u32,
    keys: Prk,
    numbers: [u64; 3],
}

impl Peer {
    fn new() -> Self {
        let (secret, mut id) = (Prk::new_less_safe(HKDF_SHA256, &SECRET), [0; 32]);
        secret.expand(&[b"farqp client id"], HKDF_SHA256).unwrap().fill(&mut id).unwrap();
        let keys = secret.expand(&[b"farqp client keys"], HKDF_SHA256).unwrap().into();
        Self { session: u32::from_be_bytes(*id.first_chunk().unwrap()), keys, numbers: [0; 3] }
    }

    fn seal(&mut self, path: u8, skip: i16, frames: &[u8]) -> Vec<u8> {
        let number = &mut self.numbers[usize::from(path)];
        *number = number.saturating_add_signed(1 + i64::from(skip));
        let header = DataHeader { path, session: self.session, number: *number as u32 }.to_bytes();
        let labels: [&[u8]; 2] = [&[path], &(*number >> 24).to_be_bytes()];
        let key = LessSafeKey::new(UnboundKey::from(self.keys.expand(&labels, &AES_128_GCM).unwrap()));
        let nonce = Nonce::try_assume_unique_for_key(&u128::from(*number).to_be_bytes()[4..]).unwrap();
        let mut sealed = frames.to_vec();
        key.seal_in_place_append_tag(nonce, Aad::from(header), &mut sealed).unwrap();
        [&header[..], &sealed].concat()
    }
}

fn arrival(path: u8, port: u8, congested: bool) -> Arrival {
    let mut remote = address(2, path);
    remote.set_port(remote.port() + u16::from(port % 4));
    Arrival { source: Source { local: address(1, path % 2), lane: 0 }, remote, congested }
}

/// A server with two paths, whose peer has greeted it.
fn start(now: Instant, peer: &mut Peer) -> Tunnel {
    let paths = (0..2).map(|path| PathConfig::new(address(1, path), Some(address(2, path)))).collect();
    let config = Config {
        pairings: vec![Pairing { side: Side::Server, control_key: SECRET }],
        paths,
        classes: Vec::new(),
        fec: Fec::Auto,
        memory_limit: MEMORY_LIMIT,
    };
    let mut tunnel = Tunnel::new(now, config, 1);
    tunnel.install_session(now, Session { side: Side::Server, secret: SECRET, lineage: 1 });
    let mut frames = [0; 32];
    FrameWriter::new(&mut frames).push(Frame::Ping(Ping { floor: 0, credit_bytes: 1 << 30 }));
    tunnel.handle_datagram(now, arrival(0, 0, false), &mut peer.seal(0, 0, &frames));
    assert!(tunnel.stats(now).drops.values().all(|&count| count == 0), "the target's keys are out of date");
    tunnel
}

/// What parses must be written and parsed again unchanged.
fn check_frames(bytes: &[u8]) {
    for frame in Frames::new(bytes).flatten() {
        let mut out = vec![0; bytes.len() + 64];
        let mut writer = FrameWriter::new(&mut out);
        // Numbers that a fragment took over from its predecessor may have outgrown a varint.
        if !matches!(frame, Frame::Fragment(fragment) if fragment.message >= 1 << 62) {
            assert!(writer.push(frame));
            assert_eq!(Frames::new(writer.written()).next(), Some(Ok(frame)));
        }
    }
}

pub fn run(input: &[u8]) {
    let (mut now, mut peer) = (Instant::from_nanos(1 << 40), Peer::new());
    let mut tunnel = start(now, &mut peer);
    let (mut stream, mut batch) = (StreamId(0), vec![0; Transmit::MAX_LEN]);
    for step in crate::steps(input).take(200) {
        match step {
            Step::Sealed { path, skip, port, congested, frames } => {
                check_frames(frames);
                let path = path % 3;
                tunnel.handle_datagram(
                    now,
                    arrival(path, port, congested),
                    &mut peer.seal(path, skip, frames),
                );
            }
            Step::Raw(bytes) => {
                if tunnel.claims(bytes) {
                    tunnel.handle_datagram(now, arrival(0, 0, false), &mut bytes.to_vec());
                }
            }
            Step::Wait { us, shift } => now += Duration::from_micros(u64::from(us) << (shift % 10)),
            Step::Send { is_new_stream, len } => {
                stream = is_new_stream.then(|| tunnel.open(0)).flatten().unwrap_or(stream);
                tunnel.send(now, stream, Buffer::copy_from(&vec![0; usize::from(len).max(1)]));
            }
            Step::Close { abort: true } => tunnel.abort(stream),
            Step::Close { abort: false } => tunnel.close(stream),
            Step::Relay { len } => {
                tunnel.send_datagram(now, 0, Buffer::copy_from(&vec![0; usize::from(len) + 1]))
            }
        }
        if tunnel.poll_timeout().is_some_and(|deadline| deadline <= now) {
            tunnel.handle_timeout(now);
        }
        while let Some(event) = tunnel.poll_event() {
            if let Event::Message { stream, message } = event {
                tunnel.release(stream, message.footprint());
            }
        }
        let batches = std::iter::from_fn(|| tunnel.poll_transmit(now, &mut batch)).take(MAX_BATCHES_AT_ONCE);
        assert!(batches.count() < MAX_BATCHES_AT_ONCE);
        tunnel.estimate();
    }
    tunnel.stats(now);
    assert!(tunnel.memory_bytes() <= MEMORY_LIMIT + OTHER_MEMORY_BYTES);
}
