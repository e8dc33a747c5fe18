// SPDX-License-Identifier: GPL-2.0

//! Ethernet ports as ports of the RDMA device.

use hca::{
    connectx::mac_from_bytes,
    mad::{
        port_capability,
        Attribute,
        Class,
        ClassPortInfo,
        Mad,
        Method,
        PortCounters,
        PortCountersExtended, //
    }, //
};
use kernel::{
    device::Device,
    prelude::*,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};
use mlxrs_core::ethernet::{
    port::Port,
    roce::RocePort, //
};
use rdma::{
    mad::{
        MadOutcome,
        MadRequest, //
    },
    port::{
        Mtu,
        PortAttr,
        PortImmutable, //
    },
    roce::RoceGid, //
};

/// The only P_Key of a RoCE port.
pub(crate) const DEFAULT_PKEY: u16 = 0xffff;

/// The lanes and the speed of each, coded as in [`PortAttr`], of links with at least so many Mb/s.
const LINKS: [(u32, (u8, u16)); 4] = [
    (56_000, (2, 16)),
    (40_000, (2, 4)),
    (20_000, (2, 2)),
    (10_000, (1, 4)),
];
const SLOWEST_LINK: (u8, u16) = (1, 1);

/// An Ethernet port with RoCE, and its network interface.
pub struct Roce {
    pub(crate) hardware: Arc<RocePort>,
    pub(crate) interface: ARef<Device>,
}

impl Roce {
    /// `None` if firmware has no RoCE.
    pub fn new(port: Port, interface: ARef<Device>) -> Result<Option<Self>> {
        let hardware = port.caps.roce.then(|| RocePort::new(port)).transpose()?;
        Ok(hardware.map(|hardware| Self {
            hardware,
            interface,
        }))
    }

    pub(crate) fn immutable(&self) -> PortImmutable {
        let port = &self.hardware.port;
        PortImmutable::Roce {
            gids: port.caps.gids,
            v2: port.hca().caps.dev.roce_v2(),
        }
    }

    /// All but the state and the active MTU, which are the interface's.
    pub(crate) fn query(&self) -> PortAttr {
        let port = &self.hardware.port;
        let link = port.query().ok().filter(|link| link.link_up());
        let mbps = link.and_then(|link| link.speed().megabits()).unwrap_or(0);
        let known = LINKS.iter().find(|&&(least, _)| mbps >= least);
        let (active_width, active_speed) = known.map_or(SLOWEST_LINK, |&(_, link)| link);
        PortAttr {
            max_mtu: Mtu::Bytes4096,
            cap_mask: port_capability::CONNECTION_MANAGEMENT,
            max_msg_size: port.hca().limits().max_message,
            max_vl_num: 1,
            active_width,
            active_speed,
            ..PortAttr::default()
        }
    }

    /// Stands in for the performance management agent, from which sysfs reads the port's counters.
    #[inline(never)]
    pub(crate) fn process_mad(
        &self,
        request: &MadRequest<'_>,
        output: &mut rdma::mad::Mad,
    ) -> Result<MadOutcome> {
        let mad = Mad::from_bytes(request.mad);
        if (mad.class(), mad.method()) != (Class::PERFORMANCE, Method::GET) {
            return Ok(MadOutcome::Unhandled);
        }
        let counters = || {
            self.hardware.counters().map(|counter| {
                PortCountersExtended::zeroed()
                    .with_port(request.port)
                    .with_transmitted_words(counter.tx_bytes() / 4)
                    .with_received_words(counter.rx_bytes() / 4)
                    .with_transmitted_packets(counter.tx_frames())
                    .with_received_packets(counter.rx_frames())
            })
        };
        let short = |count| u32::try_from(count).unwrap_or(u32::MAX);
        let reply = mad.with_method(Method::GET_RESPONSE);
        *output = match mad.attribute() {
            Attribute::CLASS_PORT_INFO => reply.with_payload(
                &ClassPortInfo::zeroed()
                    .with_base_version(1)
                    .with_class_version(1)
                    .with_extended_counters(true),
            ),
            Attribute::PORT_COUNTERS_EXTENDED => reply.with_payload(&counters()?),
            Attribute::PORT_COUNTERS => {
                let all = counters()?;
                reply.with_payload(
                    &PortCounters::zeroed()
                        .with_port(request.port)
                        .with_transmitted_words(short(all.transmitted_words()))
                        .with_received_words(short(all.received_words()))
                        .with_transmitted_packets(short(all.transmitted_packets()))
                        .with_received_packets(short(all.received_packets())),
                )
            }
            _ => return Ok(MadOutcome::Unhandled),
        }
        .to_bytes();
        Ok(MadOutcome::Reply)
    }

    pub(crate) fn add_gid(&self, RoceGid { index, gid, source }: &RoceGid) -> Result {
        let mac = mac_from_bytes(source.mac);
        self.hardware.add_gid(*index, *gid, source.is_v2, mac)
    }
}
