//! Seals and opens data datagrams, with one key for each session, direction, path and epoch.

use std::time::Duration;

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};
use farqp_base::Instant;
use farqp_wire::tunnel::{DataHeader, TAG_LEN};

use crate::{DropReason, MAX_PATHS, Session, Side};

/// RFC 9001 §6.6 allows an AES-GCM key 2^23 packets of 64 KiB. Ours are at most a seventh that size.
const EPOCH_BITS: u32 = 24;
/// How long a replaced session still opens datagrams that were on their way.
const RETIRE_AFTER: Duration = Duration::from_secs(10);

/// The bytes of a datagram that are not frames.
pub const SEAL_OVERHEAD: usize = DataHeader::LEN + TAG_LEN;

struct EpochKey {
    epoch: u64,
    key: LessSafeKey,
}

/// One direction of one session.
struct Direction {
    id: u32,
    secret: Prk,
    /// By path, then by the epoch's lowest bit, since datagrams cross an epoch's end out of order.
    keys: Vec<[Option<EpochKey>; 2]>,
}

impl Direction {
    fn new(session_secret: &[u8; 32], sender: Side) -> Self {
        let label: &[u8] = if sender == Side::Client { b"farqp client" } else { b"farqp server" };
        let session = Prk::new_less_safe(HKDF_SHA256, session_secret);
        let (labels, mut id) = ([label, b" id"], [0; 32]);
        session.expand(&labels, HKDF_SHA256).and_then(|okm| okm.fill(&mut id)).expect("one hash long");
        Self {
            id: u32::from_be_bytes([id[0], id[1], id[2], id[3]]),
            secret: session.expand(&[label, b" keys"], HKDF_SHA256).expect("one hash long").into(),
            keys: (0..MAX_PATHS).map(|_| [None, None]).collect(),
        }
    }

    /// A key is kept only once `action` succeeds with it, so a forgery can't evict a good one.
    fn with_key<T>(
        &mut self,
        path: u8,
        number: u64,
        action: impl FnOnce(&LessSafeKey) -> Option<T>,
    ) -> Option<T> {
        let epoch = number >> EPOCH_BITS;
        let slot = &mut self.keys[usize::from(path)][epoch as usize & 1];
        if let Some(kept) = slot.as_ref().filter(|kept| kept.epoch == epoch) {
            return action(&kept.key);
        }
        let labels: [&[u8]; 2] = [&[path], &epoch.to_be_bytes()];
        let key = LessSafeKey::new(UnboundKey::from(self.secret.expand(&labels, &AES_128_GCM).ok()?));
        let result = action(&key)?;
        *slot = Some(EpochKey { epoch, key });
        Some(result)
    }
}

impl Session {
    /// For one of several tunnels that follow from one handshake. Each counts its packets from zero,
    /// so no two may have the same keys.
    pub fn share(&self, index: usize) -> Self {
        let (labels, mut secret) = ([b"farqp worker", &(index as u64).to_be_bytes()[..]], [0; 32]);
        let whole = Prk::new_less_safe(HKDF_SHA256, &self.secret);
        whole.expand(&labels, HKDF_SHA256).and_then(|okm| okm.fill(&mut secret)).expect("one hash long");
        Self { secret, ..*self }
    }
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[4..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

struct SessionKeys {
    seal: Direction,
    open: Direction,
}

/// The session in use, the one that will replace it, and the one it replaced.
#[derive(Default)]
pub struct Keys {
    current: Option<SessionKeys>,
    /// A server that has a session changes only once the client has shown that it holds the new one.
    next: Option<SessionKeys>,
    previous: Option<(SessionKeys, Instant)>,
}

impl Keys {
    pub fn knows_secret(&self, secret: &[u8; 32], side: Side) -> bool {
        let id = Direction::new(secret, side).id;
        self.sessions().any(|session| session.seal.id == id)
    }

    pub fn install(&mut self, now: Instant, secret: &[u8; 32], side: Side) {
        let peer = if side == Side::Client { Side::Server } else { Side::Client };
        self.next =
            Some(SessionKeys { seal: Direction::new(secret, side), open: Direction::new(secret, peer) });
        if side == Side::Client || self.current.is_none() {
            self.advance(now);
        }
    }

    /// Leaves only the newest session.
    pub fn retire_all_old(&mut self) {
        self.current = self.next.take().or(self.current.take());
        self.previous = None;
    }

    fn advance(&mut self, now: Instant) {
        self.previous = std::mem::replace(&mut self.current, self.next.take()).map(|old| (old, now));
    }

    fn sessions(&self) -> impl Iterator<Item = &SessionKeys> {
        self.current.iter().chain(&self.next).chain(self.previous.as_ref().map(|(session, _)| session))
    }

    pub fn can_seal(&self) -> bool {
        self.current.is_some()
    }

    pub fn can_open(&self, session: u32) -> bool {
        self.sessions().any(|keys| keys.open.id == session)
    }

    pub fn retire_old(&mut self, now: Instant) {
        self.previous.take_if(|(_, replaced_at)| now - *replaced_at > RETIRE_AFTER);
    }

    /// `datagram` holds frames, with room for the header before them and the tag behind.
    pub fn seal(&mut self, path: u8, number: u64, datagram: &mut [u8]) {
        let direction = &mut self.current.as_mut().expect("nothing is sent without a session").seal;
        let header = DataHeader { path, session: direction.id, number: number as u32 }.to_bytes();
        let (frames, tag) = datagram.split_at_mut(datagram.len() - TAG_LEN);
        frames[..DataHeader::LEN].copy_from_slice(&header);
        let sealed = direction.with_key(path, number, |key| {
            key.seal_in_place_separate_tag(nonce(number), Aad::from(header), &mut frames[DataHeader::LEN..])
                .ok()
        });
        tag.copy_from_slice(sealed.expect("a datagram is far below AES-GCM's limit").as_ref());
    }

    /// Returns the frames.
    pub fn open<'a>(
        &mut self,
        now: Instant,
        header: DataHeader,
        number: u64,
        datagram: &'a mut [u8],
    ) -> Result<&'a [u8], DropReason> {
        let previous = self.previous.as_mut().map(|(session, _)| session);
        let mut sessions = self.current.iter_mut().chain(&mut self.next).chain(previous);
        let session =
            sessions.find(|keys| keys.open.id == header.session).ok_or(DropReason::UnknownSession)?;
        let sealed = &mut datagram[DataHeader::LEN..];
        let frames = session
            .open
            .with_key(header.path, number, |key| {
                key.open_in_place(nonce(number), Aad::from(header.to_bytes()), sealed).ok()
            })
            .ok_or(DropReason::BadTag)?;
        if self.next.as_ref().is_some_and(|next| next.open.id == header.session) {
            self.advance(now);
        }
        Ok(frames)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Keys, Keys) {
        let (mut client, mut server) = (Keys::default(), Keys::default());
        client.install(Instant::ZERO, &[1; 32], Side::Client);
        server.install(Instant::ZERO, &[1; 32], Side::Server);
        (client, server)
    }

