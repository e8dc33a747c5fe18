// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scenarios. Each is written once, says where it applies, and leaves the guests as it found
//! them.

mod admin;
mod cards;
mod debugfs;
mod defects;
mod devlink;
mod ethernet;
mod exhaustion;
mod fabric_faults;
mod firmware_faults;
mod growth;
mod holders;
mod host;
mod kernel;
mod lifecycle;
mod links;
mod network;
mod operator_view;
mod overlap;
mod ports;
mod programs;
mod provider;
mod recovery;
mod roce;
mod soak;
mod storage;
mod topologies;
mod user;
mod victim;
mod wire;

use std::path::PathBuf;

use anyhow::Result;
use mlxrs_lab::{build, Kernel};

use crate::fabric::Fabric;
use crate::setup::Setup;
pub use defects::Defect;

type Body = Box<dyn Fn(&Fabric) -> Result<()> + Send + Sync>;
type Condition = fn(&Setup) -> bool;

/// How much is run. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// `make test`
    Quick,
    /// `make test-full`
    Full,
    /// `make soak`
    Soak,
}

pub struct Scenario {
    pub name: String,
    /// Part of the short list, which is all that some setups run.
    pub core: bool,
    /// The first that runs it.
    pub tier: Tier,
    /// It repeats one step so often that it takes minutes, above all on the debug kernel.
    pub sweeps: bool,
    /// It tests libibverbs' provider too, and so also runs with ours.
    pub uses_provider: bool,
    /// The lists in `scripts/packages` that its guests need.
    pub packages: Vec<&'static str>,
    conditions: Vec<Condition>,
    /// If it fails, the guests may be left without a working fabric.
    pub disruptive: bool,
    /// Even if it passes, the next test needs new guests.
    spoils_lab: bool,
    /// The protocols that it needs on the ports. Most programs take port 1 to be InfiniBand.
    protocols: Condition,
    /// The case of the test ULP that it is for.
    ulp_case: Option<&'static str>,
    pub run: Body,
}

impl Scenario {
    fn new(
        name: impl Into<String>,
        run: impl Fn(&Fabric) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        Self {
            uses_provider: name.starts_with("user_"),
            name,
            core: false,
            tier: Tier::Quick,
            sweeps: false,
            packages: Vec::new(),
            conditions: Vec::new(),
            disruptive: false,
            spoils_lab: false,
            protocols: |setup| !setup.is_ethernet(1),
            ulp_case: None,
            run: Box::new(run),
        }
    }

    fn core(self) -> Self {
        Self { core: true, ..self }
    }

    fn slow(self) -> Self {
        Self {
            tier: Tier::Full,
            ..self
        }
    }

    fn sweeps(self) -> Self {
        Self {
            sweeps: true,
            ..self.slow()
        }
    }

    /// For a scenario that repeats another at length.
    fn soak(self) -> Self {
        Self {
            tier: Tier::Soak,
            ..self
        }
    }

    fn uses_provider(self) -> Self {
        Self {
            uses_provider: true,
            ..self
        }
    }

    fn packages(mut self, list: &'static str) -> Self {
        self.packages.push(list);
        self
    }

    fn disruptive(self) -> Self {
        Self {
            disruptive: true,
            ..self
        }
    }

    fn spoils_lab(self) -> Self {
        Self {
            spoils_lab: true,
            ..self
        }
    }

    fn protocols(self, protocols: Condition) -> Self {
        Self { protocols, ..self }
    }

    fn on_either_port(self) -> Self {
        self.protocols(Setup::has_infiniband)
    }

    fn when(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// For a scenario within one guest, to which unlike peers would add nothing.
    fn local(self) -> Self {
        self.when(Setup::is_uniform)
    }

    /// For a scenario that needs mlxrs in every guest.
    fn ours(self) -> Self {
        self.when(Setup::all_run_mlxrs)
    }

    /// For a service between two guests with one chip. It needs the stock kernel's modules, and is
    /// left half set up if it fails.
    fn service(self) -> Self {
        self.when(|setup| setup.is_stock() && setup.chips.len() == 1)
            .disruptive()
    }

    pub fn applies(&self, setup: &Setup) -> bool {
        (self.protocols)(setup) && self.suits(setup)
    }

    /// The same, whatever the ports run.
    pub fn suits(&self, setup: &Setup) -> bool {
        self.conditions.iter().all(|holds| holds(setup))
    }

    pub fn name_in(&self, setup: &Setup) -> String {
        format!("{setup}::{}", self.name)
    }

    /// The defect of a C driver for which it must fail in `setup`.
    pub fn defect(&self, setup: &Setup) -> Option<&'static Defect> {
        defects::find(&self.name, setup)
    }

    /// Whether the next scenario needs new guests.
    pub fn spoils(&self, setup: &Setup) -> bool {
        self.spoils_lab || self.defect(setup).is_some_and(|defect| defect.spoils_lab)
    }
}

/// The programs and scripts that only scenarios need in the guests.
pub fn guest_files(kernel: Kernel) -> Result<Vec<PathBuf>> {
    let mut files = vec![build::guest_program(
        kernel,
        "mlxrs-socket-check",
        "socket-check",
    )?];
    let scripts = build::project()?.join("tools/testing/scenarios/guest");
    for script in scripts.read_dir()? {
        files.push(script?.path());
    }
    files.push(crate::ethernet::xdp_attach()?);
    files.push(build::project()?.join("packaging/dkms/mlxrs-admin"));
    Ok(files)
}

/// Every scenario, in running order: those that disturb the fabric come last.
pub fn all() -> Vec<Scenario> {
    [
        ports::scenarios(),
        network::scenarios(),
        ethernet::scenarios(),
        roce::scenarios(),
        programs::scenarios(),
        provider::scenarios(),
        user::scenarios(),
        kernel::scenarios(),
        debugfs::scenarios(),
        growth::scenarios(),
        storage::scenarios(),
        wire::scenarios(),
        topologies::scenarios(),
        soak::scenarios(),
        firmware_faults::scenarios(),
        exhaustion::scenarios(),
        host::scenarios(),
        lifecycle::scenarios(),
        devlink::scenarios(),
        operator_view::scenarios(),
        admin::scenarios(),
        links::scenarios(),
        fabric_faults::scenarios(),
        cards::scenarios(),
        recovery::scenarios(),
        overlap::scenarios(),
        holders::scenarios(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
