//! The socket that quinn sees: its packets go through the tunnel, on whichever path is alive.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use farqp_engine::TunnelId;
use farqp_engine::tunnel::Pairing;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use tokio::sync::mpsc;

use crate::worker::Workers;

/// Stands for both ends. Real addresses are the tunnel's business, and may change under quinn.
pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));

#[derive(Debug)]
pub struct TunnelSocket {
    pub tunnel: TunnelId,
    pub pairing: Pairing,
    pub workers: Workers,
    pub arrivals: Mutex<mpsc::Receiver<Vec<u8>>>,
}

impl AsyncUdpSocket for TunnelSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.workers.send_control(self.tunnel, self.pairing, transmit.contents.to_vec());
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let arrival =
            ready!(self.arrivals.lock().expect("nothing panics under this lock").poll_recv(context));
        // The peer was removed, and the endpoint is about to go too.
        let Some(packet) = arrival else { return Poll::Pending };
        let len = packet.len().min(buffers[0].len());
        buffers[0][..len].copy_from_slice(&packet[..len]);
        meta[0] = RecvMeta { addr: ADDRESS, len, stride: len, ..RecvMeta::default() };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(ADDRESS)
    }
}

/// A full queue drops, as a network would.
#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
