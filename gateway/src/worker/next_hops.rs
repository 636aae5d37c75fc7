//! Remembers, briefly, where the kernel would send each busy host's packets.

use std::net::IpAddr;
use std::time::Duration;

use farqp_base::Instant;
use farqp_io::MacAddress;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

/// A question costs as much as sending this many packets directly saves.
const BUSY_PACKETS: u32 = 128;
/// How soon a busy host's new route or address is followed.
const ASK_EVERY: Duration = Duration::from_millis(200);
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Past this, other hosts' packets take the kernel's way until the quiet hosts are forgotten.
const MAX_HOSTS: usize = 16_384;

#[derive(Default)]
struct Host {
    next_hop: Option<MacAddress>,
    trusted_until: Instant,
    ask_at: Instant,
    packets_since_asking: u32,
}

pub struct NextHops {
    hosts: FxHashMap<IpAddr, Host>,
    questions: mpsc::Sender<IpAddr>,
    forget_at: Instant,
}

impl NextHops {
    pub fn new(questions: mpsc::Sender<IpAddr>) -> Self {
        Self { hosts: FxHashMap::default(), questions, forget_at: Instant::ZERO }
    }

    /// Counts one packet for `address`.
    #[inline]
    pub fn of(&mut self, now: Instant, address: IpAddr) -> Option<MacAddress> {
        let Some(host) = self.hosts.get_mut(&address) else {
            self.add(now, address);
            return None;
        };
        host.packets_since_asking = host.packets_since_asking.saturating_add(1);
        if host.packets_since_asking >= BUSY_PACKETS && now >= host.ask_at {
            (host.packets_since_asking, host.ask_at) = (0, now + ASK_EVERY);
            // If the queue is full, the next question will do.
            let _ = self.questions.try_send(address);
        }
        host.next_hop.filter(|_| now < host.trusted_until)
    }

    pub fn learn(&mut self, now: Instant, address: IpAddr, next_hop: Option<MacAddress>) {
        if let Some(host) = self.hosts.get_mut(&address) {
            (host.next_hop, host.trusted_until) = (next_hop, now + TRUSTED_FOR);
        }
    }

    fn add(&mut self, now: Instant, address: IpAddr) {
        if self.hosts.len() == MAX_HOSTS && now >= self.forget_at {
            self.hosts.retain(|_, host| now < host.trusted_until);
            self.forget_at = now + TRUSTED_FOR;
        }
        if self.hosts.len() < MAX_HOSTS {
            self.hosts.insert(address, Host::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn only_a_busy_host_is_asked_about_and_the_answer_expires() {
        let (questions, mut asked) = mpsc::channel(8);
        let (mut hops, host, start) = (NextHops::new(questions), [10, 1, 0, 2].into(), Instant::ZERO);
        assert!((0..BUSY_PACKETS).all(|_| hops.of(start, host).is_none()) && asked.is_empty());
        assert!((0..10 * BUSY_PACKETS).all(|_| hops.of(start, host).is_none()));
        assert_eq!((asked.try_recv(), asked.is_empty()), (Ok(host), true));

        hops.learn(start, host, Some([2; 6]));
        assert_eq!(hops.of(start + ASK_EVERY, host), Some([2; 6]));
        assert_eq!(asked.try_recv(), Ok(host));
        assert_eq!(hops.of(start + TRUSTED_FOR, host), None);
    }

    #[test]
    fn a_peer_that_names_ever_new_hosts_fills_nothing() {
        let mut hops = NextHops::new(mpsc::channel(1).0);
        for host in 0..3 * MAX_HOSTS as u32 {
            assert_eq!(hops.of(Instant::ZERO, Ipv4Addr::from(host).into()), None);
        }
        assert_eq!(hops.hosts.len(), MAX_HOSTS);
    }
}
