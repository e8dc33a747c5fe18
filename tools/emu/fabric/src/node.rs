// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A node without a guest: a switch, or an end node that answers management packets only.

use std::time::Instant;

use hca::mad::{port_capability, Class, Mad, Method, PortInfo, PortState};
use hca::packet::{GSI_QKEY, PERMISSIVE_LID};
use topology::{Kind, Rate, Speed};
use wire::agent::{response, Chip};
use wire::{Agent, Burst, Payload};

use crate::forwarding::Tables;
use crate::traps::{Trap, Traps};

/// With 4096-byte packets.
const CHIP: Chip = Chip {
    revision: 0,
    pkeys: 64,
    max_mtu: 5,
};

/// What becomes of packets that have entered a node.
pub(crate) enum Forwarding {
    Drop,
    Unicast(u8),
    Multicast(Vec<u8>),
    /// The node's own agent has taken the packet, and sends this one by this port.
    Management(u8, Box<Burst>),
}

pub(crate) struct Node {
    pub(crate) agent: Agent,
    /// Only a switch has these.
    tables: Option<Tables>,
    traps: Traps,
    /// For each port, the damaged packets since they last passed its threshold.
    errors: Vec<u8>,
    /// The trip of the last multicast packet, which must not go round a loop and multiply.
    last_multicast: u64,
}

impl Node {
    /// `rates` has the rate of the cable in each port, from port 0 on.
    pub(crate) fn new(node: &topology::Node, rates: &[Rate]) -> Self {
        let is_switch = node.kind == Kind::Switch;
        let mut agent = Agent::new(node, CHIP, |port| rates[usize::from(port)]);
        let is_fast = rates.iter().any(|rate| rate.speed >= Speed::Fdr);
        let capabilities = port_capability::SL_MAPPING
            | port_capability::SYSTEM_IMAGE_GUID
            | (port_capability::TRAPS * u32::from(is_switch))
            | (port_capability::EXTENDED_SPEEDS * u32::from(is_fast));
        for number in 0..=node.ports() {
            let Some(port) = agent.port_mut(number) else {
                continue;
            };
            port.open = true;
            let is_end_port = number == 0 || !is_switch;
            port.info = port
                .info
                .with_capabilities(capabilities * u32::from(is_end_port));
            // opensm would retrain a link whose VLs it has to change.
            port.info = port.info.with_operational_vls(port.info.max_vls());
            if number == 0 {
                port.train(Some(Rate::default()));
                port.info = port.info.with_state(PortState::ACTIVE);
            }
        }
        Self {
            agent,
            tables: is_switch.then(|| Tables::new(node.ports())),
            traps: Traps::default(),
            errors: vec![0; rates.len()],
            last_multicast: 0,
        }
    }

    /// The port that has the LID for packets that come in by `entry`.
    fn end_port(&self, entry: u8) -> Option<&wire::Port> {
        self.agent
            .port(if self.tables.is_some() { 0 } else { entry })
    }

    fn own(&self, entry: u8) -> PortInfo {
        self.end_port(entry)
            .map(|port| port.info)
            .unwrap_or_default()
    }

    /// `trip` is the same for all copies of a packet.
    pub(crate) fn forward(&mut self, entry: u8, burst: &Burst, trip: u64) -> Forwarding {
        let is_own = self
            .end_port(entry)
            .is_some_and(|port| port.has_lid(burst.dlid));
        if is_own || burst.dlid == PERMISSIVE_LID {
            let sent = self.manage(entry, burst);
            return sent.map_or(Forwarding::Drop, |(exit, sent)| {
                Forwarding::Management(exit, Box::new(sent))
            });
        }
        let Some(tables) = &self.tables else {
            return Forwarding::Drop;
        };
        if burst.is_multicast() {
            let is_new = std::mem::replace(&mut self.last_multicast, trip) != trip;
            let exits = tables
                .members(burst.dlid)
                .filter(|&exit| is_new && exit != entry);
            return Forwarding::Multicast(exits.collect());
        }
        let exit = tables.route(burst.dlid);
        if let (None, Some(port)) = (exit, self.agent.port_mut(entry)) {
            port.counters.unroutable(burst.traffic());
        }
        exit.map_or(Forwarding::Drop, Forwarding::Unicast)
    }

