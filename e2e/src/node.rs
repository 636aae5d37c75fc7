//! Runs shell scripts in the same way on the harness, in a network namespace or in a guest.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::paths::quote;

/// Far above what any step takes on a busy machine without KVM, so reaching it means a hang.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Starts the line with a job's exit status.
const EXIT_MARK: &str = "#exit ";
/// How much of a job's output an error shows.
const TAIL_LINES: usize = 25;

#[derive(Clone, Debug)]
pub enum Node {
    Harness,
    Guest(SocketAddr),
    Namespace(Box<Node>, String),
}

impl Node {
    /// Returns the script's output, both streams, or fails with it. The first command that fails ends it.
    pub fn run(&self, script: &str) -> Result<String> {
        self.spawn(script)?.succeed()
    }

    /// A statistic such as `rx_bytes` of one of this node's network devices.
    pub fn device_counter(&self, device: &str, counter: &str) -> Result<u64> {
        Ok(self.run(&format!("cat /sys/class/net/{device}/statistics/{counter}"))?.trim().parse()?)
    }

    pub fn spawn(&self, script: &str) -> Result<Job> {
        let (machine, prefix) = match self {
            Node::Namespace(machine, name) => (&**machine, format!("ip netns exec {name}")),
            machine => (machine, String::new()),
        };
        // The job gets a process group, and names it before any of its own output. A session would also
        // get it a scheduling group, in which `nice` means nothing.
        let job = quote(&format!("echo $$\n{script}"));
        let wrapper = format!(
            "set -m; {prefix} sh -ec {job} </dev/null 2>&1 & set +m; wait $! 2>/dev/null; printf '\\n{EXIT_MARK}%s\\n' $?; exit\n"
        );
        let mut output = BufReader::new(machine.shell(&wrapper)?);
        let mut line = String::new();
        output.read_line(&mut line)?;
        let pid = line.trim().parse().with_context(|| format!("{self:?} cannot start `{script}`: {line}"))?;
        let state = Arc::new((Mutex::new(State::default()), Condvar::new()));
        let shared = state.clone();
        thread::spawn(move || collect(output, &shared));
        Ok(Job { machine: machine.clone(), script: script.trim().into(), pid, state })
    }

    fn shell(&self, input: &str) -> Result<Box<dyn Read + Send>> {
        if let Node::Guest(address) = self {
            let mut stream =
                TcpStream::connect_timeout(address, PATIENCE).context("the guest does not answer")?;
            stream.write_all(input.as_bytes())?;
            // Bounds the wait for a guest that has frozen. Jobs that last longer must print something.
            stream.set_read_timeout(Some(20 * PATIENCE))?;
            return Ok(Box::new(stream));
        }
        let mut child =
            Command::new("bash").args(["-c", input]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let output = child.stdout.take().expect("it is piped");
        thread::spawn(move || child.wait());
        Ok(Box::new(output))
    }
}

#[derive(Default)]
struct State {
    output: String,
    status: Option<i32>,
}

fn collect(output: impl BufRead, (state, changed): &(Mutex<State>, Condvar)) {
    // If the node itself goes away.
    let mut status = -1;
    for line in output.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        if let Some(code) = line.strip_prefix(EXIT_MARK).and_then(|code| code.parse().ok()) {
            status = code;
            break;
        }
        state.lock().unwrap().output.extend([&line, "\n"]);
        changed.notify_all();
    }
    state.lock().unwrap().status = Some(status);
    changed.notify_all();
}

/// A running script. Dropping it kills all its processes.
pub struct Job {
    machine: Node,
    script: String,
    pid: u32,
    state: Arc<(Mutex<State>, Condvar)>,
}

impl Job {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn output(&self) -> String {
        self.state.0.lock().unwrap().output.clone()
    }

    pub fn is_running(&self) -> bool {
        self.state.0.lock().unwrap().status.is_none()
    }

    /// Waits until the job has printed `text`.
    pub fn expect(&self, text: &str) -> Result<()> {
        self.expect_that(&format!("print \"{text}\""), |output| output.contains(text)).map(drop)
    }

    /// Waits until the output so far shows that the job did `what`, and returns it.
    pub fn expect_that(&self, what: &str, shown: impl Fn(&str) -> bool) -> Result<String> {
        self.wait_until(PATIENCE, |state| shown(&state.output));
        Some(self.output())
            .filter(|output| shown(output))
            .ok_or_else(|| self.error(&format!("did not {what}")))
    }

    /// Waits for the exit status, whatever it is.
    pub fn wait(&self, limit: Duration) -> Result<i32> {
        self.wait_until(limit, |_| false).ok_or_else(|| self.error(&format!("still runs after {limit:?}")))
    }

    pub fn succeed(&self) -> Result<String> {
        self.succeed_within(PATIENCE)
    }

    pub fn succeed_within(&self, limit: Duration) -> Result<String> {
        let status = self.wait(limit)?;
        ensure!(status == 0, self.error(&format!("ended with status {status}")));
        Ok(self.output())
    }

    /// Sends a signal, such as `TERM`, to all of the job's processes.
    pub fn signal(&self, name: &str) -> Result<()> {
        self.machine.run(&format!("kill -{name} -{}", self.pid)).map(drop)
    }

    pub fn error(&self, what: &str) -> anyhow::Error {
        let output = self.output();
        let lines: Vec<_> = output.trim().lines().collect();
        anyhow!("`{}` {what}:\n{}", self.script, lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }

    fn wait_until(&self, limit: Duration, done: impl Fn(&State) -> bool) -> Option<i32> {
        let (state, changed) = &*self.state;
        let running = |state: &mut State| state.status.is_none() && !done(state);
        changed.wait_timeout_while(state.lock().unwrap(), limit, running).unwrap().0.status
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Not through a job, whose own drop would try again on a node that hangs.
        if self.is_running()
            && self.machine.shell(&format!("kill -KILL -{} 2>/dev/null; exit\n", self.pid)).is_ok()
        {
            self.wait_until(Duration::from_secs(5), |_| false);
        }
    }
}

/// Asks ten times a second until the answer is yes.
pub fn wait_for(what: &str, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !ready()? {
        ensure!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// A network namespace that lasts as long as this value.
pub struct Namespace {
    pub machine: Node,
    pub name: String,
    pub node: Node,
}

impl Namespace {
    pub fn new(machine: &Node, name: String) -> Result<Self> {
        // Forwarding would be inherited from the machine. Without duplicate address detection, IPv6 works at once.
        machine.run(&format!(
            "ip netns add {name}
             ip netns exec {name} sh -ec 'ip link set lo up; cd /proc/sys/net
               echo 0 >ipv4/ip_forward; echo 0 >ipv6/conf/default/accept_dad'"
        ))?;
        Ok(Self {
            machine: machine.clone(),
            node: Node::Namespace(Box::new(machine.clone()), name.clone()),
            name,
        })
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // If this fails, the end of the sandbox removes it.
        let _ = self.machine.run(&format!("ip netns delete {}", self.name));
    }
}
