// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries packets from port to port, and keeps the links trained.
//!
//! On clear links a burst reaches its destination within one call, and its data is copied once.
//! An impaired link takes a copy of each packet, and delivers it when its time comes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use adapter::Adapter;
use topology::{End, Rate, Topology};
use wire::{Burst, Port};

use crate::link::{self, Link, LinkState, LinkStatus, Tap};
use crate::node::{Forwarding, Node};
use crate::switch::{Surroundings, Switch};

/// The longest directed route, there and back. A packet that goes further is in a loop.
const MAX_HOPS: u8 = 128;

enum Station {
    Guest(usize),
    Managed(Box<Node>),
    Failed,
}

/// A link, and the index of the end that packets leave.
type Way = (usize, usize);

/// What the fabric knows of a packet beyond its headers.
#[derive(Clone, Copy)]
struct Trip {
    serial: u64,
    source: End,
    hops: u8,
}

struct Flight {
    way: Way,
    packet: Burst,
    damaged: bool,
    trip: Trip,
}

pub(crate) struct Network {
    pub(crate) topology: Topology,
    pub(crate) adapters: Vec<Adapter>,
    /// The node of each adapter.
    pub(crate) places: Vec<usize>,
    pub(crate) links: Vec<Link>,
    pub(crate) now: Instant,
    pub(crate) tap: Option<Tap>,
    pub(crate) ethernet: Switch,
    stations: Vec<Station>,
    /// By node and port.
    ways: Vec<Vec<Option<Way>>>,
    /// By the time of arrival.
    flights: BTreeMap<(Instant, u64), Flight>,
    serial: u64,
    /// The nodes without guests whose links may need training, and those that may have a trap due.
    untrained: BTreeSet<usize>,
    trapping: BTreeSet<usize>,
}

impl Network {
    pub(crate) fn new(
        topology: Topology,
        adapters: Vec<Adapter>,
        places: Vec<usize>,
        now: Instant,
    ) -> Self {
        let nodes = topology.nodes().iter();
        let mut ways: Vec<_> = nodes
            .map(|it| vec![None; usize::from(it.ports()) + 1])
            .collect();
        for (link, cable) in topology.cables().iter().enumerate() {
            for (side, end) in cable.ends.iter().enumerate() {
                ways[end.node][usize::from(end.port)] = Some((link, side));
            }
        }
        let mut network = Self {
            links: topology
                .cables()
                .iter()
                .map(|&it| Link::new(it, now))
                .collect(),
            stations: ways.iter().map(|_| Station::Failed).collect(),
            topology,
            adapters,
            places,
            now,
            tap: None,
            ethernet: Switch::default(),
            ways,
            flights: BTreeMap::new(),
            serial: 0,
            untrained: BTreeSet::new(),
            trapping: BTreeSet::new(),
        };
        for (adapter, &node) in network.places.iter().enumerate() {
            network.stations[node] = Station::Guest(adapter);
        }
        network.attach_ethernet_ports();
        (0..network.stations.len()).for_each(|node| network.power(node, true));
        network.train_links();
        network
    }

    /// Leads the cable of each port that can run Ethernet to the Ethernet switch too.
    fn attach_ethernet_ports(&mut self) {
        for (adapter, &node) in self.places.iter().enumerate() {
            for (port, way) in (0..=u8::MAX).zip(&self.ways[node]) {
                match *way {
                    _ if !self.adapters[adapter].can_be_ethernet(port) => {}
                    None => self.ethernet.uncabled.push((adapter, port)),
                    Some(way) => {
                        let link = Link::new(self.links[way.0].cable, self.now);
                        self.ethernet.attach(adapter, port, link, way);
                    }
                }
            }
        }
    }

    /// The Ethernet switch, and what it needs to move frames.
    pub(crate) fn switch(&mut self) -> (&mut Switch, Surroundings<'_>) {
        let (adapters, now) = (&mut self.adapters[..], self.now);
        (&mut self.ethernet, Surroundings { adapters, now })
    }

    /// Turns a node without a guest off, or on with nothing configured.
    pub(crate) fn power(&mut self, node: usize, on: bool) {
        let rate =
            |way: &Option<Way>| way.map_or(Rate::default(), |it| self.links[it.0].cable.rate);
        self.stations[node] = match (&self.stations[node], on) {
            (Station::Managed(_), false) => Station::Failed,
            (Station::Failed, true) => {
                let rates: Vec<_> = self.ways[node].iter().map(rate).collect();
                Station::Managed(Box::new(Node::new(&self.topology.nodes()[node], &rates)))
            }
            _ => return,
        };
        self.untrained.insert(node);
    }

