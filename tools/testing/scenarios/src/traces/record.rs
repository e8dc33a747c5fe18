// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The workload, and its trace: the emulator's lines about guest 0, with a line before each step.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{ensure, Context, Result};
use clap::ValueEnum;
use mlxrs_lab::{Chip, Driver, Kernel, Stage};

use crate::fabric::Fabric;
use crate::setup::{Setup, ETHERNET, FLOW_RULES, PRO, ROCE};
use crate::suite;
use crate::workload::{in_connected_mode, iperf_and_ping, ping};

/// Those that a chip's C driver can run follow IPoIB, and come before the driver is unloaded.
const SCENARIOS: &[&str] = &[
    "user_send_scatter_gather",
    "user_rdma_read",
    "user_immediate",
    "user_datagram",
    "user_multicast",
    "user_shared_receive_queue",
    "user_flush",
    "user_static_rates",
    "user_resize_back_to_back",
    "kernel_send_scatter_gather",
    "kernel_rdma_write",
    "kernel_rdma_read",
    "kernel_write_with_immediate",
    "kernel_datagram",
    "kernel_drain_qp",
    "kernel_srq_events",
    "kernel_unreliable_connection",
    "kernel_atomics",
    "kernel_masked_atomics",
    "kernel_local_invalidation",
    "kernel_remote_invalidation",
    "kernel_moderation",
];

/// They make one step, since mlx4_en does much from work items.
const ETHERNET_SCENARIOS: &[&str] = &[
    "net_frame_sizes",
    "net_ipv4",
    "net_multicast",
    "net_jumbo_frames",
    "net_vlan",
    "net_new_mac",
    "net_promiscuous",
    "net_macvlan",
    "net_flow_rules",
];

/// These make one step too.
const ROCE_SCENARIOS: &[&str] = &["roce_rping", "roce_v1_on_a_pro", "roce_ipv6", "roce_vlan"];

/// Each is a step, with the two Ethernet ports of one guest.
const FRAME_SCENARIOS: &[&str] = &[
    "user_raw_frames",
    "user_raw_checksums",
    "user_raw_receive_queues",
    "user_flow_matching",
    "user_flow_defaults",
    "user_flow_copies",
    "user_rss_spread",
    "user_rss_queue_states",
];

/// The first step: loading the driver, and IPoIB in both modes or all of Ethernet.
pub(super) const START: &str = "start";

/// A chip with InfiniBand ports, or a ConnectX with Ethernet ports.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Subject {
    Connectx3,
    Tavor,
    Arbel,
    Ethernet,
    /// Ethernet with device-managed steering
    FlowRules,
    /// A ConnectX-3 Pro with RoCE
    Roce,
    /// Raw packet QPs, work queues and flows
    RawPackets,
}

impl Subject {
    fn setup(self, driver: Driver) -> Setup {
        let (chip, options): (_, &[_]) = match self {
            Self::Connectx3 => (Chip::Connectx3, &["trace"]),
            Self::Tavor => (Chip::Tavor, &["trace"]),
            Self::Arbel => (Chip::Arbel, &["trace"]),
            Self::Ethernet => (Chip::Connectx3, &["trace", ETHERNET]),
            Self::FlowRules => (Chip::Connectx3, &["trace", ETHERNET, FLOW_RULES]),
            Self::Roce => (Chip::Connectx3, &["trace", ETHERNET, PRO, ROCE]),
            Self::RawPackets => (Chip::Connectx3, &["trace", ETHERNET, ROCE, FLOW_RULES]),
        };
        Setup {
            options,
            ..Setup::new(&[chip], &[driver], Kernel::Stock)
        }
    }

