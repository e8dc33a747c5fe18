// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `verbs-check`: user verbs and user CQ resize.

use anyhow::Result;
use mlxrs_guest_tests::cases::{Case, Scope, CASES};
use mlxrs_lab::Chip;

use super::{growth, Scenario};
use crate::counts::Counts;
use crate::fabric::Fabric;
use crate::setup::Setup;
use crate::workload::{judge_user_traffic, user_traffic};

const RESIZES: u64 = 200;
/// ib_core lets a wrong LID through only beside an Ethernet port, where just these run.
const CORE: &[&str] = &["resize_every_position", "multicast_wrong_lid"];

pub fn scenarios() -> Vec<Scenario> {
    let traffic = [
        Scenario::new("user_resize_traffic", resize_traffic).core(),
        Scenario::new("user_resize_traffic_loopback", resize_traffic_loopback).local(),
    ];
    CASES.iter().map(case).chain(traffic).collect()
}

fn case(case: &'static Case) -> Scenario {
    let run = |fabric: &Fabric| {
        let command = format!("verbs-check case {}", case.name);
        if case.scope == Scope::Frames {
            fabric.guest(0).run("ip link set eth1 up")?;
            let state = format!("{}/state", fabric.guest(0).port_directory(2)?);
            fabric.guest(0).wait_for(&format!("grep ACTIVE {state}"))?;
        }
        fabric.guest(0).run(&command).map(drop)
    };
    let mut scenario = Scenario::new(format!("user_{}", case.name), run).local();
    scenario.core = CORE.contains(&case.name);
    match case.scope {
        Scope::Everywhere => scenario,
        Scope::ConnectX => scenario.when(Setup::is_connectx),
        Scope::InfiniHost => scenario.when(|setup| !setup.is_connectx()),
        Scope::Provider => scenario.when(Setup::has_our_provider),
        Scope::Growth => scenario.when(growth::user_srqs_grow),
        Scope::NoGrowth => scenario.when(|setup| !growth::user_srqs_grow(setup)),
        Scope::Frames => scenario.protocols(Setup::has_flows).slow(),
        Scope::Arbel => scenario.when(|setup| setup.chips == [Chip::Arbel]),
    }
}

fn resize_traffic(fabric: &Fabric) -> Result<()> {
    fabric.pairs().try_for_each(|[client, server]| {
        judge_user_traffic(user_traffic(client, server, RESIZES)?, RESIZES)
    })
}

fn resize_traffic_loopback(fabric: &Fabric) -> Result<()> {
    let command = format!("verbs-check traffic --resizes {RESIZES}");
    let counts = Counts::parse(&fabric.guest(0).run(&command)?);
    counts.expect_no_faults()?;
    counts.expect("resizes", 2 * RESIZES)?;
    counts.expect_at_least("with_pending", RESIZES)
}
