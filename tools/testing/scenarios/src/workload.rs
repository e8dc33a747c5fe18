// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The resize workloads that both the scenarios and the demonstration run.

use anyhow::{ensure, Context, Result};

use crate::counts::Counts;
use crate::fabric::{Fabric, Guest, Job, ULP_CASES};

/// Starts pinging `to`. [`finish_ping`] judges the result.
fn start_ping(from: Guest<'_>, to: &str, count: u32, options: &str) -> Result<Job> {
    from.spawn(&format!("ping -n -c {count} -w 120 {options} {to}"))
}

/// With a deadline, ping sends until it has `count` replies, so a loss shows as a gap.
fn finish_ping(job: Job, count: u32) -> Result<()> {
    let output = job.finish()?;
    let lost = (1..=count).find(|seq| !output.contains(&format!(" icmp_seq={seq} ttl=")));
    ensure!(lost.is_none(), "no reply to ping {lost:?}:\n{output}");
    let damaged = output.contains("wrong data") || output.contains("DUP!");
    ensure!(!damaged, "a reply was damaged or repeated:\n{output}");
    Ok(())
}

/// Waits until `to` answers, which takes a multicast join and a path query.
pub fn await_reachable(from: Guest<'_>, to: &str) -> Result<()> {
    from.wait_for(&format!("ping -n -c 1 -W 1 {to}"))
}

/// Checks that `to` answers every one of a few pings of `size` bytes.
pub fn ping(from: Guest<'_>, to: Guest<'_>, size: u32) -> Result<()> {
    const COUNT: u32 = 5;
    await_reachable(from, &to.address())?;
    let options = format!("-i 0.1 -M do -s {size}");
    finish_ping(start_ping(from, &to.address(), COUNT, &options)?, COUNT)
}

/// Runs `command` as a server on one guest, then with the server's address on another.
/// Returns the output of both.
pub fn client_server(client: Guest<'_>, server: Guest<'_>, command: &str) -> Result<String> {
    const PORT: u16 = 18515;
    await_reachable(client, &server.address())?;
    let job = server.spawn(command)?;
    server.await_listener(PORT)?;
    let output = client.run(&format!("{command} {}", server.address()))?;
    Ok(format!("{output}\n{}", job.finish()?))
}

/// Resizes the CQs of one kernel module in a guest until it is stopped.
pub struct Churn<'a>(Guest<'a>, Job);

impl<'a> Churn<'a> {
    const STOP: &'static str = "/tmp/stop-churn";

    pub fn start(guest: Guest<'a>, owner: &str, options: &str) -> Result<Self> {
        let (device, stop) = (guest.debugfs()?, Self::STOP);
        guest.run(&format!("rm -f {stop}"))?;
        // The traffic would otherwise leave it little of a slow guest's processors.
        let command = format!(
            "nice -n -20 verbs-check churn {device} --owner {owner} --until {stop} {options}"
        );
        Ok(Self(guest, guest.spawn(&command)?))
    }

    pub fn stop(self) -> Result<()> {
        self.0.run(&format!("touch {}", Self::STOP))?;
        self.1.finish().map(drop)
    }
}

/// The most calls of [`iperf_and_ping`] that anything may take.
pub const MAX_ROUNDS: u32 = 12;

/// How often [`iperf_and_ping`] pings each target.
pub const PINGS: u32 = 50;

/// Runs some seconds of iperf3 and lossless ping. Returns the bytes moved.
pub fn iperf_and_ping(client: Guest<'_>, server: Guest<'_>, targets: &[String]) -> Result<u64> {
    for target in targets {
        await_reachable(client, target)?;
    }
    let sink = server.spawn("iperf3 --server --one-off")?;
    server.await_listener(5201)?;
    let pingers: Vec<_> = targets
        .iter()
        .map(|target| start_ping(client, target, PINGS, "-i 0.1"))
        .collect::<Result<_>>()?;
    // The window fits IPoIB's receive ring, so a dropped ping is a fault and not congestion.
    let report = client.run(&format!(
        "iperf3 --client {} --bidir --time 5 --window 64K --json",
        server.address()
    ))?;
    sink.finish()?;
    pingers
        .into_iter()
        .try_for_each(|job| finish_ping(job, PINGS))?;
    received_bytes(&report)
}

