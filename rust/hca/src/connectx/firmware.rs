// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mailboxes of the commands that only ConnectX has.

use super::phy::EthernetSpeed;

/// The value of [`InitHca::version`](crate::firmware::InitHca::version).
pub const INIT_HCA_VERSION: u8 = 2;
/// Log2 of the entries in each of the four parts of the cMPT, one for each [`CmptPart`].
pub const LOG_CMPT_PART_ENTRIES: u32 = 24;
/// The value of [`InitHca::log_eqs`](crate::firmware::InitHca::log_eqs) that makes firmware take the
/// table's size from [`InitHca::system_eqs`](crate::firmware::InitHca::system_eqs).
pub const LOG_EQS_OF_SYSTEM: u8 = 0x1f;

layout! {
    /// The output of QUERY_FUNC, whose input modifier is the function: 0 for the physical one.
    ///
    /// Firmware that reports [`system_eqs`](crate::firmware::DeviceCaps::system_eqs) shares them
    /// out at INIT_HCA. These counts then replace those of QUERY_DEV_CAP.
    pub struct QueryFunc[0x100] {
        /// The first EQ that the function may use.
        reserved_eqs, with_reserved_eqs: u16 = 0x04[31:16];
        /// One more than the last. It need not be a power of two.
        max_eqs, with_max_eqs: u16 = 0x04[15:0];
        reserved_uars, with_reserved_uars: u8 = 0x08[3:0];
    }

    /// The mailbox of MAD_DEMUX, whose input modifier is a management class.
    ///
    /// Each field is a mask of the attributes that firmware handles without the driver, for one
    /// method. A driver hands back all of what it read, including the words that have no name here.
    pub struct MadDemux[0x100] {
        set, with_set: u32 = 0x10;
        get_response, with_get_response: u32 = 0x20;
        trap, with_trap: u32 = 0x40;
        trap_repress, with_trap_repress: u32 = 0x70;
    }

    /// The output of QUERY_PORT.
    pub struct QueryPort[0x100] {
        link_up, with_link_up: bool = 0x00[31];
        autoneg_complete, with_autoneg_complete: bool = 0x00[30];
        /// Use SENSE_PORT to choose the protocol.
        sense_by_default, with_sense_by_default: bool = 0x00[28];
        suggests_ethernet, with_suggests_ethernet: bool = 0x00[27];
        ethernet, with_ethernet: bool = 0x00[25];
        infiniband, with_infiniband: bool = 0x00[24];
        autoneg, with_autoneg: bool = 0x00[23];
        max_mtu, with_max_mtu: u8 = 0x00[19:16];
        /// The largest MTU that an interface may have.
        ethernet_mtu, with_ethernet_mtu: u16 = 0x00[15:0];
        speed, with_speed: EthernetSpeed = 0x04[22:16];
        widths, with_widths: u8 = 0x04[11:8];
        log_max_gids, with_log_max_gids: u8 = 0x04[7:4];
        log_max_pkeys, with_log_max_pkeys: u8 = 0x04[3:0];
        log_max_vlans, with_log_max_vlans: u8 = 0x08[15:12];
        log_max_macs, with_log_max_macs: u8 = 0x08[11:8];
        /// 0 stands for 8.
        traffic_classes, with_traffic_classes: u8 = 0x08[7:4];
        max_vls, with_max_vls: u8 = 0x08[3:0];
        mac, with_mac: u64 = 0x10[47:0];
        transceiver, with_transceiver: u8 = 0x18[31:24];
        transceiver_oui, with_transceiver_oui: u32 = 0x18[23:0];
    }

    /// The input of MOD_STAT_CFG with modifier 0.
    pub struct StaticConfig[0x100] {
        change_page_size, with_change_page_size: bool = 0x00[8];
        /// Log2 of the size of a UAR page, less 12.
        log_page_size, with_log_page_size: u8 = 0x00[7:0];
    }

    /// The output of MOD_STAT_CFG with [`QUERY_PORT_ID`](super::modifier::QUERY_PORT_ID).
    pub struct PortId[0x100] {
        guid_high, with_guid_high: u32 = 0x14;
        guid_low, with_guid_low: u32 = 0x1c;
    }

    /// The input of SET_NODE, whose input modifier is 1.
    pub struct SetNode[0x40] {
        description, with_description: [u8; 64] = 0x00;
    }

    /// The counter that timestamps come from, where [`QueryFw`](crate::firmware::QueryFw) says.
    ///
    /// It runs at [`InitHca::clock_mhz`](crate::firmware::InitHca::clock_mhz).
    pub struct Clock[0x08] {
        high, with_high: u32 = 0x00;
        low, with_low: u32 = 0x04;
    }

    /// The output of DIAG_RPRT with [`TRANSPORT_COUNTERS`](super::modifier::TRANSPORT_COUNTERS).
    ///
    /// The input modifier is a port, or 0 for the whole adapter. Each field has the name of its
    /// file in `hw_counters`: `rq` counts as the responder, and `sq` as the requester.
    pub struct Diagnostics[0x200] {
        /// Local length errors.
        rq_num_lle, with_rq_num_lle: u32 = 0x00;
        sq_num_lle, with_sq_num_lle: u32 = 0x04;
        /// Local QP operation errors.
        rq_num_lqpoe, with_rq_num_lqpoe: u32 = 0x08;
        sq_num_lqpoe, with_sq_num_lqpoe: u32 = 0x0c;
        /// Local protection errors.
        rq_num_lpe, with_rq_num_lpe: u32 = 0x18;
        sq_num_lpe, with_sq_num_lpe: u32 = 0x1c;
        /// Flushed requests.
        rq_num_wrfe, with_rq_num_wrfe: u32 = 0x20;
        sq_num_wrfe, with_sq_num_wrfe: u32 = 0x24;
        /// Failed binds.
        sq_num_mwbe, with_sq_num_mwbe: u32 = 0x2c;
        /// Bad responses.
        sq_num_bre, with_sq_num_bre: u32 = 0x34;
        /// Invalid remote requests.
        sq_num_rire, with_sq_num_rire: u32 = 0x44;
        rq_num_rire, with_rq_num_rire: u32 = 0x48;
        /// Remote access errors.
        sq_num_rae, with_sq_num_rae: u32 = 0x4c;
        rq_num_rae, with_rq_num_rae: u32 = 0x50;
        /// Remote operation errors.
        sq_num_roe, with_sq_num_roe: u32 = 0x54;
        /// Requests that ran out of retries.
        sq_num_tree, with_sq_num_tree: u32 = 0x5c;
        /// Requests that ran out of RNR retries.
        sq_num_rree, with_sq_num_rree: u32 = 0x64;
        /// RNR NAKs.
        rq_num_rnr, with_rq_num_rnr: u32 = 0x68;
        sq_num_rnr, with_sq_num_rnr: u32 = 0x6c;
        /// Requests out of sequence.
        rq_num_oos, with_rq_num_oos: u32 = 0x100;
        sq_num_oos, with_sq_num_oos: u32 = 0x104;
        /// Whole adapter only: datagrams dropped for want of a receive request.
        rq_num_udsdprd, with_rq_num_udsdprd: u32 = 0x118;
        /// Duplicate requests. Only firmware that counts for each port has it.
        rq_num_dup, with_rq_num_dup: u32 = 0x130;
        /// Timeouts. Likewise.
        sq_num_to, with_sq_num_to: u32 = 0x134;
        /// Whole adapter only: CQ overruns.
        num_cqovf, with_num_cqovf: u32 = 0x1a0;
    }
}

impl MadDemux {
    /// Whether these are the restrictions of secure-host firmware, which hides SMPs from the driver.
    #[inline]
    pub const fn is_secure_host(&self) -> bool {
        self.set() != 0 && self.get_response() != 0 && self.trap() != 0 && self.trap_repress() != 0
    }
}

codes! {
    /// The immediate result of SENSE_PORT.
    pub struct SensedProtocol(u8) {
        NONE = 0,
        INFINIBAND = 1,
        ETHERNET = 2,
    }

    /// The parts of the cMPT, which needs an entry mapped for each queue.
    pub struct CmptPart(u8) {
        QP = 0,
        SRQ = 1,
        CQ = 2,
        EQ = 3,
    }
}
