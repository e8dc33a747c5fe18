// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What real cards do, and the emulator's own firmware would hide. See `Documentation/cards.md`.

use std::time::Duration;

use anyhow::{ensure, Result};

use super::lifecycle::reload;
use super::ports::log_of;
use super::victim::{logged, recovering, under_rule, with_fault};
use super::Scenario;
use crate::fabric::{Fabric, Guest, ULP_CASES};
use crate::setup::Setup;
use crate::workload::ping;

const ERRORS: &str = "emerg,alert,crit,err";
const NOTICES: &str = "emerg,alert,crit,err,warn,notice,info";
const KEXEC_TIMEOUT: Duration = Duration::from_secs(240);

pub fn scenarios() -> Vec<Scenario> {
    let card = |name, body: fn(&Fabric) -> Result<()>| Scenario::new(name, body).local();
    // These are for setups with options, which run the core list only.
    let variant = |name, body, condition| card(name, body).core().when(condition);
    vec![
        variant("card_firmware_version", firmware_version, |setup| {
            setup.value_of("firmware").is_some()
        }),
        card("card_current_firmware", current_firmware).when(|setup| !setup.is_connectx()),
        card("card_overheating", overheating).when(Setup::is_connectx),
        variant("card_bad_cable", bad_cable, |s| s.has_quirk("cable-events")),
        variant("card_secure_host", secure_host, |s| {
            s.has_quirk("secure-host")
        }),
        variant("card_clock_rate", clock_rate, |setup| {
            setup.has_quirk("late-clock-rate") || setup.has_quirk("no-clock-rate")
        }),
        variant("card_short_reads", short_reads, |s| {
            s.has_quirk("short-reads")
        }),
        variant("card_congestion_control", congestion_control, |setup| {
            setup.has_quirk("strict-agent")
        }),
        variant("card_without_error_buffer", without_error_buffer, |setup| {
            setup.has_quirk("no-error-buffer")
        }),
        card("card_speed_without_link", speed_without_link)
            .when(Setup::is_connectx)
            .slow()
            .disruptive(),
        variant("card_new_lanes", new_lanes, |setup| {
            setup.has_quirk("secure-host") || setup.is_connectx() && setup.options.is_empty()
        })
        .slow()
        .disruptive(),
        variant("card_onboard_memory", onboard_memory, |setup| {
            setup.has_quirk("onboard-memory")
        })
        .disruptive(),
        variant("card_shared_interrupt", shared_interrupt, |setup| {
            !setup.is_connectx() && setup.has_option("msix=off")
        })
        .disruptive(),
        card("card_after_kexec", after_kexec)
            .when(Setup::is_stock)
            .slow()
            .spoils_lab(),
    ]
}

/// Whether `line` is an error that mlx4 logs about a quirk of the setup, and then goes on.
pub fn is_expected_error(setup: &Setup, line: &str) -> bool {
    let errors = [
        ("old-commands", "command 0x34 failed"),
        ("old-commands", "Fail to get p"),
        ("no-clock-rate", "HCA frequency is 0"),
    ];
    let is_caused = |&(quirk, text)| setup.has_quirk(quirk) && line.contains(text);
    !setup.all_run_mlxrs() && errors.iter().any(is_caused)
}

/// How many of the driver's messages have all of `words`, in any case.
fn messages_with(guest: Guest<'_>, words: &[&str]) -> Result<usize> {
    let has_all = |line: &&String| words.iter().all(|word| line.to_lowercase().contains(word));
    Ok(log_of(guest, NOTICES)?.iter().filter(has_all).count())
}

/// Every InfiniHost version that a setup asks for is older than the last release.
fn firmware_version(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let shown = guest.run("cat /sys/class/infiniband/*/fw_ver")?;
    let wanted = fabric.setup.value_of("firmware");
    ensure!(Some(shown.as_str()) == wanted, "fw_ver is {shown}");
    let warned = messages_with(guest, &["is old"])? > 0;
    ensure!(
        warned != fabric.setup.is_connectx(),
        "firmware {shown}: warned is {warned}"
    );
    Ok(())
}

fn current_firmware(fabric: &Fabric) -> Result<()> {
    let warnings = messages_with(fabric.guest(1), &["is old"])?;
    ensure!(warnings == 0, "the last firmware is called old");
    Ok(())
}

/// Checks that the event of `fault` is logged once with `words`, and does no harm.
fn expect_warning(fabric: &Fabric, fault: &str, words: &[&str]) -> Result<()> {
    let [peer, guest] = fabric.pair();
    let before = messages_with(guest, words)?;
    // The answer to a command follows the warning in the same EQ, and querying a port needs one.
    let state = format!("grep ACTIVE {}/state", guest.port_directory(1)?);
    with_fault(guest, fault, || guest.run(&state))?;
    let new = messages_with(guest, words)? - before;
    ensure!(new == 1, "{new} new messages have {words:?}");
    ping(peer, guest, 56)
}

fn overheating(fabric: &Fabric) -> Result<()> {
    // The emulator's temperature and threshold.
    expect_warning(fabric, "overheat", &[" 105", " 100"])
}

fn bad_cable(fabric: &Fabric) -> Result<()> {
    expect_warning(fabric, "bad-cable:port=2", &["cable", "port 2"])
}

