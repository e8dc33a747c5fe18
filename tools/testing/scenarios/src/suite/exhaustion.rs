// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Allocations and commands that fail in turn, objects that run out, and careless callers.

use anyhow::{ensure, Result};
use hca::{
    firmware::{DeviceCaps, QueryFw},
    Field, Layout,
};

use super::victim::{bind, hurried, rejoin, unbind, under_rule, without_opensm, UNLOAD_RDMA_CORE};
use super::{growth, kernel, Scenario};
use crate::counts::Counts;
use crate::fabric::{Fabric, Guest, ULP_CASES};
use crate::setup::Setup;

const QUICK_CALLS: u32 = 2000;
/// Over the three chips, that makes more than 100,000.
const ALL_CALLS: u32 = 34_000;
/// One in so many. A prime, since the allocations of a probe come in regular groups.
const SAMPLED_ALLOCATIONS: u32 = 7;

pub fn scenarios() -> Vec<Scenario> {
    let ours = |name, body: fn(&Fabric) -> Result<()>| {
        Scenario::new(name, body).local().ours().disruptive()
    };
    let of_ulp = |case, body| kernel::scenario(case, body).ours().disruptive().slow();
    vec![
        ours("user_callers", |fabric| callers(fabric, QUICK_CALLS)),
        ours("user_callers_at_length", |fabric| {
            callers(fabric, ALL_CALLS)
        })
        .soak()
        .when(Setup::is_debug),
        ours("user_verbs_refused", |fabric| verbs(fabric, "command")),
        ours("user_verbs_without_memory", |fabric| {
            verbs(fabric, "allocation")
        })
        .slow()
        .when(Setup::is_debug),
        ours("user_frame_verbs_refused", |fabric| {
            frame_verbs(fabric, "command")
        })
        .protocols(Setup::has_flows)
        .slow(),
        ours("user_frame_verbs_without_memory", |fabric| {
            frame_verbs(fabric, "allocation")
        })
        .protocols(Setup::has_flows)
        .slow()
        .when(Setup::is_debug),
        ours("user_srq_growth_killed", growth_killed)
            .slow()
            .when(growth::user_srqs_grow),
        of_ulp("verbs_refused", kernel_verbs_refused),
        of_ulp("verbs_without_memory", kernel_verbs_without_memory).when(Setup::is_debug),
        ours("running_out", running_out).sweeps(),
        ours("probe_refused", |fabric| probe(fabric, "command", 1)).slow(),
        ours("probe_without_memory", |fabric| {
            probe(fabric, "allocation", SAMPLED_ALLOCATIONS)
        })
        .sweeps()
        .when(Setup::is_debug),
        ours("probe_without_memory_at_length", |fabric| {
            probe(fabric, "allocation", 1)
        })
        .soak()
        .when(Setup::is_debug),
        ours("probe_with_absurd_answers", absurd_answers).sweeps(),
    ]
}

