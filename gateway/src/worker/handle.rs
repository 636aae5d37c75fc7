//! The way to one worker from other threads.

use std::io;

use farqp_base::Instant;
use farqp_engine::TunnelId;
use farqp_engine::tunnel::{Pairing, Session};
use farqp_io::Waker;
use tokio::sync::{mpsc, oneshot};

use super::DataPath;

/// At the limit a caller waits, and a packet is dropped.
const QUEUED_COMMANDS: usize = 1024;

type Call = Box<dyn FnOnce(&mut DataPath, Instant) + Send>;

pub enum Command {
    SendControl(TunnelId, Pairing, Vec<u8>),
    InstallSession(TunnelId, Session),
    /// A packet of this worker's hosts that another has read.
    FromLan(Vec<u8>),
    Call(Call),
    Stop,
}

#[derive(Debug, thiserror::Error)]
#[error("the data path has stopped")]
pub struct Stopped;

#[derive(Clone, Debug)]
pub struct Worker {
    commands: mpsc::Sender<Command>,
    pub(super) waker: Waker,
}

impl Worker {
    /// And where its commands arrive.
    pub fn new() -> io::Result<(Self, mpsc::Receiver<Command>)> {
        let (commands, receiver) = mpsc::channel(QUEUED_COMMANDS);
        Ok((Self { commands, waker: Waker::new()? }, receiver))
    }

    /// Commands are carried out in the order sent, between two batches of packets.
    pub async fn send(&self, command: Command) -> Result<(), Stopped> {
        self.commands.send(command).await.map_err(|_| Stopped)?;
        self.waker.wake();
        Ok(())
    }

    /// Drops the command if the queue is full. Returns whether it was taken.
    pub fn offer(&self, command: Command) -> bool {
        self.commands.try_send(command).inspect(|()| self.waker.wake()).is_ok()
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
