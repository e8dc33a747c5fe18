// SPDX-License-Identifier: GPL-2.0

//! Flows, which steer received frames to a queue pair.

use crate::{
    bindings,
    port, //
};
use kernel::prelude::*;

/// What a provider keeps for a flow. Dropping it ends the flow.
pub type Flow = KBox<dyn Send + Sync>;

c_enum! {
    /// Which frames a flow takes.
    pub enum FlowType {
        /// Those that match its specifications.
        Normal = IB_FLOW_ATTR_NORMAL,
        /// Those that no other flow takes.
        AllDefault = IB_FLOW_ATTR_ALL_DEFAULT,
        /// The multicast frames among those.
        MulticastDefault = IB_FLOW_ATTR_MC_DEFAULT,
        /// A copy of each frame that the port sends or receives.
        Sniffer = IB_FLOW_ATTR_SNIFFER,
    }
}

/// A field of a header, of which only the bits in `mask` are compared.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Masked<T> {
    /// It has no bits outside `mask`.
    pub value: T,
    /// Zero matches anything.
    pub mask: T,
}

impl<T: Copy + core::ops::BitAnd<Output = T>> Masked<T> {
    fn new<R>(value: R, mask: R, decode: impl Fn(R) -> T) -> Self {
        let mask = decode(mask);
        Self {
            value: decode(value) & mask,
            mask,
        }
    }
}

/// The two addresses, or the two ports, of a header.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Ends<T> {
    /// The sender's.
    pub source: Masked<T>,
    /// The receiver's.
    pub destination: Masked<T>,
}

/// Matches an Ethernet header.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct EthernetSpec {
    /// As 48-bit numbers, with the first byte at the top.
    pub macs: Ends<u64>,
    /// The type of the payload.
    pub ether_type: Masked<u16>,
    /// The priority and the VLAN.
    pub vlan_tag: Masked<u16>,
}

/// Matches the header that follows an IP header, by its ports.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TransportSpec {
    /// A TCP header.
    Tcp(Ends<u16>),
    /// A UDP header.
    Udp(Ends<u16>),
}

/// A request for a flow. A frame must match each specification that is present.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FlowAttr {
    /// Which frames it takes.
    pub flow_type: FlowType,
    /// Of the flows that match, those with the lowest number get the frame.
    pub priority: u16,
    /// The port by which the frames come in.
    pub port: u8,
    /// It gets a copy, and the frame goes on to the flows behind it.
    pub dont_trap: bool,
    /// The Ethernet header.
    pub ethernet: Option<EthernetSpec>,
    /// The addresses of an IPv4 header.
    pub ipv4: Option<Ends<u32>>,
    /// The TCP or UDP header.
    pub transport: Option<TransportSpec>,
}

fn ethernet(spec: bindings::ib_flow_spec_eth) -> EthernetSpec {
    let mac = |[a, b, c, d, e, f]: [u8; 6]| u64::from_be_bytes([0, 0, a, b, c, d, e, f]);
    let (value, mask) = (spec.val, spec.mask);
    EthernetSpec {
        macs: Ends {
            source: Masked::new(value.src_mac, mask.src_mac, mac),
            destination: Masked::new(value.dst_mac, mask.dst_mac, mac),
        },
        ether_type: Masked::new(value.ether_type, mask.ether_type, u16::from_be),
        vlan_tag: Masked::new(value.vlan_tag, mask.vlan_tag, u16::from_be),
    }
}

fn ipv4(spec: bindings::ib_flow_spec_ipv4) -> Result<Ends<u32>> {
    let (value, mask) = (spec.val, spec.mask);
    if mask.proto | mask.tos | mask.ttl | mask.flags != 0 {
        return Err(EOPNOTSUPP);
    }
    Ok(Ends {
        source: Masked::new(value.src_ip, mask.src_ip, u32::from_be),
        destination: Masked::new(value.dst_ip, mask.dst_ip, u32::from_be),
    })
}

fn ports(spec: bindings::ib_flow_spec_tcp_udp) -> Ends<u16> {
    Ends {
        source: Masked::new(spec.val.src_port, spec.mask.src_port, u16::from_be),
        destination: Masked::new(spec.val.dst_port, spec.mask.dst_port, u16::from_be),
    }
}

impl FlowAttr {
    /// Gives `EOPNOTSUPP` for what this type cannot say, and `EINVAL` if a header is named twice.
    ///
    /// # Safety
    ///
    /// `raw` is the argument of `create_flow` on `device`, and so is followed by its specifications.
    pub(crate) unsafe fn from_raw(
        device: *mut bindings::ib_device,
        raw: *const bindings::ib_flow_attr,
    ) -> Result<Self> {
        // SAFETY: By the safety requirements.
        let (head, port) = unsafe { (&*raw, port::validate(device, (*raw).port)?) };
        if head.flags & !bindings::IB_FLOW_ATTR_FLAGS_DONT_TRAP != 0 {
            return Err(EOPNOTSUPP);
        }
        let mut attr = Self {
            flow_type: head.type_.try_into()?,
            priority: head.priority,
            port,
            dont_trap: head.flags != 0,
            ethernet: None,
            ipv4: None,
            transport: None,
        };

        let mut next = raw.wrapping_add(1).cast::<u8>();
        /// Reads the specification at `next` as the given structure, and steps over it.
        macro_rules! take {
            ($spec:ident) => {{
                // SAFETY: `ib_uverbs` has written the whole structure that goes with the type.
                let spec = unsafe { next.cast::<bindings::$spec>().read_unaligned() };
                next = next.wrapping_add(spec.size.into());
                spec
            }};
        }
        for _ in 0..head.num_of_specs {
            // SAFETY: Each specification starts with its type, and follows the last directly.
            let is_repeated = match unsafe { next.cast::<u32>().read_unaligned() } {
                bindings::IB_FLOW_SPEC_ETH => {
                    let spec = ethernet(take!(ib_flow_spec_eth));
                    attr.ethernet.replace(spec).is_some()
                }
                bindings::IB_FLOW_SPEC_IPV4 => {
                    let spec = ipv4(take!(ib_flow_spec_ipv4))?;
                    attr.ipv4.replace(spec).is_some()
                }
                bindings::IB_FLOW_SPEC_TCP => {
                    let spec = TransportSpec::Tcp(ports(take!(ib_flow_spec_tcp_udp)));
                    attr.transport.replace(spec).is_some()
                }
                bindings::IB_FLOW_SPEC_UDP => {
                    let spec = TransportSpec::Udp(ports(take!(ib_flow_spec_tcp_udp)));
                    attr.transport.replace(spec).is_some()
                }
                _ => return Err(EOPNOTSUPP),
            };
            if is_repeated {
                return Err(EINVAL);
            }
        }
        Ok(attr)
    }
}
