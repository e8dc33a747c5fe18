// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line of `verbs-check`.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{builder::PossibleValuesParser, Parser};
use mlxrs_guest_tests::{cases::CASES, churn::Churn, outlive::Outlive, traffic};

/// Checks the RDMA device that VERBS_CHECK_DEVICE names, or else the first. Its ports must be ACTIVE.
#[derive(Parser)]
enum Command {
    /// Measures what verbs cost, in a guest under icount.
    Bench(mlxrs_guest_tests::bench::Bench),
    /// Gives the driver good and bad requests at random, without privileges.
    Callers(mlxrs_guest_tests::callers::Callers),
    /// Runs one case on loopback.
    Case {
        #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
        name: String,
    },
    /// Resizes a kernel module's CQs over and over through the debugfs files of mlxrs.
    Churn(Churn),
    /// Measures what posting and polling cost, in a guest under icount.
    Datapath,
    /// Runs out of each kind of object, on an adapter that has few.
    Exhaust,
    /// Makes each allocation or command of every verb fail in turn.
    Failing(mlxrs_guest_tests::failing::Failing),
    /// Holds queues while the device is taken away, and checks what is left of them.
    Outlive(Outlive),
    /// Prints the library that has the device.
    Provider,
    /// Resizes CQs under two-way RC traffic and prints what was measured.
    ///
    /// With neither --listen nor --connect, both ends run here.
    Traffic {
        /// Resizes at each end.
        #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
        resizes: u32,
        /// Waits for the other end at this address and TCP port.
        #[arg(long, conflicts_with = "connect")]
        listen: Option<SocketAddr>,
        /// Joins the end that listens at this address and TCP port.
        #[arg(long)]
        connect: Option<SocketAddr>,
        /// Meanwhile creates QPs on each end's CQ, and destroys them with completions pending.
        #[arg(long)]
        qp_churn: bool,
    },
}

/// Connects to a peer that may not be listening yet.
fn join(address: SocketAddr) -> Result<TcpStream> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match TcpStream::connect(address) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
            result => return result.with_context(|| format!("cannot connect to {address}")),
        }
    }
}

fn accept(address: SocketAddr) -> Result<TcpStream> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen at {address}"))?;
    Ok(listener.accept()?.0)
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Case { name } => {
            let case = CASES.iter().find(|case| case.name == name);
            (case.context("no such case")?.run)()
        }
        Command::Bench(bench) => bench.run(),
        Command::Callers(callers) => callers.run(),
        Command::Datapath => mlxrs_guest_tests::datapath::run(),
        Command::Provider => mlxrs_guest_tests::datapath::name_provider(),
        Command::Exhaust => mlxrs_guest_tests::exhaust::run(),
        Command::Failing(failing) => failing.run(),
        Command::Churn(churn) => churn.run(),
        Command::Outlive(outlive) => outlive.run(),
        Command::Traffic {
            resizes,
            listen,
            connect,
            qp_churn,
        } => {
            let plan = traffic::Plan { resizes, qp_churn };
            let report = match (listen, connect) {
                (Some(address), _) => traffic::with_peer(accept(address)?, plan)?,
                (_, Some(address)) => traffic::with_peer(join(address)?, plan)?,
                _ => traffic::on_loopback(plan)?,
            };
            print!("{report}");
            report.verdict()
        }
    }
}
