//! Takes in datagrams: checks for a replay, decrypts, acts on the frames, and only then marks.

use farqp_base::{Buffer, Instant};
use farqp_wire::tunnel::{CONTROL_MARK, DataHeader, Frame, Frames, Ping, Shard};

use super::{PeerPath, Tunnel};
use crate::fec::Decoder;
use crate::path::{Liveness, Path};
use crate::received::{Received, report_delay};
use crate::{Arrival, DropReason, Event, Side, StreamId};

/// Enough that a burst of lost reports doesn't make the sender resend what parity restored.
const REPAIR_REPORTS: u8 = 32;
/// Longer than any datagram of reports and ACKs, and shorter than the smallest MTU leaves.
const BULK_LEN: usize = 1100;

impl Tunnel {
    /// Whether a datagram on a shared port is for this tunnel.
    pub fn claims(&self, datagram: &[u8]) -> bool {
        match DataHeader::parse(datagram) {
            Some(header) => self.keys.can_open(header.session),
            None => self.control.open(datagram).is_ok(),
        }
    }

    /// Decrypts in place.
    pub fn handle_datagram(&mut self, now: Instant, arrival: Arrival, datagram: &mut [u8]) {
        let accepted = match datagram.first() {
            Some(&CONTROL_MARK) => self.accept_control(now, arrival, datagram),
            _ => self.accept_data(now, arrival, datagram),
        };
        self.count_drop(accepted);
    }

    fn accept_control(&mut self, now: Instant, arrival: Arrival, datagram: &[u8]) -> Result<(), DropReason> {
        let (pairing, packet) = self.control.open(datagram)?;
        self.control.caller = Some((arrival.source, arrival.remote));
        if !packet.is_empty() {
            self.events.push_back(Event::Control(pairing, Buffer::copy_from(packet)));
        } else if pairing.side == Side::Client && self.control.take_call(now) {
            self.events.push_back(Event::HandshakeWanted);
        }
        Ok(())
    }

    fn accept_data(&mut self, now: Instant, arrival: Arrival, datagram: &mut [u8]) -> Result<(), DropReason> {
        let header = DataHeader::parse(datagram).ok_or(DropReason::Malformed)?;
        if !self.keys.can_open(header.session) {
            return Err(DropReason::UnknownSession);
        }
        let known = self.peer_paths.iter().position(|path| path.id == header.path);
        let received = known.map(|index| &self.peer_paths[index].received);
        let number = header.packet_number(received.map_or(0, Received::expected));
        received.map_or(Ok(()), |received| received.check(number))?;
        let plaintext = self.keys.open(now, header, number, datagram)?;
        if plaintext.len() > BULK_LEN {
            self.bulk_heard_at = Some(now);
        }

        let index = known.unwrap_or_else(|| {
            let (received, decoder) = (Received::new(), Decoder::default());
            self.peer_paths.push(PeerPath { id: header.path, received, decoder, repair_reports: 0 });
            self.peer_paths.len() - 1
        });
        let (mut wants_report, mut has_news) = (false, false);
        let accepted = Frames::new(plaintext).try_for_each(|frame| {
            let frame = frame.map_err(|_| DropReason::Malformed)?;
            wants_report |= !matches!(frame, Frame::Report(_) | Frame::Repaired { .. });
            has_news |= !matches!(frame, Frame::Fragment(_) | Frame::Shard(_) | Frame::Probe);
            self.accept_frame(now, &arrival, index, frame)
        });
        if has_news {
            self.paths.iter_mut().for_each(|path| path.settle(now, &mut self.outbox, &mut self.inbox));
            self.outbox.retry_starved();
            self.review_paths();
        }
        // A refused datagram stays unmarked, so the sender takes it for lost and tries again.
        accepted?;

        let rtt = self.reply_path(header.path).map(|index| self.paths[index].rtt()).unwrap_or_default();
        let received = &mut self.peer_paths[index].received;
        received.mark(now, number, arrival.congested);
        if wants_report {
            received.want_report(now, report_delay(rtt));
        }
        Ok(())
    }

