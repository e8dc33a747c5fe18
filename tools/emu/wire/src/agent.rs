// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The subnet and performance management agents that all nodes have in common.

use hca::mad::{
    Attribute, Class, ClassPortInfo, ExtendedPortInfo, Mad, MadStatus, Method, NodeInfo, NodeType,
    PortCounters, PortInfo,
};
use hca::Layout;
use topology::{Kind, Node, Rate, Speed};

use crate::port::Port;

pub type Answer = Result<Mad, MadStatus>;

/// What a topology does not say about a node.
#[derive(Clone, Copy)]
pub struct Chip {
    pub revision: u8,
    /// The entries in each P_Key table.
    pub pkeys: u16,
    /// The code of the largest MTU.
    pub max_mtu: u8,
}

/// A node's ports, with the SMA and PMA that answer MADs about them.
pub struct Agent {
    pub description: [u8; 64],
    info: NodeInfo,
    /// A switch's ports start at 0, and an adapter's at 1.
    ports: Vec<Port>,
}

impl Agent {
    /// `best` gives the most that the port with a number can do.
    pub fn new(node: &Node, chip: Chip, best: impl Fn(u8) -> Rate) -> Self {
        let node_type = match node.kind {
            Kind::Adapter => NodeType::ADAPTER,
            Kind::Switch => NodeType::SWITCH,
            Kind::Router => NodeType::ROUTER,
        };
        let own_port = (node.kind == Kind::Switch).then_some((0, &node.guid));
        let ports = own_port
            .into_iter()
            .chain((1..=u8::MAX).zip(&node.port_guids));
        let port = |(number, &guid)| Port::new(guid, best(number), chip.max_mtu, chip.pkeys);
        let mut description = [0; 64];
        description
            .iter_mut()
            .zip(node.description.bytes())
            .for_each(|(to, from)| *to = from);
        let info = NodeInfo::zeroed()
            .with_base_version(1)
            .with_class_version(1)
            .with_node_type(node_type)
            .with_ports(node.ports())
            .with_node_guid(node.guid)
            .with_system_image_guid(node.system_guid)
            .with_vendor_id(node.vendor)
            .with_device_id(node.device)
            .with_pkeys(chip.pkeys)
            .with_revision(chip.revision.into());
        Self {
            description,
            info,
            ports: ports.map(port).collect(),
        }
    }

    /// Sets a bit in the capability mask of every port.
    pub fn add_capability(&mut self, bit: u32) {
        for Port { info, .. } in &mut self.ports {
            *info = info.with_capabilities(info.capabilities() | bit);
        }
    }

    #[inline]
    fn is_switch(&self) -> bool {
        self.info.node_type() == NodeType::SWITCH
    }

    #[inline]
    fn index(&self, number: u8) -> Option<usize> {
        usize::from(number).checked_sub(usize::from(!self.is_switch()))
    }

