// SPDX-License-Identifier: GPL-2.0

//! The traits of the hardware blocks that only commands touch.

use crate::{
    address::{
        DoorbellAddress,
        RingAddress, //
    },
    caps::{
        Caps,
        PortCaps,
        PortType,
        Protocol, //
    },
    cmd::{
        Cmd,
        Command,
        Failure, //
    },
    firmware::Firmware,
    icm::plan::Plan,
    port::state::Port,
    qp::transition::QpHal,
    reset::Quirks,
    undo::Undo, //
};
use hca::{
    firmware::{
        DeviceCaps,
        InitHca, //
    },
    memory::Mpt,
    qp::AddressVector,
    Field, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use queue::layout::WqLayout;
use support::pci::Function;

/// What a PCI ID says about an adapter.
pub struct Model {
    /// The part number that sysfs shows, unless it is made from the device ID.
    pub name: Option<&'static str>,
    /// The name that the in-tree driver gives its RDMA devices, with `%d` for their number.
    pub in_tree_name: &'static CStr,
    /// The last firmware that was released for it, if earlier ones are known to have faults.
    pub(crate) final_firmware: [u16; 3],
    /// Its ports may run Ethernet.
    pub has_port_types: bool,
    /// How its control registers work.
    pub quirks: Quirks,
    /// Its start-up.
    pub boot: &'static dyn BootHal,
    /// Its regions.
    pub mpt: &'static dyn MptHal,
    pub(crate) cq: &'static dyn CqHal,
    pub(crate) qp: &'static dyn QpHal,
    pub(crate) srq: &'static dyn SrqHal,
    pub(crate) port: &'static dyn PortHal,
    pub(crate) av: &'static dyn AvHal,
    /// Its transport counters, if firmware keeps any.
    pub counters: Option<&'static dyn CounterHal>,
}

/// The administrator's choices.
#[derive(Clone, Copy)]
pub struct Options {
    /// The logarithm of the MTT's size, or zero to suit the machine.
    pub log_mtt_entries: u8,
    /// Allows RESIZE_SRQ, which no card has been seen to run.
    pub srq_resize: bool,
    /// There is a driver for Ethernet ports. Without one they stay down.
    pub ethernet: bool,
    /// An adapter with an Ethernet port is to use device-managed steering, if it has that.
    pub flow_steering: bool,
    /// What is to run on each port.
    pub port_types: [PortType; 2],
    /// The largest MTU that each is to offer on InfiniBand, coded as in PortInfo.
    pub port_mtus: [u8; 2],
    /// The most entries to use of a port's MAC table, a power of two.
    pub max_macs: u16,
    /// CQEs and EQEs are to have 64 bytes, if firmware offers that.
    pub large_entries: bool,
}

/// How a chip is brought up. The methods are in the order of their use.
pub trait BootHal: Sync {
    /// Starts the firmware of an adapter that has just been reset.
    fn start_firmware(&self, cmd: &Arc<Cmd>) -> Result<Firmware>;

    /// Works the limits and the features out from firmware's answers.
    fn decode_caps(&self, caps: &mut Caps, function: &Function, options: &Options);

    /// Chooses how to steer, for an adapter whose Ethernet ports will be used.
    fn choose_steering(&self, _caps: &mut Caps, _options: &Options) {}

    /// Asks for the tables that the families size differently.
    fn request_tables(&self, caps: &mut Caps);

    /// Names the tables that are parts of others, once those have their places.
    fn divide_tables(&self, _plan: &mut Plan) {}

    /// Adds the chip's own fields to INIT_HCA.
    fn amend_init_hca(&self, init_hca: InitHca, caps: &Caps) -> InitHca;

    /// Finds out what firmware only decides at INIT_HCA.
    fn after_init_hca(&self, _cmd: &Cmd, _caps: &mut Caps) -> Result {
        Ok(())
    }
}

/// How a chip's MPT works.
pub trait MptHal: Sync {
    /// The page sizes to use for a region of `length` bytes, as a mask.
    fn page_sizes(&self, length: u64) -> usize;

    /// The key for an entry's ID: as the entry holds it, and as work requests give it.
    fn keys(&self, name: u32) -> (u32, u32);

    /// Completes a region's entry. One for fast registration has no page size yet.
    fn amend(&self, mpt: Mpt, page_shift: u8) -> Mpt;
}

/// What goes into the context of a new CQ.
pub struct CqParams {
    /// Its number.
    pub cqn: u32,
    /// Its ring.
    pub ring: RingAddress,
    /// The number of slots there, a power of two.
    pub slots: u32,
    /// Its doorbells.
    pub doorbells: DoorbellAddress,
    /// The EQ of its completion events.
    pub eqn: u8,
    /// The EQ of its errors.
    pub error_eqn: u8,
    /// Its CQEs have timestamps.
    pub timestamps: bool,
}

/// The commands of a chip's CQs.
pub(crate) trait CqHal: Sync {
    fn sw2hw(&self, cmd: &Arc<Cmd>, params: &CqParams) -> Result<Undo>;

    /// Completes and runs `modify_cq`, as a move to `ring`.
    fn resize(
        &self,
        cmd: &Cmd,
        modify_cq: Command,
        ring: RingAddress,
        log_size: u8,
    ) -> Result<(), Failure>;

    fn moderate(&self, _cmd: &Cmd, _cqn: u32, _count: u16, _period: u16) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// What goes into the context of a new SRQ.
pub struct SrqParams {
    /// Its number.
    pub srqn: u32,
    /// Its PD.
    pub pd: u32,
    /// Its slots.
    pub layout: WqLayout,
    /// Its ring.
    pub ring: RingAddress,
    /// Its doorbells.
    pub doorbells: DoorbellAddress,
    /// The EQ of asynchronous events.
    pub eqn: u8,
    /// For XRC: its domain, and the CQ of its receives.
    pub xrc: Option<(u16, u32)>,
}

/// The commands of a chip's SRQs.
pub(crate) trait SrqHal: Sync {
    fn sw2hw(&self, cmd: &Arc<Cmd>, params: &SrqParams) -> Result<Undo>;

    /// Runs `query_srq`, and returns the limit in its answer.
    fn limit(&self, cmd: &Cmd, query_srq: Command) -> Result<u16>;

    /// It is only called if the features include `srq_growth`.
    fn grow(
        &self,
        cmd: &Cmd,
        caps: &Caps,
        srqn: u32,
        layout: &WqLayout,
        ring: RingAddress,
    ) -> Result;
}

/// The commands of a chip's ports.
pub(crate) trait PortHal: Sync {
    /// Finds out what port `number` can do, and which protocol it runs.
    fn query(&self, cmd: &Cmd, dev: &DeviceCaps, number: u8, wanted: PortType) -> Result<PortCaps>;

    /// Asks firmware what the cable of port `number` carries.
    fn sense(&self, _cmd: &Cmd, _number: u8) -> Option<Protocol> {
        None
    }

    /// Makes the QPNs from `first` on those of QP0 and QP1, until the result is dropped.
    fn assign_special_qps(&self, cmd: &Arc<Cmd>, first: u32) -> Result<[Option<Undo>; 2]>;

    /// Configures a port that is still down. `capabilities` is its mask as firmware has it.
    fn prepare(&self, _cmd: &Cmd, _port: &Port, _capabilities: u32) -> Result {
        Ok(())
    }

    /// Starts link training.
    fn open(&self, cmd: &Cmd, port: &Port) -> Result;

    fn announce_description(&self, _cmd: &Cmd, _description: &[u8; 64]) {}
}

/// The code of the static rate that sets no limit, on every chip.
pub const FULL_RATE: u8 = 0;

/// The code and the Mb/s of some static rates.
pub(crate) type StaticRates = [Option<(u8, u32)>; 9];

/// How a chip describes a destination.
pub(crate) trait AvHal: Sync {
    /// The static rates that a port of `port_mbps` has.
    fn static_rates(&self, caps: &Caps, port_mbps: u32) -> StaticRates;

    /// Completes the address vector of a datagram.
    fn amend(&self, vector: AddressVector, _port: &Port) -> Result<AddressVector> {
        Ok(vector)
    }

    /// What a WQE holds in place of the vector at `address`, if the features include `av_in_memory`.
    fn pointer(&self, _lkey: u32, _address: u64) -> [u32; AddressVector::WORDS] {
        Default::default()
    }
}

/// Firmware's counts of transport errors.
pub trait CounterHal: Sync {
    /// The counters that each port has, or else those of the adapter.
    fn offered(&self, caps: &Caps, of_port: bool) -> &'static [(&'static CStr, Field)];

    /// Reads the counters of `port`, or else of the adapter, in the order in which they are offered.
    fn read(&self, cmd: &Cmd, caps: &Caps, port: Option<u8>, values: &mut [u64]) -> Result;
}
