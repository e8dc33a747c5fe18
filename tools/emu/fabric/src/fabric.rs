// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fabric as its owner sees it: the adapters' PCI side, the cables, and time.

use std::time::Instant;

use adapter::{Adapter, Bus, Config, Function, Violation};
use anyhow::{ensure, Context, Result};
use topology::{End, Kind, Topology};
use wire::Frame;

use crate::link::{Impairment, LinkStatus, Tap};
use crate::network::Network;
use crate::outlet::{Notifier, Outlet};

/// The work that one call of [`Fabric::run`] may do, in bytes copied.
const BUDGET: usize = 32 << 20;
/// What each turn and each burst costs of the budget, besides its bytes.
const OVERHEAD: usize = 4096;
/// How much a QP may send before any response gets its turn.
const TURN: usize = 64 * OVERHEAD;

/// A whole fabric. Adapters are numbered from 0, and a number beyond them panics.
pub struct Fabric(Network);

impl Fabric {
    /// Builds a fabric whose clock stands at `now`. Each of `adapters` comes with the index of the
    /// node whose place it takes.
    pub fn new(topology: Topology, adapters: &[(Config, usize)], now: Instant) -> Result<Self> {
        let places: Vec<_> = adapters.iter().map(|&(_, place)| place).collect();
        let build = |(index, (config, place)): (usize, &(Config, usize))| {
            let node = topology
                .nodes()
                .get(*place)
                .context("there is no such node")?;
            let id = &node.id;
            ensure!(node.kind == Kind::Adapter, "\"{id}\" is no adapter");
            ensure!(!places[..index].contains(place), "\"{id}\" is named twice");
            Adapter::new(config, node, index, now)
        };
        let adapters = adapters
            .iter()
            .enumerate()
            .map(build)
            .collect::<Result<_>>()?;
        Ok(Self(Network::new(topology, adapters, places, now)))
    }

    pub fn topology(&self) -> &Topology {
        &self.0.topology
    }

    /// The node of each adapter.
    pub fn places(&self) -> &[usize] {
        &self.0.places
    }

    /// Shows `tap` what each node sends, even if it is lost or stays in its adapter.
    pub fn set_tap(&mut self, tap: Tap) {
        self.0.tap = Some(tap);
    }

    /// Likewise for Ethernet frames.
    pub fn set_frame_tap(&mut self, tap: Tap) {
        self.0.ethernet.tap = Some(tap);
    }

    /// Adds a port to the Ethernet switch for a peer that is no adapter, and returns its number.
    pub fn add_outlet(&mut self, notify: Notifier) -> usize {
        self.0.ethernet.outlets.push(Outlet::new(notify));
        self.0.ethernet.outlets.len() - 1
    }

    /// Says whether an outlet has a peer. Until it does, its frames are dropped.
    pub fn connect_outlet(&mut self, outlet: usize, connected: bool) {
        self.0.ethernet.set_connected(outlet, connected);
    }

    /// Takes a frame from an outlet's peer. Returns `false` if it must be offered again later.
    pub fn offer_frame(&mut self, outlet: usize, bytes: &[u8]) -> bool {
        let (switch, mut around) = self.0.switch();
        let is_taken = switch.offer(outlet, Frame::new(bytes.into(), None), &mut around);
        // A RoCE packet may have left an acknowledgement to send.
        self.run();
        is_taken
    }

    /// Takes the frames for an outlet's peer.
    pub fn take_frames(&mut self, outlet: usize) -> Vec<Frame> {
        self.0.ethernet.outlets[outlet].take()
    }

    /// The PCI function of an adapter.
    pub fn function(&mut self, adapter: usize) -> &mut Function {
        self.0.adapters[adapter].function()
    }

    /// The memory that an adapter can reach.
    pub fn bus(&mut self, adapter: usize) -> &mut Bus {
        self.0.adapters[adapter].bus()
    }

    /// Reads an adapter's configuration space.
    pub fn read_config(&self, adapter: usize, offset: usize, data: &mut [u8]) {
        self.0.adapters[adapter].read_config(offset, data);
    }

    /// Writes an adapter's configuration space.
    pub fn write_config(&mut self, adapter: usize, offset: usize, data: &[u8]) {
        self.0.adapters[adapter].write_config(offset, data);
        self.0.train_links();
    }

    /// Reads from a BAR.
    pub fn read_bar(&mut self, adapter: usize, bar: u8, offset: usize, data: &mut [u8]) {
        self.0.adapters[adapter].read_bar(bar, offset, data);
    }

    /// Writes to a BAR, and does the work that this starts.
    pub fn write_bar(&mut self, adapter: usize, bar: u8, offset: usize, data: &[u8]) {
        self.0.adapters[adapter].write_bar(bar, offset, data);
        self.run();
    }

    /// Resets an adapter as a reboot of its host does.
    pub fn reset(&mut self, adapter: usize) {
        self.0.adapters[adapter].power_cycle();
        self.run();
    }

