// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A minimal subnet manager, which reaches the switch through QP0.

use std::{cell::RefCell, rc::Rc};

use hca::{
    command::Opcode,
    connectx::{modifier::QUERY_DEMUX_RESTRICTIONS, MadDemux},
    mad::{
        Attribute, Class, Mad, MadStatus, Method, PortCounters, PortInfo, PortState, SwitchInfo,
    },
    multicast::{Group, GroupHash, Member},
    packet::{self, Bth, Deth, Grh, Lrh, PERMISSIVE_LID},
    qp::{QpContext, Service},
    wqe::{InlineSegment, SendFlags, SendOpcode},
    Layout,
};

use super::{
    driver::{bytes, command, Chip, Host},
    objects::Qp,
    world::World,
};

pub const SWITCH_LID: u16 = 9;
/// Port 2 has the LID of port 1, plus this.
pub const SECOND_PORT_LIDS: u16 = 16;
pub const GROUP_LID: u16 = packet::FIRST_MULTICAST_LID;
pub const GROUP_GID: [u8; 16] = *b"\xff\x12 a test group.";
pub const QP0: u32 = 1024;
/// Where QP0's region holds what it sends.
const OUTGOING: usize = 1024;

/// Two adapters of one chip, booted and with port 1 active. Their LIDs are 1 and 2.
pub fn pair(chip: &str) -> [Host; 2] {
    Host::bring_up(&World::new(&[chip, chip]), [chip, chip])
}

impl Host {
    /// Boots the adapters of `world`, and makes port 1 of each active.
    pub fn bring_up<const N: usize>(world: &Rc<RefCell<World>>, configs: [&str; N]) -> [Host; N] {
        Self::form_subnet(std::array::from_fn(|index| {
            Host::new(world, index, configs[index]).boot()
        }))
    }

    /// Makes port 1 of each adapter active.
    pub fn form_subnet<const N: usize>(mut hosts: [Host; N]) -> [Host; N] {
        hosts.iter_mut().for_each(Host::demultiplex_mads);
        hosts[0].open_port(1);
        hosts[0].open_qp0();
        Self::activate(&mut hosts, 1);

        let (mut routes, mut members) = ([0xff; 64], 0u16);
        for host in &hosts {
            let switch_port = 2 * host.index as u8 + 1;
            routes[usize::from(host.lid())] = switch_port;
            routes[usize::from(host.lid() + SECOND_PORT_LIDS)] = switch_port + 1;
            members |= 1 << switch_port;
        }
        let sm = &mut hosts[0];
        sm.set_switch(
            Attribute::PORT_INFO,
            0,
            &PortInfo::zeroed().with_lid(SWITCH_LID).to_bytes(),
        );
        sm.set_switch(
            Attribute::SWITCH_INFO,
            0,
            &SwitchInfo::zeroed().with_linear_top(63).to_bytes(),
        );
        sm.set_switch(Attribute::LINEAR_FORWARDING, 0, &routes);
        sm.set_switch(Attribute::MULTICAST_FORWARDING, 0, &members.to_be_bytes());
        hosts
    }

    /// Lets secure-host firmware have the MADs that it asks for.
    pub fn demultiplex_mads(&mut self) {
        if !self.caps().mad_demux() {
            return;
        }
        let query = command(Opcode::MAD_DEMUX, QUERY_DEMUX_RESTRICTIONS, 1);
        self.run(query, &[]).unwrap();
        let restrictions: MadDemux = self.output();
        assert!(restrictions.is_secure_host());
        self.must(Opcode::MAD_DEMUX, 1, &restrictions.to_bytes());
    }

    /// Makes one port of each adapter active.
    pub fn activate(hosts: &mut [Host], port: u32) {
        for index in 0..hosts.len() {
            hosts[index].open_port(port);
            let lid = hosts[index].lid() + if port == 2 { SECOND_PORT_LIDS } else { 0 };
            for state in [PortState::ARMED, PortState::ACTIVE] {
                let info = PortInfo::zeroed().with_lid(lid).with_state(state);
                let response =
                    hosts[index].local_mad(set(Attribute::PORT_INFO, port).with_payload(&info));
                assert_eq!(response.status(), MadStatus::OK);
                hosts[0].set_switch(
                    Attribute::PORT_INFO,
                    2 * index as u32 + port,
                    &info.to_bytes(),
                );
            }
            hosts[index].events();
        }
    }

    /// Sets the first bytes of an attribute of port 1, and zeroes the rest.
    pub fn set_own(&mut self, attribute: Attribute, modifier: u32, value: &[u8]) {
        let response = self.local_mad(set(attribute, modifier).with_data(padded(value)));
        assert_eq!(response.status(), MadStatus::OK);
    }

    pub fn local_mad(&mut self, mad: Mad) -> Mad {
        self.must(Opcode::MAD_IFC, 1, &mad.to_bytes());
        self.output()
    }

    pub fn port_info(&mut self) -> PortInfo {
        self.local_mad(Mad::get(Attribute::PORT_INFO, 1)).payload()
    }

