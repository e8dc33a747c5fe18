// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chips, and what a front end does for one: it turns its formats into the shared model's.

mod connectx;
mod infinihost;
mod recorded;

use std::ops::Range;

use hca::{
    firmware::{DeviceCaps, InitHca, QueryFw},
    qp::{OptionalParams, QpContext},
    wqe::DatagramSegment,
    Layout, PAGE_SHIFT,
};

pub(crate) use self::connectx::FUNCTION_EQS;
use crate::{
    adapter::{Adapter, Completion, Cq, Device, Eq, Fault, Memory, Requester, Slots, Tables},
    bus::Buffer,
    config::Feature,
    firmware::{Command, Mailbox, Reply},
    subnet::GIDS,
    trace::Tracer,
    transport::{Paths, Resources, Srq},
    violation::Checked,
    Config,
};

/// A programming model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    ConnectX,
    Tavor,
    Arbel,
}

/// A product.
#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) name: &'static str,
    pub(crate) family: Family,
    pub(crate) device_id: u16,
    pub(crate) revision: u8,
    /// It is a PCI Express device.
    pub(crate) express: bool,
    pub(crate) ports: u8,
    /// A mask in the encoding of PortInfo.
    pub(crate) speeds: u8,
    pub(crate) firmware: [u16; 3],
}

const SDR: u8 = 0b001;
const DDR: u8 = 0b011;
const QDR: u8 = 0b111;

const CONNECTX_3: Model = Model {
    name: "ConnectX-3",
    family: Family::ConnectX,
    device_id: 0x1003,
    revision: 0x00,
    express: true,
    ports: 2,
    speeds: QDR,
    firmware: [2, 42, 5000],
};
const CONNECTX_2: Model = Model {
    name: "ConnectX-2",
    device_id: 0x673c,
    revision: 0xb0,
    firmware: [2, 9, 1000],
    ..CONNECTX_3
};
const TAVOR: Model = Model {
    name: "InfiniHost",
    family: Family::Tavor,
    device_id: 0x5a44,
    revision: 0xa1,
    express: false,
    ports: 2,
    speeds: SDR,
    firmware: [3, 5, 0],
};
const ARBEL: Model = Model {
    name: "InfiniHost III Ex",
    family: Family::Arbel,
    device_id: 0x6282,
    revision: 0x20,
    express: true,
    ports: 2,
    speeds: DDR,
    firmware: [5, 3, 0],
};
const SINAI: Model = Model {
    name: "InfiniHost III Lx",
    device_id: 0x6274,
    ports: 1,
    firmware: [1, 2, 0],
    ..ARBEL
};

pub(crate) static MODELS: [Model; 9] = [
    CONNECTX_3,
    Model {
        name: "ConnectX-3 Pro",
        device_id: 0x1007,
        ..CONNECTX_3
    },
    CONNECTX_2,
    Model {
        device_id: 0x6746,
        ..CONNECTX_2
    },
    TAVOR,
    Model {
        family: Family::Tavor,
        device_id: 0x6278,
        firmware: [4, 8, 200],
        ..ARBEL
    },
    ARBEL,
    SINAI,
    Model {
        device_id: 0x5e8c,
        ..SINAI
    },
];

impl Model {
    pub(crate) fn is_sinai(&self) -> bool {
        self.name == SINAI.name
    }
}

impl Family {
    /// As the command line has it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ConnectX => "connectx3",
            Self::Tavor => "tavor",
            Self::Arbel => "arbel",
        }
    }

    pub(crate) fn default_model(self) -> &'static Model {
        match self {
            Self::ConnectX => &CONNECTX_3,
            Self::Tavor => &TAVOR,
            Self::Arbel => &ARBEL,
        }
    }

    pub(crate) fn front_end(self) -> &'static dyn FrontEnd {
        match self {
            Self::ConnectX => &connectx::ConnectX,
            Self::Tavor => &infinihost::InfiniHost { mem_free: false },
            Self::Arbel => &infinihost::InfiniHost { mem_free: true },
        }
    }

    /// As a code: 4096 bytes on ConnectX, and 2048 before it.
    pub(crate) fn max_mtu(self) -> u8 {
        if self == Self::ConnectX {
            5
        } else {
            4
        }
    }
}

/// Methods that return an `Option` return `None` for what the chip does not have.
pub(crate) trait FrontEnd: Sync {
    fn msix_vectors(&self) -> usize;
    /// Of the UAR BAR and the DDR BAR.
    fn bar_sizes(&self, config: &Config) -> [u64; 2];