pub const DATAGRAM_MTU: u32 = 2044;
pub const CONNECTED_MTU: u32 = 16_000;

fn set_ipoib_mode(fabric: &Fabric, mode: &str, mtu: u32) -> Result<()> {
    let command = format!(
        "ip link set ib0 down && echo {mode} >/sys/class/net/ib0/mode && \
         ip link set ib0 mtu {mtu} up"
    );
    fabric.guests().try_for_each(|g| g.run(&command).map(drop))
}

pub fn expect_ipoib_connection(guest: Guest<'_>) -> Result<()> {
    let qps = guest.run("rdma res show qp type RC")?;
    ensure!(qps.contains("ib_ipoib"), "IPoIB has no RC QP:\n{qps}");
    Ok(())
}

/// Runs `body` with IPoIB in connected mode, and checks that it made RC connections.
pub fn in_connected_mode(fabric: &Fabric, body: impl FnOnce(&Fabric) -> Result<()>) -> Result<()> {
    set_ipoib_mode(fabric, "connected", CONNECTED_MTU)?;
    let outcome = body(fabric).and_then(|()| expect_ipoib_connection(fabric.guest(0)));
    outcome.and(set_ipoib_mode(fabric, "datagram", DATAGRAM_MTU))
}

pub struct IpoibRun {
    pub bytes: u64,
    pub pings: u32,
    /// The driver's resize counts in each guest, from the traffic's start to its end.
    pub resizes: [Counts; 2],
}

/// Runs iperf3 and ping between two guests until each has resized its IPoIB CQs `resizes` times.
pub fn ipoib_under_resize(fabric: &Fabric, resizes: u64) -> Result<IpoibRun> {
    let guests @ [client, server] = fabric.pair();
    let read_counts = || anyhow::Ok([client.resizes()?, server.resizes()?]);

    // Every IPoIB CQ is resized, so second ports get traffic too.
    let mut targets = vec![server.address()];
    if fabric.setup.infiniband_ports().len() > 1 {
        for (guest, host) in guests.iter().zip(1..) {
            let address = format!("ip address replace 198.51.100.{host}/24 dev ib1");
            // Otherwise ib1 would answer for ib0's address too, and take its traffic.
            guest.write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1")?;
            guest.run(&format!("{address} && ip link set ib1 up"))?;
        }
        targets.push("198.51.100.2".to_owned());
    }

    let before = read_counts()?;
    let options = "--pause 5 --while-busy /sys/class/net/ib0/statistics/rx_packets";
    let churns = guests.map(|guest| Churn::start(guest, "ib_ipoib", options));
    let (mut bytes, mut pings) = (0, 0);
    for _ in 0..MAX_ROUNDS {
        bytes += iperf_and_ping(client, server, &targets)?;
        pings += PINGS * u32::try_from(targets.len())?;

        let now = read_counts()?;
        let rises = [now[0].since(&before[0])?, now[1].since(&before[1])?];
        if rises[0].get("completed")?.min(rises[1].get("completed")?) >= resizes {
            churns.into_iter().try_for_each(|churn| churn?.stop())?;
            rises.iter().try_for_each(|r| r.expect("refused", 0))?;
            return Ok(IpoibRun {
                bytes,
                pings,
                resizes: rises,
            });
        }
    }
    churns.into_iter().try_for_each(|churn| churn?.stop())?;
    anyhow::bail!("fewer than {resizes} resizes in {MAX_ROUNDS} rounds of traffic")
}

/// What iperf3 delivered, which must be something in each direction.
fn received_bytes(report: &str) -> Result<u64> {
    let json: serde_json::Value = serde_json::from_str(report).context("iperf3's report")?;
    ["sum_received", "sum_received_bidir_reverse"]
        .iter()
        .map(|sum| json["end"][sum]["bytes"].as_u64().filter(|&n| n > 0))
        .sum::<Option<u64>>()
        .with_context(|| format!("iperf3 did not move data both ways:\n{report}"))
}

/// What a program measured, and what the driver counted meanwhile.
pub struct Measured {
    pub program: Counts,
    /// Present for each guest that runs mlxrs.
    pub driver: Vec<Counts>,
    /// The program's own verdict. It reports its counts either way.
    pub outcome: Result<()>,
}

