//! The classic BPF programs by which the kernel gives each RoCE packet to its worker.

use std::net::IpAddr;

use farqp_wire::roce::UDP_PORT;
use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MISC,
    BPF_MSH, BPF_MUL, BPF_RET, BPF_RSH, BPF_TAX, BPF_W, BPF_X, SKF_AD_IFINDEX, SKF_AD_OFF, SKF_AD_PKTTYPE,
};
use socket2::SockFilter;

use crate::Family;

/// 2^32 over the golden ratio, which spreads consecutive addresses evenly.
const SPREAD: u32 = 0x9e37_79b1;

/// The worker for two hosts, the same at both sites and in both directions. Pairing and the barrier
/// of `early` each need to see all that passes between the two.
#[inline]
pub fn worker_of(hosts: [IpAddr; 2], workers: usize) -> usize {
    let [a, b] = hosts.map(|host| match host {
        IpAddr::V4(host) => host.to_bits(),
        IpAddr::V6(host) => host.to_bits() as u32,
    });
    (a.wrapping_add(b).wrapping_mul(SPREAD) >> 16) as usize % workers
}

fn step(code: u32, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, operand)
}

/// [`worker_of`], but for the remainder, which the kernel takes.
pub fn by_host_pair(family: Family) -> [SockFilter; 7] {
    let (source, destination) = if family == Family::V4 { (12, 16) } else { (20, 36) };
    [
        step(BPF_LD | BPF_W | BPF_ABS, source),
        step(BPF_MISC | BPF_TAX, 0),
        step(BPF_LD | BPF_W | BPF_ABS, destination),
        step(BPF_ALU | BPF_ADD | BPF_X, 0),
        step(BPF_ALU | BPF_MUL, SPREAD),
        step(BPF_ALU | BPF_RSH, 16),
        step(BPF_RET | BPF_A, 0),
    ]
}

/// Takes whole UDP packets to RoCE's port that were sent to this machine on `interface`.
pub fn roce_only(interface: u32, family: Family) -> Vec<SockFilter> {
    let load = |size, offset| step(BPF_LD | size | BPF_ABS, offset);
    let metadata = |field| load(BPF_W, (SKF_AD_OFF + field) as u32);
    let require = |value| [SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 1, 0, value), step(BPF_RET, 0)];
    let mut checks = vec![
        (vec![metadata(SKF_AD_PKTTYPE)], libc::PACKET_HOST.into()),
        // A socket also sees the VLANs on top of its interface, and one of them may be the WAN.
        (vec![metadata(SKF_AD_IFINDEX)], interface),
    ];
    let (udp, port) = (libc::IPPROTO_UDP as u32, UDP_PORT.into());
    match family {
        Family::V4 => checks.extend([
            (vec![load(BPF_B, 9)], udp),
            // Neither more fragments nor an offset.
            (vec![load(BPF_H, 6), step(BPF_ALU | libc::BPF_AND, 0x3fff)], 0),
            (vec![step(BPF_LDX | BPF_B | BPF_MSH, 0), step(BPF_LD | BPF_H | BPF_IND, 2)], port),
        ]),
        Family::V6 => checks.extend([(vec![load(BPF_B, 6)], udp), (vec![load(BPF_H, 42)], port)]),
    }
    let checks = checks.into_iter().flat_map(|(steps, value)| steps.into_iter().chain(require(value)));
    checks.chain([step(BPF_RET, u32::MAX)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_that_number_their_hosts_alike_use_every_worker() {
        for workers in [2, 3, 4, 8] {
            let mut pairs = vec![0; workers];
            for host in 2..=129 {
                let [a, b] = [[10, 1, 0, host], [10, 2, 0, host]].map(IpAddr::from);
                assert_eq!(worker_of([a, b], workers), worker_of([b, a], workers));
                pairs[worker_of([a, b], workers)] += 1;
            }
            assert!(pairs.iter().all(|&count| count >= 128 / workers * 2 / 3), "{pairs:?}");
        }
    }
}