    /// Register values are in the host's byte order, and doorbell words in the wire's.
    fn read_register(&self, adapter: &mut Adapter, offset: usize) -> Option<u32>;
    fn write_register(&self, adapter: &mut Adapter, offset: usize, value: u32) -> Option<Checked>;
    /// `words` are the one written to this page before, and the one now written at `offset`.
    fn write_doorbell(
        &self,
        adapter: &mut Adapter,
        page: u32,
        offset: usize,
        words: [u32; 2],
    ) -> Option<Checked>;

    /// Runs a command that is this chip's alone.
    fn command(&self, adapter: &mut Adapter, command: &Command) -> Option<Reply>;
    fn describe_firmware(&self, config: &Config, common: QueryFw) -> QueryFw;
    fn caps(&self, config: &Config) -> DeviceCaps;
    /// Where tables may lie.
    fn context_space(&self, icm_size: u64) -> Range<u64> {
        0..icm_size
    }
    /// Adds to the tables that all chips have, and checks the rest of INIT_HCA.
    fn extend_tables(&self, caps: &DeviceCaps, init: &InitHca, tables: &mut Tables) -> Checked;

    fn decode_eq(&self, device: &Device, mailbox: &Mailbox) -> Checked<Eq>;
    fn decode_cq(&self, device: &Device, mailbox: &Mailbox, cqn: u32) -> Checked<Cq>;
    fn decode_resize(&self, old: &Slots, mailbox: &Mailbox) -> Slots;
    fn decode_srq(&self, device: &Device, mailbox: &Mailbox, srqn: u32) -> Checked<Srq>;
    fn encode_srq(&self, srq: &Srq, posted: u16, mailbox: &Mailbox) -> Reply;
    fn decode_resources(
        &self,
        device: &Device,
        context: &QpContext,
        qpn: u32,
    ) -> Checked<Resources>;
    fn trace_qp(&self, tracer: Tracer, context: QpContext);
    fn decode_paths(&self, context: &QpContext) -> Paths;
    fn encode_paths(&self, context: QpContext, paths: &Paths) -> QpContext;
    fn check_static_rate(&self, _device: &Device, _code: u8) -> Checked {
        Ok(())
    }
    /// Makes `port` and `rnr_retry` mean those of the primary path.
    fn translate_marks(&self, marked: OptionalParams) -> OptionalParams;

    fn decode_datagram(
        &self,
        _memory: &Memory,
        _who: Requester,
        segment: &[u8],
    ) -> Result<DatagramSegment, Fault> {
        Ok(DatagramSegment::read_from(segment))
    }
    fn write_cqe(
        &self,
        entry: &Buffer,
        completion: &Completion,
        timestamp: Option<u64>,
        owner: bool,
    );
}

/// What every chip offers.
fn common_caps(config: &Config) -> DeviceCaps {
    DeviceCaps::zeroed()
        .with_rc(true)
        .with_uc(true)
        .with_ud(true)
        .with_srq(true)
        .with_atomics(config.has(Feature::Atomics))
        .with_path_migration(config.has(Feature::Migration))
        .with_ipoib_checksum(config.has(Feature::Checksums))
        .with_multicast(true)
        .with_windows(config.has(Feature::Windows))
        .with_bad_pkey_counter(true)
        .with_bad_qkey_counter(true)
        .with_address_vector_port_check(true)
        .with_ports(config.ports)
        .with_max_mtu(config.family().max_mtu())
        .with_port_widths(3)
        .with_max_vls(4)
        .with_log_max_gids(GIDS.ilog2() as u8)
        .with_log_max_pkeys(config.profile.pkeys.ilog2() as u8)
        .with_ack_delay(15)
        .with_log_max_qp_size(14)
        .with_log_max_srq_size(14)
        .with_log_max_cqs(16)
        .with_log_reserved_cqs(7)
        .with_log_reserved_mpts(4)
        .with_log_reserved_mtts(4)
        .with_log_max_initiator_depth(7)
        .with_log_max_responder_depth(7)
        .with_log_max_groups(13)
        .with_log_max_pds(15)
        .with_reserved_pds(4)
        .with_reserved_uars(1)
        .with_log_min_page_size(PAGE_SHIFT)
        .with_max_send_wqe_size(1008)
        .with_max_receive_wqe_size(512)
        .with_qp_entry_size(256)
        .with_mtt_entry_size(8)
        .with_mpt_entry_size(64)
}

/// Checks a work queue's size against the limit that firmware gave.
fn check_queue_size(log_size: u8, log_max: u8) -> Checked {
    require!(
        log_size <= log_max,
        BadParameter,
        "a queue of 2^{log_size} requests"
    );
    Ok(())
}
