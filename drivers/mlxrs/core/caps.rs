// SPDX-License-Identifier: GPL-2.0

//! What an adapter can do. Probe works it out once, so that the other code need not know the chip.

use crate::icm::plan::Plan;
use core::ops::Range;
use hca::{
    firmware::{
        DeviceCaps,
        QueryFw, //
    },
    wqe::UNIT, //
};
use queue::{
    layout::WqLimits,
    segment::MAX_WQE_UNITS,
    Error,
    Result, //
};

/// Two to the power of what firmware says, but at most to the power of `cap`, which is below 32.
#[inline]
pub fn power(log: u8, cap: u8) -> u32 {
    1 << log.min(cap)
}

/// The table sizes that suit a chip, as logarithms.
pub(crate) struct Profile {
    pub(crate) qps: u8,
    pub(crate) cqs: u8,
    pub(crate) srqs: u8,
    pub(crate) mpts: u8,
    pub(crate) responder_depth: u8,
    pub(crate) mcg_entry_size: u8,
}

/// How many objects there are, and how large: what the driver wants, within what firmware allows.
///
/// Each range holds the numbers that the driver may use. Those below it are firmware's, and its end
/// is the size of the table.
#[derive(Default)]
pub struct Limits {
    /// QPNs.
    pub qps: Range<u32>,
    /// CQNs.
    pub cqs: Range<u32>,
    /// SRQNs.
    pub srqs: Range<u32>,
    /// EQNs.
    pub eqs: Range<u32>,
    /// MPT entries, one for each region or window.
    pub mpts: Range<u32>,
    /// MTT entries, one for each page of a region or ring.
    pub mtts: Range<u32>,
    /// PDs.
    pub pds: Range<u32>,
    /// XRC domains. The range is empty without XRC.
    pub xrcds: Range<u32>,
    /// UARs, in host pages. The first is the kernel's.
    pub uars: Range<u32>,
    /// The QPN of port 1's QP0. Port 2's follows it, and then QP1 of each.
    pub special_qps: u32,
    /// Entries in the multicast table, of which half are hash buckets.
    pub mcgs: u32,
    /// The bytes in each of those.
    pub mcg_entry_size: u32,
    /// Completions in a CQ.
    pub max_cqe: u32,
    /// The sizes of a QP's work queues.
    pub wq: WqLimits,
    /// Scatter entries of an RDMA read, if that is fewer.
    pub max_read_sge: u32,
    /// Requests in an SRQ.
    pub max_srq_wr: u32,
    /// Scatter entries of those.
    pub max_srq_sge: u32,
    /// Bytes in a message.
    pub max_message: u32,
    /// Reads and atomics that a QP has outstanding.
    pub initiator_depth: u32,
    /// Reads and atomics that a QP serves at once.
    pub responder_depth: u32,
}

impl Limits {
    /// Takes what all chips report alike. Each chip then amends the rest.
    pub(crate) fn new(dev: &DeviceCaps, profile: &Profile, page_shift: usize) -> Self {
        let range = |log_reserved, log_max, wanted| power(log_reserved, 16)..power(log_max, wanted);
        let uar_area = power(dev.log_uar_area_mib(), 11) << 20;
        Self {
            qps: range(dev.log_reserved_qps(), dev.log_max_qps(), profile.qps),
            cqs: range(dev.log_reserved_cqs(), dev.log_max_cqs(), profile.cqs),
            srqs: range(dev.log_reserved_srqs(), dev.log_max_srqs(), profile.srqs),
            eqs: range(dev.log_reserved_eqs(), dev.log_max_eqs(), 7),
            mpts: range(dev.log_reserved_mpts(), dev.log_max_mpts(), profile.mpts),
            mtts: power(dev.log_reserved_mtts(), 16)..0,
            pds: dev.reserved_pds().into()..power(dev.log_max_pds(), 15),
            xrcds: 0..0,
            uars: dev.reserved_uars().into()..uar_area >> page_shift,
            special_qps: 0,
            mcgs: power(dev.log_max_groups(), 13),
            mcg_entry_size: 1 << profile.mcg_entry_size,
            // One slot stays empty, or is kept for the resize marker. Counters have 24 bits, of
            // which one is the lap.
            max_cqe: power(dev.log_max_cq_size(), 23) - 1,
            wq: WqLimits {
                // The size fields of contexts have four bits.
                max_wr: power(dev.log_max_qp_size(), 15),
                max_sge: dev.max_send_segments().into(),
                max_wqe_size: u32::from(dev.max_send_wqe_size()).min((MAX_WQE_UNITS * UNIT) as u32),
            },
            max_read_sge: u32::MAX,
            max_srq_wr: power(dev.log_max_srq_size(), 15) - 1,
            max_srq_sge: 0,
            max_message: 1 << 31,
            initiator_depth: power(dev.log_max_initiator_depth(), 7),
            responder_depth: power(dev.log_max_responder_depth(), profile.responder_depth),
        }
    }

