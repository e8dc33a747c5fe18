// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Resizes and growths that firmware refuses or gets wrong, and firmware that halts.

use anyhow::{ensure, Result};

use super::victim::{await_sign, hurried, logged, recovering, rejoin, with_fault, without_opensm};
use super::{growth, kernel, Scenario};
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;
use crate::workload::{start_ulp_case, ulp_case, ulp_verdict, uncounted_ulp_case};

pub fn scenarios() -> Vec<Scenario> {
    let renamed = |name: &str, scenario| Scenario {
        name: name.to_owned(),
        ..scenario
    };
    vec![
        renamed(
            "kernel_resize_refused_while_polling",
            kernel::scenario("resize_traffic_polled", refused_while_polling).ours(),
        ),
        kernel::scenario("srq_growth_refused", growth_refused).when(growth::grows),
        kernel::scenario("resize_without_marker", without_marker)
            .ours()
            .when(Setup::is_connectx),
        kernel::scenario("stray_completions", stray_completions)
            .ours()
            .disruptive(),
        kernel::scenario("resize_unanswered", unanswered)
            .ours()
            .slow()
            .disruptive(),
        kernel::scenario("resize_unanswered_unpolled", unanswered)
            .ours()
            .slow()
            .disruptive(),
        kernel::scenario("flush_after_failure", catastrophe)
            .ours()
            .disruptive(),
        kernel::scenario("reset_during_flush", catastrophe)
            .ours()
            .slow()
            .disruptive(),
        Scenario::new("user_resize_unanswered", user_unanswered)
            .local()
            .ours()
            .slow()
            .disruptive(),
    ]
}

fn case_with_fault(guest: Guest<'_>, rule: &str, case: &str) -> Result<()> {
    with_fault(guest, rule, || uncounted_ulp_case(guest, case)).map(drop)
}

fn refused_while_polling(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(0);
    let rule = "refuse:command=MODIFY_CQ:status=BAD_SIZE:every=2:count=all";
    let (run, struck) = with_fault(guest, rule, || ulp_case(guest, case))?;
    run.outcome?;
    run.program.expect_no_faults()?;
    run.program.expect("refused", struck)?;
    run.driver[0].expect_at_least("completed", 100)
}

fn growth_refused(fabric: &Fabric, case: &str) -> Result<()> {
    let grow = match fabric.setup.is_connectx() {
        true => "RESIZE_SRQ",
        false => "MODIFY_MPT",
    };
    [grow, "ARM_SRQ"].into_iter().try_for_each(|command| {
        let rule = format!("refuse:command={command}:status=INTERNAL_ERR");
        case_with_fault(fabric.guest(0), &rule, case)
    })
}

fn without_marker(fabric: &Fabric, case: &str) -> Result<()> {
    case_with_fault(fabric.guest(0), "no-marker", case)
}

fn stray_completions(fabric: &Fabric, case: &str) -> Result<()> {
    const STRAYS: usize = 30;
    let guest = fabric.guest(1);
    let complaints = || logged(guest, "matches no request");
    let before = complaints()?;
    // The management queues would not get over the loss of their own completions.
    guest.run("ip link set $LAB_INTERFACE down && sleep 1")?;
    without_opensm(fabric, || {
        let strike = |kind| case_with_fault(guest, &format!("{kind}:count={STRAYS}"), case);
        ["stray-qp", "stray-index"].into_iter().try_for_each(strike)
    })?;
    let count = complaints()? - before;
    ensure!((1..STRAYS).contains(&count), "{count} complaints");
    rejoin(fabric)
}

const UNANSWERED: &str = "mute:command=MODIFY_CQ";

fn unanswered(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(1);
    recovering(fabric, || {
        hurried(guest, || case_with_fault(guest, UNANSWERED, case))
    })
}

fn catastrophe(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(1);
    recovering(fabric, || {
        let run = start_ulp_case(guest, &guest.device()?, case)?;
        await_sign(guest)?;
        guest.run("lab-fault catastrophe")?;
        ulp_verdict(&run.finish()?)
    })
}

/// The library frees the new ring, which the adapter may be using. So the adapter must be stopped.
fn user_unanswered(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let resize = || {
        hurried(guest, || {
            guest.spawn("verbs-check case resize_back_to_back")?.wait()
        })
    };
    recovering(fabric, || {
        let error = with_fault(guest, UNANSWERED, resize)?.0.output.stderr;
        ensure!(error.contains("EIO"), "the resize gave: {error}");
        Ok(())
    })
}
