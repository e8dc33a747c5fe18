// SPDX-License-Identifier: GPL-2.0

//! Encoding the body of a send request, which is the same on all chips that have the operation.
//!
//! Whatever can be wrong with a request is found before its slot is touched, because ConnectX may
//! already be reading it.

use super::{
    packet::Special,
    queues::data_segment,
    wqe::Writer,
    Queues,
    Transport, //
};
use crate::{
    chip::Chip,
    hardware::Hardware,
    verbs::Verbs, //
};
use hca::{
    connectx::{
        FastRegisterSegment,
        InvalidateSegment,
        LsoSegment,
        MaskedAtomicSegment,
        PREFETCH_SIZE, //
    },
    packet::ICRC_SIZE,
    wqe::{
        AtomicSegment,
        InlineSegment,
        RemoteSegment,
        SendFlags,
        SendOpcode,
        UNIT, //
    }, //
};
use kernel::prelude::*;
use rdma::{
    mr::AccessFlag,
    wr::{
        RegMr,
        Remote,
        SendFlag,
        SendOp,
        SendWr, //
    }, //
};

/// The room that a QP for large sends keeps for a packet's headers.
pub(crate) const LARGE_SEND_ROOM: usize = 128;

/// What the first segment, or a doorbell, says of a send request.
pub(crate) struct Request {
    pub(crate) opcode: SendOpcode,
    /// In units.
    pub(crate) size: u8,
    pub(crate) fence: bool,
    pub(crate) big_headers: bool,
    pub(crate) flags: SendFlags,
}

type Wqe<'a, C> = Writer<'a, <C as super::Posting>::Prefetch>;

#[inline(always)]
fn remote_segment(remote: Remote) -> RemoteSegment {
    RemoteSegment::zeroed()
        .with_address(remote.addr)
        .with_key(remote.rkey)
}

#[inline(always)]
fn atomic_segment(swap_or_add: u64, compare: u64) -> AtomicSegment {
    AtomicSegment::zeroed()
        .with_swap_or_add(swap_or_add)
        .with_compare(compare)
}

impl<C: Chip> Queues<C> {
    /// Writes all of request `counter` but its first segment.
    #[inline(always)]
    pub(super) fn write_send(
        &self,
        hardware: &Hardware<C>,
        special: &mut Special,
        counter: u32,
        wr: &SendWr<'_, Verbs<C>>,
    ) -> Result<Request> {
        let asked = wr.flags();
        let checksum = asked.contains(SendFlag::IpChecksum);
        let mut request = Request {
            opcode: SendOpcode::SEND,
            size: 0,
            fence: asked.contains(SendFlag::Fence),
            big_headers: false,
            flags: SendFlags::zeroed()
                .with_signaled(self.signal_all | asked.contains(SendFlag::Signaled))
                .with_solicited(asked.contains(SendFlag::Solicited))
                .with_ip_checksum(checksum)
                .with_transport_checksum(checksum),
        };

        let mut wqe = Writer::new(self.slot(&self.send, counter), 1);
        match self.transport {
            Transport::Rc | Transport::Uc => self.put_connected(&mut wqe, &mut request, wr)?,
            Transport::Ud => self.put_datagram(&mut wqe, &mut request, wr)?,
            Transport::Smi | Transport::Gsi => {
                let headers = special.headers(hardware, self.transport, &mut request, wr)?;
                C::put_headers(&mut wqe, self, counter, headers.words());
            }
            Transport::XrcInitiator | Transport::XrcTarget => return Err(EINVAL),
        }

        if !matches!(
            request.opcode,
            SendOpcode::FAST_REGISTER | SendOpcode::LOCAL_INVALIDATE
        ) {
            for sge in wr.sges() {
                wqe.put(&data_segment(sge));
            }
        }
        if self.transport.is_special() {
            // Room for the invariant CRC, which the adapter fills in.
            wqe.put(
                &InlineSegment::zeroed()
                    .with_is_inline(true)
                    .with_length(ICRC_SIZE as u16),
            );
        }
        request.size = wqe.finish();
        Ok(request)
    }

