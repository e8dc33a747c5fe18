// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs on Ethernet ports, between two adapters and between an adapter and Soft-RoCE.

mod changes;
mod gids;
mod traffic;

use super::Scenario;
use crate::setup::Setup;

pub fn scenarios() -> Vec<Scenario> {
    let all = traffic::scenarios().into_iter().chain(changes::scenarios());
    let on_roce = |it: Scenario| it.protocols(Setup::has_roce).disruptive();
    all.map(on_roce).collect()
}
