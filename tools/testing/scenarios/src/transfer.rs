// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checked transfers through a kernel ULP, whose CQs are resized meanwhile where mlxrs runs.

use anyhow::{ensure, Result};

use crate::counts::Counts;
use crate::fabric::{Guest, Job};
use crate::workload::{await_reachable, Churn};

pub type Pair<'a> = [Guest<'a>; 2];

/// Takes each CQ twice through the sizes that `verbs-check churn` uses.
const RESIZES: u64 = 10;
const MAX_ROUNDS: u32 = 40;

/// The owner of the CQs that NVMe-oF, iSER and the SRP target share.
pub const CQ_POOL: &str = "ib_core";

/// How often each CQ of the module `owner` has been resized, by CQ number.
fn resizes_of(guest: Guest<'_>, owner: &str) -> Result<Counts> {
    let listing = guest.run(&format!(
        "cd /sys/kernel/debug/mlxrs/*/cq && for cq in *; do
             read -r owner <$cq/owner && [ $owner = {owner} ] || continue
             while read -r name count; do
                 [ $name != completed ] || echo $cq $count
             done <$cq/resizes
         done"
    ))?;
    Ok(Counts::parse(&listing))
}

/// Runs `round` with 1, 2 and so on, until each guest with mlxrs has resized every CQ of its
/// module several times. Resizing pauses while the port receives nothing.
pub fn under_resize(
    ends: [(Guest<'_>, &str); 2],
    mut round: impl FnMut(u32) -> Result<()>,
) -> Result<()> {
    let mut churns = Vec::new();
    for (guest, owner) in ends.into_iter().filter(|(guest, _)| guest.runs_mlxrs()) {
        let packets = format!("{}/counters/port_rcv_packets", guest.port_directory(1)?);
        let before = resizes_of(guest, owner)?;
        let churn = Churn::start(guest, owner, &format!("--pause 2 --while-busy {packets}"))?;
        let fewest = move || resizes_of(guest, owner)?.since(&before)?.least();
        churns.push((churn, fewest));
    }
    let mut enough = false;
    for number in 1..=MAX_ROUNDS {
        round(number)?;
        let counts = churns.iter().map(|(_, fewest)| fewest());
        let counts = counts.collect::<Result<Vec<_>>>()?;
        enough = counts.iter().all(|&count| count >= RESIZES);
        if enough {
            break;
        }
    }
    churns.into_iter().try_for_each(|(churn, _)| churn.stop())?;
    ensure!(
        enough,
        "a CQ had fewer than {RESIZES} resizes in {MAX_ROUNDS} rounds"
    );
    Ok(())
}

/// The numbers of the kernel's RC QPs, which must be some.
fn connections(guest: Guest<'_>) -> Result<Vec<String>> {
    let listing = guest.run("rdma res show qp type RC state RTS")?;
    let number = |line: &str| Some(line.split_once(" lqpn ")?.1.split(' ').next()?.to_owned());
    let numbers: Vec<_> = listing.lines().filter_map(number).collect();
    ensure!(!numbers.is_empty(), "there is no RC connection");
    Ok(numbers)
}

/// Runs `body`, and fails if a ULP in `guest` has hidden an error by connecting again.
pub fn on_the_same_connections(guest: Guest<'_>, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = connections(guest)?;
    body()?;
    let after = connections(guest)?;
    ensure!(before == after, "the QPs {before:?} became {after:?}");
    Ok(())
}

/// A `socket-check` echo in one guest, and the way to it from another.
pub struct Echo<'a> {
    client: Guest<'a>,
    send: String,
    _job: Job,
}

/// The addresses for an [`Echo`].
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub client: &'a str,
    pub server: &'a str,
    /// A multicast group on the guests' first interface, through which the server is reached.
    pub group: Option<&'a str>,
}

impl<'a> Route<'a> {
    pub fn direct([client, server]: &'a [String; 2]) -> Self {
        Self {
            client,
            server,
            group: None,
        }
    }
}

/// Runs `body` with an IPv6 address on each guest's first interface.
pub fn with_ipv6(pair: Pair<'_>, body: impl FnOnce(&[String; 2]) -> Result<()>) -> Result<()> {
    let addresses = pair.map(|guest| format!("2001:db8::{}", guest.index() + 1));
    let change = |action, flags| {
        pair.iter().zip(&addresses).try_for_each(|(guest, own)| {
            let command = format!(
                "ip address {action} {own}/64 dev $LAB_INTERFACE {flags} &&
                 ip -6 neighbour flush dev $LAB_INTERFACE"
            );
            guest.run(&command).map(drop)
        })
    };
    change("add", "nodad")?;
    body(&addresses)?;
    change("delete", "")
}

/// Runs `body` with an echo behind an IPv4 group, and then with one behind an IPv6 group.
pub fn through_groups(
    pair: Pair<'_>,
    longest: u32,
    body: impl Fn(&Echo<'_>) -> Result<()>,
) -> Result<()> {
    let through = |group, addresses: &[String; 2]| {
        await_reachable(pair[0], &addresses[1])?;
        let route = Route {
            group: Some(group),
            ..Route::direct(addresses)
        };
        body(&Echo::start(pair, "udp", route, longest)?)
    };
    through("233.252.0.1", &pair.map(|guest| guest.address()))?;
    with_ipv6(pair, |addresses| through("ff05::db8:0:1", addresses))
}

impl<'a> Echo<'a> {
    const PORT: u16 = 18700;

    pub fn start(
        [client, server]: [Guest<'a>; 2],
        protocol: &str,
        route: Route<'_>,
        longest: u32,
    ) -> Result<Self> {
        let (interface, join) = match route.group {
            Some(group) => (
                "--interface $(cat /sys/class/net/$LAB_INTERFACE/ifindex)",
                format!("--group {group}"),
            ),
            None => ("", String::new()),
        };
        let (near, far) = (route.client, route.server);
        // An Ethernet port has a queue for each CPU, so datagrams from two may overtake each other.
        let program = match protocol {
            "udp" => "taskset 1 socket-check",
            _ => "socket-check",
        };
        let job = server.spawn(&format!(
            "exec {program} echo {protocol} {far} {interface} {join}"
        ))?;
        if protocol == "tcp" {
            server.await_listener(Self::PORT)?;
        }
        let target = route.group.unwrap_or(far);
        Ok(Self {
            client,
            send: format!(
                "{program} send {protocol} {near} {target} {interface} --longest {longest}"
            ),
            _job: job,
        })
    }

    /// Sends `count` messages, each of which must come back unchanged, once and in order.
    pub fn exchange(&self, count: u32, seed: u32) -> Result<()> {
        let command = format!("{} --count {count} --seed {seed}", self.send);
        Counts::parse(&self.client.run(&command)?).expect_at_least("bytes", count.into())
    }
}