    fn sealed(keys: &mut Keys, path: u8, number: u64) -> Vec<u8> {
        let mut datagram = vec![7; SEAL_OVERHEAD + 20];
        keys.seal(path, number, &mut datagram);
        datagram
    }

    fn open(keys: &mut Keys, number: u64, mut datagram: Vec<u8>) -> Result<Vec<u8>, DropReason> {
        let header = DataHeader::parse(&datagram).ok_or(DropReason::Malformed)?;
        keys.open(Instant::ZERO, header, header.packet_number(number), &mut datagram).map(<[u8]>::to_vec)
    }

    #[test]
    fn datagrams_open_out_of_order_across_an_epoch() {
        let (mut client, mut server) = pair();
        let boundary = 1 << EPOCH_BITS;
        for number in [boundary, boundary - 1, boundary + 1, 2 * boundary, 1 << 33] {
            assert_eq!(open(&mut server, number, sealed(&mut client, 0, number)), Ok(vec![7; 20]));
        }
    }

    #[test]
    fn no_two_directions_paths_or_epochs_share_a_key() {
        let first_block = |side, path, epoch: u64| {
            let mut block = [0; 16];
            let encrypt =
                |key: &LessSafeKey| key.seal_in_place_separate_tag(nonce(0), Aad::empty(), &mut block).ok();
            let _ = Direction::new(&[1; 32], side).with_key(path, epoch << EPOCH_BITS, encrypt);
            block
        };
        let blocks = [(Side::Client, 0, 0), (Side::Server, 0, 0), (Side::Client, 1, 0), (Side::Client, 0, 1)]
            .map(|(side, path, epoch)| first_block(side, path, epoch));
        assert_eq!(std::collections::HashSet::from(blocks).len(), 4);
    }

    #[test]
    fn no_two_workers_share_a_secret() {
        let session = Session { side: Side::Client, secret: [1; 32], lineage: 1 };
        let secrets = [0, 1, 2].map(|index| session.share(index).secret);
        assert_eq!(std::collections::HashSet::from(secrets).len(), 3);
    }

    #[test]
    fn any_changed_bit_is_refused() {
        let (mut client, mut server) = pair();
        let good = sealed(&mut client, 0, 9);
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&mut server, 9, bad).is_err());
        }
        assert_eq!(open(&mut client, 9, good), Err(DropReason::UnknownSession), "a reflected datagram");
    }

    #[test]
    fn a_replaced_session_opens_for_a_while() {
        let (mut client, mut server) = pair();
        let old = sealed(&mut client, 0, 0);
        open(&mut server, 0, old.clone()).unwrap();
        server.install(Instant::ZERO, &[2; 32], Side::Server);
        assert!(open(&mut client, 0, sealed(&mut server, 0, 0)).is_ok(), "the client lacks the new one");
        client.install(Instant::ZERO, &[2; 32], Side::Client);
        open(&mut server, 1, sealed(&mut client, 0, 1)).unwrap();
        assert!(open(&mut server, 0, old.clone()).is_ok());
        server.retire_old(Instant::ZERO + 2 * RETIRE_AFTER);
        assert_eq!(open(&mut server, 0, old), Err(DropReason::UnknownSession));
    }
}