    fn accept_frame(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        from: usize,
        frame: Frame<'_>,
    ) -> Result<(), DropReason> {
        match frame {
            Frame::Fragment(fragment) => self.inbox.handle_fragment(fragment, &mut self.events)?,
            Frame::Shard(shard) => self.accept_shard(from, shard)?,
            Frame::Report(report) => {
                let path = self.paths.iter_mut().find(|path| path.id == report.path);
                path.map_or(Ok(()), |path| {
                    path.handle_report(now, &report, &mut self.clock, self.bulk_heard_at)
                })?
            }
            Frame::Repaired { path, newest, whole } => {
                self.path_mut(path).into_iter().for_each(|path| path.handle_repaired(newest, whole));
            }
            Frame::End { stream, messages } => {
                self.inbox.handle_end(StreamId(stream), messages, &mut self.events)?
            }
            Frame::Credit { stream, released } => self.outbox.handle_credit(StreamId(stream), released),
            Frame::Ping(ping) => self.accept_ping(arrival, from, ping),
            Frame::Challenge(token) => {
                if let Some(path) = self.bind(arrival, self.peer_paths[from].id) {
                    let is_healthy = path.liveness() == Liveness::Up;
                    path.route.handle_challenge(arrival, token, is_healthy);
                }
            }
            Frame::Response(token) => {
                self.paths.iter_mut().for_each(|path| path.route.handle_response(token))
            }
            Frame::Probe => {}
        }
        Ok(())
    }

    fn path_mut(&mut self, id: u8) -> Option<&mut Path> {
        self.paths.iter_mut().find(|path| path.id == id)
    }

    fn accept_ping(&mut self, arrival: &Arrival, from: usize, ping: Ping) {
        self.outbox.set_credit(ping.credit_bytes);
        self.peer_paths[from].received.raise_floor(ping.floor);
        let token = self.rng.u64(..);
        if let Some(path) = self.bind(arrival, self.peer_paths[from].id) {
            path.route.handle_ping(arrival, token);
        }
    }

    /// Finds our direction of one of the peer's paths. The two sites number theirs independently.
    fn bind(&mut self, arrival: &Arrival, peer_path: u8) -> Option<&mut Path> {
        let fitness = |path: &Path| {
            let (affinity, is_bound) = (path.route.affinity(arrival), path.peer_path == Some(peer_path));
            let is_exact = path.route.remote == Some(arrival.remote);
            let is_free = path.peer_path.is_none() || path.liveness() == Liveness::Down;
            (affinity > 0 && (is_exact || is_bound || is_free)).then_some((
                is_exact,
                is_bound,
                path.peer_path.is_none(),
                affinity,
            ))
        };
        let (_, best) =
            self.paths.iter().enumerate().filter_map(|(index, path)| Some((fitness(path)?, index))).max()?;
        for path in &mut self.paths {
            path.peer_path.take_if(|bound| *bound == peer_path);
        }
        self.paths[best].peer_path = Some(peer_path);
        Some(&mut self.paths[best])
    }

    fn accept_shard(&mut self, from: usize, shard: Shard<'_>) -> Result<(), DropReason> {
        let mut accept = |frames: &[u8]| {
            Frames::new(frames).try_for_each(|frame| match frame {
                Ok(Frame::Fragment(fragment)) => self.inbox.handle_fragment(fragment, &mut self.events),
                _ => Err(DropReason::Malformed),
            })
        };
        if shard.index < Shard::FIRST_PARITY {
            accept(shard.bytes)?;
        }
        let path = &mut self.peer_paths[from];
        path.repair_reports = REPAIR_REPORTS;
        let Some(len) = path.decoder.handle_shard(shard, &mut self.repaired)? else { return Ok(()) };
        self.repaired_datagrams += (self.repaired.len() / len) as u64;
        self.repaired.chunks_exact(len).try_for_each(accept).inspect_err(|_| path.decoder.disown(shard.block))
    }
}
