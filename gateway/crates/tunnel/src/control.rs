//! Carries the control connection's packets, behind a MAC that strangers can't make.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use aws_lc_rs::{constant_time, hmac};
use farqp_base::{Buffer, Instant};
use farqp_wire::tunnel::{CONTROL_MARK, TAG_LEN};

use crate::{DropReason, Pairing, Side, Source};

/// A handshake takes about ten packets for each path. Past this, QUIC resends what is dropped.
const MAX_QUEUED: usize = 256;
/// Fits the smallest path.
const MAX_PACKET_LEN: usize = 1200;
/// While a tunnel needs a session, the server knocks and the client asks for a handshake this often.
const CALL_INTERVAL: Duration = Duration::from_millis(500);

/// Whether a datagram has the shape of a control packet or a knock, whoever's key it was made with.
pub fn is_control(datagram: &[u8]) -> bool {
    datagram.first() == Some(&CONTROL_MARK)
        && (1 + TAG_LEN..=1 + MAX_PACKET_LEN + TAG_LEN).contains(&datagram.len())
}

#[derive(Default)]
pub struct Control {
    keys: Vec<(Pairing, hmac::Key)>,
    queue: VecDeque<(Source, SocketAddr, Buffer)>,
    /// Where the last control datagram came from. It may be a replay, so no data goes there.
    pub caller: Option<(Source, SocketAddr)>,
    next_call: Instant,
}

fn mac(key: &hmac::Key, from_client: bool, packet: &[u8]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(key);
    context.update(&[from_client.into()]);
    context.update(packet);
    context.sign()
}

impl Control {
    pub fn set_pairings(&mut self, pairings: &[Pairing]) {
        let with_key =
            |&pairing: &Pairing| (pairing, hmac::Key::new(hmac::HMAC_SHA256, &pairing.control_key));
        self.keys = pairings.iter().map(with_key).collect();
    }

    /// Returns the QUIC packet, which is empty in a knock.
    pub fn open<'a>(&self, datagram: &'a [u8]) -> Result<(Pairing, &'a [u8]), DropReason> {
        if !is_control(datagram) {
            return Err(DropReason::Malformed);
        }
        let (packet, tag) = datagram[1..].split_at(datagram.len() - 1 - TAG_LEN);
        let fits = |(pairing, key): &&(Pairing, hmac::Key)| {
            let expected = mac(key, pairing.side != Side::Client, packet);
            constant_time::verify_slices_are_equal(&expected.as_ref()[..TAG_LEN], tag).is_ok()
        };
        self.keys.iter().find(fits).map(|&(pairing, _)| (pairing, packet)).ok_or(DropReason::BadTag)
    }

    /// Sends nothing for a pairing that has been removed.
    pub fn send(
        &mut self,
        pairing: Pairing,
        packet: &[u8],
        routes: &[(Source, SocketAddr)],
    ) -> Result<(), DropReason> {
        let Some((_, key)) = self.keys.iter().find(|(known, _)| *known == pairing) else { return Ok(()) };
        if packet.len() > MAX_PACKET_LEN {
            return Err(DropReason::Malformed);
        }
        if self.queue.len() + routes.len() > MAX_QUEUED {
            return Err(DropReason::ControlQueueFull);
        }
        let tag = mac(key, pairing.side == Side::Client, packet);
        let datagram = Buffer::concat(&[&[CONTROL_MARK], packet, &tag.as_ref()[..TAG_LEN]]);
        self.queue.extend(routes.iter().map(|&(source, remote)| (source, remote, datagram.clone())));
        Ok(())
    }

    pub fn pop(&mut self) -> Option<(Source, SocketAddr, Buffer)> {
        self.queue.pop_front()
    }

    pub fn next_call(&self) -> Instant {
        self.next_call
    }

    /// Whether it is time to knock, or to ask for a handshake.
    pub fn take_call(&mut self, now: Instant) -> bool {
        let due = now >= self.next_call;
        if due {
            self.next_call = now + CALL_INTERVAL;
        }
        due
    }

    /// Gives a new session's first pings time to be answered.
    pub fn postpone_call(&mut self, now: Instant) {
        self.next_call = now + 3 * CALL_INTERVAL;
    }
}
