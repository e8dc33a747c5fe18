// SPDX-License-Identifier: GPL-2.0

//! Running an XDP program on the frames in a ring's buffers.

use super::{
    incoming::Incoming,
    pool::Buffer,
    receiver::Receiver, //
};
use crate::{
    bindings::{
        self,
        xdp_action_XDP_ABORTED as ABORTED,
        xdp_action_XDP_DROP as DROP,
        xdp_action_XDP_PASS as PASS,
        xdp_action_XDP_REDIRECT as REDIRECT,
        xdp_action_XDP_TX as TX, //
    },
    hint::cold_path,
    skb::HEADER_SIZE,
    xdp::{
        Frame,
        Metadata, //
    }, //
};
use core::ptr;
use kernel::{
    dma::DmaAddress,
    prelude::*, //
};

/// What has become of a frame that an XDP program has not dropped.
pub enum Verdict<'a> {
    /// It is for the stack.
    Pass(Incoming<'a>),
    /// It is to be sent back.
    Transmit(Frame),
    /// It has gone to another device, a CPU or a socket.
    Redirected,
    /// The program has failed, or its frame could not be redirected.
    Aborted,
}

/// Shows the frames of one poll to the XDP program of their buffers.
///
/// Dropping is the one verdict for which a driver's own cost shows, so it has a method to itself.
///
/// # Invariants
///
/// `program` is that of the receiver's buffers, so each slot has one buffer. `table`, `mask`,
/// `headroom` and `max_payload` repeat what those say. With an `action`, the program has returned
/// that for the buffer of slot `counter`, which is still in the table, and `xdp` is as the
/// program has left it.
#[repr(C)]
pub struct Runner<'a> {
    xdp: bindings::xdp_buff,
    receiver: Receiver<'a>,
    program: *mut bindings::bpf_prog,
    table: *const Buffer,
    mask: u32,
    headroom: usize,
    /// The most bytes that a frame has after its header.
    max_payload: u32,
    counter: u32,
    action: Option<u32>,
    metadata: &'a dyn Metadata,
}

impl<'a> Runner<'a> {
    /// Gives `None` if the buffers have no program.
    #[inline(always)]
    pub fn new(receiver: Receiver<'a>, metadata: &'a dyn Metadata) -> Option<Self> {
        let buffers = &*receiver.buffers;
        // INVARIANT: All is taken from the buffers, which the receiver borrows.
        Some(Self {
            xdp: bindings::xdp_buff {
                data: ptr::null_mut(),
                data_end: ptr::null_mut(),
                data_meta: ptr::null_mut(),
                data_hard_start: ptr::null_mut(),
                rxq: buffers.pool.info.get(),
                txq: ptr::null_mut(),
                __bindgen_anon_1: bindings::xdp_buff__bindgen_ty_1 {
                    __bindgen_anon_1: bindings::xdp_buff__bindgen_ty_1__bindgen_ty_1 {
                        frame_sz: buffers.layout.size,
                        flags: 0,
                    },
                },
            },
            program: buffers.program.as_ref()?.as_raw(),
            table: buffers.table.as_ptr(),
            mask: buffers.mask,
            headroom: buffers.layout.headroom as usize,
            max_payload: buffers.layout.max_frame.saturating_sub(HEADER_SIZE),
            counter: 0,
            action: None,
            metadata,
            receiver,
        })
    }

    /// Runs the program on the `length` bytes in slot `counter`, and returns whether it has dropped
    /// them. The slot is then ready for the device again. If not, call [`Self::verdict`].
    #[inline(always)]
    pub fn drops(&mut self, counter: u32, length: u32) -> bool {
        // INVARIANT: `xdp` is about to change.
        (self.counter, self.action) = (counter, None);
        if length.wrapping_sub(HEADER_SIZE) > self.max_payload {
            cold_path();
            return false;
        }
        // SAFETY: By the invariant there is a buffer for each slot.
        let buffer = unsafe { &*self.table.add((counter & self.mask) as usize) };
        self.receiver.sync_for_cpu(buffer, length);
        let start = buffer.start.as_ptr();
        let data = start.wrapping_add(self.headroom);
        self.xdp.data_hard_start = start.cast();
        (self.xdp.data_meta, self.xdp.data) = (data.cast(), data.cast());
        self.xdp.data_end = data.wrapping_add(length as usize).cast();
        // SAFETY: This is a poll. The buffer is ours, has the room that XDP needs on both sides,
        // and holds the frame, whose length has been checked. `xdp` is the first field.
        let action =
            unsafe { bindings::bpf_prog_run_xdp(self.program, ptr::from_mut(self).cast()) };
        if action == DROP {
            self.receiver.reuse(buffer);
            return true;
        }
        // INVARIANT: The program has just run.
        self.action = Some(action);
        false
    }