/// The lab has come up, so the driver has configured firmware. The administrator is to be told.
fn secure_host(fabric: &Fabric) -> Result<()> {
    let said = messages_with(fabric.guest(1), &["secure-host"])? > 0;
    ensure!(said, "the log does not mention secure-host mode");
    Ok(())
}

fn clock_rate(fabric: &Fabric) -> Result<()> {
    let info = fabric.guest(1).run("ibv_devinfo -v")?;
    let wanted = match fabric.setup.has_quirk("no-clock-rate") {
        true => "core clock not supported",
        false => "427000kHZ",
    };
    ensure!(info.contains(wanted), "expected {wanted:?}:\n{info}");
    Ok(())
}

/// 30 entries are what fits a request of 512 bytes.
fn short_reads(fabric: &Fabric) -> Result<()> {
    let check = "ibv_devinfo -v | grep 'max_sge_rd:\\s*30$'";
    fabric.guest(1).run(check).map(drop)
}

/// The emulator objects if the driver gives firmware a MAD that its agents cannot handle.
fn congestion_control(fabric: &Fabric) -> Result<()> {
    let [manager, guest] = fabric.pair();
    let lid = guest.lid(1)?;
    for query in ["ibccquery CongestionInfo", "sminfo"] {
        let answer = manager.run(&format!("! {query} --errors --timeout 20000 {lid} 2>&1"))?;
        ensure!(
            answer.contains("error status"),
            "`{query}` was not refused by the port: {answer}"
        );
    }
    Ok(())
}

fn without_error_buffer(fabric: &Fabric) -> Result<()> {
    let [peer, guest] = fabric.pair();
    // The C drivers poll every 5 seconds. IPoIB's interface would get a new index after a reset.
    let index = "cat /sys/class/net/ib0/ifindex";
    guest.run(&format!(
        "old=$({index}) && sleep 6 && [ $({index}) = $old ]"
    ))?;
    ping(peer, guest, 56)
}

/// Firmware goes on reporting the speed that the link last had.
fn speed_without_link(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let port = guest.port_directory(2)?;
    guest.run(&format!("grep QDR {port}/rate"))?;
    under_rule(guest, "cut-cable:port=2", || {
        guest.run(&format!("grep DOWN {port}/state && grep SDR {port}/rate"))
    })?;
    guest.wait_for(&format!("grep ACTIVE {port}/state"))
}

/// Lets a subnet manager map every service level to `lane`, and puts the lab's own back.
fn map_levels_to(fabric: &Fabric, lane: u8) -> Result<()> {
    let [manager, guest] = fabric.pair();
    let (table, lid) = (vec![lane.to_string(); 16].join(","), guest.lid(1)?);
    manager.run(&format!(
        "kill -KILL $(cat /run/opensm.pid) && echo qos_sl2vl {table} >/tmp/qos.conf &&
         opensm --once --qos --config /tmp/qos.conf --log_file /tmp/qos.log"
    ))?;
    manager.run(&format!(
        r"smpquery sl2vl {lid} | grep -E ': (\| {lane}){{16}}\|'"
    ))?;
    // The new subnet manager asks ports to register again, at which drivers may read the table.
    manager.run("lab-up fabric")?;
    // The answer comes from QP1, and is lost unless it is on the new lane.
    manager.wait_for(&format!("perfquery {lid}"))?;
    ping(manager, guest, 56)
}

fn new_lanes(fabric: &Fabric) -> Result<()> {
    map_levels_to(fabric, 2)?;
    map_levels_to(fabric, 0)
}

/// Firmware refuses the last command of the teardown, which is no reason for a reset.
fn onboard_memory(fabric: &Fabric) -> Result<()> {
    let errors = || log_of(fabric.guest(1), ERRORS);
    let before = errors()?.len();
    reload(fabric)?;
    let new = errors()?.split_off(before);
    ensure!(new.is_empty(), "the driver logged {new:#?}");
    Ok(())
}

/// The emulator objects if the handler touches the adapter during a reset.
fn shared_interrupt(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    guest.load_ulp()?;
    let irq = guest.run(&format!("cat {}/irq", guest.function_directory()?))?;
    let _neighbour = guest.spawn(&format!("echo {irq} >{ULP_CASES}/neighbour"))?;
    let is_shared = format!("grep , /sys/kernel/irq/{irq}/actions | grep neighbour");
    guest.wait_for(&is_shared)?;
    reload(fabric)?;
    // ib_mthca waits a minute for each command of its teardown after a catastrophe.
    if guest.runs_mlxrs() {
        let resets = logged(guest, "resetting the adapter")?;
        recovering(fabric, || guest.run("lab-fault catastrophe").map(drop))?;
        ensure!(logged(guest, "resetting the adapter")? > resets, "no reset");
    }
    guest.run(&is_shared).map(drop)
}

/// The emulator objects if the next kernel's driver finds firmware running.
fn after_kexec(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let (address, function) = (guest.pci_address()?, guest.function_directory()?);
    guest.run("gcc -o /tmp/next-kernel /lab/next-kernel.c")?;
    let _kexec = guest.spawn(&format!(
        "read -r bar _ <{function}/resource && /tmp/next-kernel {address} $bar 2>/dev/kmsg"
    ))?;
    fabric.await_kernel_log(1, "the adapter has been reset", KEXEC_TIMEOUT)?;
    fabric.kill(1)
}