    /// Those of `names` that the C driver can run.
    fn scenarios(self, names: &[&str]) -> Vec<suite::Scenario> {
        let (mut all, setup) = (suite::all(), self.setup(Driver::C));
        all.retain(|it| names.contains(&&*it.name) && it.applies(&setup));
        all
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn use_ipoib(fabric: &Fabric) -> Result<()> {
    let [traced, peer] = fabric.pair();
    ping(traced, peer, 56)?;
    iperf_and_ping(traced, peer, &[])?;
    in_connected_mode(fabric, |fabric| ping(fabric.guest(0), fabric.guest(1), 56))?;
    // Its timers would otherwise send during later steps.
    fabric
        .guests()
        .try_for_each(|guest| guest.run("ip link set ib0 down").map(drop))
}

fn use_ethernet(fabric: &Fabric, subject: Subject) -> Result<()> {
    for guest in fabric.guests() {
        // lab-up would load mlx4_ib too, whose RDMA device has no counterpart here.
        guest.run(match guest.driver() {
            Driver::C => "modprobe mlx4_en && lab-up fabric",
            Driver::Rust => "lab-up",
        })?;
    }
    let settings = "ethtool -C eth0 adaptive-rx off rx-usecs 90 && ethtool -A eth0 tx off &&
        ethtool -A eth0 tx on && ethtool -X eth0 hfunc xor";
    fabric.guest(0).run(settings)?;
    let scenarios = subject.scenarios(ETHERNET_SCENARIOS);
    scenarios.iter().try_for_each(|it| (it.run)(fabric))
}

fn use_roce(fabric: &Fabric) -> Result<()> {
    for guest in fabric.guests() {
        guest.run("lab-up")?;
    }
    let scenarios = Subject::Roce.scenarios(ROCE_SCENARIOS);
    scenarios.iter().try_for_each(|it| (it.run)(fabric))
}

/// IPv6's timers would send frames during later steps.
fn start_silently(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    guest.write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1")?;
    // mlx4_en first adapts its moderation from a timer of 250 ms, which belongs in this step.
    guest.run("lab-up && sleep 1").map(drop)
}

fn unload(fabric: &Fabric) -> Result<()> {
    fabric.guest(0).run("lab-up unload none").map(drop)
}

pub fn record(subject: Subject, driver: Driver) -> Result<String> {
    let (setup, files) = (subject.setup(driver), suite::guest_files(Kernel::Stock)?);
    let fabric = Fabric::boot_as(&setup, |config| {
        config.files.extend(files);
        if setup.has_interfaces() {
            config.until = Stage::Boot;
        }
    })?;
    let mut log = BufReader::new(File::open(fabric.log_dir().join("emulator.log"))?);
    let (mut trace, mut line) = (String::new(), String::new());
    let mut step = |name: &str, run: &dyn Fn(&Fabric) -> Result<()>| {
        let outcome = run(&fabric).and_then(|()| fabric.check());
        outcome.with_context(|| format!("{name} failed; {}", fabric.logs()))?;
        trace += &format!("step {name}\n");
        // The emulator may be in the middle of the last line.
        while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
            trace.extend(line.split_once("::trace] hca0: ").map(|(_, text)| text));
            line.clear();
        }
        anyhow::Ok(())
    };

    step(START, &|fabric| match setup.has_interfaces() {
        true if setup.has_flows() => start_silently(fabric),
        true if setup.has_roce() => use_roce(fabric),
        true => use_ethernet(fabric, subject),
        false => use_ipoib(fabric),
    })?;
    for scenario in subject.scenarios(&[SCENARIOS, FRAME_SCENARIOS].concat()) {
        step(&scenario.name, &scenario.run)?;
    }
    step("unload", &unload)?;
    ensure!(
        trace.contains("\ncommand INIT_HCA "),
        "the emulator traced nothing; {}",
        fabric.logs()
    );
    fabric.shutdown()?;
    Ok(trace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scenario_of_the_workload_exists_and_runs_with_a_c_driver() {
        for (subject, names) in [
            (Subject::Connectx3, SCENARIOS),
            (Subject::FlowRules, ETHERNET_SCENARIOS),
            (Subject::Roce, ROCE_SCENARIOS),
            (Subject::RawPackets, FRAME_SCENARIOS),
        ] {
            assert_eq!(subject.scenarios(names).len(), names.len(), "{subject}");
        }
    }
}