    /// Keeps `count` QPNs from `first` on for QP0 and QP1, and leaves those below them unused.
    ///
    /// IPoIB's hardware address holds the next QPN, so each chip places them as its C driver does.
    pub(crate) fn place_special_qps(&mut self, first: u32, count: u32) {
        (self.special_qps, self.qps.start) = (first, first + count);
    }

    /// Fails with the name of a resource of which there is too little to use the adapter.
    pub(crate) fn validate(&self) -> core::result::Result<(), &'static str> {
        [
            (self.qps.is_empty(), "QPs"),
            (self.cqs.is_empty(), "CQs"),
            (self.eqs.len() < 3, "EQs"),
            (self.mpts.is_empty(), "memory keys"),
            (self.mtts.is_empty(), "translation entries"),
            (self.pds.is_empty(), "PDs"),
            (self.uars.is_empty(), "doorbell pages"),
            (self.mcgs < 2, "multicast groups"),
            (self.max_cqe == 0, "CQ entries"),
            (self.wq.max_wr == 0, "work requests"),
            (self.wq.max_sge == 0, "gather entries"),
        ]
        .into_iter()
        .try_for_each(|(lacking, what)| if lacking { Err(what) } else { Ok(()) })
    }

    /// The entry of the QP table that `qpn` names.
    pub fn qp_index(&self, qpn: u32) -> u32 {
        qpn & self.qps.end.wrapping_sub(1)
    }

    /// Whether the adapter has XRC.
    pub fn has_xrc(&self) -> bool {
        !self.xrcds.is_empty()
    }

    /// The slots in a CQ that holds `entries` completions.
    pub fn cq_slots(&self, entries: u32) -> Result<u32> {
        if entries == 0 || entries > self.max_cqe {
            return Err(Error::Invalid);
        }
        Ok((entries + 1).next_power_of_two())
    }
}

/// How an adapter finds the QPs for a multicast packet or an Ethernet frame. INIT_HCA fixes it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SteeringMode {
    /// Groups are in the multicast table, and an Ethernet port calculates a QPN.
    #[default]
    A0,
    /// Ethernet addresses are in that table too.
    B0,
    /// Firmware keeps rules for both.
    DeviceManaged,
}

/// What only some chips or firmwares have or need. The default is to lack each.
#[derive(Default)]
pub struct Features {
    /// CQ slots have 64 bytes, and not 32.
    pub large_cqes: bool,
    /// EQ slots have 64 bytes, and not 32.
    pub large_eqes: bool,
    /// A CQ's events can be delayed.
    pub cq_moderation: bool,
    /// The bits of the clock with which CQEs can be stamped.
    pub timestamp_mask: u64,
    /// The clock's BAR and offset, if firmware says that its page holds nothing private.
    pub public_clock: Option<(u32, u64)>,
    /// Masked atomics, remote invalidation, and the blocking of a QP's own multicasts.
    pub extended: bool,
    /// IP checksums of datagrams.
    pub checksum_offload: bool,
    /// Large send offload.
    pub lso: bool,
    /// The bit to set in the QPN of an XRC target. The adapter ignores it, and repeats it in CQEs.
    pub xrc_target_mark: u32,
    /// An SRQ can be given more slots.
    pub srq_growth: bool,
    /// The most pages in a fast registration.
    pub fast_register_pages: u32,
    /// An MPT entry can be rewritten under its key.
    pub reregistration: bool,
    /// Memory windows of type 1.
    pub type_1_windows: bool,
    /// Memory windows of type 2.
    pub type_2_windows: bool,
    /// A key for all bus addresses in any kernel PD.
    pub reserved_lkey: Option<u32>,
    /// Contexts name a ring by the key of a region, and not by its MTT entries.
    pub rings_are_regions: bool,
    /// Contexts name MTT entries by their address, and not by their offset in the table.
    pub absolute_mtt: bool,
    /// A datagram's WQE points to its address vector, and does not hold a copy.
    pub av_in_memory: bool,
    /// The bytes of doorbell records that each UAR has in the ICM.
    pub uar_context_size: u32,
    /// A multicast entry counts its members, and does not mark each as valid.
    pub counts_mcg_members: bool,
    /// How the adapter steers.
    pub steering: SteeringMode,
    /// Firmware's agent takes Mellanox's own subnet management attributes.
    pub vendor_smps: bool,
    /// Firmware has an agent for congestion control.
    pub congestion_mads: bool,
    /// Software chooses the virtual lane of what QP1 sends.
    pub software_vl: bool,
    /// Firmware has events for what the subnet manager changes.
    pub management_events: bool,
    /// Firmware answers the subnet manager by itself, and hides those MADs from the driver.
    pub secure_host: bool,
    /// The hardware revision is that of QUERY_ADAPTER, and not that of NodeInfo.
    pub revision_from_board: bool,
    /// The mask of the events to ask for besides those that all chips have.
    pub own_events: u64,
    /// The BAR of the buffer in which firmware reports a catastrophic error.
    pub error_buffer_bar: u32,
    /// Only that buffer's first word tells of an error. The others may hold old text.
    pub error_in_first_word: bool,
    /// The health buffer's offset in the control BAR, if that BAR can be dumped.
    pub health_buffer: Option<usize>,
}

