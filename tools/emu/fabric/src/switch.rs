// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The switch. It forwards by the tables that a subnet manager gives it, and by nothing else.

use std::time::{Duration, Instant};

use hca::mad::{
    port_capability, Attribute, Class, Mad, MadStatus, Method, NodeInfo, NodeType, Notice,
    PhysicalState, PortInfo, PortState, SwitchInfo,
};
use hca::packet::{FIRST_MULTICAST_LID, GSI_QKEY, PERMISSIVE_LID};
use wire::agent::{exchange_block, response, Answer};
use wire::{Agent, Message, Payload};

const UNICAST_LIDS: usize = FIRST_MULTICAST_LID as usize;
const MULTICAST_LIDS: usize = 1024;
/// A multicast table has one bit for each of this many ports.
const PORTS_PER_MASK: u8 = 16;
const NO_ROUTE: u8 = 0xff;
const LINK_STATE_TRAP: u16 = 128;
const TRAP_INTERVAL: Duration = Duration::from_secs(1);

/// What becomes of a message.
pub(crate) enum Forwarding {
    Drop,
    Unicast(u8),
    /// The message leaves by each port whose bit is set.
    Multicast(u64),
    /// The switch's own agent has taken the message, and sends this one by this port.
    Management(u8, Box<Message>),
}

pub(crate) struct Switch {
    pub(crate) agent: Agent,
    info: SwitchInfo,
    unicast: Vec<u8>,
    multicast: Vec<Vec<u16>>,
    /// When to send the link state trap, which is repeated until the subnet manager represses it.
    trap_due: Option<Instant>,
    trap_transaction: u64,
}

impl Switch {
    pub(crate) const PORTS: u8 = 36;

    pub(crate) fn new() -> Self {
        // An InfiniScale IV: up to QDR, with 4096-byte packets.
        let node = NodeInfo::zeroed()
            .with_node_type(NodeType::SWITCH)
            .with_ports(Self::PORTS)
            .with_pkeys(64)
            .with_device_id(0xbd36);
        let mut agent = Agent::new(node, 0xff, "mlxrs-emu switch", 0b111, 5);
        for number in 0..=Self::PORTS {
            let Some(port) = agent.port_mut(number) else {
                continue;
            };
            port.open = true;
            port.info = port.info.with_capabilities(0);
            if number == 0 {
                port.info = port
                    .info
                    .with_capabilities(
                        port_capability::TRAPS
                            | port_capability::SL_MAPPING
                            | port_capability::SYSTEM_IMAGE_GUID,
                    )
                    .with_state(PortState::ACTIVE)
                    .with_physical_state(PhysicalState::LINK_UP)
                    .with_speed(0b100);
            }
        }
        Self {
            agent,
            info: SwitchInfo::zeroed()
                .with_linear_capacity(UNICAST_LIDS as u16)
                .with_multicast_capacity(MULTICAST_LIDS as u16),
            unicast: vec![NO_ROUTE; UNICAST_LIDS],
            multicast: vec![vec![0; MULTICAST_LIDS]; usize::from(Self::PORTS / PORTS_PER_MASK) + 1],
            trap_due: None,
            trap_transaction: 0,
        }
    }

    fn own(&self) -> PortInfo {
        self.agent.port(0).map(|port| port.info).unwrap_or_default()
    }

    fn route(&self, lid: u16) -> Option<u8> {
        let port = self.unicast.get(usize::from(lid)).copied();
        port.filter(|port| lid <= self.info.linear_top() && (1..=Self::PORTS).contains(port))
    }

    pub(crate) fn forward(&mut self, entry: u8, message: &Message) -> Forwarding {
        if !self
            .agent
            .port_mut(entry)
            .is_some_and(|port| port.receive(message))
        {
            return Forwarding::Drop;
        }
        if message.is_multicast() {
            let group = usize::from(message.dlid - FIRST_MULTICAST_LID);
            let masks = self
                .multicast
                .iter()
                .rev()
                .filter_map(|table| table.get(group));
            let ports = masks.fold(0, |ports, &mask| {
                (ports << PORTS_PER_MASK) | u64::from(mask)
            });
            return Forwarding::Multicast(ports & !(1 << entry));
        }
        if message.dlid == PERMISSIVE_LID
            || self
                .agent
                .port(0)
                .is_some_and(|port| port.has_lid(message.dlid))
        {
            let sent = self.manage(entry, message);
            return sent.map_or(Forwarding::Drop, |(exit, sent)| {
                Forwarding::Management(exit, Box::new(sent))
            });
        }
        self.route(message.dlid)
            .map_or(Forwarding::Drop, Forwarding::Unicast)
    }

