//! The least that carries RoCE reliably and encrypted: a TUN device's packets in one quinn stream.

use std::fs;
use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use farqp_io::{LanPort, SOCKET_BUFFER_BYTES};
use nix::sys::socket::{setsockopt, sockopt};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, Endpoint, EndpointConfig, RecvStream, SendStream, TransportConfig};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

const SERVER_NAME: &str = "relay";
/// Packets that are waiting go into the stream together, up to this much.
const BATCH_BYTES: usize = 1 << 16;
/// Five bandwidth-delay products at 500 Mb/s and 50 ms. quinn's default suits 100 Mb/s.
const WINDOW_BYTES: u32 = 16 << 20;
/// What fits an MTU of 1500 on IPv4.
const DATAGRAM_BYTES: u16 = 1472;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the new device
    device: String,
    /// The server's UDP address
    server: SocketAddr,
    /// The server writes its certificate here, and the client trusts it
    certificate: PathBuf,
    /// Be the server, for one client
    #[arg(long)]
    listen: bool,
    /// Use quinn's BBR in place of its CUBIC
    #[arg(long)]
    bbr: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let port = LanPort::named_tun(&args.device).with_context(|| format!("cannot create {}", args.device))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (send, receive) = if args.listen {
            accept(args).await?.accept_bi().await?
        } else {
            let streams = connect(args).await?.open_bi().await?;
            eprintln!("connected");
            streams
        };
        tokio::try_join!(carry_out(&port, send), carry_in(&port, receive))?;
        Ok(ExitCode::SUCCESS)
    })
}

fn transport(args: &Args) -> Arc<TransportConfig> {
    let mut transport = TransportConfig::default();
    transport
        .stream_receive_window(WINDOW_BYTES.into())
        .send_window(WINDOW_BYTES.into())
        .initial_mtu(DATAGRAM_BYTES)
        .min_mtu(DATAGRAM_BYTES)
        .mtu_discovery_config(None);
    if args.bbr {
        transport.congestion_controller_factory(Arc::new(quinn::congestion::BbrConfig::default()));
    }
    Arc::new(transport)
}

/// With the gateway's socket buffers.
fn endpoint(address: SocketAddr, server: Option<quinn::ServerConfig>) -> Result<Endpoint> {
    let socket = UdpSocket::bind(address).with_context(|| format!("cannot take {address}"))?;
    setsockopt(&socket, sockopt::RcvBufForce, &SOCKET_BUFFER_BYTES)?;
    setsockopt(&socket, sockopt::SndBufForce, &SOCKET_BUFFER_BYTES)?;
    Ok(Endpoint::new(EndpointConfig::default(), server, socket, Arc::new(quinn::TokioRuntime))?)
}

async fn accept(args: &Args) -> Result<Connection> {
    let identity = rcgen::generate_simple_self_signed([SERVER_NAME.into()])?;
    fs::write(&args.certificate, identity.cert.der())?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut config = quinn::ServerConfig::with_single_cert(vec![identity.cert.into()], key.into())?;
    config.transport_config(transport(args));
    let endpoint = endpoint(args.server, Some(config))?;
    eprintln!("listening on {}", args.server);
    Ok(endpoint.accept().await.context("the endpoint closed")?.await?)
}

async fn connect(args: &Args) -> Result<Connection> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(fs::read(&args.certificate)?.into())?;
    // The gateway's cipher, which is faster than the default of rustls.
    let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let provider = CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() };
    let tls = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(transport(args));
    Ok(endpoint(([0; 4], 0).into(), None)?.connect_with(config, args.server, SERVER_NAME)?.await?)
}

/// Each packet follows its length.
async fn carry_out(port: &LanPort, mut stream: SendStream) -> Result<()> {
    let device = pipe::Receiver::from_owned_fd_unchecked(port.as_fd().try_clone_to_owned()?)?;
    let mut batch = vec![0; 2 * BATCH_BYTES + 2];
    loop {
        device.readable().await?;
        let mut filled = 0;
        while filled < BATCH_BYTES {
            let len = match device.try_read(&mut batch[filled + 2..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                len => len?,
            };
            batch[filled..][..2].copy_from_slice(&(len as u16).to_be_bytes());
            filled += 2 + len;
        }
        stream.write_all(&batch[..filled]).await?;
    }
}

async fn carry_in(port: &LanPort, stream: RecvStream) -> Result<()> {
    let (mut stream, mut buffer) = (BufReader::with_capacity(BATCH_BYTES, stream), vec![0; 1 << 16]);
    loop {
        let packet = &mut buffer[..stream.read_u16().await?.into()];
        stream.read_exact(packet).await?;
        // A device that is down refuses, and that is a loss like any other.
        let _ = port.send(packet);
    }
}
