//! What the gateway asks of Linux: the LAN port, WAN sockets, waiting, and routing.

mod filter;
mod interfaces;
mod lan_port;
mod roce_port;
mod routing;
#[allow(unsafe_code)]
mod sys;
mod wait;
mod wan_socket;

pub use filter::worker_of;
pub use interfaces::{Interface, interfaces};
pub use lan_port::{LanPort, TUN_NAME};
pub use roce_port::{Family, MacAddress, RoceReceiver, RoceSender};
pub use routing::{LanView, Routing, RoutingChanges, Shortcut};
pub use wait::{Poller, Waker, busy_time};
pub use wan_socket::{
    Datagram, ENOUGH_BUFFER_BYTES, ReceiveBatch, SOCKET_BUFFER_BYTES, WanSocket, is_too_large,
};
