// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions.

use std::{
    ops::Range,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    sync::Arc,
};

use super::{destroyed, sys, Handle, Pd, Result};

pub type Sge = sys::ibv_sge;

/// Zeroed memory that is registered with the device.
pub struct Mr {
    handle: Handle<sys::ibv_mr>,
    /// Atomic because the device writes it behind the compiler's back.
    bytes: Box<[AtomicU8]>,
    _pd: Arc<Pd>,
}

impl Mr {
    /// Registers `len` bytes for local and remote reads and writes.
    pub fn new(pd: &Arc<Pd>, len: usize) -> Result<Self> {
        let access = sys::IBV_ACCESS_LOCAL_WRITE
            | sys::IBV_ACCESS_REMOTE_WRITE
            | sys::IBV_ACCESS_REMOTE_READ;
        Self::with_access(pd, len, access)
    }

    pub fn with_access(pd: &Arc<Pd>, len: usize, access: sys::ibv_access_flags) -> Result<Self> {
        let bytes: Box<[AtomicU8]> = (0..len).map(|_| AtomicU8::new(0)).collect();
        let start = bytes.as_ptr().cast_mut().cast();
        // SAFETY: The PD is live, and `bytes` is freed only after the region is deregistered.
        let mr = unsafe { sys::ibv_reg_mr(pd.handle.0, start, len, access as i32) };
        Ok(Self {
            handle: Handle::new(mr)?,
            bytes,
            _pd: pd.clone(),
        })
    }

    fn sge(&self, range: Range<usize>, key: u32) -> Sge {
        Sge {
            addr: (self.bytes.as_ptr() as usize + range.start) as u64,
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

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        self.bytes[range].iter().map(|b| b.load(Relaxed)).collect()
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        for (byte, value) in self.bytes[offset..offset + data.len()].iter().zip(data) {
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