/// Runs `body` while nothing else makes guest 1's driver run a command or take an object.
fn undisturbed<T>(fabric: &Fabric, body: impl FnOnce(Guest<'_>) -> Result<T>) -> Result<T> {
    let guest = fabric.guest(1);
    guest.run("rmmod ib_ipoib")?;
    let outcome = without_opensm(fabric, || body(guest))?;
    guest.run("lab-up driver")?;
    rejoin(fabric).map(|()| outcome)
}

fn callers(fabric: &Fabric, calls: u32) -> Result<()> {
    let command = format!("verbs-check callers --calls {calls}");
    let report = undisturbed(fabric, |guest| guest.spawn(&command)?.patient().finish())?;
    Counts::parse(&report).expect_at_least("calls", calls.into())
}

/// Runs `verbs-check failing`, which must meet at least so many refusals.
pub(super) fn sweep(guest: Guest<'_>, kind: &str, options: &str, least: u64) -> Result<()> {
    let function = guest.function_directory()?;
    let command = format!("verbs-check failing {kind} {function} {options}");
    let report = guest.spawn(&command)?.patient().finish()?;
    Counts::parse(&report).expect_at_least("refused", least)
}

fn verbs(fabric: &Fabric, kind: &str) -> Result<()> {
    undisturbed(fabric, |guest| {
        if kind == "allocation" {
            guest.run("fail-allocations mlxrs")?;
        }
        sweep(guest, kind, "", 15)
    })
}

fn frame_verbs(fabric: &Fabric, kind: &str) -> Result<()> {
    let guest = fabric.guest(1);
    // An interface that is up asks firmware for its counters all the time.
    guest.run("ip link set eth0 down")?;
    if kind == "allocation" {
        guest.run("fail-allocations mlxrs")?;
    }
    sweep(guest, kind, "--frames", 6)?;
    rejoin(fabric)
}

fn kernel_verbs_without_memory(fabric: &Fabric, case: &str) -> Result<()> {
    undisturbed(fabric, |guest| {
        let before = guest.resources()?;
        guest.run("fail-allocations mlxrs")?;
        crate::workload::uncounted_ulp_case(guest, case)?;
        expect_resources(guest, &before)
    })
}

fn expect_resources(guest: Guest<'_>, before: &Counts) -> Result<()> {
    let now = guest.resources()?;
    ensure!(now == *before, "{now:?} are in use, after {before:?}");
    Ok(())
}

/// Kills a process at ever later points, while firmware keeps it in its growths for most of the time.
fn growth_killed(fabric: &Fabric) -> Result<()> {
    const KILLED: &str = "137";
    undisturbed(fabric, |guest| {
        let command = if fabric.setup.is_connectx() {
            "RESIZE_SRQ"
        } else {
            "MODIFY_MPT"
        };
        let before = guest.resources()?;
        for (delay, growths) in [
            ("delay", 1),
            ("delay-reply", 1),
            ("delay", 4),
            ("delay-reply", 7),
        ] {
            let script = format!(
                "verbs-check case srq_growth_under_traffic >/dev/null &
                until [ $(lab-fault count) -ge {growths} ] || ! kill -0 $!; do :; done; kill -KILL $!; wait $!; echo $?"
            );
            let rule = format!("{delay}:command={command}:ms=700:count=all");
            let (status, _) = under_rule(guest, &rule, || guest.run(&script))?;
            ensure!(status == KILLED, "it ended with status {status}");
            expect_resources(guest, &before)?;
        }
        Ok(())
    })
}

fn kernel_verbs_refused(fabric: &Fabric, case: &str) -> Result<()> {
    undisturbed(fabric, |guest| {
        guest.load_ulp()?;
        let (before, run) = (guest.resources()?, format!("cat {ULP_CASES}/*/{case}"));
        let mut refused = 0;
        for skip in 0.. {
            let rule = format!("refuse:status=INTERNAL_ERR:except=teardown:skip={skip}");
            let (report, struck) = under_rule(guest, &rule, || guest.run(&run))?;
            expect_resources(guest, &before)?;
            if struck == 0 {
                ensure!(report.ends_with("pass") && refused >= 8, "{rule}: {report}");
                break;
            }
            // A query can do without some of its answers.
            if !report.ends_with("pass") {
                let cause = report.lines().next().unwrap_or_default();
                ensure!(cause.ends_with(" is -5, not 0"), "{rule}: {report}");
                refused += 1;
            }
        }
        Ok(())
    })
}

/// Runs `body` with mlxrs loaded anew for an adapter with small tables. To make probes quick,
/// ib_core has short management queues, and none of its other users.
fn with_small_tables(fabric: &Fabric, body: impl FnOnce(Guest<'_>) -> Result<()>) -> Result<()> {
    let guest = fabric.guest(1);
    guest.run(UNLOAD_RDMA_CORE)?;
    guest.run(
        "modprobe ib_core recv_queue_size=64 send_queue_size=64 && modprobe ib_uverbs &&
         lab-fault few-objects && insmod $LAB_MODULE log_mtt_entries=15",
    )?;
    body(guest)?;
    guest.run(UNLOAD_RDMA_CORE)?;
    guest.run("lab-fault clear && lab-up driver")?;
    rejoin(fabric)
}

fn running_out(fabric: &Fabric) -> Result<()> {
    with_small_tables(fabric, |guest| {
        guest.wait_for(&format!("grep ACTIVE {}/state", guest.port_directory(1)?))?;
        guest
            .spawn("verbs-check exhaust")?
            .patient()
            .finish()
            .map(drop)
    })
}

/// Runs `body` for an adapter that has no driver yet, on a quiet fabric.
fn probing(fabric: &Fabric, body: impl FnOnce(Guest<'_>) -> Result<()>) -> Result<()> {
    with_small_tables(fabric, |guest| {
        unbind(guest)?;
        without_opensm(fabric, || hurried(guest, || body(guest)))
    })
}

fn probe(fabric: &Fabric, kind: &str, step: u32) -> Result<()> {
    probing(fabric, |guest| {
        if kind == "allocation" {
            guest.run("fail-allocations mlxrs --probe")?;
        }
        sweep(guest, kind, &format!("--probe --step {step}"), 20)
    })
}

/// The words of a mailbox that hold any field.
fn words_of(fields: &[Field]) -> Vec<usize> {
    let of_one = |field: &Field| field.offset / 4..(field.offset + field.size).div_ceil(4);
    let mut words: Vec<_> = fields.iter().flat_map(of_one).collect();
    words.sort_unstable();
    words.dedup();
    words
}

/// Each word that describes the adapter is all zeros, and all ones.
fn garbling_rules() -> impl Iterator<Item = String> {
    let answers = [
        ("QUERY_FW", QueryFw::FIELDS),
        ("QUERY_DEV_CAP", DeviceCaps::FIELDS),
    ];
    answers.into_iter().flat_map(|(command, fields)| {
        words_of(fields).into_iter().flat_map(move |word| {
            [0, u32::MAX]
                .map(|value| format!("garble:command={command}:word={word}:value={value:x}"))
        })
    })
}

/// A probe may still succeed. One that fails must say why.
fn absurd_answers(fabric: &Fabric) -> Result<()> {
    let (mut refused, mut silent) = (0, Vec::new());
    let try_all = |guest: Guest<'_>| {
        for rule in garbling_rules() {
            guest.run(&format!(
                "dmesg -C; lab-fault clear; lab-fault few-objects; lab-fault {rule}"
            ))?;
            if bind(guest).is_ok() {
                unbind(guest)?;
                continue;
            }
            refused += 1;
            // The PCI core's line only has the errno.
            let explains =
                |line: &str| line.contains("mlxrs 0000:") && !line.contains("probe with");
            if !guest.run("dmesg --level err,warn")?.lines().any(explains) {
                silent.push(rule);
            }
        }
        Ok(())
    };
    probing(fabric, try_all)?;
    ensure!(silent.is_empty(), "probe failed in silence: {silent:#?}");
    ensure!(refused >= 10, "only {refused} answers were refused");
    Ok(())
}
