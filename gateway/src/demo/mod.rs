//! `farqp demo`: two real gateways, software hosts and an emulated WAN in one process, without root.

mod api;
mod conditions;
mod hosts;
mod relay;
mod screen;
mod sites;
mod world;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use farqp_io::LanPort;
use tokio::sync::watch;

use crate::api::{Server, read_token};
use crate::config::DEFAULT_API_ADDRESS;
use crate::{Gateway, LanAccess};
use api::Controls;
use conditions::Conditions;
use relay::Ports;
use screen::Screen;
use world::{Readings, World};

const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The round-trip time, in milliseconds
    #[arg(long, default_value = "50ms", value_parser = conditions::parse_rtt_ms)]
    rtt: f64,
    /// The packet loss in each direction, in percent
    #[arg(long, default_value = "2%", value_parser = conditions::parse_loss)]
    loss: f64,
    /// The rate of the link, with a unit
    #[arg(long, default_value = "500Mbit", value_parser = conditions::parse_rate_bps)]
    rate: u64,
    /// Where site a serves its dashboard and API
    #[arg(long, default_value_t = DEFAULT_API_ADDRESS)]
    listen: SocketAddr,
}

/// Runs until `stop` is ready.
pub async fn run(args: Args, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let folder = tempfile::Builder::new()
        .prefix("farqp-demo-")
        .tempdir()
        .context("can't make a folder for the demo")?;
    let paths = [Ports::open()?, Ports::open()?];
    let [file_a, file_b] = sites::write(folder.path(), &paths, args.listen)?;
    let server =
        Server::bind(&file_a).await.context("can't serve the demo; choose another port with --listen")?;
    let token = read_token(&file_a.resolve(&file_a.config.api.token_file))?;
    let [(port_a, lan_a), (port_b, lan_b)] = [LanPort::pair()?, LanPort::pair()?];
    let a = Gateway::start_with(file_a, LanAccess::Port(port_a)).await?;
    let b = Gateway::start_with(file_b, LanAccess::Port(port_b)).await?;

    let first = Conditions { rtt_ms: args.rtt, loss: args.loss, rate_bps: args.rate, cut: false };
    let (conditions, world_conditions) = watch::channel(first);
    let (world_readings, readings) = watch::channel(Readings::default());
    let controls = Controls { conditions, readings };
    let gateways = [a.clone(), b.clone()];
    let mut world = tokio::task::spawn_blocking(move || {
        let is_up = || gateways.iter().all(|gateway| gateway.status().is_ready());
        World::new([lan_a, lan_b], paths, &first).run(world_conditions, &world_readings, is_up)
    });

    println!("Two sites, each with a gateway and a software RDMA host. Stop with Ctrl-C.");
    println!("Dashboard: {}/#token={token}\n", server.url());
    tokio::select! {
        () = stop => {}
        () = server.serve(a.clone(), api::routes(controls.clone())) => {}
        shown = show(&controls, &a) => shown?,
        ended = &mut world => ended??,
        () = a.ended() => bail!("site a's data path has ended"),
        () = b.ended() => bail!("site b's data path has ended"),
    }
    // Site a sends, and needs its peer in order to drain.
    a.stop().await?;
    b.stop().await
}

async fn show(controls: &Controls, gateway: &Gateway) -> std::io::Result<()> {
    let mut screen = Screen::default();
    loop {
        screen.show(&controls.now(), gateway.status().tunnels.first())?;
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}