    pub(crate) fn has_failed(&self, node: usize) -> bool {
        matches!(self.stations[node], Station::Failed)
    }

    pub(crate) fn way(&self, from: End) -> Option<Way> {
        *self.ways.get(from.node)?.get(usize::from(from.port))?
    }

    fn port(&mut self, end: End) -> Option<&mut Port> {
        match &mut self.stations[end.node] {
            Station::Guest(adapter) => self.adapters[*adapter].port(end.port),
            Station::Managed(node) => node.agent.port_mut(end.port),
            Station::Failed => None,
        }
    }

    pub(crate) fn status(&mut self, link: usize) -> LinkStatus {
        let Link {
            cable,
            pulled,
            mut sent,
            ..
        } = self.links[link];
        let mut is_ethernet = false;
        for it in self
            .ethernet
            .attachments
            .iter()
            .filter(|it| it.cable == link)
        {
            is_ethernet |= it.is_up;
            sent = [0, 1].map(|side| sent[side] + it.link.sent[side]);
        }
        let is_active = cable
            .ends
            .map(|end| self.port(end).is_some_and(|it| it.is_active()));
        let state = match self.port(cable.ends[0]).and_then(|port| port.rate()) {
            _ if pulled => LinkState::Pulled,
            None if is_ethernet => LinkState::Ethernet,
            None => LinkState::Down,
            Some(rate) if is_active == [true; 2] => LinkState::Active(rate),
            Some(rate) => LinkState::Init(rate),
        };
        let impairment = self.links[link].impairment();
        LinkStatus {
            cable,
            state,
            impairment,
            sent,
        }
    }

    /// Starts the trip of packets that `source` has made.
    fn begin(&mut self, source: End, burst: &Burst) -> Trip {
        if let Some(tap) = &mut self.tap {
            burst.encode(tap);
        }
        self.serial += 1;
        Trip {
            serial: self.serial,
            source,
            hops: 0,
        }
    }

    /// Sends an adapter's packets by `port`.
    pub(crate) fn send(&mut self, index: usize, port: u8, burst: &Burst) {
        let source = End {
            node: self.places[index],
            port,
        };
        let trip = self.begin(source, burst);
        let adapter = &mut self.adapters[index];
        log::trace!("hca{index}: {burst:x?}");
        if adapter.loses(burst) {
            return;
        }
        let Some(own) = adapter.port(port) else {
            return;
        };
        let is_local = own.has_lid(burst.dlid);
        if is_local || burst.is_multicast() && own.is_active() {
            adapter.receive(port, burst, true);
        }
        if !is_local {
            self.leave(source, burst, trip);
        }
    }

    fn leave(&mut self, from: End, burst: &Burst, mut trip: Trip) {
        trip.hops += 1;
        let leaves = self.port(from).is_some_and(|port| port.transmit(burst));
        let Some(way @ (link, side)) = self.way(from).filter(|_| leaves && trip.hops < MAX_HOPS)
        else {
            return;
        };
        self.links[link].sent[side] += link::bytes(burst) as u64;
        if self.links[link].is_clear(side) {
            return self.enter(self.links[link].cable.ends[1 - side], burst, trip);
        }
        for packet in burst.packets() {
            let bytes = link::bytes(&packet);
            let Some(passage) = self.links[link].admit(side, bytes, packet.management, self.now)
            else {
                if let Some(port) = self.port(from) {
                    port.counters.discarded(packet.traffic());
                }
                continue;
            };
            if let Some(port) = self.port(trip.source).filter(|_| !packet.management) {
                port.paused_until = port.paused_until.max(Some(passage.pause));
            }
            self.serial += 1;
            let damaged = passage.damaged;
            let flight = Flight {
                way,
                packet,
                damaged,
                trip,
            };
            self.flights.insert((passage.arrival, self.serial), flight);
        }
    }

    fn enter(&mut self, at: End, burst: &Burst, trip: Trip) {
        if !self.port(at).is_some_and(|port| port.receive(burst)) {
            return;
        }
        let forwarding = match &mut self.stations[at.node] {
            Station::Guest(adapter) => {
                return self.adapters[*adapter].receive(at.port, burst, false)
            }
            Station::Managed(node) => node.forward(at.port, burst, trip.serial),
            Station::Failed => Forwarding::Drop,
        };
        match forwarding {
            Forwarding::Drop => {}
            Forwarding::Unicast(port) => self.leave(End { port, ..at }, burst, trip),
            Forwarding::Multicast(ports) => {
                for port in ports {
                    self.leave(End { port, ..at }, burst, trip);
                }
            }
            Forwarding::Management(port, sent) => {
                self.untrained.insert(at.node);
                let (source, hops) = (End { port, ..at }, trip.hops);
                let trip = self.begin(source, &sent);
                self.leave(source, &sent, Trip { hops, ..trip });
            }
        }
    }

