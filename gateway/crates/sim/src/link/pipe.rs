//! One direction of a link: packets go in, and most come out later.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use farqp_base::Instant;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::{ETHERNET_HEADER_LEN, Link, Packet, time_to_send};

/// What happened to the packets offered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct PipeStats {
    pub offered: u64,
    /// With Ethernet headers, like the rate.
    pub offered_bytes: u64,
    pub delivered: u64,
    pub delivered_bytes: u64,
    /// Lost at random or in a burst.
    pub lost: u64,
    pub queue_drops: u64,
    pub policed: u64,
    pub too_big: u64,
    /// Offered, or on their way, while the link was cut.
    pub cut_off: u64,
    pub marked: u64,
    pub reordered: u64,
    pub duplicated: u64,
    pub corrupted: u64,
}

impl PipeStats {
    /// The share of packets dropped because the sender was too fast.
    pub fn congestion_loss(&self) -> f64 {
        (self.queue_drops + self.policed) as f64 / self.offered.max(1) as f64
    }

    /// The packets that were dropped for any reason, or damaged, repeated or held back.
    pub fn disturbed(&self) -> u64 {
        let dropped = self.lost + self.queue_drops + self.policed + self.too_big + self.cut_off;
        dropped + self.reordered + self.duplicated + self.corrupted
    }
}

#[derive(Debug)]
pub struct Pipe<P> {
    link: Link,
    /// Two values that follow from `link` and are needed for each packet.
    queue_limit: Duration,
    delay: Duration,
    random: fastrand::Rng,
    bond_salt: u64,
    /// When each member of the bond has sent all that it has queued.
    idle_at: Vec<Instant>,
    /// When the policer's bucket is full again.
    bucket_full_at: Instant,
    in_burst: bool,
    /// Most packets arrive in the order they were sent, which needs no sorting.
    in_order: VecDeque<(Instant, P)>,
    out_of_order: BTreeMap<(Instant, u64), P>,
    out_of_order_count: u64,
    stats: PipeStats,
    queue_delays_us: Histogram<u64>,
}

