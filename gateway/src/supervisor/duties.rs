//! The tasks that run for as long as the gateway does.

use std::time::Duration;

use farqp_engine::{Event as EngineEvent, TunnelId};
use farqp_io::RoutingChanges;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::Gateway;
use crate::telemetry::{Event, Severity};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// Keeps a routing daemon's churn from using a whole core.
const ROUTE_REST: Duration = Duration::from_millis(100);
const ROUTE_RETRY: Duration = Duration::from_secs(1);

pub fn start(
    gateway: &Gateway,
    events: mpsc::Receiver<(TunnelId, EngineEvent)>,
    route_changes: Option<RoutingChanges>,
) -> JoinSet<()> {
    let mut duties = JoinSet::new();
    duties.spawn(pass_on_events(gateway.clone(), events));
    duties.spawn(keep_time(gateway.clone()));
    if let Some(changes) = route_changes {
        duties.spawn(follow_routes(gateway.clone(), changes));
    }
    duties
}

async fn pass_on_events(gateway: Gateway, mut events: mpsc::Receiver<(TunnelId, EngineEvent)>) {
    while let Some((tunnel, event)) = events.recv().await {
        let changes_state = matches!(event, EngineEvent::Reset | EngineEvent::Path { .. });
        gateway.0.running.lock().await.handle_event(tunnel, event);
        if changes_state && gateway.refresh().await.is_err() {
            return;
        }
    }
}

async fn keep_time(gateway: Gateway) {
    let mut ticks = interval(SAMPLE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while gateway.refresh().await.is_ok() {
        ticks.tick().await;
        gateway.end_overdue_probation().await;
    }
}

/// Follows the LAN's routes and the machine's addresses, and puts back rules that somebody removed.
async fn follow_routes(gateway: Gateway, mut changes: RoutingChanges) {
    loop {
        changes.changed().await;
        let mut failures = 0;
        loop {
            let outcome = gateway.0.running.lock().await.follow_routes().await;
            let Err(error) = outcome else { break };
            failures += 1;
            // The first may only have raced with the change that caused it.
            if failures == 2 {
                gateway.journal().record(Event::new(Severity::Error, "routing_failed", format!("{error:#}")));
            }
            sleep(if failures == 1 { ROUTE_REST } else { ROUTE_RETRY }).await;
        }
        sleep(ROUTE_REST).await;
    }
}