    /// Handles a message for the switch itself, and returns what to send by which port.
    fn manage(&mut self, entry: u8, message: &Message) -> Option<(u8, Message)> {
        let mad = message.mad()?;
        match (message.qpn, mad.class()) {
            (0, Class::SUBNET_DIRECTED) if message.management => self.follow_route(entry, mad),
            (0, Class::SUBNET) if message.management => {
                let response = self.respond(entry, &mad)?;
                self.send_to(message.slid, &response)
            }
            (1, Class::PERFORMANCE) if message.qkey == GSI_QKEY => {
                let response = self.respond(entry, &mad)?;
                let (exit, reply) = self.send_to(message.slid, &response)?;
                let (qpn, pkey) = (message.source_qpn, message.pkey);
                Some((
                    exit,
                    Message {
                        management: false,
                        qpn,
                        source_qpn: 1,
                        qkey: GSI_QKEY,
                        pkey,
                        ..reply
                    },
                ))
            }
            _ => None,
        }
    }

    fn send_to(&self, lid: u16, mad: &Mad) -> Option<(u8, Message)> {
        let payload = Payload::Bytes(mad.to_bytes().into());
        Some((
            self.route(lid)?,
            Message::datagram(self.own().lid(), lid, payload),
        ))
    }

    /// Moves a directed-route MAD one hop, or answers it if its route ends here.
    fn follow_route(&mut self, entry: u8, mut mad: Mad) -> Option<(u8, Message)> {
        let mut hop = usize::from(mad.hop_pointer());
        let hops = usize::from(mad.hop_count());
        let mut way_back = mad.return_path();
        if hop > hops || hops >= way_back.len() {
            return None;
        }
        let send = |exit: u8, mad: Mad, hop: usize| {
            let payload = Payload::Bytes(mad.with_hop_pointer(hop as u8).to_bytes().into());
            Some((
                exit,
                Message::datagram(PERMISSIVE_LID, PERMISSIVE_LID, payload),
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
            0 => self.send_to(mad.directed_slid(), &mad.with_hop_pointer(0)),
            _ => send(way_back[hop], mad, hop),
        }
    }

    fn respond(&mut self, entry: u8, mad: &Mad) -> Option<Mad> {
        if mad.method() == Method::TRAP_REPRESS && mad.transaction() == self.trap_transaction {
            self.trap_due = None;
        }
        if !matches!(mad.method(), Method::GET | Method::SET) || !self.agent.admits(entry, mad) {
            return None;
        }
        Some(response(mad, |set| self.answer(entry, mad, set)))
    }

    fn answer(&mut self, entry: u8, mad: &Mad, set: bool) -> Answer {
        let modifier = mad.attribute_modifier();
        match mad.attribute() {
            _ if mad.class() == Class::PERFORMANCE => self.agent.answer(entry, mad, set),
            Attribute::SWITCH_INFO => {
                if set {
                    let new: SwitchInfo = mad.payload();
                    self.info = self
                        .info
                        .with_linear_top(new.linear_top())
                        .with_default_ports(new.default_ports())
                        .with_life_time(new.life_time())
                        .with_port_state_changed(
                            self.info.port_state_changed() && !new.port_state_changed(),
                        );
                }
                Ok(mad.with_payload(&self.info))
            }
            Attribute::LINEAR_FORWARDING => exchange_block(
                mad,
                set,
                &mut self.unicast,
                modifier,
                u8::from_be_bytes,
                u8::to_be_bytes,
            ),
            Attribute::MULTICAST_FORWARDING => {
                let table = self
                    .multicast
                    .get_mut(modifier as usize >> 28)
                    .ok_or(MadStatus::BAD_VALUE)?;
                exchange_block(
                    mad,
                    set,
                    table,
                    modifier & 0x1ff,
                    u16::from_be_bytes,
                    u16::to_be_bytes,
                )
            }
            _ => self.agent.answer(entry, mad, set),
        }
    }

    pub(crate) fn link_changed(&mut self, now: Instant) {
        self.info = self.info.with_port_state_changed(true);
        if self.own().sm_lid() != 0 {
            self.trap_transaction += 1;
            self.trap_due = Some(now);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.trap_due
    }

    /// The trap to send now, if any, and the port to send it by.
    pub(crate) fn due_trap(&mut self, now: Instant) -> Option<(u8, Message)> {
        self.trap_due.filter(|&due| due <= now)?;
        self.trap_due = Some(now + TRAP_INTERVAL);
        let own = self.own();
        let notice = Notice::zeroed()
            .with_generic(true)
            .with_severity(1)
            .with_producer(NodeType::SWITCH)
            .with_trap(LINK_STATE_TRAP)
            .with_issuer_lid(own.lid())
            .with_switch_lid(own.lid());
        let trap = Mad::get(Attribute::NOTICE, 0)
            .with_method(Method::TRAP)
            .with_transaction(self.trap_transaction)
            .with_m_key(own.m_key());
        self.send_to(own.sm_lid(), &trap.with_payload(&notice))
    }
}
