// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The test ULP: kernel verbs, and kernel CQ resize through `mlxrs_resize_cq`.

use anyhow::{ensure, Result};
use mlxrs_lab::Chip;

use super::Scenario;
use crate::fabric::{Fabric, ULP_CASES};
use crate::setup::Setup;
use crate::workload::{judge_kernel_traffic, ulp_case, ulp_case_on, Churn};

type Body = fn(&Fabric, &str) -> Result<()>;

/// The cases that resize nothing.
const ON_ANY_DRIVER: &[&str] = &[
    "send_scatter_gather",
    "rdma_write",
    "rdma_read",
    "write_with_immediate",
    "fence",
    "datagram",
    "qp_reuse",
    "send_queue_drain",
    "port_capabilities",
    "long_chain",
    "queue_full",
    "drain_qp",
    "srq_wraps",
    "srq_events",
    "unreliable_connection",
    "atomics",
    "sequence_accounting",
    "traffic_polled",
    "traffic_by_interrupt",
    "destroy_qp_pending",
    "destroy_with_events_due",
    "destroy_with_swapped_cqs",
    "reset_qp_while_polling",
    "empty_entries",
    "inline_refused",
    "any_vector",
];

/// The same, for features that InfiniHost lacks.
const ON_CONNECTX: &[&str] = &[
    "masked_atomics",
    "local_invalidation",
    "remote_invalidation",
    "longest_registration",
    "moderation",
    "large_send",
];

const ON_MLXRS: &[(&str, Body)] = &[
    ("missed_events", plain),
    ("resize_same_size", same_size),
    ("resize_rounding", plain),
    ("resize_every_position", plain),
    ("resize_back_to_back", plain),
    ("resize_many_pending", plain),
    ("resize_then_poll_once", plain),
    ("resize_keeps_arming", plain),
    ("resize_bad_size", plain),
    ("resize_below_pending", below_pending),
    ("resize_foreign_cq", foreign_cq),
    ("resize_user_cq", user_cq),
    ("resize_pool_cq", plain),
    ("resize_traffic_polled", traffic),
    ("resize_traffic_by_interrupt", traffic),
    ("resize_from_two_threads", traffic),
    ("resize_destroy_qp", plain),
    ("resize_destroy_cq", destroy_cq),
];

const CORE: &[&str] = &["resize_every_position", "resize_traffic_polled"];

/// Runs `body` for a case of the ULP.
pub(super) fn scenario(case: &'static str, body: Body) -> Scenario {
    Scenario {
        core: CORE.contains(&case),
        ulp_case: Some(case),
        ..Scenario::new(format!("kernel_{case}"), move |fabric| body(fabric, case)).local()
    }
}

pub fn scenarios() -> Vec<Scenario> {
    let mut all = vec![Scenario::new("kernel_cases_listed", cases_listed).local()];
    all.extend(ON_ANY_DRIVER.iter().map(|case| scenario(case, plain)));
    let on_connectx = |case: &&'static str| scenario(case, plain).when(Setup::is_connectx);
    all.extend(ON_CONNECTX.iter().map(on_connectx));
    let checksums = scenario("checksum_offload", plain);
    all.push(checksums.when(|setup| !setup.chips.contains(&Chip::Tavor)));
    all.extend(ON_MLXRS.iter().map(|&(c, body)| scenario(c, body).ours()));
    let without_memory = scenario("resize_without_memory", without_memory);
    all.push(without_memory.ours().when(Setup::is_debug));
    all
}

/// A case added to the ULP must not be forgotten here.
fn cases_listed(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    guest.load_ulp()?;
    let cases = guest.run(&format!("ls {ULP_CASES}/{}", guest.device()?))?;
    let scenarios = super::all();
    for case in cases.lines().filter(|&name| name != "bench") {
        let listed = scenarios.iter().any(|s| s.ulp_case == Some(case));
        ensure!(listed, "no scenario runs the ULP's case {case}");
    }
    Ok(())
}

pub(super) fn plain(fabric: &Fabric, case: &str) -> Result<()> {
    ulp_case(fabric.guest(0), case)?.outcome
}

fn traffic(fabric: &Fabric, case: &str) -> Result<()> {
    judge_kernel_traffic(ulp_case(fabric.guest(0), case)?)
}

/// Runs a case, and checks by how much the driver's counts rose.
fn counted(fabric: &Fabric, case: &str, completed: u64, refused: u64) -> Result<()> {
    let run = ulp_case(fabric.guest(0), case)?;
    run.outcome?;
    run.driver[0].expect("completed", completed)?;
    run.driver[0].expect("refused", refused)
}

fn same_size(fabric: &Fabric, case: &str) -> Result<()> {
    counted(fabric, case, 0, 0)
}

fn below_pending(fabric: &Fabric, case: &str) -> Result<()> {
    counted(fabric, case, 2, 2)
}

fn foreign_cq(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(0);
    guest.run(
        "modprobe rdma_rxe && modprobe dummy && ip link add foreign0 type dummy && \
         rdma link add foreign type rxe netdev foreign0",
    )?;
    let run = ulp_case_on(guest, "foreign", case);
    guest.run("rdma link delete foreign && ip link delete foreign0")?;
    run?.outcome
}

fn user_cq(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(0);
    // A server holds its CQ until a client comes, and that CQ must then work.
    let server = guest.spawn("ibv_rc_pingpong --events --iters 10")?;
    guest.await_listener(18515)?;
    let run = ulp_case(guest, case);
    guest.run(&format!(
        "ibv_rc_pingpong --events --iters 10 {}",
        guest.address()
    ))?;
    server.finish()?;
    run?.outcome
}

fn destroy_cq(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(0);
    let churn = Churn::start(guest, "mlxrs_test_ulp", "")?;
    let run = ulp_case(guest, case);
    churn.stop()?;
    run?.outcome
}

/// Needs fault injection, which only the debug kernel has.
pub(super) fn without_memory(fabric: &Fabric, case: &str) -> Result<()> {
    fabric.guest(0).run("fail-allocations")?;
    plain(fabric, case)
}
