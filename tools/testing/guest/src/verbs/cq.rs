// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues. Unless it is bare, each has a completion channel of its own.

use std::{os::fd::BorrowedFd, ptr, sync::Arc, time::Duration};

use nix::errno::Errno;

use super::{check, destroyed, readable, sys, Device, Handle, Result};

#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub wr_id: u64,
    pub status: sys::ibv_wc_status,
    pub opcode: sys::ibv_wc_opcode,
    pub len: usize,
    pub immediate: Option<u32>,
    pub invalidated: Option<u32>,
    pub qp: u32,
    pub source_qp: u32,
    pub source_lid: u16,
    pub service_level: u8,
    pub has_grh: bool,
    pub checksums_ok: bool,
}

impl From<&sys::ibv_wc> for Completion {
    fn from(wc: &sys::ibv_wc) -> Self {
        // SAFETY: Both members of the union are 32-bit integers.
        let word = unsafe { wc.__bindgen_anon_1.imm_data };
        Self {
            wr_id: wc.wr_id,
            status: wc.status,
            opcode: wc.opcode,
            len: wc.byte_len as usize,
            immediate: (wc.wc_flags & sys::IBV_WC_WITH_IMM != 0).then_some(u32::from_be(word)),
            invalidated: (wc.wc_flags & sys::IBV_WC_WITH_INV != 0).then_some(word),
            qp: wc.qp_num,
            source_qp: wc.src_qp,
            source_lid: wc.slid,
            service_level: wc.sl,
            has_grh: wc.wc_flags & sys::IBV_WC_GRH != 0,
            checksums_ok: wc.wc_flags & sys::IBV_WC_IP_CSUM_OK != 0,
        }
    }
}

struct Channel(Handle<sys::ibv_comp_channel>);

impl Channel {
    fn new(device: &Device) -> Result<Self> {
        // SAFETY: The context is live.
        Handle::new(unsafe { sys::ibv_create_comp_channel(device.0 .0) }).map(Self)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: The channel is live, and its only CQ is gone.
        let status = unsafe { sys::ibv_destroy_comp_channel(self.0 .0) };
        destroyed("completion channel", status);
    }
}

pub struct Cq {
    pub(super) handle: Handle<sys::ibv_cq>,
    /// The same CQ, if it has timestamps.
    stamped: Option<Handle<sys::ibv_cq_ex>>,
    channel: Option<Channel>,
    pub(super) device: Arc<Device>,
}

impl Cq {
    pub fn new(device: &Arc<Device>, entries: u32) -> Result<Arc<Self>> {
        Self::on_vector(device, entries, 0)
    }

    /// A CQ without a channel, on which nobody can wait.
    pub fn bare(device: &Arc<Device>, entries: u32) -> Result<Arc<Self>> {
        Self::create(device, entries, 0, None)
    }

    pub fn on_vector(device: &Arc<Device>, entries: u32, vector: u32) -> Result<Arc<Self>> {
        Self::create(device, entries, vector, Some(Channel::new(device)?))
    }

    fn create(
        device: &Arc<Device>,
        entries: u32,
        vector: u32,
        channel: Option<Channel>,
    ) -> Result<Arc<Self>> {
        let int = |value: u32| value.try_into().map_err(|_| Errno::EOVERFLOW);
        let (entries, vector) = (int(entries)?, int(vector)?);
        let raw_channel = channel.as_ref().map_or(ptr::null_mut(), |it| it.0 .0);
        // SAFETY: The context and any channel are live, and outlive the CQ.
        let cq = unsafe {
            sys::ibv_create_cq(device.0 .0, entries, ptr::null_mut(), raw_channel, vector)
        };
        Ok(Arc::new(Self {
            handle: Handle::new(cq)?,
            stamped: None,
            channel,
            device: device.clone(),
        }))
    }

    pub fn with_timestamps(device: &Arc<Device>, cqe: u32) -> Result<Arc<Self>> {
        let channel = Channel::new(device)?;
        let mut init = sys::ibv_cq_init_attr_ex {
            cqe,
            channel: channel.0 .0,
            wc_flags: sys::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP.into(),
            ..Default::default()
        };
        // SAFETY: The context and the channel are live, and outlive the CQ.
        let cq = Handle::new(unsafe { sys::ibv_create_cq_ex(device.0 .0, &mut init) })?;
        Ok(Arc::new(Self {
            // SAFETY: The CQ is live.
            handle: Handle(unsafe { sys::ibv_cq_ex_to_cq(cq.0) }),
            stamped: Some(cq),
            channel: Some(channel),
            device: device.clone(),
        }))
    }

