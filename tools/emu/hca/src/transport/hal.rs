// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What differs between the chips in a QP's context and in its WQEs.

use hca::qp::{AddressVector, OptionalParams, QpContext};
use hca::wqe::{DatagramSegment, SendOpcode, Syndrome};
use hca::Layout;
use wire::Atomic;

use super::segments::Segments;
use crate::device::Device;
use crate::ethernet::{EthernetQp, RocePath, RoceSettings};
use crate::memory::{AccessError, Accessor, Memory};
use crate::queue::{WorkQueue, Wqe};
use crate::trace::Tracer;
use crate::violation::Checked;

#[derive(Clone, Copy, Default)]
pub(crate) struct Path {
    /// The address vector, with the port and the SL filled in wherever the chip keeps those.
    pub(crate) address: AddressVector,
    pub(crate) pkey_index: u8,
    pub(crate) ack_timeout: u8,
    pub(crate) counter_index: u8,
    pub(crate) roce: RocePath,
}

/// The attributes that can change and that the chips lay out differently.
#[derive(Clone, Copy, Default)]
pub(crate) struct Paths {
    pub(crate) primary: Path,
    pub(crate) alternate: Path,
    pub(crate) rnr_retry: u8,
    pub(crate) roce: RoceSettings,
}

/// What is fixed when a QP leaves the reset state.
pub(crate) struct QpResources {
    pub(crate) pd: u32,
    pub(crate) xrcd: u16,
    pub(crate) fast_registration: bool,
    pub(crate) signal_all: bool,
    /// For `quirk=receive-underflow`: the address of a receive WQE, and the wrong address that its
    /// error CQE gives.
    pub(crate) misnamed_receive: Option<(u32, u32)>,
    /// Only a QP that sends and receives frames has this.
    pub(crate) ethernet: Option<Box<EthernetQp>>,
    pub(crate) sq: Option<Box<dyn WorkQueue>>,
    pub(crate) rq: Option<Box<dyn WorkQueue>>,
}

/// The LSO segment of a WQE.
pub(crate) struct Lso {
    /// The link, IP and TCP headers that each frame starts with.
    pub(crate) headers: Vec<u8>,
    /// The TCP payload of each frame but the last.
    pub(crate) mss: usize,
}

pub(crate) trait QpHal: Sync {
    fn decode_resources(
        &self,
        device: &Device,
        context: &QpContext,
        qpn: u32,
    ) -> Checked<QpResources>;
    /// Traces a context with the fields that only this chip has.
    fn trace_context(&self, tracer: Tracer, context: QpContext);
    fn decode_paths(&self, context: &QpContext) -> Paths;
    fn encode_paths(&self, context: QpContext, paths: &Paths) -> QpContext;
    /// Sets the mask's `port` and `rnr_retry` bits if the command changes the primary path's.
    fn translate_mask(&self, mask: OptionalParams) -> OptionalParams;
    fn check_static_rate(&self, _device: &Device, _code: u8) -> Checked {
        Ok(())
    }

    /// The length of a data segment whose byte count is 0.
    fn zero_byte_count(&self) -> u64 {
        0
    }
    /// Whether QP1's packets are dropped unless software has put them on the VL of their SL.
    fn checks_virtual_lane(&self) -> bool {
        false
    }
    fn has_masked_atomics(&self) -> bool {
        false
    }
    fn decode_datagram(
        &self,
        _memory: &Memory,
        _who: Accessor,
        segment: &[u8],
    ) -> Result<DatagramSegment, AccessError> {
        Ok(DatagramSegment::read_from(segment))
    }
    fn decode_masked_compare_swap(&self, _segments: &mut Segments) -> Result<Atomic, Syndrome> {
        Err(Syndrome::LOCAL_QP_OPERATION)
    }
    fn decode_lso(&self, _wqe: &Wqe, _segments: &mut Segments) -> Result<Lso, Syndrome> {
        Err(Syndrome::LOCAL_QP_OPERATION)
    }
    /// Carries out a fast registration or a local invalidation.
    fn change_mpt(
        &self,
        _device: &mut Device,
        _who: Accessor,
        _opcode: SendOpcode,
        _segments: &mut Segments,
    ) -> Result<(), Syndrome> {
        Err(Syndrome::LOCAL_QP_OPERATION)
    }
}