impl<P: Packet> Pipe<P> {
    pub fn new(link: Link, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pipe = Self {
            link: link.clone(),
            queue_limit: Duration::ZERO,
            delay: Duration::ZERO,
            bond_salt: random.u64(..),
            random,
            idle_at: Vec::new(),
            bucket_full_at: Instant::ZERO,
            in_burst: false,
            in_order: VecDeque::new(),
            out_of_order: BTreeMap::new(),
            out_of_order_count: 0,
            stats: PipeStats::default(),
            queue_delays_us: Histogram::new(2).expect("two digits are a valid precision"),
        };
        pipe.set_link(link);
        pipe
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Packets already queued or on their way keep their arrival times, unless the link is cut.
    pub fn set_link(&mut self, link: Link) {
        if link.is_cut {
            self.stats.cut_off += (self.in_order.len() + self.out_of_order.len()) as u64;
            self.in_order.clear();
            self.out_of_order.clear();
            self.idle_at.clear();
        }
        self.idle_at.resize(link.bond, Instant::ZERO);
        self.queue_limit = time_to_send(link.queue_limit_bytes(), link.rate_bps);
        self.delay = link.rtt / 2;
        self.link = link;
    }

    /// Delivers nothing before `until`, and loses nothing that the queue has room for.
    pub fn stall_until(&mut self, until: Instant) {
        let held = self.out_of_order.split_off(&(until, 0));
        let due = std::mem::replace(&mut self.out_of_order, held);
        self.out_of_order.extend(due.into_iter().map(|((_, number), packet)| ((until, number), packet)));
        for time in self.in_order.iter_mut().map(|(arrival, _)| arrival).chain(&mut self.idle_at) {
            *time = until.max(*time);
        }
    }

    pub fn send(&mut self, now: Instant, mut packet: P) {
        let len = packet.ip_len() + ETHERNET_HEADER_LEN;
        self.stats.offered += 1;
        self.stats.offered_bytes += len as u64;
        let Some((queue_delay, sent)) = self.enqueue(now, &packet, len) else { return };
        if self.loses_next() {
            self.stats.lost += 1;
            return;
        }
        if self.link.ecn_above.is_some_and(|threshold| queue_delay > threshold) && packet.is_ecn_capable() {
            self.stats.marked += 1;
            packet = packet.marked_congested();
        }
        if self.happens(self.link.corruption) {
            self.stats.corrupted += 1;
            packet = packet.corrupted(&mut self.random);
        }
        if self.happens(self.link.duplication) {
            self.stats.duplicated += 1;
            self.launch(sent, packet.clone());
        }
        self.launch(sent, packet);
    }

    /// How long the packet waits and when its last bit is sent, or `None` if it is dropped.
    fn enqueue(&mut self, now: Instant, packet: &P, len: usize) -> Option<(Duration, Instant)> {
        let member = match self.link.bond {
            1 => 0,
            members => fastrand::Rng::with_seed(packet.flow_hash() ^ self.bond_salt).usize(..members),
        };
        let queue_delay = self.idle_at[member] - now;
        let dropped = if self.link.is_cut {
            &mut self.stats.cut_off
        } else if packet.ip_len() > self.link.mtu {
            &mut self.stats.too_big
        } else if !self.passes_policer(now, len) {
            &mut self.stats.policed
        } else if queue_delay > self.queue_limit {
            &mut self.stats.queue_drops
        } else {
            self.queue_delays_us += queue_delay.as_micros() as u64;
            self.idle_at[member] = now + queue_delay + time_to_send(len, self.link.rate_bps);
            return Some((queue_delay, self.idle_at[member]));
        };
        *dropped += 1;
        None
    }

    fn passes_policer(&mut self, now: Instant, len: usize) -> bool {
        let Some(policer) = self.link.policer else { return true };
        let full_at = self.bucket_full_at.max(now) + time_to_send(len, policer.rate_bps);
        let passes = full_at - now <= time_to_send(policer.bucket_bytes, policer.rate_bps);
        if passes {
            self.bucket_full_at = full_at;
        }
        passes
    }

    /// Bursts follow Gilbert's two-state model, like netem's `gemodel`.
    fn loses_next(&mut self) -> bool {
        let loss = self.link.loss;
        let Some(burst) = self.link.burst.filter(|_| loss > 0.0) else { return self.happens(loss) };
        let chance = if self.in_burst { 1.0 - 1.0 / burst } else { loss / (1.0 - loss) / burst };
        self.in_burst = self.happens(chance);
        self.in_burst
    }

    #[inline]
    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    fn launch(&mut self, sent: Instant, packet: P) {
        let arrival = sent + self.delay;
        if self.happens(self.link.reordering) {
            self.stats.reordered += 1;
            let held = self.link.reorder_by.mul_f64(self.random.f64());
            self.deliver_at(arrival + held, packet);
        } else if self.in_order.back().is_some_and(|&(last, _)| last > arrival) {
            self.deliver_at(arrival, packet);
        } else {
            self.in_order.push_back((arrival, packet));
        }
    }

    /// Lets a packet bypass the queue and every fault.
    pub fn deliver_at(&mut self, arrival: Instant, packet: P) {
        self.out_of_order_count += 1;
        self.out_of_order.insert((arrival, self.out_of_order_count), packet);
    }

    #[inline]
    pub fn next_arrival(&self) -> Option<Instant> {
        let in_order = self.in_order.front().map(|&(arrival, _)| arrival);
        match self.out_of_order.first_key_value() {
            Some((&(arrival, _), _)) => Some(in_order.map_or(arrival, |other| other.min(arrival))),
            None => in_order,
        }
    }

    /// The next packet that has arrived by `now`.
    #[inline]
    pub fn receive(&mut self, now: Instant) -> Option<P> {
        let due = self.next_arrival().filter(|&arrival| arrival <= now)?;
        let packet = match self.in_order.pop_front_if(|(arrival, _)| *arrival == due) {
            Some((_, packet)) => packet,
            None => self.out_of_order.pop_first()?.1,
        };
        self.stats.delivered += 1;
        self.stats.delivered_bytes += (packet.ip_len() + ETHERNET_HEADER_LEN) as u64;
        Some(packet)
    }

    pub fn stats(&self) -> PipeStats {
        self.stats
    }

    /// The wait that this share of the queued packets stayed within, to 1%.
    pub fn queue_delay(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.queue_delays_us.value_at_quantile(quantile))
    }

