//! The threads that move packets, as one data path to the rest of the gateway.
//!
//! Each worker has an engine, UDP ports and keys of its own, and talks to the peer's worker of the same
//! number. The two hosts' addresses say which worker a packet belongs to.

mod data_path;
mod direct;
mod handle;
mod lan;
mod moderation;
mod next_hops;
mod sockets;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use farqp_base::Instant;
use farqp_engine::tunnel::{Pairing, Session};
use farqp_engine::{EngineConfig, Event, Merge, Snapshot, TunnelId};
use farqp_io::{LanPort, WanSocket};
use futures_util::future::{join_all, select_all, try_join_all};
use tokio::sync::mpsc;

pub use data_path::{DataPath, WorkerStats};
pub use direct::DirectLan;
pub use handle::{Command, Stopped, Worker};
use lan::Lan;

/// At the limit, events wait in the engines.
const QUEUED_EVENTS: usize = 4096;

#[derive(Clone, Debug)]
pub struct Workers(Arc<[Worker]>);

impl From<Worker> for Workers {
    fn from(worker: Worker) -> Self {
        Self([worker].into())
    }
}

impl Workers {
    /// Starts the threads. The channel of their events closes when they have all ended.
    pub fn spawn(port: &LanPort, count: usize) -> io::Result<(Self, mpsc::Receiver<(TunnelId, Event)>)> {
        let (workers, inboxes): (Vec<_>, Vec<_>) =
            (0..count).map(|_| Worker::new()).collect::<Result<_, _>>()?;
        let (workers, (events, receiver)) = (Self(workers.into()), mpsc::channel(QUEUED_EVENTS));
        for (index, commands) in inboxes.into_iter().enumerate() {
            let (port, workers, events) = (port.try_clone()?, workers.clone(), events.clone());
            std::thread::Builder::new().name(format!("farqp-worker-{index}")).spawn(move || {
                let data_path = DataPath::new(index, workers, Lan::new(port, index == 0));
                if let Err(error) = data_path.run(commands, events) {
                    tracing::error!("the data path failed: {error}");
                }
            })?;
        }
        Ok((workers, receiver))
    }

    /// The first worker carries all handshakes. The packet is dropped if its queue is full.
    pub fn send_control(&self, tunnel: TunnelId, pairing: Pairing, packet: Vec<u8>) {
        self.0[0].offer(Command::SendControl(tunnel, pairing, packet));
    }

    pub async fn install_session(&self, tunnel: TunnelId, session: &Session) -> Result<(), Stopped> {
        for (index, worker) in self.0.iter().enumerate() {
            worker.send(Command::InstallSession(tunnel, session.share(index))).await?;
        }
        Ok(())
    }

    /// `added` holds a socket for each local address that the last config lacked. Returns how things
    /// stood just before.
    pub async fn configure(
        &self,
        config: &EngineConfig,
        mut added: Vec<(SocketAddr, WanSocket)>,
    ) -> Result<Snapshot, Stopped> {
        let calls = self.0.iter().enumerate().map(|(index, worker)| {
            let share = config.share(index, self.0.len());
            let added = added.extract_if(.., |(local, _)| share.locals().any(|own| own == *local)).collect();
            worker.call(move |data_path, now| {
                let snapshot = data_path.engine.snapshot(now);
                data_path.configure(now, share, added);
                snapshot
            })
        });
        Ok(merged(try_join_all(calls).await?))
    }

    /// Has every worker do `work` between two batches of packets.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut DataPath, Instant) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>, Stopped> {
        try_join_all(self.0.iter().map(|worker| worker.call(work.clone()))).await
    }

    /// Without waiting, for when nothing can.
    pub fn abandon(&self) {
        for worker in &*self.0 {
            worker.offer(Command::Stop);
        }
    }

    pub async fn stop(&self) -> Result<(), Stopped> {
        try_join_all(self.0.iter().map(|worker| worker.send(Command::Stop))).await?;
        join_all(self.0.iter().map(Worker::stopped)).await;
        Ok(())
    }

    /// Returns once any of the threads has ended.
    pub async fn ended(&self) {
        select_all(self.0.iter().map(|worker| Box::pin(worker.stopped()))).await;
    }
}

pub fn merged<T: Merge>(of_workers: Vec<T>) -> T {
    of_workers.into_iter().reduce(Merge::merge).expect("a gateway has a worker")
}
