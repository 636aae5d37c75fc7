//! Software hosts, the link model and a rival relay on real sockets, for tests and benchmarks. Needs root.

mod link;
mod load;
mod next_hop;
mod nic;
mod relay;
mod stream;
mod verify;
mod window;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Run a checked load between two software hosts, and print its figures as JSON
    Host(load::Args),
    /// Play either role of `farqp-agent verify` as a software host
    Verify(farqp_verify::Args),
    /// Join two new TUN devices by a model of a link
    ///
    /// Each line of standard input may hold more options, which take effect at once.
    /// Each is answered with a line of counters as JSON, and so is the start.
    Link(link::Args),
    /// Send messages over one TCP connection, and print their figures as JSON
    Stream(stream::Args),
    /// Carry the packets of a new TUN device over one QUIC stream
    Relay(relay::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Host(args) => load::run(&args),
        Command::Verify(args) => farqp_verify::run::<verify::SoftwareDevice>(&args),
        Command::Link(args) => link::run(args),
        Command::Stream(args) => stream::run(&args),
        Command::Relay(args) => relay::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("farqp-lab: {error:#}");
        ExitCode::FAILURE
    })
}
