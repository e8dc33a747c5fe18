// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ethernet ports as network interfaces.

mod faults;
mod settings;
mod stacking;
mod traffic;
mod xdp;

use super::Scenario;
use crate::setup::Setup;

pub fn scenarios() -> Vec<Scenario> {
    let groups = [
        traffic::scenarios(),
        stacking::scenarios(),
        settings::scenarios(),
        xdp::scenarios(),
        faults::scenarios(),
    ];
    let on_ethernet = |scenario: Scenario| {
        let scenario = scenario.protocols(Setup::has_interfaces);
        scenario.disruptive()
    };
    groups.into_iter().flatten().map(on_ethernet).collect()
}
