//! What anybody on the WAN can send to the data port.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::site::{Site, wait_for};

fn assert_unanswered(stranger: &UdpSocket) {
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_stranger_is_counted_and_gets_no_answer() {
    let (a, b) = Site::pair("");
    let running = (a.start(), b.start());
    running.0.assert_reaches(&running.1);

    let stranger = UdpSocket::bind((a.wan, 0)).unwrap();
    for first in 0..=255 {
        let junk = [&[first][..], &farqp::keys::random::<1200>()].concat();
        stranger.send_to(&junk[..1 + 4 * usize::from(first)], (a.wan, 4792)).unwrap();
    }
    wait_for("the counters", || {
        let drops = &running.0.get("/api/v1/status")["drops"];
        (drops["unknown_session"].as_u64()? >= 255 && drops["unknown_key"] == 1).then_some(())
    });
    running.1.assert_reaches(&running.0);
    assert_unanswered(&stranger);
}

/// Site a's peer is reached through a relay, which keeps a copy of what a sends.
#[test]
fn a_flood_of_replayed_datagrams_is_counted_and_reaches_no_host() {
    let (a, b) = Site::pair("");
    let (relay, ends) = (UdpSocket::bind((a.wan, 4000)).unwrap(), [a.wan, b.wan].map(|ip| (ip, 4792).into()));
    a.edit_config(&format!("{}:4792", b.wan), &format!("{}:4000", a.wan));
    b.edit_config(&format!("{}:4792", a.wan), &format!("{}:4000", a.wan));
    relay.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let (record, recorded) = std::sync::mpsc::channel();
    thread::spawn(move || {
        let (mut buffer, ends): (_, [std::net::SocketAddr; 2]) = ([0; 1 << 16], ends);
        while !IS_OVER.load(Ordering::Relaxed) {
            let Ok((len, from)) = relay.recv_from(&mut buffer) else { continue };
            let is_from_a = from.ip() == ends[0].ip();
            relay.send_to(&buffer[..len], ends[usize::from(is_from_a)]).unwrap();
            if is_from_a && !farqp_engine::tunnel::is_control(&buffer[..len]) {
                let _ = record.send(buffer[..len].to_vec());
            }
        }
    });
    let (near, far) = (a.start(), b.start());
    near.wait_ready();
    far.wait_ready();
    // These may have come before the session did. A first arrival is no replay, and a ping draws a challenge.
    recorded.try_iter().for_each(drop);
    near.assert_reaches(&far);
    let recorded: Vec<_> = recorded.try_iter().collect();
    let arrivals = || far.get("/api/v1/tunnels")[0]["rdma"]["relayed_rx_packets"].as_u64().unwrap();
    let sent = || near.get("/api/v1/tunnels")[0]["rdma"]["relayed_tx_packets"].as_u64().unwrap();

    let stranger = UdpSocket::bind((a.wan, 0)).unwrap();
    let mut copies = recorded.iter().cycle();
    for _ in 0..1000 {
        for copy in copies.by_ref().take(10) {
            stranger.send_to(copy, (b.wan, 4792)).unwrap();
        }
        thread::sleep(Duration::from_millis(1));
    }
    wait_for("the counter", || {
        (far.get("/api/v1/tunnels")[0]["drops"]["replayed"].as_u64()? > 1000).then_some(())
    });
    assert!(arrivals() <= sent(), "a copy reached the LAN");
    near.assert_reaches(&far);
    assert_unanswered(&stranger);
    IS_OVER.store(true, Ordering::Relaxed);
}
