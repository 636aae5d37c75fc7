//! The thread that moves packets, as the rest of the gateway sees it.

mod data_path;
mod sockets;

use std::io;

use farqp_base::Instant;
use farqp_engine::tunnel::{Pairing, Session};
use farqp_engine::{Event, TunnelId};
use farqp_io::{LanPort, Waker};
use tokio::sync::{mpsc, oneshot};

pub use data_path::{DataPath, WorkerStats};

/// At the limit a caller waits, and a control packet is dropped.
const QUEUED_COMMANDS: usize = 1024;
/// At the limit, events wait in the engine.
const QUEUED_EVENTS: usize = 4096;

type Call = Box<dyn FnOnce(&mut DataPath, Instant) + Send>;

pub enum Command {
    SendControl(TunnelId, Pairing, Vec<u8>),
    InstallSession(TunnelId, Session),
    Call(Call),
    Stop,
}

#[derive(Debug, thiserror::Error)]
#[error("the data path has stopped")]
pub struct Stopped;

#[derive(Clone, Debug)]
pub struct Worker {
    commands: mpsc::Sender<Command>,
    waker: Waker,
}

impl Worker {
    /// Starts the thread. The channel of its events closes when it ends.
    pub fn spawn(lan: LanPort) -> io::Result<(Self, mpsc::Receiver<(TunnelId, Event)>)> {
        let (worker, commands) = Self::without_thread()?;
        let (events, receiver) = mpsc::channel(QUEUED_EVENTS);
        let waker = worker.waker.clone();
        std::thread::Builder::new().name("farqp-worker".into()).spawn(move || {
            if let Err(error) = DataPath::new(lan).run(waker, commands, events) {
                tracing::error!("the data path failed: {error}");
            }
        })?;
        Ok((worker, receiver))
    }

    /// A handle whose commands go to the caller.
    pub fn without_thread() -> io::Result<(Self, mpsc::Receiver<Command>)> {
        let (commands, receiver) = mpsc::channel(QUEUED_COMMANDS);
        Ok((Self { commands, waker: Waker::new()? }, receiver))
    }

    /// Commands are carried out in the order sent, between two batches of packets.
    pub async fn send(&self, command: Command) -> Result<(), Stopped> {
        self.commands.send(command).await.map_err(|_| Stopped)?;
        self.waker.wake();
        Ok(())
    }

    /// Drops the command if the queue is full.
    pub fn offer(&self, command: Command) {
        if self.commands.try_send(command).is_ok() {
            self.waker.wake();
        }
    }

    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut DataPath, Instant) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, result) = oneshot::channel();
        self.send(Command::Call(Box::new(move |data_path, now| drop(reply.send(work(data_path, now))))))
            .await?;
        result.await.map_err(|_| Stopped)
    }

    /// Returns once the thread has ended.
    pub async fn stopped(&self) {
        self.commands.closed().await;
    }
}
