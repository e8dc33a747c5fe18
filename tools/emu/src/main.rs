// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `mlxrs-emu` program.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use mlxrs_emu::{server::Emulator, Config, OPTIONS_HELP};

/// Emulates Mellanox InfiniBand adapters, joined by one switch, for QEMU's vfio-user-pci device.
///
/// Prints `ready` once every socket listens. RUST_LOG=debug adds failed commands and requests to
/// the log, and RUST_LOG=trace all that the trace option shows, and every message.
#[derive(Parser)]
#[command(version, after_help = OPTIONS_HELP)]
struct Arguments {
    /// Add an adapter, served on a new Unix socket at PATH
    #[arg(long, required = true, value_name = "CHIP[,OPTION=VALUE...],socket=PATH", value_parser = adapter)]
    hca: Vec<(Config, PathBuf)>,

    /// Append a line to FILE for each rule that a driver breaks
    #[arg(long, value_name = "FILE")]
    violations: Option<PathBuf>,

    /// Record every packet in FILE, for Wireshark or tshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

fn adapter(text: &str) -> Result<(Config, PathBuf), String> {
    // The path comes last, so it may hold any character.
    let parts = text
        .split_once(",socket=")
        .filter(|(_, path)| !path.is_empty());
    let (config, path) = parts.ok_or("it must end in `,socket=PATH`")?;
    let config = config.parse().map_err(|error| format!("{error:#}"))?;
    Ok((config, path.into()))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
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
    let emulator = Emulator::listen(&arguments.hca, violations.transpose()?)?;
    if let Some(path) = &arguments.pcap {
        let tap = mlxrs_emu::capture::pcap(path);
        emulator.set_tap(tap.with_context(|| format!("cannot write {}", path.display()))?);
    }
    println!("ready");
    Err(emulator.run())
}
