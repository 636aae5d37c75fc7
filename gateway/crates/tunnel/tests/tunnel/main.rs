//! What a tunnel promises its user, whatever the wire does.

mod pair;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use farqp_base::Buffer;
use farqp_tunnel::{ClassConfig, Config, DropReason, Event, Pairing, StreamId, Tunnel};
use pair::{Datagram, ONE_WAY, Pair, address, config};

const SECOND: Duration = Duration::from_secs(1);

fn message(rng: &mut fastrand::Rng) -> Buffer {
    let most = [20, 300, 4200, 4200, Buffer::MAX_LEN][rng.usize(..5)];
    let (mut bytes, salt) = (vec![0; rng.usize(1..=most)], rng.usize(..));
    bytes
        .iter_mut()
        .enumerate()
        .for_each(|(at, byte)| *byte = (salt.wrapping_add(at).wrapping_mul(0x9e37_79b9) >> 24) as u8);
    Buffer::copy_from(&bytes)
}

#[derive(Default)]
struct Expected {
    messages: VecDeque<Buffer>,
    closed: bool,
    aborted: bool,
}

fn check_deliveries(pair: &mut Pair, expected: &mut [BTreeMap<StreamId, Expected>; 2]) {
    for (to, events) in std::mem::take(&mut pair.events).into_iter().enumerate() {
        for event in events {
            match event {
                Event::Message { stream, message } => {
                    pair.ends[to].release(stream, message.footprint());
                    assert_eq!(
                        expected[1 - to].get_mut(&stream).unwrap().messages.pop_front(),
                        Some(message)
                    );
                }
                Event::Ended { stream } => {
                    let ended = expected[1 - to].remove(&stream).unwrap();
                    assert!(ended.aborted || (ended.closed && ended.messages.is_empty()));
                }
                other => assert_ne!(other, Event::Reset),
            }
        }
    }
}

fn disturb(pair: &mut Pair) {
    match pair.rng.u32(..6) {
        0 => pair.shake_hands(1),
        1 => pair.mtu = [1280, 1500, 9000][pair.rng.usize(..3)],
        2 => pair.jitter = ONE_WAY.mul_f64(pair.rng.f64()),
        3 => {
            let classes = vec![ClassConfig { duplicate: pair.rng.bool(), ..ClassConfig::new("one", &[1]) }];
            let paths = pair.rng.u8(..2)..pair.rng.u8(2..4);
            for end in 0..2 {
                pair.ends[end]
                    .reconfigure(pair.now, Config { classes: classes.clone(), ..config(end, paths.clone()) });
            }
        }
        _ => pair.loss = [0.0, 0.01, 0.05, 0.2, 1.0][pair.rng.usize(..5)],
    }
}

#[test]
fn streams_arrive_whole_in_order_and_once() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut pair = Pair::new(seed, 1 + seed as u8 % 2);
        let mut expected: [BTreeMap<StreamId, Expected>; 2] = Default::default();
        for _ in 0..400 {
            let from = pair.rng.usize(..2);
            let open = expected[from].iter_mut().filter(|(_, stream)| !stream.closed);
            match (pair.rng.u32(..40), pair.rng.choice(open.collect::<Vec<_>>())) {
                (0..=2, _) | (_, None) => {
                    expected[from]
                        .insert(pair.ends[from].open(pair.rng.u8(..3)).unwrap(), Expected::default());
                }
                (3..=4, _) => disturb(&mut pair),
                (5..=6, Some((&id, stream))) => {
                    (stream.closed, stream.aborted) = (true, pair.rng.bool());
                    if stream.aborted { pair.ends[from].abort(id) } else { pair.ends[from].close(id) }
                }
                (_, Some((&id, stream))) => {
                    for _ in 0..pair.rng.u32(1..6) {
                        stream.messages.push_back(message(&mut pair.rng));
                        pair.ends[from].send(pair.now, id, stream.messages.back().unwrap().clone());
                    }
                }
            }
            let pause = ONE_WAY.mul_f64(3.0 * pair.rng.f64());
            pair.run(pause);
            check_deliveries(&mut pair, &mut expected);
        }

        pair.loss = 0.02;
        for (from, streams) in expected.iter_mut().enumerate() {
            for (&id, stream) in streams {
                stream.closed = true;
                pair.ends[from].close(id);
            }
        }
        for _ in 0..400 {
            pair.run(5 * ONE_WAY);
            check_deliveries(&mut pair, &mut expected);
        }
        assert_eq!(expected.each_ref().map(BTreeMap::len), [0, 0], "streams still undelivered");
        for stats in pair.ends.iter().map(|end| end.stats(pair.now)) {
            assert_eq!((stats.outbound_streams, stats.inbound_streams), (0, 0));
            assert_eq!(stats.drops[DropReason::Malformed] + stats.drops[DropReason::BadTag], 0);
        }
    }
}

