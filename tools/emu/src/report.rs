// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fabric's state as text.

use fabric::{LinkState, LinkStatus};

use crate::snapshot::Snapshot;

/// A line of totals, and one for each guest's link and for all that is amiss.
pub fn text(fabric: &Snapshot) -> String {
    let is_active =
        |link: &&LinkStatus| matches!(link.state, LinkState::Active(_) | LinkState::Ethernet);
    let switches = fabric.nodes.iter().filter(|node| node.is_switch).count();
    let mut lines = vec![format!(
        "switches: {switches}, end nodes: {}, links: {} active of {}",
        fabric.nodes.len() - switches,
        fabric.links.iter().filter(is_active).count(),
        fabric.links.len()
    )];
    let failed = fabric.nodes.iter().filter(|node| node.has_failed);
    lines.extend(failed.map(|node| format!("{}: failed", node.name)));
    let listed = fabric.links.iter().filter(|link| {
        let has_guest = link
            .cable
            .ends
            .iter()
            .any(|end| fabric.nodes[end.node].has_guest);
        has_guest || !is_active(link) || !link.impairment.is_none()
    });
    lines.extend(listed.map(|link| fabric.describe(link)));
    lines.join("\n") + "\n"
}
