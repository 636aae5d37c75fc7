//! Lets trusted agents in. Until a caller has proved the secret it has a socket, and no thread, QP or memory.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Shutdown};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{AbortHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::log;
use crate::config::Network;
use crate::handshake::{self, Secret};

/// A quarter of the usual limit on open files. At the limit, whoever has the most waiting loses its oldest.
const MAX_WAITING: usize = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// Each has two threads, its QPs and registered memory. One more is told that the agent is busy.
const MAX_SESSIONS: usize = 16;
/// Twice the longest probe.
const SESSION_TIME: Duration = Duration::from_secs(600);
/// A caller whose host has vanished is dropped after this long.
const VANISHED_AFTER: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Door {
    pub trust: Vec<Network>,
    /// Read for each caller, so that it can be replaced without a restart.
    pub secret_file: PathBuf,
    pub serve: fn(std::net::TcpStream) -> Result<()>,
}

impl Door {
    pub async fn keep(self, listener: TcpListener) {
        let (door, places) = (Arc::new(self), Arc::new(Semaphore::new(MAX_SESSIONS)));
        let mut waiting = VecDeque::<(IpAddr, AbortHandle)>::new();
        loop {
            let Ok((stream, caller)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let caller = caller.ip().to_canonical();
            if door.trust.iter().any(|network| network.0.contains(&caller)) {
                waiting.retain(|(_, greeting)| !greeting.is_finished());
                if waiting.len() >= MAX_WAITING {
                    make_room(&mut waiting);
                }
                let greeting = tokio::spawn(door.clone().greet(stream, caller, places.clone()));
                waiting.push_back((caller, greeting.abort_handle()));
            }
        }
    }

    /// Strangers are not logged, or they could fill the disk.
    async fn greet(self: Arc<Self>, mut stream: TcpStream, caller: IpAddr, places: Arc<Semaphore>) {
        let Ok(secret) = Secret::load(&self.secret_file) else { return };
        let answer = handshake::answer(&mut stream, &secret, || places.try_acquire_owned().ok());
        if let Ok(Ok(Some(place))) = timeout(HANDSHAKE_TIME, answer).await {
            tokio::spawn(async move {
                if let Err(error) = self.attend(stream, place).await {
                    log(format!("a probe from {caller} ended badly: {error:#}"));
                }
            });
        }
    }

    async fn attend(&self, stream: TcpStream, _place: OwnedSemaphorePermit) -> Result<()> {
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        let socket = SockRef::from(&stream);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
        socket.set_tcp_user_timeout(Some(VANISHED_AFTER))?;
        let (serve, copy) = (self.serve, stream.try_clone()?);
        let outcome = timeout(SESSION_TIME, spawn_blocking(move || serve(copy))).await;
        // Ends the session's threads, which hold the socket too.
        let _ = stream.shutdown(Shutdown::Both);
        outcome.context("it took too long")??
    }
}

fn make_room(waiting: &mut VecDeque<(IpAddr, AbortHandle)>) {
    let mut counts = HashMap::<_, usize>::new();
    waiting.iter().for_each(|(caller, _)| *counts.entry(*caller).or_default() += 1);
    let most = counts.values().max();
    let oldest = waiting.iter().position(|(caller, _)| counts.get(caller) == most);
    if let Some((_, greeting)) = oldest.and_then(|index| waiting.remove(index)) {
        greeting.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpStream};
    use std::{fs, io, thread};

    use tempfile::NamedTempFile;

    use super::*;
    use crate::handshake::Refusal;

    /// Stands for the memory key, which only a session sends.
    const KEY: &[u8] = b"rkey";
    /// The magic and a nonce.
    const CHALLENGE_BYTES: usize = 40;

    fn secret_file(text: &str) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, text.repeat(16)).unwrap();
        file
    }

    fn open_door(trusted: &str, secret: &NamedTempFile) -> SocketAddr {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let serve = |mut stream: TcpStream| {
            stream.write_all(KEY)?;
            Ok(io::copy(&mut stream, &mut io::sink()).map(drop)?)
        };
        let door =
            Door { trust: vec![Network(trusted.parse().unwrap())], secret_file: secret.path().into(), serve };
        thread::spawn(move || runtime.block_on(door.keep(listener)));
        address
    }

    fn connect(door: SocketAddr) -> TcpStream {
        let stream = TcpStream::connect(door).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    fn enter(door: SocketAddr, secret: &NamedTempFile) -> Result<TcpStream, Refusal> {
        let mut stream = connect(door);
        handshake::call(&stream, &Secret::load(secret.path()).unwrap())?;
        let mut key = [0; KEY.len()];
        stream.read_exact(&mut key).unwrap();
        assert_eq!(key, KEY);
        Ok(stream)
    }

    /// All that the door says before it hangs up.
    fn heard_by(mut stream: TcpStream) -> usize {
        stream.read_to_end(&mut Vec::new()).unwrap()
    }

    #[test]
    fn only_a_trusted_address_with_the_secret_gets_a_key() {
        let (right, wrong) = (secret_file("a"), secret_file("b"));
        let (door, shut) = (open_door("127.0.0.0/8", &right), open_door("10.0.0.0/8", &right));
        enter(door, &right).unwrap();
        assert!(matches!(enter(door, &wrong), Err(Refusal::WrongSecret)));
        assert!(matches!(enter(shut, &right), Err(Refusal::Closed)));
        assert_eq!(heard_by(connect(shut)), 0);
        let mut guesser = connect(door);
        guesser.write_all(&[0; 64]).unwrap();
        assert_eq!(heard_by(guesser), CHALLENGE_BYTES + 1);

        fs::copy(&wrong, &right).unwrap();
        enter(door, &wrong).unwrap();
    }

    #[test]
    fn silent_strangers_keep_nobody_out_and_are_dropped() {
        let secret = secret_file("a");
        let door = open_door("127.0.0.0/8", &secret);
        let greeted = |_| {
            let mut stream = connect(door);
            stream.read_exact(&mut [0; CHALLENGE_BYTES]).map(|()| stream).unwrap()
        };
        let strangers: Vec<_> = (0..MAX_WAITING + 10).map(greeted).collect();
        let _sessions: Vec<_> = (0..MAX_SESSIONS).map(|_| enter(door, &secret).unwrap()).collect();
        assert!(matches!(enter(door, &secret), Err(Refusal::Busy)));
        assert_eq!(strangers.into_iter().map(heard_by).sum::<usize>(), 0);
    }

    #[test]
    fn a_listener_without_the_secret_is_found_out() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = connect(listener.local_addr().unwrap());
        let (mut impostor, _) = listener.accept().unwrap();
        impostor.write_all(&[&b"farqp-a1"[..], &[0; 65]].concat()).unwrap();
        let refusal = handshake::call(&stream, &Secret::load(secret_file("a").path()).unwrap());
        assert!(matches!(refusal, Err(Refusal::WrongSecret)));
    }
}