    /// Handles a packet for the node itself, and returns what to send by which port.
    fn manage(&mut self, entry: u8, burst: &Burst) -> Option<(u8, Burst)> {
        let mad = burst.mad()?;
        match (burst.qpn, mad.class()) {
            (0, Class::SUBNET_DIRECTED) if burst.management => self.follow_route(entry, mad),
            (0, Class::SUBNET) if burst.management => {
                let response = self.respond(entry, &mad)?;
                self.send_to(entry, burst.slid, &response)
            }
            (1, Class::PERFORMANCE) if burst.qkey == GSI_QKEY => {
                let response = self.respond(entry, &mad)?;
                let (exit, reply) = self.send_to(entry, burst.slid, &response)?;
                let reply = Burst {
                    management: false,
                    qpn: burst.source_qpn,
                    source_qpn: 1,
                    qkey: GSI_QKEY,
                    pkey: burst.pkey,
                    ..reply
                };
                Some((exit, reply))
            }
            _ => None,
        }
    }

    fn send_to(&self, entry: u8, lid: u16, mad: &Mad) -> Option<(u8, Burst)> {
        let exit = self
            .tables
            .as_ref()
            .map_or(Some(entry), |it| it.route(lid))?;
        let payload = Payload::Bytes(mad.to_bytes().into());
        Some((exit, Burst::datagram(self.own(entry).lid(), lid, payload)))
    }

    /// Moves a directed-route MAD one hop, or answers it if its route ends here.
    fn follow_route(&mut self, entry: u8, mut mad: Mad) -> Option<(u8, Burst)> {
        let mut hop = usize::from(mad.hop_pointer());
        let hops = usize::from(mad.hop_count());
        let mut way_back = mad.return_path();
        let passes_through = mad.returning() || hop < hops;
        if hop > hops || hops >= way_back.len() || passes_through && self.tables.is_none() {
            return None;
        }
        let send = |exit: u8, mad: Mad, hop: usize| {
            let payload = Payload::Bytes(mad.with_hop_pointer(hop as u8).to_bytes().into());
            Some((
                exit,
                Burst::datagram(PERMISSIVE_LID, PERMISSIVE_LID, payload),
            ))
        };

        if mad.returning() {
            hop = hop.checked_sub(1)?;
        } else {
            way_back[hop] = entry;
            mad = mad.with_return_path(way_back);
            if hop < hops {
                return send(mad.initial_path()[hop + 1], mad, hop + 1);
            }
            mad = self.respond(entry, &mad)?.with_returning(true);
        }
        match hop {
            // The directed part of the route began here, and a LID leads the rest of the way.
            0 => self.send_to(entry, mad.directed_slid(), &mad.with_hop_pointer(0)),
            _ => send(way_back[hop], mad, hop),
        }
    }

    fn respond(&mut self, entry: u8, mad: &Mad) -> Option<Mad> {
        if mad.method() == Method::TRAP_REPRESS {
            self.traps.repress(mad.transaction());
        }
        if !matches!(mad.method(), Method::GET | Method::SET) || !self.agent.admits(entry, mad) {
            return None;
        }
        Some(response(mad, |set| {
            let tables = self
                .tables
                .as_mut()
                .filter(|_| mad.class() != Class::PERFORMANCE);
            let answer = tables.and_then(|tables| tables.answer(mad, set));
            answer.unwrap_or_else(|| self.agent.answer(entry, mad, set))
        }))
    }

    fn raise(&mut self, trap: Trap, now: Instant) {
        if self.tables.is_some() && self.own(0).sm_lid() != 0 {
            self.traps.raise(trap, now);
        }
    }

    pub(crate) fn link_changed(&mut self, now: Instant) {
        self.tables.iter_mut().for_each(Tables::note_port_change);
        self.raise(Trap::LinkState, now);
    }

    /// Notes that a damaged packet has come in by `port`.
    pub(crate) fn link_erred(&mut self, port: u8, now: Instant) {
        let threshold = self
            .agent
            .port(port)
            .map_or(0, |it| it.info.error_thresholds() >> 4);
        let errors = &mut self.errors[usize::from(port)];
        *errors += 1;
        if *errors > threshold {
            *errors = 0;
            self.raise(Trap::LinkIntegrity(port), now);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.traps.next_deadline()
    }

    /// A trap to send now, if any, and the port to send it by.
    pub(crate) fn due_trap(&mut self, now: Instant) -> Option<(u8, Burst)> {
        let own = self.own(0);
        let trap = self.traps.take_due(own.lid(), now)?;
        self.send_to(0, own.sm_lid(), &trap.with_m_key(own.m_key()))
    }
}
