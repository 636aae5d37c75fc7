//! What two gateways tell each other once TLS is up, and the session that follows from it.

use farqp_engine::tunnel::{Session, Side};
use quinn::{Connection, RecvStream, SendStream};
use serde::{Deserialize, Serialize};

/// Rises when a gateway can no longer carry traffic with one of the version before.
pub const PROTOCOL_VERSION: u32 = 1;
/// Far above what any version will send. A longer greeting fails the handshake.
const MAX_HELLO_BYTES: usize = 16 << 10;

/// What a gateway says about itself. Later versions may add fields, but keep these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Site {
    pub name: String,
    /// The version of farqp.
    pub version: String,
    pub protocol: u32,
    pub lan_mtu: u32,
    pub workers: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    #[serde(flatten)]
    pub site: Site,
    pub lineage: u64,
}

impl Hello {
    pub async fn write(&self, stream: &mut SendStream) -> anyhow::Result<()> {
        stream.write_all(&serde_json::to_vec(self)?).await?;
        Ok(stream.finish()?)
    }

    pub async fn read(stream: &mut RecvStream) -> anyhow::Result<Self> {
        Ok(serde_json::from_slice(&stream.read_to_end(MAX_HELLO_BYTES).await?)?)
    }

    /// Both ends get the same answer, which is `None` if their protocols or numbers of workers differ.
    ///
    /// Equal lineages show that neither end has lost its state, so streams go on under the new keys.
    pub fn agree(&self, theirs: &Self, connection: &Connection) -> Option<Session> {
        let lineage = if self.lineage == theirs.lineage {
            self.lineage
        } else {
            u64::from_be_bytes(export(connection, b"EXPORTER-farqp lineage"))
        };
        let secret = export(connection, b"EXPORTER-farqp session");
        let side = if connection.side().is_client() { Side::Client } else { Side::Server };
        let terms = |site: &Site| (site.protocol, site.workers);
        (terms(&self.site) == terms(&theirs.site)).then_some(Session { side, secret, lineage })
    }
}

fn export<const N: usize>(connection: &Connection, label: &[u8]) -> [u8; N] {
    let mut bytes = [0; N];
    connection.export_keying_material(&mut bytes, label, &[]).expect("TLS is up, and the output is short");
    bytes
}