    /// Forgets an adapter's guest, and the faults that it asked for.
    pub fn unplug(&mut self, adapter: usize) {
        self.0.adapters[adapter].unplug();
        self.run();
    }

    fn link(&self, end: End) -> Result<usize> {
        let node = self
            .0
            .topology
            .nodes()
            .get(end.node)
            .context("there is no such node")?;
        let (id, port) = (&node.id, end.port);
        ensure!(
            (1..=node.ports()).contains(&port),
            "\"{id}\" has no port {port}"
        );
        let way = self.0.way(end);
        Ok(way
            .with_context(|| format!("port {port} of \"{id}\" has no cable"))?
            .0)
    }

    /// Pulls the cable of a port, or plugs it in again.
    pub fn set_pulled(&mut self, end: End, pulled: bool) -> Result<()> {
        let link = self.link(end)?;
        self.0.links[link].pulled = pulled;
        self.0.train(link);
        self.run();
        Ok(())
    }

    /// Replaces what the link of a port does to packets.
    pub fn impair(&mut self, end: End, impairment: Impairment) -> Result<()> {
        let link = self.link(end)?;
        self.0.links[link].impair(impairment);
        let attachments = self.0.ethernet.attachments.iter_mut();
        attachments
            .filter(|it| it.cable == link)
            .for_each(|it| it.link.impair(impairment));
        Ok(())
    }

    /// Cuts the power of a node without a guest, or restores it. The node forgets its settings.
    pub fn set_failed(&mut self, node: usize, failed: bool) -> Result<()> {
        ensure!(
            node < self.0.topology.nodes().len(),
            "there is no such node"
        );
        ensure!(
            !self.0.places.contains(&node),
            "a guest's adapter has faults of its own: see lab-fault"
        );
        self.0.power(node, !failed);
        self.run();
        Ok(())
    }

    pub fn has_failed(&self, node: usize) -> bool {
        self.0.has_failed(node)
    }

    /// The state of each link, in the order of the topology's cables.
    pub fn links(&mut self) -> Vec<LinkStatus> {
        (0..self.0.links.len())
            .map(|link| self.0.status(link))
            .collect()
    }

    /// The violations since the last call, each with its adapter.
    pub fn take_violations(&mut self) -> Vec<(usize, Violation)> {
        let adapters = self.0.adapters.iter_mut().enumerate();
        adapters
            .flat_map(|(index, adapter)| {
                adapter
                    .take_violations()
                    .into_iter()
                    .map(move |v| (index, v))
            })
            .collect()
    }

    /// Sets the clock.
    pub fn set_time(&mut self, now: Instant) {
        self.0.now = now;
        self.0
            .adapters
            .iter_mut()
            .for_each(|adapter| adapter.set_time(now));
    }

    /// When [`Self::run`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.next_deadline()
    }

    /// Does a bounded amount of the work that is due.
    pub fn run(&mut self) {
        self.0.adapters.iter_mut().for_each(Adapter::run);
        self.0.train_links();
        self.0.send_traps();

        // Adapters take turns, so that none can starve another.
        let mut spent = 0;
        let mut before = usize::MAX;
        while spent != before && spent < BUDGET {
            before = spent;
            // Packets that have arrived go before the timers that wait for them.
            while let Some(bytes) = (spent < BUDGET).then(|| self.0.land()).flatten() {
                spent += OVERHEAD + bytes;
            }
            spent += self.send_urgent();
            for adapter in 0..self.0.adapters.len() {
                spent += self.take_turn(adapter);
            }
            let (switch, mut around) = self.0.switch();
            let (frames, bytes) = switch.run(&mut around);
            spent += frames * OVERHEAD + bytes;
        }
        self.0.train_links();
    }

    /// Sends all that needs no turn, and returns the cost.
    fn send_urgent(&mut self) -> usize {
        let mut cost = 0;
        for adapter in 0..self.0.adapters.len() {
            while let Some((port, burst)) = self.0.adapters[adapter].next_urgent() {
                self.0.send(adapter, port, &burst);
                cost += OVERHEAD;
            }
        }
        cost
    }

    /// Gives the next QP of an adapter its turn, and returns the cost.
    fn take_turn(&mut self, adapter: usize) -> usize {
        let Some(qpn) = self.0.adapters[adapter].next_due_qp() else {
            return 0;
        };
        let mut cost = 0;
        while cost < TURN {
            let Some((port, burst)) = self.0.adapters[adapter].next_burst(qpn) else {
                break;
            };
            match burst.envelope {
                Some(_) => self.0.adapters[adapter].send_frames(qpn, &burst),
                None => self.0.send(adapter, port, &burst),
            }
            cost += OVERHEAD + burst.payload.len();
        }
        self.0.adapters[adapter].end_turn(qpn, cost > 0);
        OVERHEAD + cost + self.send_urgent()
    }
}