    #[inline]
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(self.index(number)?)
    }

    #[inline]
    pub fn port_mut(&mut self, number: u8) -> Option<&mut Port> {
        let index = self.index(number)?;
        self.ports.get_mut(index)
    }

    /// The port that holds the addresses and keys for MADs that come in by `entry`.
    fn end_port(&mut self, entry: u8) -> Result<&mut Port, MadStatus> {
        let number = if self.is_switch() { 0 } else { entry };
        self.port_mut(number).ok_or(MadStatus::BAD_VALUE)
    }

    /// The port that a MAD names. On an adapter, 0 is the one that it came in by.
    fn named_port(&mut self, entry: u8, number: u8) -> Result<&mut Port, MadStatus> {
        let number = if number == 0 && !self.is_switch() {
            entry
        } else {
            number
        };
        self.port_mut(number).ok_or(MadStatus::BAD_VALUE)
    }

    /// Whether `mad` has the M_Key that it needs. A failure is counted.
    pub fn admits(&mut self, entry: u8, mad: &Mad) -> bool {
        let Ok(Port { info, .. }) = self.end_port(entry) else {
            return false;
        };
        let is_subnet = matches!(mad.class(), Class::SUBNET | Class::SUBNET_DIRECTED);
        let guarded = is_subnet && (mad.method() != Method::GET || info.m_key_protection() >= 2);
        let admitted = !guarded || info.m_key() == 0 || info.m_key() == mad.m_key();
        if !admitted {
            *info = info.with_m_key_violations(info.m_key_violations().saturating_add(1));
        }
        admitted
    }

    /// The response to a MAD that came in by port `entry`.
    pub fn respond(&mut self, entry: u8, mad: &Mad) -> Mad {
        response(mad, |set| self.answer(entry, mad, set))
    }

    pub fn answer(&mut self, entry: u8, mad: &Mad, set: bool) -> Answer {
        match mad.class() {
            Class::SUBNET | Class::SUBNET_DIRECTED => self.subnet(entry, mad, set),
            Class::PERFORMANCE => self.performance(entry, mad, set),
            _ => Err(MadStatus::BAD_ATTRIBUTE),
        }
    }

    fn subnet(&mut self, entry: u8, mad: &Mad, set: bool) -> Answer {
        let modifier = mad.attribute_modifier();
        match mad.attribute() {
            Attribute::NODE_DESCRIPTION if !set => Ok(mad.with_data(self.description)),
            Attribute::NODE_INFO if !set => {
                let guid = self.end_port(entry)?.guid();
                Ok(mad.with_payload(&self.info.with_port_guid(guid).with_local_port(entry)))
            }
            Attribute::PORT_INFO => {
                let port = self.named_port(entry, modifier as u8)?;
                let request: PortInfo = mad.payload();
                if set {
                    port.set_info(request)?;
                }
                let hidden = port.info.m_key_protection() > 0 && port.info.m_key() != mad.m_key();
                let info = port
                    .info
                    .with_m_key(if hidden && !set { 0 } else { port.info.m_key() });
                let reregister = set && request.client_reregister();
                Ok(mad.with_payload(
                    &info
                        .with_local_port(entry)
                        .with_client_reregister(reregister),
                ))
            }
            Attribute::EXTENDED_PORT_INFO => {
                let port = self.named_port(entry, modifier as u8)?;
                let info = ExtendedPortInfo::zeroed()
                    .with_fdr10_supported(port.has_fdr10())
                    .with_fdr10_enabled(port.has_fdr10())
                    .with_fdr10_active(port.rate().is_some_and(|it| it.speed == Speed::Fdr10));
                Ok(mad.with_payload(&info))
            }
            Attribute::PKEY_TABLE => {
                let table = &mut self.end_port(entry)?.pkeys;
                exchange_block(
                    mad,
                    set,
                    table,
                    modifier & 0xffff,
                    u16::from_be_bytes,
                    u16::to_be_bytes,
                )
            }
            Attribute::GUID_INFO => {
                let table = &mut self.end_port(entry)?.guids;
                // The first GUID is the port's own.
                let own = table[0].to_be_bytes();
                let mut data = mad.data();
                if modifier == 0 {
                    data[..own.len()].copy_from_slice(&own);
                }
                exchange_block(
                    &mad.with_data(data),
                    set,
                    table,
                    modifier,
                    u64::from_be_bytes,
                    u64::to_be_bytes,
                )
            }
            Attribute::SL_TO_VL_TABLE => {
                let number = if self.is_switch() {
                    modifier as u8
                } else {
                    entry
                };
                let table = &mut self.named_port(entry, number)?.sl_to_vl;
                exchange_block(mad, set, table, 0, u8::from_be_bytes, u8::to_be_bytes)
            }
            _ => Err(MadStatus::BAD_ATTRIBUTE),
        }
    }

    fn performance(&mut self, entry: u8, mad: &Mad, set: bool) -> Answer {
        let port = self.named_port(entry, mad.payload::<PortCounters>().port());
        match mad.attribute() {
            Attribute::CLASS_PORT_INFO if !set => {
                let info = ClassPortInfo::zeroed()
                    .with_base_version(1)
                    .with_class_version(1);
                Ok(with_only(
                    mad,
                    &info.with_extended_counters(true).with_response_time(18),
                ))
            }
            Attribute::PORT_COUNTERS => {
                Ok(with_only(mad, &port?.counters.basic(mad.payload(), set)))
            }
            Attribute::PORT_COUNTERS_EXTENDED => {
                Ok(with_only(mad, &port?.counters.extended(mad.payload(), set)))
            }
            _ => Err(MadStatus::BAD_ATTRIBUTE),
        }
    }
}

/// Replaces a performance MAD's data, which also covers the place of an SMP's directed route.
fn with_only(mad: &Mad, payload: &impl Layout) -> Mad {
    mad.with_initial_path([0; 64])
        .with_return_path([0; 64])
        .with_payload(payload)
}

/// Checks a request's header, and wraps what `answer` makes of it. `answer` is told if it is a Set.
pub fn response(mad: &Mad, answer: impl FnOnce(bool) -> Answer) -> Mad {
    let answer = match mad.method() {
        _ if mad.base_version() != 1 || mad.class_version() != 1 => Err(MadStatus::BAD_VERSION),
        Method::GET => answer(false),
        Method::SET => answer(true),
        _ => Err(MadStatus::BAD_METHOD),
    };
    let (response, status) =
        answer.map_or_else(|status| (*mad, status), |mad| (mad, MadStatus::OK));
    response
        .with_method(Method::GET_RESPONSE)
        .with_status(status)
}

/// Gets or sets the 64 bytes of `table` that make up block number `block`.
pub fn exchange_block<T: Copy, const N: usize>(
    mad: &Mad,
    set: bool,
    table: &mut [T],
    block: u32,
    decode: fn([u8; N]) -> T,
    encode: fn(T) -> [u8; N],
) -> Answer {
    let entries = table
        .chunks_mut(64 / N)
        .nth(block as usize)
        .ok_or(MadStatus::BAD_VALUE)?;
    let (request, mut data) = (mad.data(), [0; 64]);
    for (index, entry) in entries.iter_mut().enumerate() {
        if set {
            *entry = decode(std::array::from_fn(|byte| request[index * N + byte]));
        }
        data[index * N..][..N].copy_from_slice(&encode(*entry));
    }
    Ok(mad.with_data(data))
}