    #[inline(always)]
    fn put_connected(
        &self,
        wqe: &mut Wqe<'_, C>,
        request: &mut Request,
        wr: &SendWr<'_, Verbs<C>>,
    ) -> Result {
        let reliable = self.transport == Transport::Rc;
        // An atomic has one result, and the slot is only sure to have room for that.
        let atomic = || reliable && wr.sges().len() <= 1;
        let mut put_atomic = |remote, operands: &[u32]| {
            wqe.put(&remote_segment(remote));
            wqe.put_words(operands);
        };

        request.opcode = match wr.op() {
            SendOp::Send => SendOpcode::SEND,
            SendOp::SendWithImm(immediate) => {
                request.flags = request.flags.with_immediate(immediate);
                SendOpcode::SEND_IMMEDIATE
            }
            SendOp::RdmaWrite(remote) => {
                wqe.put(&remote_segment(remote));
                SendOpcode::WRITE
            }
            SendOp::RdmaWriteWithImm(remote, immediate) => {
                wqe.put(&remote_segment(remote));
                request.flags = request.flags.with_immediate(immediate);
                SendOpcode::WRITE_IMMEDIATE
            }
            SendOp::RdmaRead(remote) if reliable => {
                wqe.put(&remote_segment(remote));
                SendOpcode::READ
            }
            SendOp::CompareSwap {
                remote,
                compare,
                swap,
            } if atomic() => {
                put_atomic(remote, atomic_segment(swap, compare).words());
                SendOpcode::COMPARE_SWAP
            }
            SendOp::FetchAdd { remote, add } if atomic() => {
                put_atomic(remote, atomic_segment(add, 0).words());
                SendOpcode::FETCH_ADD
            }
            _ if !C::EXTENDED => return Err(EINVAL),

            SendOp::SendWithInvalidate(key) if reliable => {
                request.flags = request.flags.with_immediate(key);
                SendOpcode::SEND_INVALIDATE
            }
            SendOp::MaskedCompareSwap {
                remote,
                compare,
                compare_mask,
                swap,
                swap_mask,
            } if atomic() => {
                let operands = MaskedAtomicSegment::zeroed()
                    .with_operands(atomic_segment(swap, compare))
                    .with_swap_mask(swap_mask)
                    .with_compare_mask(compare_mask);
                put_atomic(remote, operands.words());
                SendOpcode::MASKED_COMPARE_SWAP
            }
            SendOp::MaskedFetchAdd {
                remote,
                add,
                boundaries,
            } if atomic() => {
                put_atomic(remote, atomic_segment(add, boundaries).words());
                SendOpcode::MASKED_FETCH_ADD
            }
            SendOp::LocalInvalidate(key) => {
                wqe.put(&InvalidateSegment::zeroed().with_key(key));
                request.flags = request.flags.with_strong_order(true);
                SendOpcode::LOCAL_INVALIDATE
            }
            SendOp::RegMr(registration) => {
                wqe.put(&registration_segment(&registration)?);
                request.flags = request.flags.with_strong_order(true);
                SendOpcode::FAST_REGISTER
            }
            _ => return Err(EINVAL),
        };
        Ok(())
    }

    #[inline(always)]
    fn put_datagram(
        &self,
        wqe: &mut Wqe<'_, C>,
        request: &mut Request,
        wr: &SendWr<'_, Verbs<C>>,
    ) -> Result {
        let to = wr.datagram().ok_or(EINVAL)?;
        let put_address = |wqe: &mut Wqe<'_, C>| {
            C::put_datagram(wqe, &to.ah.destination, to.remote_qpn, to.remote_qkey);
        };
        match wr.op() {
            SendOp::Send => {}
            SendOp::SendWithImm(immediate) => {
                request.opcode = SendOpcode::SEND_IMMEDIATE;
                request.flags = request.flags.with_immediate(immediate);
            }
            SendOp::Lso { header, mss } if C::EXTENDED => {
                let (segment, size) = large_send_segment(header, mss)?;
                let segment = segment.get(..size.div_ceil(4)).ok_or(EINVAL)?;
                let address_units = hca::wqe::DatagramSegment::SIZE / UNIT;
                if !wqe.has_room(address_units + size.div_ceil(UNIT) + wr.sges().len()) {
                    return Err(EINVAL);
                }
                put_address(wqe);
                wqe.put_words(segment);
                request.opcode = SendOpcode::LSO;
                request.big_headers = size > PREFETCH_SIZE;
                return Ok(());
            }
            _ => return Err(EINVAL),
        }
        put_address(wqe);
        Ok(())
    }
}

#[inline(always)]
fn registration_segment<C: Chip>(
    registration: &RegMr<'_, Verbs<C>>,
) -> Result<FastRegisterSegment> {
    let access = registration.access;
    Ok(FastRegisterSegment::zeroed()
        .with_atomic(access.contains(AccessFlag::RemoteAtomic))
        .with_remote_write(access.contains(AccessFlag::RemoteWrite))
        .with_remote_read(access.contains(AccessFlag::RemoteRead))
        .with_local_write(access.contains(AccessFlag::LocalWrite))
        .with_local_read(true)
        .with_key(registration.key)
        .with_page_list(registration.mr.page_list()?)
        .with_start(registration.iova)
        .with_length(registration.length)
        .with_page_shift(registration.page_size.trailing_zeros()))
}

/// The segment that holds the headers to repeat, and its size in bytes.
#[inline(never)]
fn large_send_segment(header: &[u8], mss: u32) -> Result<([u32; LARGE_SEND_ROOM / 4], usize)> {
    let mut words = [0; LARGE_SEND_ROOM / 4];
    let [first, rest @ ..] = &mut words;
    rest.as_mut_bytes()
        .get_mut(..header.len())
        .ok_or(EINVAL)?
        .copy_from_slice(header);
    [*first] = *LsoSegment::zeroed()
        .with_segment_size(mss.try_into()?)
        .with_header_size(header.len().try_into()?)
        .words();
    Ok((words, LsoSegment::SIZE + header.len()))
}