    pub fn port_counters(&mut self) -> PortCounters {
        let request = Mad::get(Attribute::PORT_COUNTERS, 0).with_class(Class::PERFORMANCE);
        self.local_mad(request).payload()
    }

    pub fn open_qp0(&mut self) {
        self.must(Opcode::CONF_SPECIAL_QP, QP0, &[]);
        let mut qp = self.create_qp_with(
            QpContext::zeroed().with_service(Service::MLX).with_qpn(QP0),
            4,
        );
        self.connect(&qp, 0, 0);
        let region = self.register(1);
        self.receive(&mut qp, &[region.local(0, OUTGOING as u32)]);
        self.qp0 = Some((qp, region));
    }

    /// The MAD that QP0 has received, if any.
    pub fn take_mad(&mut self) -> Option<Mad> {
        let (mut qp, region) = self.qp0.take().unwrap();
        let arrived = self.poll(&mut qp).iter().any(|wc| !wc.is_send);
        if arrived {
            self.receive(&mut qp, &[region.local(0, OUTGOING as u32)]);
        }
        self.qp0 = Some((qp, region));
        arrived.then(|| Mad::read_from(&self.read(&region, Grh::SIZE, Mad::SIZE)))
    }

    /// Sends a MAD from QP0, and returns the answer if one comes at once.
    pub fn exchange(&mut self, dlid: u16, mad: Mad) -> Option<Mad> {
        let lrh = Lrh::zeroed()
            .with_virtual_lane(packet::MANAGEMENT_VL)
            .with_next_header(packet::NEXT_IS_BTH)
            .with_dlid(dlid)
            .with_packet_words(72);
        let headers = [
            bytes(&lrh),
            bytes(&Bth::zeroed().with_opcode(packet::UD_SEND)),
            bytes(&Deth::zeroed()),
        ];

        let (mut qp, region) = self.qp0.take().unwrap();
        self.write(&region, OUTGOING, &mad.to_bytes());
        let payload = region.local(OUTGOING as u64, Mad::SIZE as u32).to_bytes();
        let flags = SendFlags::zeroed().with_vl15(true).with_dlid(dlid);
        self.send_with(
            &mut qp,
            SendOpcode::SEND,
            flags,
            &[&inline(&headers.concat()), &payload, &inline(&[0; 4])],
        );
        self.qp0 = Some((qp, region));
        self.take_mad()
    }

    /// Sends a MAD along `ports`, the first of which is the adapter's own.
    pub fn exchange_directed(&mut self, ports: &[u8], mad: Mad) -> Option<Mad> {
        let mut path = [0; 64];
        path[1..=ports.len()].copy_from_slice(ports);
        let mad = mad
            .with_class(Class::SUBNET_DIRECTED)
            .with_initial_path(path);
        self.exchange(
            PERMISSIVE_LID,
            mad.with_hop_count(ports.len() as u8).with_hop_pointer(1),
        )
    }

    pub fn set_switch(&mut self, attribute: Attribute, modifier: u32, value: &[u8]) {
        let response =
            self.exchange_directed(&[1], set(attribute, modifier).with_data(padded(value)));
        assert_eq!(response.map(|mad| mad.status()), Some(MadStatus::OK));
    }

    /// Makes `qps` the members of [`GROUP_GID`], in an entry that is chained behind another group.
    pub fn join(&mut self, qps: &[&Qp], block_loopback: bool) {
        const OVERFLOW_ENTRY: u32 = 12;
        let hash = self.must(
            Opcode::MGID_HASH,
            0,
            &GroupHash::zeroed().with_gid(GROUP_GID).to_bytes(),
        );
        self.must(
            Opcode::WRITE_MCG,
            hash as u32,
            &Group::zeroed()
                .with_gid([1; 16])
                .with_next(OVERFLOW_ENTRY)
                .to_bytes(),
        );

        let mut entry = bytes(
            &Group::zeroed()
                .with_gid(GROUP_GID)
                .with_member_count(qps.len() as u32),
        );
        let member = Member::zeroed()
            .with_valid(self.chip != Chip::ConnectX)
            .with_block_loopback(block_loopback);
        entry.extend(
            qps.iter()
                .flat_map(|qp| member.with_qpn(qp.number).to_bytes()),
        );
        entry.resize(256, 0);
        self.must(Opcode::WRITE_MCG, OVERFLOW_ENTRY, &entry);
    }
}

pub fn inline(data: &[u8]) -> Vec<u8> {
    let header = InlineSegment::zeroed()
        .with_is_inline(true)
        .with_length(data.len() as u16);
    [&header.to_bytes(), data].concat()
}

pub fn set(attribute: Attribute, modifier: u32) -> Mad {
    Mad::get(attribute, modifier).with_method(Method::SET)
}

fn padded(value: &[u8]) -> [u8; 64] {
    let mut data = [0; 64];
    data[..value.len()].copy_from_slice(value);
    data
}