fn send_megabytes(pair: &mut Pair, megabytes: usize) -> StreamId {
    let stream = pair.ends[0].open(0).unwrap();
    (0..megabytes * 256).for_each(|_| pair.ends[0].send(pair.now, stream, Buffer::copy_from(&[1; 4096])));
    stream
}

fn delivered(pair: &Pair, wanted: StreamId) -> usize {
    let footprints = pair.events[1].iter().map(|event| match event {
        Event::Message { stream, message } if *stream == wanted => message.footprint(),
        _ => 0,
    });
    footprints.sum()
}

#[test]
fn stalled_streams_never_take_all_the_credit() {
    let mut pair = Pair::new(1, 1);
    let stalled: Vec<_> = (0..30).map(|_| (send_megabytes(&mut pair, 4), pair.run(SECOND)).0).collect();
    let held: usize = stalled.iter().map(|&stream| delivered(&pair, stream)).sum();
    assert!((5 << 20..=8 << 20).contains(&held), "{held}");

    let newcomer = send_megabytes(&mut pair, 1);
    for _ in 0..256 {
        pair.run(4 * ONE_WAY);
        pair.ends[1].release(newcomer, usize::MAX);
    }
    assert_eq!(pair.ends[0].queued_bytes(newcomer), 0);
    assert_eq!(pair.ends[1].stats(pair.now).drops[DropReason::OverCredit], 0);
}

fn captured(pair: &mut Pair, to: usize, action: impl FnOnce(&mut Pair)) -> Vec<Datagram> {
    pair.capture = Some(Vec::new());
    action(pair);
    pair.run(SECOND);
    pair.capture.take().unwrap().into_iter().filter(|datagram| datagram.to == to).collect()
}

#[test]
fn replayed_forged_and_random_datagrams_are_counted_and_draw_no_answer() {
    let mut pair = Pair::new(2, 1);
    let genuine = captured(&mut pair, 1, |pair| _ = send_megabytes(pair, 1));
    pair.events[1].clear();
    let stranger = SocketAddr::from(([192, 0, 2, 1], 4792));
    let answers = captured(&mut pair, 0, |pair| {
        for mut datagram in genuine.clone() {
            datagram.arrival.remote = stranger;
            let with_byte = |at: usize, flip: u8| {
                let mut changed = datagram.clone();
                changed.bytes[at] ^= flip;
                changed
            };
            let truncated = Datagram { bytes: datagram.bytes[..10].to_vec(), ..datagram.clone() };
            for bad in [with_byte(0, 0), with_byte(1, 1), with_byte(6, 1), with_byte(0, 0x80), truncated] {
                pair.deliver(bad);
            }
        }
    });
    let (drops, each) = (pair.ends[1].stats(pair.now).drops, genuine.len() as u64);
    assert_eq!((drops[DropReason::Replayed], drops[DropReason::UnknownSession]), (each, each));
    assert_eq!(drops[DropReason::BadTag] + drops[DropReason::Malformed], 3 * each);
    assert!(answers.iter().all(|answer| answer.arrival.source.local == address(0, 0)));
    assert_eq!(pair.events[1], []);
}

