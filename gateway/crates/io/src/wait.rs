//! Sleeps a worker until a packet, a deadline or another thread needs it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU64;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use crate::sys;

/// The default of 50 µs is 60 KB of pacing error at 10 Gb/s.
const TIMER_SLACK: Duration = Duration::from_micros(1);

/// How long the calling thread has run, or been ready to and waited for a CPU.
pub fn busy_time() -> io::Result<Duration> {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    let nanos = figures.split(' ').take(2).map(str::parse::<u64>).sum::<Result<_, _>>();
    nanos.map(Duration::from_nanos).map_err(io::Error::other)
}

/// Ends a [`Poller::wait`] from another thread.
#[derive(Clone, Debug)]
pub struct Waker(Arc<File>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into())))
    }

    pub fn wake(&self) {
        // Only a counter that is already about to overflow refuses, and that wakes too.
        let _ = (&*self.0).write(&1u64.to_ne_bytes());
    }
}

/// Uses ppoll, not epoll: a busy worker then costs the kernel no callback for each packet.
#[derive(Debug)]
pub struct Poller {
    waker: Waker,
    /// The waker's descriptor, then those of the last wait.
    fds: Vec<libc::pollfd>,
}

impl Poller {
    /// Call on the thread that will wait.
    pub fn new(waker: Waker) -> io::Result<Self> {
        rustix::thread::set_current_timer_slack(NonZeroU64::new(TIMER_SLACK.as_nanos() as u64))?;
        Ok(Self { waker, fds: Vec::new() })
    }

    /// Waits until one of `sources` can be read. Returns whether the waker was used.
    pub fn wait<'a>(
        &mut self,
        sources: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> io::Result<bool> {
        let entry = |fd: BorrowedFd| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        self.fds.clear();
        self.fds.push(entry(self.waker.0.as_fd()));
        self.fds.extend(sources.map(entry));
        match sys::ppoll(&mut self.fds, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(self.fds[0].revents != 0 && (&*self.waker.0).read(&mut [0; 8]).is_ok()),
        }
    }

    pub fn has_any_ready(&self) -> bool {
        self.fds.iter().skip(1).any(|entry| entry.revents != 0)
    }

    /// Whether the source at `index` of the last wait has something to read, or an error to report.
    #[inline]
    pub fn is_ready(&self, index: usize) -> bool {
        self.fds.get(index + 1).is_some_and(|entry| entry.revents != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LanPort;

    #[test]
    fn a_wait_says_what_ended_it() {
        let waker = Waker::new().unwrap();
        let mut poller = Poller::new(waker.clone()).unwrap();
        let (port, lan) = LanPort::pair().unwrap();
        let mut wait =
            |timeout| (poller.wait([port.as_fd()].into_iter(), timeout).unwrap(), poller.is_ready(0));

        waker.wake();
        assert_eq!(wait(None), (true, false));
        assert_eq!(wait(Some(Duration::from_micros(10))), (false, false));
        lan.send(b"packet").unwrap();
        assert_eq!(wait(None), (false, true));
        assert_eq!(port.receive(&mut [0; 64]).unwrap(), Some(&b"packet"[..]));
        assert_eq!(port.receive(&mut [0; 64]).unwrap(), None);
    }
}