impl Measured {
    /// Fails with the program's own error if it stopped before it could count anything.
    pub fn reported(self) -> Result<Self> {
        match (self.program.get("completions"), self.outcome) {
            (Err(_), Err(error)) => Err(error),
            (_, outcome) => Ok(Self { outcome, ..self }),
        }
    }
}

/// Runs `verbs-check traffic` between two guests, with `resizes` at each end.
pub fn user_traffic(client: Guest<'_>, server: Guest<'_>, resizes: u64) -> Result<Measured> {
    await_reachable(client, &server.address())?;
    let ours = [client, server].into_iter().filter(Guest::runs_mlxrs);
    let before: Vec<_> = ours.clone().map(|g| g.resizes()).collect::<Result<_>>()?;
    let command = |role| {
        let address = server.address();
        format!("verbs-check traffic --resizes {resizes} --{role} {address}:18600")
    };
    let listener = server.spawn(&command("listen"))?;
    let outputs = [client.spawn(&command("connect"))?.wait()?, listener.wait()?];
    let rises = ours.zip(&before).map(|(g, old)| g.resizes()?.since(old));
    Ok(Measured {
        program: Counts::parse(&outputs.each_ref().map(|o| &*o.output.stdout).concat()),
        driver: rises.collect::<Result<_>>()?,
        outcome: outputs.into_iter().try_for_each(|o| o.ok().map(drop)),
    })
}

/// Takes the report in one read, since the file is gone by the next if the case outlives the device.
pub fn start_ulp_case(guest: Guest<'_>, device: &str, case: &str) -> Result<Job> {
    guest.load_ulp()?;
    guest.spawn(&format!(
        "dd if={ULP_CASES}/{device}/{case} bs=64k count=1 status=none"
    ))
}

pub fn judge_user_traffic(run: Measured, resizes: u64) -> Result<()> {
    run.outcome?;
    run.program.expect_no_faults()?;
    run.program.expect("resizes", 2 * resizes)?;
    for name in ["grown", "shrunk", "with_pending"] {
        run.program.expect_at_least(name, resizes / 2)?;
    }
    let agrees = |driver: &Counts| driver.expect("completed", resizes);
    run.driver.iter().try_for_each(agrees)
}

/// Runs a case of the test ULP on `device`.
pub fn ulp_case_on(guest: Guest<'_>, device: &str, case: &str) -> Result<Measured> {
    let count = || guest.runs_mlxrs().then(|| guest.resizes()).transpose();
    let before = count()?;
    let report = start_ulp_case(guest, device, case)?.finish()?;
    let rise = count()?.zip(before).map(|(now, old)| now.since(&old));
    Ok(Measured {
        program: Counts::parse(&report),
        driver: rise.into_iter().collect::<Result<_>>()?,
        outcome: ulp_verdict(&report),
    })
}

pub fn ulp_verdict(report: &str) -> Result<()> {
    let passed = report.lines().last() == Some("pass");
    ensure!(passed, "the test ULP reports:\n{report}");
    Ok(())
}

/// Runs a case and counts nothing, since the HCA may be gone afterwards.
pub fn uncounted_ulp_case(guest: Guest<'_>, case: &str) -> Result<()> {
    ulp_verdict(&start_ulp_case(guest, &guest.device()?, case)?.finish()?)
}

/// Runs a case of the test ULP on the guest's HCA.
pub fn ulp_case(guest: Guest<'_>, case: &str) -> Result<Measured> {
    ulp_case_on(guest, &guest.device()?, case)
}

/// Judges one of the ULP's runs of resizes under traffic, which must have met the races it is for.
pub fn judge_kernel_traffic(run: Measured) -> Result<()> {
    run.outcome?;
    run.program.expect_no_faults()?;
    run.program.expect_at_least("resizes", 1000)?;
    let driver = run.driver.first().context("the guest does not run mlxrs")?;
    driver.expect("completed", run.program.get("resizes")?)?;
    driver.expect("refused", 0)?;
    driver.expect_at_least("with_pending", 100)?;
    driver.expect_at_least("switched_by_poller", 1)?;
    driver.expect_at_least("switched_by_resizer", 1)
}