#[test]
fn a_copied_ping_does_not_move_the_path() {
    let mut pair = Pair::new(3, 1);
    pair.loss = 1.0;
    let pings = captured(&mut pair, 1, |_| {});
    for mut ping in pings {
        ping.arrival.remote = SocketAddr::from(([192, 0, 2, 1], 4792));
        pair.deliver(ping);
    }
    pair.run(SECOND / 10);
    assert_eq!(pair.ends[1].stats(pair.now).paths[0].remote, Some(address(0, 0)));
}

#[test]
fn a_restarted_server_calls_for_a_handshake_that_resets_the_streams() {
    let mut pair = Pair::new(4, 1);
    let old = send_megabytes(&mut pair, 1);
    pair.run(2 * SECOND);
    pair.ends[1] = Tunnel::new(pair.now, config(1, [0]), 0);
    pair.run(2 * ONE_WAY);
    assert_eq!(pair.events[0], [Event::HandshakeWanted]);

    pair.shake_hands(2);
    let new = send_megabytes(&mut pair, 1);
    pair.run(SECOND);
    assert!(pair.events[0].contains(&Event::Reset) && new != old);
    assert_eq!(delivered(&pair, new), 256 * Buffer::footprint_of(4096));
}

#[test]
fn a_replaced_session_goes_at_once_with_a_removed_key() {
    let mut pair = Pair::new(6, 1);
    let pairings = vec![pair::pairing(1), Pairing { control_key: [8; 32], ..pair::pairing(1) }];
    pair.ends[1].reconfigure(pair.now, Config { pairings, ..config(1, [0]) });
    let old = captured(&mut pair, 1, |pair| _ = send_megabytes(pair, 1)).remove(0).bytes;
    pair.shake_hands(1);
    assert!(pair.ends[1].claims(&old));
    pair.ends[1].reconfigure(pair.now, config(1, [0]));
    assert!(!pair.ends[1].claims(&old));
}

#[test]
fn control_packets_cross_without_a_session() {
    let mut pair = Pair::new(5, 1);
    pair.ends = [0, 1].map(|end| Tunnel::new(pair.now, config(end, [0]), 0));
    let sent = captured(&mut pair, 1, |pair| pair.ends[0].send_control(pair::pairing(0), b"hello"));
    assert!(pair.events[1].contains(&Event::Control(pair::pairing(1), Buffer::copy_from(b"hello"))));
    let pairings = vec![Pairing { control_key: [8; 32], ..pair::pairing(1) }];
    let other = Tunnel::new(pair.now, Config { pairings, ..config(1, [0]) }, 0);
    let hello = &sent.iter().find(|datagram| datagram.bytes.len() == 22).unwrap().bytes;
    assert!(pair.ends[1].claims(hello) && !other.claims(hello) && !pair.ends[0].claims(hello));
}

#[test]
fn relayed_packets_are_repaired_but_never_wait_out_an_outage() {
    let mut pair = Pair::new(6, 1);
    pair.loss = 0.05;
    for n in 0..200 {
        pair.ends[0].send_datagram(pair.now, 0, Buffer::copy_from(&[n; 3000]));
        pair.run(ONE_WAY);
    }
    pair.run(SECOND);
    assert!(pair.events[1].drain(..).eq((0..200).map(|n| Event::Datagram(Buffer::copy_from(&[n; 3000])))));

    pair.loss = 1.0;
    pair.ends[0].send_datagram(pair.now, 0, Buffer::copy_from(b"stale"));
    pair.run(SECOND);
    pair.loss = 0.0;
    pair.ends[0].send_datagram(pair.now, 0, Buffer::copy_from(b"fresh"));
    pair.run(SECOND);
    assert_eq!(pair.events[1], [Event::Datagram(Buffer::copy_from(b"fresh"))]);
    assert_eq!(pair.ends[0].stats(pair.now).drops[DropReason::RelayExpired], 1);
}
