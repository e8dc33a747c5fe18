// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `mlxrs-emu` program, which serves an emulated fabric to QEMU over vfio-user.

#![forbid(unsafe_code)]

mod capture;
mod control;
mod ethernet_socket;
mod memory_files;
mod picture;
mod report;
mod server;
mod snapshot;

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use clap::Parser;
use fabric::{Config, Fabric, OPTIONS_HELP};
use topology::{Kind, Topology};

use self::control::Labels;
use self::server::Emulator;

/// Emulates Mellanox InfiniBand and Ethernet adapters and their fabric, for QEMU's vfio-user-pci device.
///
/// Prints `ready` once every socket listens. RUST_LOG=debug adds failed commands and requests to
/// the log, and RUST_LOG=trace all that the trace option shows, and every packet.
#[derive(Parser)]
#[command(version, after_help = OPTIONS_HELP)]
struct Arguments {
    /// Add an adapter, served on a new Unix socket at PATH
    #[arg(
        long,
        required = true,
        value_name = "CHIP[,OPTION=VALUE...],socket=PATH"
    )]
    hca: Vec<String>,

    /// Take the switches and cables from FILE, as ibnetdiscover prints it [default: one switch]
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,

    /// The node of FILE that each adapter is, one for each --hca [default: its first adapters]
    #[arg(
        long,
        value_name = "ID",
        requires = "topology",
        allow_hyphen_values = true
    )]
    node: Vec<String>,

    /// Take commands that change the fabric on a new Unix socket at PATH
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,

    /// What those commands call each adapter, one for each --hca [default: hca0 and so on]
    #[arg(long, value_name = "NAME")]
    label: Vec<String>,

    /// Add a port to the Ethernet switch, for QEMU's `-netdev stream`, on a new Unix socket at PATH
    #[arg(long, value_name = "PATH")]
    ethernet_socket: Vec<PathBuf>,

    /// Only check the adapters, their options and the topology. A bad one gives status 2, as it does without this
    #[arg(long)]
    check: bool,

    /// Append a line to FILE for each rule that a driver breaks
    #[arg(long, value_name = "FILE")]
    violations: Option<PathBuf>,

    /// Record every packet and frame in FILE, for Wireshark or tshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

fn adapter(text: &str) -> Result<(Config, PathBuf)> {
    // The path comes last, so it may hold any character.
    let parts = text
        .split_once(",socket=")
        .filter(|(_, path)| !path.is_empty());
    let (config, path) = parts.with_context(|| format!("`{text}` must end in `,socket=PATH`"))?;
    Ok((config.parse()?, path.into()))
}

/// Builds the fabric, and returns it with the socket of each adapter.
fn fabric(arguments: &Arguments) -> Result<(Fabric, Vec<PathBuf>)> {
    let adapters = arguments.hca.iter().map(|it| adapter(it));
    let (configs, sockets): (Vec<_>, Vec<_>) = adapters.collect::<Result<_>>()?;
    let count = configs.len();
    for (option, values) in [("--node", &arguments.node), ("--label", &arguments.label)] {
        ensure!(
            [0, count].contains(&values.len()),
            "give one {option} for each --hca, or none"
        );
    }
    let topology = match &arguments.topology {
        Some(path) => Topology::read(path)?,
        None => Topology::star(count)?,
    };
    let mut places: Vec<_> = arguments
        .node
        .iter()
        .map(|it| topology.find(it))
        .collect::<Result<_>>()?;
    if places.is_empty() {
        let nodes = topology.nodes();
        places.extend((0..nodes.len()).filter(|&it| nodes[it].kind == Kind::Adapter));
    }
    ensure!(
        count <= places.len(),
        "the topology has only {} adapters",
        places.len()
    );
    let adapters: Vec<_> = configs.into_iter().zip(places).collect();
    Ok((Fabric::new(topology, &adapters, Instant::now())?, sockets))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (fabric, sockets) = fabric(&arguments).unwrap_or_else(|error| {
        eprintln!("mlxrs-emu: {error:#}");
        std::process::exit(2)
    });
    if arguments.check {
        return Ok(());
    }
    env_logger::init_from_env(env_logger::Env::new().filter_or("RUST_LOG", "info,vfio_user=warn"));

    // A thread that died would leave its guest waiting for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let violations = arguments.violations.map(|path| {
        let file = File::options().append(true).create(true).open(&path);
        file.with_context(|| format!("cannot open {}", path.display()))
    });
    let emulator = Emulator::listen(fabric, &sockets, violations.transpose()?)?;
    if let Some(path) = &arguments.pcap {
        let taps = capture::pcap(path);
        emulator.set_taps(taps.with_context(|| format!("cannot write {}", path.display()))?);
    }
    for path in &arguments.ethernet_socket {
        let listening = emulator.take_frames(path);
        listening.with_context(|| format!("cannot listen on {}", path.display()))?;
    }
    if let Some(path) = &arguments.control {
        let mut labels = arguments.label;
        labels.extend((labels.len()..sockets.len()).map(|index| format!("hca{index}")));
        let listening = emulator.take_commands(path, Labels(labels));
        listening.with_context(|| format!("cannot listen on {}", path.display()))?;
    }
    println!("ready");
    Err(emulator.run())
}
