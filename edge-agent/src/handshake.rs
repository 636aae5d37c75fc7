//! How two agents prove to each other that they hold the same secret, before either touches RDMA.
//!
//! 1. The listener sends [`MAGIC`] and a nonce.
//! 2. The caller sends a nonce and its proof.
//! 3. The listener sends a [`Reply`] and, unless the proof was wrong, its own.
//!
//! A proof is an HMAC-SHA-256 of its sender's role, both nonces and both IP addresses, so it is of no use on
//! another connection, or to a go-between.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use anyhow::{Context, Result};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{hmac, rand};
use farqp_client::read_token;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Its last byte is the version of all that agents say to each other.
const MAGIC: &[u8; 8] = b"farqp-a1";

type Block = [u8; 32];

pub struct Secret(hmac::Key);

impl Secret {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_token(path).with_context(|| {
            format!(
                "can't use the secret in {path:?} (copy the other agent's, or make the first with \
                 `head -c 32 /dev/urandom | base64`)"
            )
        })?;
        // The first draw gathers entropy, which soon after boot takes longer than a peer waits.
        nonce();
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    fn proof(&self, role: &str, nonces: [Block; 2], [caller, listener]: [SocketAddr; 2]) -> Block {
        let context = format!("{role} {} {}", caller.ip().to_canonical(), listener.ip().to_canonical());
        let tag = hmac::sign(&self.0, &[MAGIC, nonces.as_flattened(), context.as_bytes()].concat());
        tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
enum Reply {
    Welcome,
    WrongSecret,
    Busy,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("closed the connection; add this host's address to `trust` there, or see its log")]
    Closed,
    #[error("accepts the connection and says nothing; is that a running farqp-agent?")]
    Mute,
    #[error("is not a farqp-agent of a compatible version")]
    Foreign,
    #[error("has another secret; give both agents the same `secret_file`")]
    WrongSecret,
    #[error("is answering as many probes as it can; try again")]
    Busy,
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::WouldBlock { Self::Mute } else { Self::Closed }
    }
}

fn nonce() -> Block {
    let mut nonce = Block::default();
    rand::fill(&mut nonce).expect("a source of randomness");
    nonce
}

fn read<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// The stream's read time-out bounds each step.
pub fn call(mut stream: &TcpStream, secret: &Secret) -> Result<(), Refusal> {
    let ends = [stream.local_addr()?, stream.peer_addr()?];
    if read(stream)? != *MAGIC {
        return Err(Refusal::Foreign);
    }
    let nonces = [nonce(), read(stream)?];
    stream.write_all([nonces[0], secret.proof("caller", nonces, ends)].as_flattened())?;
    match Reply::from_repr(read::<1>(stream)?[0]).ok_or(Refusal::Foreign)? {
        Reply::WrongSecret => Err(Refusal::WrongSecret),
        Reply::Busy => Err(Refusal::Busy),
        Reply::Welcome => {
            verify_slices_are_equal(&read::<32>(stream)?, &secret.proof("listener", nonces, ends))
                .map_err(|_| Refusal::WrongSecret)
        }
    }
}

/// Calls `admit` only for a caller that has the secret, and welcomes it if that finds a place for it.
pub async fn answer<Place>(
    stream: &mut tokio::net::TcpStream,
    secret: &Secret,
    admit: impl FnOnce() -> Option<Place>,
) -> io::Result<Option<Place>> {
    let ends = [stream.peer_addr()?, stream.local_addr()?];
    let own = nonce();
    stream.write_all(&[&MAGIC[..], &own].concat()).await?;
    let mut received = [Block::default(); 2];
    stream.read_exact(received.as_flattened_mut()).await?;
    let nonces = [received[0], own];
    if verify_slices_are_equal(&received[1], &secret.proof("caller", nonces, ends)).is_err() {
        return stream.write_u8(Reply::WrongSecret as u8).await.map(|()| None);
    }
    let place = admit();
    let reply = if place.is_some() { Reply::Welcome } else { Reply::Busy };
    stream.write_all(&[&[reply as u8][..], &secret.proof("listener", nonces, ends)].concat()).await?;
    Ok(place)
}
