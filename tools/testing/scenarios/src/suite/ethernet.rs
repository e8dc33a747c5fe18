// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ethernet ports as network interfaces.

mod clock;
mod exhaustion;
mod faults;
mod port_types;
mod settings;
mod stacking;
mod steering;
mod traffic;
mod xdp;

use super::Scenario;
use crate::setup::Setup;

pub fn scenarios() -> Vec<Scenario> {
    let groups = [
        traffic::scenarios(),
        stacking::scenarios(),
        settings::scenarios(),
        steering::scenarios(),
        clock::scenarios(),
        xdp::scenarios(),
        exhaustion::scenarios(),
        faults::scenarios(),
        port_types::scenarios(),
    ];
    let on_ethernet = |scenario: Scenario| {
        let scenario = scenario.protocols(Setup::has_interfaces);
        scenario.disruptive()
    };
    groups.into_iter().flatten().map(on_ethernet).collect()
}