    /// Delivers the next packet whose time has come, and returns its size.
    pub(crate) fn land(&mut self) -> Option<usize> {
        let flight = self
            .flights
            .first_entry()
            .filter(|it| it.key().0 <= self.now)?
            .remove();
        let (link, side) = flight.way;
        self.links[link].release(side, link::bytes(&flight.packet));
        let at = self.links[link].cable.ends[1 - side];
        if !flight.damaged {
            self.enter(at, &flight.packet, flight.trip);
        } else if let Some(port) = self.port(at) {
            port.counters.damaged();
            if let Station::Managed(node) = &mut self.stations[at.node] {
                node.link_erred(at.port, self.now);
                self.trapping.insert(at.node);
            }
        }
        Some(link::bytes(&flight.packet))
    }

    pub(crate) fn send_traps(&mut self) {
        for index in std::mem::take(&mut self.trapping) {
            let Station::Managed(node) = &mut self.stations[index] else {
                continue;
            };
            if node.next_deadline().is_some() {
                self.trapping.insert(index);
            }
            if let Some((port, trap)) = node.due_trap(self.now) {
                let source = End { node: index, port };
                let trip = self.begin(source, &trap);
                self.leave(source, &trap, trip);
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let traps = self
            .trapping
            .iter()
            .filter_map(|&node| match &self.stations[node] {
                Station::Managed(node) => node.next_deadline(),
                _ => None,
            });
        let arrival = self.flights.first_key_value().map(|(key, _)| key.0);
        let adapters = self.adapters.iter().filter_map(Adapter::next_deadline);
        let frames = self.ethernet.next_deadline();
        adapters.chain(traps).chain(arrival).chain(frames).min()
    }

    /// Brings links up or down as their ends wish, and tells the drivers.
    pub(crate) fn train_links(&mut self) {
        for adapter in 0..self.places.len() {
            self.train_node(self.places[adapter]);
        }
        while let Some(node) = self.untrained.pop_first() {
            self.train_node(node);
        }
        self.adapters
            .iter_mut()
            .for_each(Adapter::report_port_changes);
        (0..self.ethernet.attachments.len()).for_each(|it| self.train_ethernet(it));
    }

    fn train_ethernet(&mut self, attachment: usize) {
        let it = &self.ethernet.attachments[attachment];
        let Link { cable, pulled, .. } = self.links[it.cable];
        let is_whole = !pulled && !self.has_failed(cable.ends[1 - it.side].node);
        let adapter = &mut self.adapters[it.adapter];
        let is_up = adapter.train_ethernet(it.port, is_whole && !adapter.is_cable_cut(it.port));
        self.ethernet.set_link(attachment, is_up, self.now);
    }

    fn train_node(&mut self, node: usize) {
        for port in 1..self.ways[node].len() {
            if let Some((link, _)) = self.ways[node][port] {
                self.train(link);
            }
        }
    }

    pub(crate) fn train(&mut self, link: usize) {
        let Link { cable, pulled, .. } = self.links[link];
        let is_cut = |end: &End| match self.stations[end.node] {
            Station::Guest(adapter) => self.adapters[adapter].is_cable_cut(end.port),
            _ => false,
        };
        let is_whole = !pulled && !cable.ends.iter().any(is_cut);
        let [a, b] = cable
            .ends
            .map(|end| self.port(end).and_then(|port| port.offer()));
        let rate = a
            .zip(b)
            .filter(|_| is_whole)
            .and_then(|(a, b)| a.agree(b, cable.rate));
        let needs_it = |end| {
            self.port(end)
                .is_some_and(|it| it.needs_training(rate.is_some()))
        };
        if !cable.ends.into_iter().any(needs_it) {
            return;
        }
        if self.links[link].empty(self.now) {
            self.flights.retain(|_, flight| flight.way.0 != link);
        }
        for end in cable.ends {
            if let Some(port) = self.port(end) {
                port.train(rate);
            }
            if let Station::Managed(node) = &mut self.stations[end.node] {
                node.link_changed(self.now);
                self.trapping.insert(end.node);
            }
        }
    }
}
