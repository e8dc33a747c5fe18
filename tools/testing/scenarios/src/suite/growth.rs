// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Growth of kernel SRQs: the test ULP's own, and IPoIB's through debugfs.

use anyhow::{ensure, Context, Result};
use mlxrs_lab::Chip;

use super::{kernel, Scenario};
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;
use crate::workload::{in_connected_mode, ping, ulp_case, under_ipoib_traffic};

const EINVAL: u64 = 22;
const EOPNOTSUPP: u64 = 95;

/// The size of the SRQ that IPoIB asks for, once it is rounded.
const IPOIB_SIZE: u32 = 511;

pub fn scenarios() -> Vec<Scenario> {
    let case = |name| kernel::scenario(name, kernel::plain).when(grows);
    vec![
        case("srq_growth").core(),
        case("srq_growth_to_maximum"),
        case("srq_growth_keeps_limit"),
        case("srq_growth_bad_size"),
        case("srq_growth_under_traffic"),
        kernel::scenario("srq_growth_without_memory", kernel::without_memory)
            .when(grows)
            .when(Setup::is_debug),
        kernel::scenario("srq_growth_unsupported", unsupported)
            .core()
            .when(|setup| !grows(setup)),
        Scenario::new("ipoib_srq_growth", |f| in_connected_mode(f, ipoib))
            .local()
            .when(grows),
    ]
}

pub fn grows(setup: &Setup) -> bool {
    setup.all_run_mlxrs() && setup.chips != [Chip::Arbel] && !setup.has_option("srq-resize=off")
}

pub fn unsupported(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(1);
    let run = ulp_case(guest, case)?;
    run.outcome?;
    let errno = if guest.runs_mlxrs() {
        EOPNOTSUPP
    } else {
        EINVAL
    };
    run.program.expect("errno", errno)
}

/// The `size` files of IPoIB's SRQs, of which each port has one.
fn ipoib_files(guest: Guest<'_>) -> Result<Vec<String>> {
    let owners = guest.run(&format!(
        "grep -lx ib_ipoib {}/srq/*/owner",
        guest.debugfs()?
    ))?;
    let size = |file: &str| Some(format!("{}size", file.strip_suffix("owner")?));
    let files: Option<_> = owners.lines().map(size).collect();
    files.with_context(|| format!("malformed SRQ files:\n{owners}"))
}

fn expect_size(guest: Guest<'_>, file: &str, size: u32) -> Result<()> {
    let text = guest.run(&format!("cat {file}"))?;
    ensure!(text == size.to_string(), "{file} has {text}, not {size}");
    Ok(())
}

fn ipoib(fabric: &Fabric) -> Result<()> {
    let guests @ [client, server] = fabric.pair();
    let files = [ipoib_files(client)?, ipoib_files(server)?];
    let each_file = |step: &dyn Fn(Guest<'_>, &str) -> Result<()>| {
        let mut all = guests.iter().zip(&files);
        all.try_for_each(|(guest, files)| files.iter().try_for_each(|file| step(*guest, file)))
    };

    each_file(&|guest, file| expect_size(guest, file, IPOIB_SIZE))?;
    under_ipoib_traffic(client, server, &[server.address()], || {
        [1023, 2047, 4095].into_iter().try_for_each(|size| {
            each_file(&|guest, file| {
                guest.write(file, &format!(r"{}\n", size - 100))?;
                expect_size(guest, file, size)
            })
        })
    })?;
    for text in ["4094", "0", "32768", "4294971391", "-1", "many", r"\n"] {
        let error = client.refused_write(&files[0][0], text)?;
        ensure!(error.ends_with("Invalid argument"), "{text:?}: {error}");
    }
    expect_size(client, &files[0][0], 4095)?;
    ping(client, server, 8000)
}
