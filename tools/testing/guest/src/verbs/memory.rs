// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions and windows.

use std::{
    mem::ManuallyDrop,
    ops::Range,
    ptr,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    sync::Arc,
};

use nix::errno::Errno;

use super::{check, destroyed, sys, Buffer, Handle, Pages, Pd, Qp, Result};

pub type Sge = sys::ibv_sge;
pub type Access = sys::ibv_access_flags;

/// Memory that is registered with the device.
pub struct Mr {
    handle: Handle<sys::ibv_mr>,
    buffer: Arc<Buffer>,
    range: Range<usize>,
    /// The address by which requests name the first byte.
    iova: u64,
    pd: Arc<Pd>,
}

impl Mr {
    pub const READ_WRITE: Access =
        sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ;

    /// Registers `len` zeroed bytes for local and remote reads and writes.
    pub fn new(pd: &Arc<Pd>, len: usize) -> Result<Self> {
        Self::with_access(pd, len, Self::READ_WRITE)
    }

    pub fn with_access(pd: &Arc<Pd>, len: usize, access: Access) -> Result<Self> {
        /// Keeps regions off page boundaries, but aligned for atomics.
        const SKEW: usize = 3992;
        let buffer = Buffer::new(SKEW + len, Pages::Small)?;
        Self::over(pd, &buffer, SKEW..SKEW + len, None, access)
    }

    /// Registers part of a buffer, under the address `iova` or else its own.
    pub fn over(
        pd: &Arc<Pd>,
        buffer: &Arc<Buffer>,
        range: Range<usize>,
        iova: Option<u64>,
        access: Access,
    ) -> Result<Self> {
        let start = buffer.bytes()[range.clone()].as_ptr().cast_mut();
        let iova = iova.unwrap_or(start as u64);
        // SAFETY: The PD is live, and the buffer is unmapped only after the region is deregistered.
        let mr =
            unsafe { sys::ibv_reg_mr_iova2(pd.handle.0, start.cast(), range.len(), iova, access) };
        Ok(Self {
            handle: Handle::new(mr)?,
            buffer: buffer.clone(),
            range,
            iova,
            pd: pd.clone(),
        })
    }

    /// Re-registers the region with whatever is given. A buffer is registered whole.
    pub fn change(
        &mut self,
        pd: Option<&Arc<Pd>>,
        buffer: Option<&Arc<Buffer>>,
        access: Option<Access>,
    ) -> Result<()> {
        let flags = pd.map_or(0, |_| sys::IBV_REREG_MR_CHANGE_PD)
            | buffer.map_or(0, |_| sys::IBV_REREG_MR_CHANGE_TRANSLATION)
            | access.map_or(0, |_| sys::IBV_REREG_MR_CHANGE_ACCESS);
        let (start, len) = buffer.map_or((ptr::null(), 0), |buffer| {
            (buffer.bytes().as_ptr(), buffer.bytes().len())
        });
        // SAFETY: The region and any PD are live, and after success `self` keeps what it now names.
        let status = unsafe {
            sys::ibv_rereg_mr(
                self.handle.0,
                flags as i32,
                pd.map_or(ptr::null_mut(), |pd| pd.handle.0),
                start.cast_mut().cast(),
                len,
                access.unwrap_or(0) as i32,
            )
        };
        if status != 0 {
            return Err(Errno::last());
        }
        self.pd = pd.unwrap_or(&self.pd).clone();
        if let Some(buffer) = buffer {
            (self.buffer, self.range, self.iova) = (buffer.clone(), 0..len, start as u64);
        }
        Ok(())
    }

    /// Deregisters the region, or gives it back with the reason why not.
    pub fn deregister(self) -> std::result::Result<(), (Self, Errno)> {
        // SAFETY: The region is live.
        if let Err(errno) = check(unsafe { sys::ibv_dereg_mr(self.handle.0) }) {
            return Err((self, errno));
        }
        let this = ManuallyDrop::new(self);
        // SAFETY: Each field is moved out once, and `this` is not used again.
        drop(unsafe { (ptr::read(&this.buffer), ptr::read(&this.pd)) });
        Ok(())
    }

    fn sge(&self, range: Range<usize>, key: u32) -> Sge {
        Sge {
            addr: self.iova + range.start as u64,
            length: range.len() as u32,
            lkey: key,
        }
    }

    /// Names `range` by L_Key. It need not lie within the region.
    pub fn local(&self, range: Range<usize>) -> Sge {
        // SAFETY: The region is live.
        self.sge(range, unsafe { (*self.handle.0).lkey })
    }

    /// Names `range` by R_Key. It need not lie within the region.
    pub fn remote(&self, range: Range<usize>) -> Sge {
        // SAFETY: The region is live.
        self.sge(range, unsafe { (*self.handle.0).rkey })
    }

    fn bytes(&self, range: Range<usize>) -> &[AtomicU8] {
        &self.buffer.bytes()[self.range.clone()][range]
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        self.bytes(range).iter().map(|b| b.load(Relaxed)).collect()
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        assert!(self.buffer.pages != Pages::ReadOnly);
        for (byte, value) in self.bytes(offset..offset + data.len()).iter().zip(data) {
            byte.store(*value, Relaxed);
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: The region is live, and is not used again.
        destroyed("MR", unsafe { sys::ibv_dereg_mr(self.handle.0) });
    }
}

/// What a window is to show.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub region: &'a Mr,
    pub offset: usize,
    pub len: usize,
    pub access: Access,
}

impl View<'_> {
    pub(super) fn info(&self) -> sys::ibv_mw_bind_info {
        sys::ibv_mw_bind_info {
            mr: self.region.handle.0,
            addr: self.region.iova + self.offset as u64,
            length: self.len as u64,
            mw_access_flags: self.access,
        }
    }

    /// Names all of it by a window's key.
    pub fn remote(&self, key: u32) -> Sge {
        self.region.sge(self.offset..self.offset + self.len, key)
    }
}

pub struct Window {
    pub(super) handle: Handle<sys::ibv_mw>,
    _pd: Arc<Pd>,
}

impl Window {
    pub fn new(pd: &Arc<Pd>, kind: sys::ibv_mw_type) -> Result<Self> {
        Ok(Self {
            // SAFETY: The PD is live.
            handle: Handle::new(unsafe { sys::ibv_alloc_mw(pd.handle.0, kind) })?,
            _pd: pd.clone(),
        })
    }

    /// The key that it was created with, or that [`Self::bind`] last gave it.
    pub fn key(&self) -> u32 {
        // SAFETY: The window is live.
        unsafe { (*self.handle.0).rkey }
    }

    /// Starts binding a window of type 1.
    pub fn bind(&mut self, qp: &Qp, wr_id: u64, view: View<'_>) -> Result<()> {
        let mut bind = sys::ibv_mw_bind {
            wr_id,
            send_flags: 0,
            bind_info: view.info(),
        };
        // SAFETY: The QP, the window and the region are live, and the QP has a send queue.
        check(unsafe { sys::ibv_bind_mw(qp.connected_sender()?, self.handle.0, &mut bind) })
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: The window is live, and is not used again.
        destroyed("window", unsafe { sys::ibv_dealloc_mw(self.handle.0) });
    }
}
