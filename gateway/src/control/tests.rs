//! Two peers with nothing between them but the test, which sees every session that they install.

use std::time::Duration;

use farqp_engine::tunnel::Session;

use super::*;
use crate::worker::{Command, Worker};

const TUNNEL: TunnelId = TunnelId(0);

struct End {
    peer: Peer,
    commands: mpsc::Receiver<Command>,
    /// Each secret, with its lineage.
    sessions: Vec<([u8; 32], u64)>,
}

impl End {
    fn new(key: &PrivateKey, peer_key: PublicKey, protocol: u32) -> Self {
        let (worker, commands) = Worker::new().unwrap();
        let site = Site { name: "a".into(), version: "9.9".into(), protocol, lan_mtu: 1500, workers: 1 };
        let mut peer = Peer::new(TUNNEL, watch::channel(site).1, worker.into());
        peer.set_keys(key, [peer_key].into_iter());
        Self { peer, commands, sessions: Vec::new() }
    }

    fn receive(&self, packet: Vec<u8>) {
        self.peer.handle_packet(self.peer.lines[0].pairing, packet);
    }

    fn outcomes(&self) -> u64 {
        let state = self.peer.state();
        state.completed_handshakes + state.failed_handshakes
    }

    /// Returns the packets that it has sent.
    fn drain(&mut self) -> Vec<Vec<u8>> {
        let mut packets = Vec::new();
        while let Ok(command) = self.commands.try_recv() {
            match command {
                Command::SendControl(_, _, packet) => packets.push(packet),
                Command::InstallSession(_, Session { secret, lineage, .. }) => {
                    self.sessions.push((secret, lineage))
                }
                _ => unreachable!(),
            }
        }
        packets
    }
}

/// The client's key, then the server's.
fn keys() -> [PrivateKey; 2] {
    let mut keys = [PrivateKey::generate(), PrivateKey::generate()];
    keys.sort_by_key(PrivateKey::public);
    keys
}

fn ends([client, server]: &[PrivateKey; 2]) -> (End, End) {
    (End::new(client, server.public(), PROTOCOL_VERSION), End::new(server, client.public(), PROTOCOL_VERSION))
}

async fn moment() {
    tokio::time::sleep(Duration::from_millis(2)).await;
}

/// Carries packets until one more handshake has ended at the client, well or badly.
async fn shake(client: &mut End, server: &mut End) {
    let before = client.outcomes();
    moment().await;
    if !client.sessions.is_empty() {
        client.peer.want_handshake();
    }
    loop {
        let done = client.outcomes() > before;
        client.drain().into_iter().for_each(|packet| server.receive(packet));
        server.drain().into_iter().for_each(|packet| client.receive(packet));
        if done {
            return;
        }
        moment().await;
    }
}

#[tokio::test]
async fn each_handshake_gives_new_keys_and_only_a_restart_a_new_lineage() {
    let keys = keys();
    let (mut client, mut server) = ends(&keys);
    shake(&mut client, &mut server).await;
    shake(&mut client, &mut server).await;
    assert_eq!(client.sessions, server.sessions);

    let (_, mut restarted) = ends(&keys);
    shake(&mut client, &mut restarted).await;
    let [first, second, third] = &client.sessions[..] else { panic!("{:?}", client.sessions) };
    assert_eq!(restarted.sessions, std::slice::from_ref(third));
    assert!(first.0 != second.0 && second.0 != third.0);
    assert!(first.1 == second.1 && second.1 != third.1);
}

/// Whoever knows both public keys can make the control MAC, so TLS must refuse them by itself.
#[tokio::test]
async fn knowing_the_public_keys_is_not_enough() {
    let mut keys = [(); 4].map(|()| PrivateKey::generate());
    keys.sort_by_key(PrivateKey::public);
    let [client, false_client, server, false_server] = &keys;
    for (calls, answers) in [(false_client, server), (client, false_server)] {
        let mut calling = End::new(calls, server.public(), PROTOCOL_VERSION);
        let mut answering = End::new(answers, client.public(), PROTOCOL_VERSION);
        shake(&mut calling, &mut answering).await;
        for end in [calling, answering] {
            assert_eq!((end.sessions.len(), end.peer.state().site), (0, None));
        }
    }
}

#[tokio::test]
async fn another_protocol_version_is_learned_by_both_and_installs_nothing() {
    let [client, server] = keys();
    let mut newer = End::new(&client, server.public(), PROTOCOL_VERSION + 1);
    let mut older = End::new(&server, client.public(), PROTOCOL_VERSION);
    shake(&mut newer, &mut older).await;
    let learned = |end: &End| (end.sessions.len(), end.peer.state().site.unwrap().protocol);
    assert_eq!([learned(&newer), learned(&older)], [(0, PROTOCOL_VERSION), (0, PROTOCOL_VERSION + 1)]);
}

#[tokio::test]
async fn replayed_openings_do_not_keep_the_real_peer_out() {
    let keys = keys();
    let (mut client, mut server) = ends(&keys);
    for _ in 0..2 * MAX_HANDSHAKES {
        let (mut recorded, _) = ends(&keys);
        moment().await;
        recorded.drain().into_iter().for_each(|packet| server.receive(packet));
        server.drain();
    }
    shake(&mut client, &mut server).await;
    assert_eq!((client.sessions.len(), &client.sessions), (1, &server.sessions));
    assert_eq!(server.peer.state().refused_handshakes, 0);
}

#[tokio::test]
async fn handshakes_past_the_limit_are_refused_and_counted() {
    let keys = keys();
    let (_, mut server) = ends(&keys);
    let mut begun = 0;
    while server.peer.state().refused_handshakes == 0 {
        // Echoes the server's token, and then falls silent.
        let (mut caller, _) = ends(&keys);
        for _ in 0..2 {
            server
                .drain()
                .into_iter()
                .filter(|packet| packet.len() < 200)
                .for_each(|retry| caller.receive(retry));
            moment().await;
            caller.drain().into_iter().for_each(|packet| server.receive(packet));
            moment().await;
        }
        begun += 1;
        assert!(begun < 100 * MAX_HANDSHAKES);
    }
    assert!(begun > MAX_HANDSHAKES && server.sessions.is_empty());
}