    pub fn reset_stats(&mut self) {
        self.stats = PipeStats::default();
        self.queue_delays_us.reset();
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use farqp_base::Buffer;
    use farqp_wire::Ecn;

    use super::*;
    use crate::link::Datagram;

    const MS: Duration = Duration::from_millis(1);

    /// 1250 bytes on the wire, which take 100 us at 100 Mb/s.
    fn datagram(number: u32, port: u16) -> Datagram {
        let payload = Buffer::concat(&[&number.to_be_bytes(), &[0; 1204]]);
        let address = |port| SocketAddr::from(([10, 9, 0, 1], port));
        Datagram { source: address(port), destination: address(1), ecn: Ecn::Ect0, payload }
    }

    fn link() -> Link {
        Link::rtt_ms(20).mbps(100)
    }

    /// Offers `mbps` for ten seconds over `ports` flows, and returns the numbers that arrive.
    fn offer(link: Link, mbps: u32, ports: u32) -> (Pipe<Datagram>, Vec<u32>) {
        let mut pipe = Pipe::new(link, 1);
        let mut arrived = Vec::new();
        for number in 0..mbps * 1000 {
            let now = Instant::ZERO + 10 * MS * number / mbps;
            pipe.send(now, datagram(number, (number % ports) as u16));
            while let Some(datagram) = pipe.receive(now) {
                arrived.push(u32::from_be_bytes(*datagram.payload.first_chunk().unwrap()));
            }
        }
        (pipe, arrived)
    }

    #[track_caller]
    fn assert_near(value: f64, expected: f64, tolerance: f64) {
        assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not near {expected}");
    }

    #[test]
    fn a_packet_takes_its_sending_time_and_half_the_rtt() {
        let mut pipe = Pipe::new(link(), 1);
        pipe.send(Instant::ZERO, datagram(0, 0));
        assert_eq!(pipe.next_arrival(), Some(Instant::from_nanos(10_100_000)));
        assert!(pipe.receive(Instant::from_nanos(10_099_999)).is_none());
        pipe.stall_until(Instant::ZERO + 50 * MS);
        assert_eq!(pipe.next_arrival(), Some(Instant::ZERO + 50 * MS));
    }

    #[test]
    fn lost_packets_use_up_the_rate() {
        let (pipe, arrived) = offer(link().loss(0.1), 150, 1);
        assert_near(arrived.len() as f64, 90_000.0, 0.01);
        assert_near(pipe.queue_delay(0.5).as_secs_f64(), 0.02, 0.02);
        assert_near(pipe.stats().congestion_loss(), 1.0 / 3.0, 0.01);
    }

    #[test]
    fn bursts_have_the_stated_share_and_mean_length() {
        let (pipe, arrived) = offer(link().loss(0.1).in_bursts_of(20), 100, 1);
        let bursts = arrived.windows(2).filter(|pair| pair[1] != pair[0] + 1).count();
        assert_near(pipe.stats().lost as f64, 10_000.0, 0.15);
        assert_near(pipe.stats().lost as f64 / bursts as f64, 20.0, 0.15);
    }

    #[test]
    fn a_policer_drops_without_delay() {
        let (pipe, arrived) = offer(link().policer(40, 64_000), 80, 1);
        assert_near(arrived.len() as f64, 40_000.0, 0.01);
        assert_eq!(pipe.queue_delay(1.0), Duration::ZERO);
    }

    #[test]
    fn a_bond_gives_one_flow_one_member() {
        let delivered = |ports| offer(link().mbps(10).bond(4), 80, ports).1.len() as f64;
        assert_near(delivered(1), 10_000.0, 0.01);
        assert_near(delivered(64), 40_000.0, 0.01);
    }

    #[test]
    fn each_fault_hits_its_share() {
        let (pipe, arrived) = offer(link().reordering(0.1, 5 * MS).duplication(0.05).corruption(0.02), 50, 1);
        assert!(!arrived.is_sorted());
        assert_near(arrived.len() as f64, 52_500.0, 0.01);
        assert_near(pipe.stats().corrupted as f64, 1000.0, 0.1);
    }

    #[test]
    fn only_a_standing_queue_is_marked() {
        assert_eq!(offer(link().ecn_above(MS), 50, 1).0.stats().marked, 0);
        assert_near(offer(link().ecn_above(MS), 110, 1).0.stats().marked as f64, 100_000.0, 0.01);
    }

    #[test]
    fn a_cut_and_a_small_mtu_drop_in_silence() {
        let mut pipe = Pipe::new(link(), 1);
        pipe.send(Instant::ZERO, datagram(0, 0));
        pipe.set_link(link().cut());
        pipe.send(Instant::ZERO, datagram(1, 0));
        pipe.set_link(link().mtu(1235));
        pipe.send(Instant::ZERO, datagram(2, 0));
        assert_eq!((pipe.next_arrival(), pipe.stats().cut_off, pipe.stats().too_big), (None, 2, 1));
    }
}
