// SPDX-License-Identifier: GPL-2.0

//! Encoding the body of a send request, which is the same on all chips that have the operation.
//!
//! Whatever can be wrong with a request is found before its slot is touched, because ConnectX may
//! already be reading it.

use super::{
    packet::{
        Headers,
        Special, //
    },
    queues::SendSlot,
    wqe,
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
        DatagramSegment,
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
use support::dma::Unit;

/// The room that a QP for large sends keeps for a packet's headers.
pub(crate) const LARGE_SEND_ROOM: usize = 128;

/// What the first segment, or a doorbell, says of a send request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Request {
    pub(crate) opcode: SendOpcode,
    /// In units.
    pub(crate) size: u8,
    pub(crate) fence: bool,
    pub(crate) big_headers: bool,
    pub(crate) flags: SendFlags,
}

/// The flags for each combination of the options that [`SendFlag`] has.
const FLAGS: [u32; 32] = {
    let (mut table, mut asked) = ([0; 32], 0);
    while asked < table.len() {
        let checksum = asked & SendFlag::IpChecksum as usize != 0;
        table[asked] = SendFlags::zeroed()
            .with_signaled(asked & SendFlag::Signaled as usize != 0)
            .with_solicited(asked & SendFlag::Solicited as usize != 0)
            .with_ip_checksum(checksum)
            .with_transport_checksum(checksum)
            .words()[0];
        asked += 1;
    }
    table
};

const DATAGRAM_UNITS: usize = DatagramSegment::SIZE / UNIT;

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

/// Each `write_*` writes all of a request but its first unit.
impl<C: Chip> Queues<C> {
    /// Writes the list of `wr` after `header` units, and describes the whole.
    #[inline(always)]
    fn finish(
        &self,
        slot: &SendSlot<'_>,
        wr: SendWr<'_, Verbs<C>>,
        opcode: SendOpcode,
        header: usize,
        immediate: u32,
    ) -> Request {
        let list = wqe::gather(slot.units, header, wr.sges(), C::READS_AHEAD);
        self.describe(wr, opcode, header.wrapping_add(list), immediate)
    }

    #[inline(always)]
    fn describe(
        &self,
        wr: SendWr<'_, Verbs<C>>,
        opcode: SendOpcode,
        units: usize,
        immediate: u32,
    ) -> Request {
        // PANIC: The index is reduced to the table's length.
        let asked = FLAGS[u32::from(wr.flags()) as usize % FLAGS.len()];
        Request {
            opcode,
            // CAST: No queue allows a request of more than 63 units.
            size: units as u8,
            fence: wr.flags().contains(SendFlag::Fence),
            big_headers: false,
            flags: SendFlags::from_words([asked | self.standing_flags, 0])
                .with_immediate(immediate),
        }
    }

    #[inline(always)]
    pub(super) fn write_connected(
        &self,
        slot: &SendSlot<'_>,
        wr: SendWr<'_, Verbs<C>>,
    ) -> Result<Request> {
        let after_remote = |remote| {
            slot.head[1].set(*remote_segment(remote).words());
            2
        };
        let (opcode, header, immediate) = match wr.op() {
            SendOp::Send => (SendOpcode::SEND, 1, 0),
            SendOp::SendWithImm(immediate) => (SendOpcode::SEND_IMMEDIATE, 1, immediate),
            SendOp::RdmaWrite(remote) => (SendOpcode::WRITE, after_remote(remote), 0),
            SendOp::RdmaWriteWithImm(remote, immediate) => {
                (SendOpcode::WRITE_IMMEDIATE, after_remote(remote), immediate)
            }
            SendOp::RdmaRead(remote) if self.transport == Transport::Rc => {
                (SendOpcode::READ, after_remote(remote), 0)
            }
            _ => {
                // Taken apart, or else every request would be kept in memory as this one is.
                let Request {
                    opcode,
                    size,
                    fence,
                    flags,
                    ..
                } = self.write_other(slot.head, slot.units, wr)?;
                return Ok(Request {
                    opcode,
                    size,
                    fence,
                    flags: SendFlags::from_words(*flags.words()),
                    big_headers: false,
                });
            }
        };
        Ok(self.finish(slot, wr, opcode, header, immediate))
    }