    /// Carries out what the program wants for the frame that it has just not dropped. `repost` and
    /// the errors are those of a [`Receiver`].
    #[inline(always)]
    pub fn verdict(&mut self, repost: impl FnOnce(u32, DmaAddress)) -> Result<Verdict<'a>> {
        let action = self.action.take().ok_or(EMSGSIZE)?;
        let (receiver, program, xdp) = (&mut self.receiver, self.program, &mut self.xdp);
        let index = (self.counter & self.mask) as usize;
        let dev = receiver.buffers.pool.device.as_raw();
        // SAFETY: By the invariant the index is in the table.
        let buffer = *unsafe { receiver.buffers.table.get_unchecked(index) };
        if !matches!(action, PASS | TX | REDIRECT) {
            // SAFETY: Both pointers are valid.
            unsafe {
                if action != ABORTED {
                    bindings::bpf_warn_invalid_xdp_action(dev, program, action);
                }
                bindings::trace_xdp_exception(dev, program, action);
            }
            receiver.reuse(&buffer);
            return Ok(Verdict::Aborted);
        }
        // SAFETY: By the invariant the index is in the table.
        unsafe { receiver.exchange(index, |address| repost(0, address)) }
            .inspect_err(|_| receiver.reuse(&buffer))?;

        // CAST: BPF's helpers keep these pointers in order, and within the buffer.
        let distance = |from: *mut c_void, to: *mut c_void| (to.addr() - from.addr()) as u32;
        let offset = distance(xdp.data_hard_start, xdp.data);
        let length = distance(xdp.data, xdp.data_end);
        match action {
            PASS => {
                // SAFETY: The buffer has left the table. BPF's helpers leave a frame its header,
                // and keep it out of the tailroom.
                let packet = unsafe { receiver.build(buffer, offset, length) }?;
                if let metadata @ 1.. = distance(xdp.data_meta, xdp.data) {
                    // SAFETY: The packet is ours, and that many bytes precede its data. BPF's
                    // helpers keep the length within a byte.
                    unsafe { bindings::skb_metadata_set(packet.skb, metadata as u8) };
                }
                Ok(Verdict::Pass(packet))
            }
            TX => {
                receiver.reuse(&buffer);
                // INVARIANT: The buffer has left the table.
                Ok(Verdict::Transmit(Frame {
                    buffer: buffer.start,
                    segment: (buffer.address + DmaAddress::from(offset), length),
                }))
            }
            // SAFETY: This is the poll that ran the program. On success the callee owns the
            // buffer, which has left the table, and the poll flushes before it ends.
            _ if unsafe { bindings::xdp_do_redirect(dev, xdp, program) } == 0 => {
                receiver.poll.has_redirected.set(true);
                Ok(Verdict::Redirected)
            }
            _ => {
                // SAFETY: The buffer is still ours.
                unsafe { buffer.free() };
                Ok(Verdict::Aborted)
            }
        }
    }

    /// Tells the tracepoint that a [`Verdict::Transmit`] could not be carried out.
    #[cold]
    pub fn report_unsent(&self) {
        let dev = self.receiver.buffers.pool.device.as_raw();
        // SAFETY: Both pointers are valid.
        unsafe { bindings::trace_xdp_exception(dev, self.program, TX) };
    }
}

/// The callbacks behind the kfuncs of a program that is bound to its device. Such a program only
/// runs in that device's own polls, and so in [`Runner::drops`].
pub(crate) const METADATA_OPS: &bindings::xdp_metadata_ops = &bindings::xdp_metadata_ops {
    xmo_rx_timestamp: Some(rx_timestamp),
    xmo_rx_hash: Some(rx_hash),
    xmo_rx_vlan_tag: None,
};

/// # Safety
///
/// `context` is the [`Runner`] whose program is the caller, and `out` is valid for writes.
unsafe extern "C" fn rx_timestamp(context: *const bindings::xdp_md, out: *mut u64) -> c_int {
    // SAFETY: By the safety requirements.
    let runner = unsafe { &*context.cast::<Runner<'_>>() };
    let Some(time) = runner.metadata.timestamp(runner.counter) else {
        return ENODATA.to_errno();
    };
    // SAFETY: By the safety requirements.
    unsafe { out.write_unaligned(time as u64) };
    0
}

/// # Safety
///
/// `context` is the [`Runner`] whose program is the caller, and the rest is valid for writes.
unsafe extern "C" fn rx_hash(
    context: *const bindings::xdp_md,
    out: *mut u32,
    out_kind: *mut bindings::xdp_rss_hash_type,
) -> c_int {
    // SAFETY: By the safety requirements.
    let runner = unsafe { &*context.cast::<Runner<'_>>() };
    let Some((hash, kind)) = runner.metadata.hash(runner.counter) else {
        return ENODATA.to_errno();
    };
    // SAFETY: By the safety requirements.
    unsafe {
        out.write_unaligned(hash);
        out_kind.write_unaligned(kind.to_raw());
    }
    0
}
