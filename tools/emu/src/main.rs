// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `mlxrs-emu` program, which serves an emulated fabric to QEMU over vfio-user.

#![forbid(unsafe_code)]

mod capture;
mod memory_files;
mod server;

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use fabric::{Config, Fabric, OPTIONS_HELP};

use self::server::Emulator;

/// Emulates Mellanox InfiniBand adapters, joined by one switch, for QEMU's vfio-user-pci device.
///
/// Prints `ready` once every socket listens. RUST_LOG=debug adds failed commands and requests to
/// the log, and RUST_LOG=trace all that the trace option shows, and every message.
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

    /// Only check the adapters and their options. A bad one gives status 2, as it does without this
    #[arg(long)]
    check: bool,

    /// Append a line to FILE for each rule that a driver breaks
    #[arg(long, value_name = "FILE")]
    violations: Option<PathBuf>,

    /// Record every packet in FILE, for Wireshark or tshark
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

/// Reads the adapters, and makes sure that a fabric can be built of them.
fn adapters(texts: &[String]) -> Result<Vec<(Config, PathBuf)>> {
    let adapters: Vec<_> = texts.iter().map(|it| adapter(it)).collect::<Result<_>>()?;
    let configs: Vec<_> = adapters.iter().map(|(config, _)| config.clone()).collect();
    Fabric::new(&configs, Instant::now())?;
    Ok(adapters)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let adapters = adapters(&arguments.hca).unwrap_or_else(|error| {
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
    let emulator = Emulator::listen(&adapters, violations.transpose()?)?;
    if let Some(path) = &arguments.pcap {
        let tap = capture::pcap(path);
        emulator.set_tap(tap.with_context(|| format!("cannot write {}", path.display()))?);
    }
    println!("ready");
    Err(emulator.run())
}
