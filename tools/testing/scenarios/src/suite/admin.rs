// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `mlxrs-admin`, which moves an adapter between mlxrs and the in-tree driver.

use anyhow::{ensure, Result};

use mlxrs_lab::Driver;

use super::victim::{hurried, rejoin, without_opensm};
use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |auto_bind: u8| {
        let name = format!("admin_with_auto_bind_{auto_bind}");
        Scenario::new(name, move |fabric| administer(fabric, auto_bind))
            .local()
            .ours()
            .sweeps()
            .disruptive()
            .when(Setup::is_stock)
    };
    vec![scenario(0), scenario(1)]
}

fn administer(fabric: &Fabric, auto_bind: u8) -> Result<()> {
    let guest = fabric.guest(1);
    let (address, in_tree) = (guest.pci_address()?, guest.modules_of(Driver::C));
    let check = |part: &str| {
        let driver = in_tree[in_tree.len() - 1];
        let script = format!("admin-check {part} {auto_bind} {address} {driver}");
        guest.spawn(&script)?.patient().finish().map(drop)
    };
    let parts = ["reload", "moves", "persists", "fails"];
    let check_all = || parts.into_iter().try_for_each(check);
    without_opensm(fabric, || hurried(guest, check_all))?;
    rejoin(fabric)?;
    self_test(guest, &address)?;

    check("restore")?;
    guest.run(&format!("rmmod {} mlxrs", in_tree.join(" ")))?;
    guest.run("lab-up driver")?;
    rejoin(fabric)
}

fn self_test(guest: Guest<'_>, address: &str) -> Result<()> {
    let command = format!("/lab/mlxrs-admin self-test {address} /tmp/report");
    let said = guest.run(&format!("! PATH=/usr/bin {command} 2>&1"))?;
    ensure!(said.contains("verbs-check is not on the PATH"), "{said}");
    guest.spawn(&command)?.patient().finish()?;
    guest.run("grep 'pass: kernel CQs resized' /tmp/report")?;
    Ok(())
}