    /// How many completions the CQ says that it holds.
    pub fn capacity(&self) -> u32 {
        // SAFETY: The CQ is live and the field is aligned. A resize changes it with one store.
        let cqe = unsafe { std::sync::atomic::AtomicI32::from_ptr(&raw mut (*self.handle.0).cqe) };
        cqe.load(std::sync::atomic::Ordering::Relaxed)
            .unsigned_abs()
    }

    pub fn resize(&self, entries: u32) -> Result<()> {
        let entries = entries.try_into().map_err(|_| Errno::EOVERFLOW)?;
        // SAFETY: The CQ is live.
        check(unsafe { sys::ibv_resize_cq(self.handle.0, entries) })
    }

    /// Takes up to `limit` completions without waiting.
    pub fn poll(&self, limit: usize) -> Result<Vec<Completion>> {
        let count = limit.try_into().map_err(|_| Errno::EOVERFLOW)?;
        let mut wcs = vec![sys::ibv_wc::default(); limit];
        // SAFETY: The CQ is live, and `wcs` has room for `count` entries.
        let taken = unsafe { sys::ibv_poll_cq(self.handle.0, count, wcs.as_mut_ptr()) };
        let taken = usize::try_from(taken).map_err(|_| Errno::EIO)?;
        Ok(wcs[..taken].iter().map(Completion::from).collect())
    }

    /// Takes one completion without waiting, and returns its request's ID and its timestamp.
    pub fn poll_timestamp(&self) -> Result<Option<(u64, u64)>> {
        self.poll_timestamp_while(|| ())
    }

    /// The same, and calls `during` before the poll ends.
    pub fn poll_timestamp_while(&self, during: impl FnOnce()) -> Result<Option<(u64, u64)>> {
        let cq = self.stamped.as_ref().ok_or(Errno::EINVAL)?.0;
        // SAFETY: The CQ is live and has timestamps, and is read only between the start and the end.
        unsafe {
            match check(sys::ibv_start_poll(cq, &mut Default::default())) {
                Err(Errno::ENOENT) => return Ok(None),
                started => started?,
            }
            let found = ((*cq).wr_id, sys::ibv_wc_read_completion_ts(cq));
            during();
            sys::ibv_end_poll(cq);
            Ok(Some(found))
        }
    }

    /// Holds events back until there are `cq_count` completions, or for `cq_period` microseconds.
    pub fn moderate(&self, cq_count: u16, cq_period: u16) -> Result<()> {
        let mut attr = sys::ibv_modify_cq_attr {
            attr_mask: sys::IBV_CQ_ATTR_MODERATE,
            moderate: sys::ibv_moderate_cq {
                cq_count,
                cq_period,
            },
        };
        // SAFETY: The CQ is live, and `attr` lasts for the call.
        check(unsafe { sys::ibv_modify_cq(self.handle.0, &mut attr) })
    }

    pub fn arm(&self, solicited_only: bool) -> Result<()> {
        // SAFETY: The CQ is live.
        check(unsafe { sys::ibv_req_notify_cq(self.handle.0, solicited_only.into()) })
    }

    /// Waits for a completion event, and tells whether one came.
    pub fn wait(&self, timeout: Duration) -> Result<bool> {
        let channel = self.channel.as_ref().ok_or(Errno::EINVAL)?.0 .0;
        // SAFETY: The channel is live, and keeps the descriptor open.
        if !readable(unsafe { BorrowedFd::borrow_raw((*channel).fd) }, timeout)? {
            return Ok(false);
        }
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: The channel is live, and both outputs are writable.
        check(unsafe { sys::ibv_get_cq_event(channel, &mut cq, &mut context) })?;
        // SAFETY: The event is for the channel's only CQ, which is live.
        unsafe { sys::ibv_ack_cq_events(cq, 1) };
        Ok(true)
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: Every QP holds an `Arc`, so none is left.
        destroyed("CQ", unsafe { sys::ibv_destroy_cq(self.handle.0) });
    }
}
