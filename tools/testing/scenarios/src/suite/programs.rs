// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The standard RDMA programs, between guests.

use anyhow::{ensure, Context, Result};

use super::Scenario;
use crate::fabric::Guest;
use crate::setup::Setup;
use crate::workload::{await_reachable, client_server, ping};

type Pair<'a> = [Guest<'a>; 2];

fn between(name: &str, body: impl Fn(Pair<'_>) -> Result<()> + Send + Sync + 'static) -> Scenario {
    Scenario::new(name, move |fabric| fabric.pairs().try_for_each(&body)).uses_provider()
}

pub fn scenarios() -> Vec<Scenario> {
    let pingpong = |name, command| between(name, move |pair| pingpong(pair, command));
    let perftest = |name, command, size, iterations| {
        between(name, move |pair| perftest(pair, command, size, iterations))
    };
    let mut scenarios = vec![
        pingpong("rc_pingpong", "ibv_rc_pingpong"),
        pingpong("rc_pingpong_events", "ibv_rc_pingpong --events").core(),
        pingpong("ud_pingpong", "ibv_ud_pingpong"),
        perftest("ib_write_bw", "ib_write_bw", 65536, 500).core(),
        perftest("ib_read_bw", "ib_read_bw", 65536, 500),
        perftest("ib_send_bw", "ib_send_bw", 65536, 500),
        between("rping", |pair| rping_to(pair, &pair[1].address())).when(Setup::is_stock),
    ];
    let slow = [
        pingpong("uc_pingpong", "ibv_uc_pingpong"),
        pingpong("srq_pingpong", "ibv_srq_pingpong"),
        between("xsrq_pingpong", xsrq_pingpong).when(Setup::is_connectx),
        perftest("ib_atomic_bw", "ib_atomic_bw", 8, 500),
        perftest("ib_send_bw_uc", "ib_send_bw --connection UC", 4096, 500),
        perftest("ib_send_bw_ud", "ib_send_bw --connection UD", 2048, 500),
        perftest("ib_write_lat", "ib_write_lat", 8, 100),
        perftest("ib_read_lat", "ib_read_lat", 8, 100),
        perftest("ib_send_lat", "ib_send_lat", 8, 100),
        perftest("ib_atomic_lat", "ib_atomic_lat", 8, 100),
        between("ucmatose", |pair| cm_example(pair, "ucmatose -c 4", 7471)),
        between("udaddy", |pair| cm_example(pair, "udaddy", 7174)),
        between("perfquery", perfquery),
        between("open_mpi", open_mpi)
            .when(Setup::is_connectx)
            .service()
            .packages("mpi"),
    ];
    scenarios.extend(slow.map(|scenario| scenario.slow().when(Setup::is_stock)));
    scenarios
}

pub fn pingpong([client, server]: Pair<'_>, command: &str) -> Result<()> {
    let output = client_server(client, server, &format!("{command} --chk --iters 200"))?;
    // A server that finds wrong data says so, and succeeds.
    let good = output.matches("200 iters in").count() == 2 && !output.contains("invalid data");
    ensure!(good, "unfinished or damaged:\n{output}");
    Ok(())
}

fn xsrq_pingpong([client, server]: Pair<'_>) -> Result<()> {
    let output = client_server(client, server, "ibv_xsrq_pingpong --num_tests 50")?;
    let finished = output.matches("success").count() == 2;
    ensure!(finished, "unfinished:\n{output}");
    Ok(())
}

pub fn perftest(
    [client, server]: Pair<'_>,
    command: &str,
    size: u32,
    iterations: u32,
) -> Result<()> {
    // The atomic tests refuse to be told their one size.
    let size_option = match command.contains("atomic") {
        true => String::new(),
        false => format!("--size {size}"),
    };
    let command = format!("{command} --CPU-freq {size_option} --iters {iterations}");
    let output = client_server(client, server, &command)?;
    let columns = [size, iterations].map(|number| number.to_string());
    let is_result = |line: &str| line.split_whitespace().take(2).eq(&columns);
    ensure!(output.lines().any(is_result), "no result:\n{output}");
    Ok(())
}

/// Runs a server that listens on `port` of the RDMA CM, then its client. Returns both outputs.
fn over_cm([client, server]: Pair<'_>, port: u16, commands: [&str; 2]) -> Result<[String; 2]> {
    await_reachable(client, &server.address())?;
    let job = server.spawn(commands[1])?;
    server.wait_for(&format!("rdma res show cm_id | grep 'LISTEN.*:{port} '"))?;
    Ok([client.run(commands[0])?, job.finish()?])
}

/// The server reads each ping and writes it back, and the client compares the two.
pub fn rping_to(pair: Pair<'_>, server: &str) -> Result<()> {
    const COUNT: usize = 20;
    let command = format!("rping -a {server} -C {COUNT} -S 3000 -V");
    let commands = [&format!("{command} -c -v"), &format!("{command} -s")];
    let [output, _] = over_cm(pair, 7174, commands.map(String::as_str))?;
    let pings = output.matches("ping data: rdma-ping-").count();
    ensure!(pings == COUNT, "{pings} of {COUNT} pings came back");
    Ok(())
}

pub fn cm_example(pair: Pair<'_>, program: &str, port: u16) -> Result<()> {
    let command = |role| format!("{program} -C 20 -S 1000 {role} {}", pair[1].address());
    for output in over_cm(pair, port, [&command("-s"), &command("-b")])? {
        let finished = output.contains("data transfers complete");
        ensure!(finished, "unfinished:\n{output}");
    }
    Ok(())
}

/// A counter in `perfquery`'s `Name:.....COUNT` lines.
fn counter(report: &str, name: &str) -> Result<u64> {
    let value = |line: &str| {
        let dotted = line.strip_prefix(name)?.strip_prefix(':')?;
        dotted.trim_start_matches('.').parse().ok()
    };
    let count = report.lines().find_map(value);
    count.with_context(|| format!("no {name} in:\n{report}"))
}

/// Reads and clears a port's counters from across the fabric, around traffic of a known size.
fn perfquery([client, server]: Pair<'_>) -> Result<()> {
    const PAYLOAD: u32 = 2000;
    // Five pings, in the counters' unit of four bytes.
    const WORDS: u64 = 5 * PAYLOAD as u64 / 4;
    let lid = server.lid(1)?;
    let query = |options| client.run(&format!("perfquery {options} {lid} 1"));
    ping(client, server, PAYLOAD)?;
    let (busy, cleared) = (query("--reset_after_read")?, query("")?);
    ping(client, server, PAYLOAD)?;
    let again = query("")?;
    let directory = server.port_directory(1)?;
    for (name, file) in [
        ("PortRcvData", "port_rcv_data"),
        ("PortXmitData", "port_xmit_data"),
    ] {
        let [busy, cleared, again] = [&busy, &cleared, &again].map(|it| counter(it, name));
        let (busy, cleared, again) = (busy?, cleared?, again?);
        let counted = cleared < busy && again >= cleared + WORDS;
        ensure!(counted, "{name} went {busy}, {cleared}, {again}");
        let sysfs = server.run(&format!("cat {directory}/counters/{file}"))?;
        ensure!(sysfs.parse::<u64>()? >= again, "{file} is only {sysfs}");
    }
    Ok(())
}

/// NetPIPE's integrity check, with a rank in each guest.
fn open_mpi([first, second]: Pair<'_>) -> Result<()> {
    const LONGEST: u32 = 1 << 18;
    await_reachable(first, &second.address())?;
    let hosts = first.run("mpirun hostname | sort")?;
    ensure!(hosts == "guest0\nguest1", "mpirun ran in:\n{hosts}");
    let output = first.run(&format!(
        "mpi-run {},{} NPopenmpi -i -n 5 -p 0 -u {LONGEST} -o /tmp/netpipe.out 2>&1",
        first.run("hostname")?,
        second.run("hostname")?
    ))?;
    let passed = |line: &str| line.ends_with("Integrity check passed");
    let sizes = output.lines().filter(|line| line.contains(" bytes "));
    let good = sizes.clone().count() > 20 && sizes.clone().all(passed);
    ensure!(good, "unfinished or damaged:\n{output}");
    Ok(())
}
