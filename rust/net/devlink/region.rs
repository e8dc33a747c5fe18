// SPDX-License-Identifier: GPL-2.0

//! Parts of a device's memory, of which `devlink region dump` shows snapshots.

use super::instance::Devlink;
use crate::bindings;
use core::mem::ManuallyDrop;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// Names the snapshots that are taken of several regions at one time.
pub struct SnapshotId {
    id: u32,
    devlink: Arc<Devlink>,
}

impl SnapshotId {
    /// Takes the next free ID.
    pub fn new(devlink: &Arc<Devlink>) -> Result<Self> {
        let mut id = 0;
        // SAFETY: The instance is valid, and `id` is the output.
        to_result(unsafe { bindings::devlink_region_snapshot_id_get(devlink.as_raw(), &mut id) })?;
        Ok(Self {
            id,
            devlink: devlink.clone(),
        })
    }

    /// The number that users see.
    pub fn get(&self) -> u32 {
        self.id
    }
}

impl Drop for SnapshotId {
    fn drop(&mut self) {
        // SAFETY: This holds a reference to the ID.
        unsafe { bindings::devlink_region_snapshot_id_put(self.devlink.as_raw(), self.id) }
    }
}

/// A region. Creating and dropping it take the instance's lock.
///
/// # Invariants
///
/// `raw` is a region of `devlink` with `size` bytes and these `_ops`, and this owns it.
pub struct Region {
    raw: *mut bindings::devlink_region,
    size: usize,
    _ops: KBox<Opaque<bindings::devlink_region_ops>>,
    devlink: Arc<Devlink>,
}

// SAFETY: Any thread may destroy a region.
unsafe impl Send for Region {}

// SAFETY: C locks the list of snapshots.
unsafe impl Sync for Region {}

impl Region {
    /// Creates a region of `size` bytes, which keeps `snapshots` until a user deletes some.
    pub fn new(
        devlink: &Arc<Devlink>,
        name: &'static CStr,
        size: usize,
        snapshots: u32,
    ) -> Result<Self> {
        let ops = bindings::devlink_region_ops {
            name: name.as_char_ptr(),
            destructor: Some(bindings::kvfree),
            ..Default::default()
        };
        let ops = KBox::new(Opaque::new(ops), GFP_KERNEL)?;
        // SAFETY: The instance is valid, and the operations stay in place until the region is destroyed.
        let raw = from_err_ptr(unsafe {
            bindings::devlink_region_create(devlink.as_raw(), ops.get(), snapshots, size as u64)
        })?;
        // INVARIANT: It was created above.
        Ok(Self {
            raw,
            size,
            _ops: ops,
            devlink: devlink.clone(),
        })
    }

    /// Adds a snapshot. `ENOSPC` if the region has its most, and `EINVAL` unless `bytes` fills it.
    pub fn add(&self, id: &SnapshotId, bytes: KVVec<u8>) -> Result {
        if bytes.is_empty() || bytes.len() != self.size || !Arc::ptr_eq(&id.devlink, &self.devlink)
        {
            return Err(EINVAL);
        }
        let mut bytes = ManuallyDrop::new(bytes);
        // SAFETY: The ID is this instance's, and the memory has the region's size. It is from
        // `kvmalloc()`, and C owns it on success.
        to_result(unsafe {
            bindings::devlink_region_snapshot_create(self.raw, bytes.as_mut_ptr(), id.id)
        })
        .inspect_err(|_| drop(ManuallyDrop::into_inner(bytes)))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::devlink_region_destroy(self.raw) }
    }
}