    /// The other operations of a connection, apart so that those above get the registers.
    #[inline(never)]
    fn write_other(
        &self,
        head: &[Unit; 4],
        units: &[Unit],
        wr: SendWr<'_, Verbs<C>>,
    ) -> Result<Request> {
        let (reliable, [_, body @ ..]) = (self.transport == Transport::Rc, head);
        // An atomic has one result, and the slot is only sure to have room for that.
        let may_be_atomic = reliable && wr.sges().len() <= 1;
        let atomic = |opcode, remote, operands: &[u32]| {
            let [target, rest @ ..] = body;
            let header = 2 + size_of_val(operands) / UNIT;
            target.set(*remote_segment(remote).words());
            wqe::put(rest, operands, false);
            let list = wqe::gather(units, header, wr.sges(), C::READS_AHEAD);
            self.describe(wr, opcode, header + list, 0)
        };
        let local = |opcode, segment: &[u32]| {
            wqe::put(body, segment, false);
            let request = self.describe(wr, opcode, 1 + size_of_val(segment) / UNIT, 0);
            Request {
                flags: request.flags.with_strong_order(true),
                ..request
            }
        };
        Ok(match wr.op() {
            SendOp::CompareSwap {
                remote,
                compare,
                swap,
            } if may_be_atomic => atomic(
                SendOpcode::COMPARE_SWAP,
                remote,
                atomic_segment(swap, compare).words(),
            ),
            SendOp::FetchAdd { remote, add } if may_be_atomic => atomic(
                SendOpcode::FETCH_ADD,
                remote,
                atomic_segment(add, 0).words(),
            ),
            _ if !C::EXTENDED => return Err(EINVAL),
            SendOp::SendWithInvalidate(key) if reliable => {
                let list = wqe::gather(units, 1, wr.sges(), C::READS_AHEAD);
                self.describe(wr, SendOpcode::SEND_INVALIDATE, 1 + list, key)
            }
            SendOp::MaskedCompareSwap {
                remote,
                compare,
                compare_mask,
                swap,
                swap_mask,
            } if may_be_atomic => {
                let operands = MaskedAtomicSegment::zeroed()
                    .with_operands(atomic_segment(swap, compare))
                    .with_swap_mask(swap_mask)
                    .with_compare_mask(compare_mask);
                atomic(SendOpcode::MASKED_COMPARE_SWAP, remote, operands.words())
            }
            SendOp::MaskedFetchAdd {
                remote,
                add,
                boundaries,
            } if may_be_atomic => atomic(
                SendOpcode::MASKED_FETCH_ADD,
                remote,
                atomic_segment(add, boundaries).words(),
            ),
            SendOp::LocalInvalidate(key) => local(
                SendOpcode::LOCAL_INVALIDATE,
                InvalidateSegment::zeroed().with_key(key).words(),
            ),
            SendOp::RegMr(registration) => local(
                SendOpcode::FAST_REGISTER,
                registration_segment(&registration)?.words(),
            ),
            _ => return Err(EINVAL),
        })
    }

    #[inline(always)]
    pub(super) fn write_datagram(
        &self,
        slot: &SendSlot<'_>,
        wr: SendWr<'_, Verbs<C>>,
    ) -> Result<Request> {
        let to = wr.datagram().ok_or(EINVAL)?;
        let request = match wr.op() {
            SendOp::Send => self.finish(slot, wr, SendOpcode::SEND, 1 + DATAGRAM_UNITS, 0),
            SendOp::SendWithImm(immediate) => self.finish(
                slot,
                wr,
                SendOpcode::SEND_IMMEDIATE,
                1 + DATAGRAM_UNITS,
                immediate,
            ),
            SendOp::Lso { header, mss } if C::EXTENDED => {
                self.write_large(slot.units, wr, header, mss)?
            }
            _ => return Err(EINVAL),
        };
        let [a, b, c, d, e, f, g, h, i, j, k, l] =
            C::datagram_segment(&to.ah.destination, to.remote_qpn, to.remote_qkey);
        slot.head[1].set([a, b, c, d]);
        slot.head[2].set([e, f, g, h]);
        slot.head[3].set([i, j, k, l]);
        Ok(request)
    }

    /// Writes what follows the destination of a large send.
    #[inline(never)]
    fn write_large(
        &self,
        units: &[Unit],
        wr: SendWr<'_, Verbs<C>>,
        header: &[u8],
        mss: u32,
    ) -> Result<Request> {
        let (segment, size) = large_send_segment(header, mss)?;
        let segment = segment.get(..size.div_ceil(4)).ok_or(EINVAL)?;
        let list = 1 + DATAGRAM_UNITS + size.div_ceil(UNIT);
        let total = list + wqe::list_size(wr.sges());
        let request = units.get(..total).filter(|_| total <= wqe::MAX_UNITS);
        let body = request
            .and_then(|units| units.get(1 + DATAGRAM_UNITS..))
            .ok_or(EINVAL)?;
        wqe::gather(units, list, wr.sges(), C::READS_AHEAD);
        wqe::put(body, segment, C::READS_AHEAD);
        Ok(Request {
            big_headers: size > PREFETCH_SIZE,
            ..self.describe(wr, SendOpcode::LSO, total, 0)
        })
    }

    /// Writes request `counter` of QP0 or QP1, which holds a whole packet.
    #[inline(never)]
    pub(super) fn write_packet(
        &self,
        hardware: &Hardware<C>,
        special: &mut Special,
        counter: u32,
        wr: SendWr<'_, Verbs<C>>,
    ) -> Result<Request> {
        // ib_core would wait for the answer to a datagram that was flushed, and try again, which
        // holds up the device's removal. It never drains these QPs.
        if self.firmware.is_stopped() {
            return Err(EIO);
        }
        let mut request = self.describe(wr, SendOpcode::SEND, 0, 0);
        let headers = special.headers(hardware, self.transport, &mut request, &wr)?;
        let mut segments = Headers::default();
        C::header_segments(self, counter, headers.words(), &mut |words| {
            segments.push(words)
        });

        let units = self.send.slot(counter).units;
        let list = 1 + segments.words().len().div_ceil(4);
        let end = list + wqe::list_size(wr.sges());
        // Room for the invariant CRC, which the adapter fills in.
        let crc = InlineSegment::zeroed()
            .with_is_inline(true)
            .with_length(ICRC_SIZE as u16);
        wqe::put(
            units.get(end..).unwrap_or_default(),
            crc.words(),
            C::READS_AHEAD,
        );
        wqe::gather(units, list, wr.sges(), C::READS_AHEAD);
        wqe::put(
            units.get(1..).unwrap_or_default(),
            segments.words(),
            C::READS_AHEAD,
        );
        // CAST: No queue allows a request of more than 63 units.
        request.size = (end + 1) as u8;
        Ok(request)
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
        .with_page_list(registration.mr.page_list()?.address())
        .with_start(registration.iova)
        .with_length(registration.length)
        .with_page_shift(registration.page_size.trailing_zeros()))
}

/// The segment that holds the headers to repeat, and its size in bytes.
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
