//! Counts, and may drop, packets on the harness's bridges: outside both the hosts and the gateways.

use anyhow::{Context, Result};

use crate::node::Node;
use crate::paths::quote;
use crate::rig::host::new_port;

/// In force until it is dropped.
pub struct Filter {
    table: String,
}

impl Filter {
    /// Drops the packets, in both directions of a bridge port, that match any of these nftables expressions.
    pub fn dropping(port: &str, matches: &[&str]) -> Result<Self> {
        Self::new(port, matches, "drop")
    }

    pub fn counting(port: &str, matches: &[&str]) -> Result<Self> {
        Self::new(port, matches, "accept")
    }

    fn new(port: &str, matches: &[&str], verdict: &str) -> Result<Self> {
        let table = format!("bridge filter{}", new_port());
        let rule = |expression| {
            ["iifname", "oifname"]
                .map(|side| format!("{side} \"{port}\" {expression} counter name hits {verdict};"))
        };
        let rules: String = matches.iter().flat_map(rule).collect();
        let chain = format!("chain forward {{ type filter hook forward priority 0; {rules} }}");
        Node::Harness
            .run(&format!("nft {}", quote(&format!("table {table} {{ counter hits {{ }}; {chain}; }}"))))?;
        Ok(Self { table })
    }

    pub fn hits(&self) -> Result<u64> {
        let listing = Node::Harness.run(&format!("nft list counter {} hits", self.table))?;
        let count = listing.split_whitespace().skip_while(|&word| word != "packets").nth(1);
        Ok(count.with_context(|| format!("no count in {listing}"))?.parse()?)
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        // If this fails, the rules stay for a port that is about to go.
        let _ = Node::Harness.run(&format!("nft delete table {}", self.table));
    }
}