impl Features {
    /// Whether there is any type of memory window.
    pub fn has_windows(&self) -> bool {
        self.type_1_windows || self.type_2_windows
    }
}

/// What runs on a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// InfiniBand.
    InfiniBand,
    /// Ethernet.
    Ethernet,
}

/// What is to run on a port that can run either protocol.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PortType {
    /// What firmware says.
    #[default]
    Default,
    /// This protocol.
    Fixed(Protocol),
    /// What firmware senses on the cable, and until then this protocol.
    Sensed(Protocol),
}

/// What a port can do.
#[derive(Clone, Copy, Default)]
pub struct PortCaps {
    /// It runs InfiniBand.
    pub infiniband: bool,
    /// It runs Ethernet.
    pub ethernet: bool,
    /// It runs Ethernet, and carries verbs on that.
    pub roce: bool,
    /// It could run the other protocol too.
    pub is_dual: bool,
    /// Firmware can sense which of them the cable carries.
    pub can_sense: bool,
    /// Its protocol follows what firmware senses.
    pub is_sensed: bool,
    /// Its permanent Ethernet address.
    pub mac: u64,
    /// The length of its MAC table, a power of two.
    pub macs: u16,
    /// The length of its VLAN table.
    pub vlans: u16,
    /// Its largest Ethernet MTU, in bytes.
    pub ethernet_mtu: u16,
    /// The length of its GID table.
    pub gids: u16,
    /// The length of its P_Key table.
    pub pkeys: u16,
    /// Its largest MTU, coded as in PortInfo.
    pub max_mtu: u8,
    /// The largest that it is to offer the subnet manager.
    pub mtu: u8,
    /// Its most virtual lanes, as firmware codes them.
    pub max_vls: u8,
    /// The mask of its link widths.
    pub widths: u8,
}

impl PortCaps {
    /// What runs on it, unless it is absent.
    pub fn protocol(&self) -> Option<Protocol> {
        let ethernet = self.ethernet.then_some(Protocol::Ethernet);
        self.infiniband.then_some(Protocol::InfiniBand).or(ethernet)
    }

    /// The length of a GID, P_Key, MAC or VLAN table, as far as the index fields of contexts reach.
    pub(crate) fn table_size(log_size: u8) -> u16 {
        1 << log_size.min(7)
    }
}

/// All that is known of an adapter before its tables are set up.
#[derive(Default)]
pub struct Caps {
    /// Firmware's answer to QUERY_FW.
    pub fw: QueryFw,
    /// Firmware's answer to QUERY_DEV_CAP.
    pub dev: DeviceCaps,
    /// How many objects there are, and how large.
    pub limits: Limits,
    /// What this chip has that others lack.
    pub features: Features,
    /// Ports 1 and 2. One that is absent runs no protocol.
    pub ports: [PortCaps; 2],
    /// Where each table lies.
    pub plan: Plan,
}

impl Caps {
    /// Port `number`, counted from 1, if it carries verbs.
    #[inline]
    pub fn port(&self, number: u8) -> Result<&PortCaps> {
        let port = self.ports.get(usize::from(number).wrapping_sub(1));
        port.filter(|port| port.infiniband || port.roce)
            .ok_or(Error::Invalid)
    }

    /// The counter of what the QPs of a RoCE port send and receive, if firmware has counters.
    pub fn roce_counter(&self, number: u8) -> Option<u8> {
        // The last counter counts nothing.
        let is_there = self.dev.counters() && u32::from(number) < self.dev.max_counters();
        self.port(number)
            .ok()
            .filter(|port| port.roce && is_there)?;
        number.checked_sub(1)
    }

    /// Whether any port carries verbs on Ethernet.
    pub fn has_roce(&self) -> bool {
        self.ports.iter().any(|port| port.roce)
    }

    /// The most receive work queues that a raw packet QP can spread frames over, or zero.
    pub fn max_rss_queues(&self) -> u32 {
        let log = self.dev.log_max_rss_qps();
        u32::from(self.has_roce() && self.dev.rss_toeplitz() && log != 0) << log
    }

    /// Whether verbs can steer frames.
    pub fn has_flows(&self) -> bool {
        self.has_roce() && self.features.steering == SteeringMode::DeviceManaged
    }

    /// Whether any port runs `protocol`.
    pub fn runs(&self, protocol: Protocol) -> bool {
        self.ports
            .iter()
            .any(|port| port.protocol() == Some(protocol))
    }

    /// The bytes in a slot of a CQ.
    pub fn cqe_size(&self) -> u32 {
        queue::cqe::ENTRY_SIZE << u32::from(self.features.large_cqes)
    }
}
