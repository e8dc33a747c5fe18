// SPDX-License-Identifier: GPL-2.0

//! A directory that is filled when somebody first enters or lists it.
//!
//! debugfs has no hook for a lookup, so the directory is an automount point on which nothing is ever
//! mounted. The VFS takes `EISDIR` from its callback to mean that it is an ordinary directory.

use super::{
    DeviceDir,
    Dir,
    Entry, //
};
use kernel::{
    bindings,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full, //
        },
        Arc,
        SetOnce,
        UniqueArc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// What goes into a [`LazyDir`].
pub trait Fill: Send + Sync + 'static {
    /// Fills `dir`, while the visitor waits. May sleep.
    ///
    /// Visitors that come together each call it, and after an error so does the next one.
    fn fill(&self, dir: &DeviceDir) -> Result;
}

struct Watch {
    /// The calls of [`visit`] in progress.
    visitors: Atomic<u32>,
    dir: SetOnce<DeviceDir>,
    contents: Arc<dyn Fill>,
}

/// A directory that costs nothing to fill until it is wanted. Dropping it may sleep.
///
/// # Invariants
///
/// `watch.dir` is set, and its callback is [`visit`] with the address of the `Watch`.
pub struct LazyDir {
    watch: Arc<Watch>,
}

impl LazyDir {
    /// Creates the directory in `parent`.
    pub fn new(parent: &DeviceDir, name: &CStr, contents: Arc<dyn Fill>) -> Result<Self> {
        let watch = Watch {
            visitors: Atomic::new(0),
            dir: SetOnce::new(),
            contents,
        };
        let watch = Arc::new(watch, GFP_KERNEL)?;
        // Nothing may fail once there is a callback.
        let entry = UniqueArc::new_uninit(GFP_KERNEL)?;
        // SAFETY: The name is a C string, and the parent came from debugfs. Dropping the result ends
        // the calls. Until then it keeps the `Watch`, and through a `Function` this code.
        let dentry = unsafe {
            module_bindings::debugfs_create_watched_dir(
                name.as_char_ptr(),
                parent.dir.0.dentry,
                Some(visit),
                Arc::as_ptr(&watch).cast_mut().cast(),
            )
        };
        // INVARIANT: It has just been created.
        let entry = entry.write(Entry {
            dentry,
            _parent: Some(parent.dir.clone()),
        });
        watch.dir.populate(DeviceDir {
            dir: Dir(entry.into()),
            function: parent.function.clone(),
        });
        // INVARIANT: As above.
        Ok(Self { watch })
    }
}

impl Drop for LazyDir {
    fn drop(&mut self) {
        let Some(DeviceDir { dir, .. }) = self.watch.dir.as_ref() else {
            return;
        };
        // SAFETY: By the invariant the dentry is a watched one, and has not been removed.
        if !unsafe { module_bindings::debugfs_unwatch(dir.0.dentry) } {
            return;
        }
        // A path walk may be on its way to `visit` or back, and sleeps only while it is counted.
        // SAFETY: This context may sleep.
        let wait_for_running_tasks = || unsafe { module_bindings::wait_for_running_tasks() };
        wait_for_running_tasks();
        while self.watch.visitors.load(Acquire) != 0 {
            fsleep(Delta::from_millis(1));
        }
        wait_for_running_tasks();
    }
}

/// # Safety
///
/// Only debugfs may call this, for the directory of a [`LazyDir`] and with its data.
unsafe extern "C" fn visit(
    dentry: *mut bindings::dentry,
    data: *mut c_void,
) -> *mut bindings::vfsmount {
    // SAFETY: Dropping the `LazyDir` waits for this call.
    let watch = unsafe { &*data.cast::<Watch>() };
    watch.visitors.fetch_add(1, Full);
    let answer = match watch.dir.as_ref().map(|dir| watch.contents.fill(dir)) {
        Some(Ok(())) => {
            // SAFETY: It is a watched directory, to which the path walk holds a reference.
            unsafe { module_bindings::debugfs_unwatch(dentry) };
            EISDIR
        }
        Some(Err(error)) => error,
        None => EISDIR,
    };
    watch.visitors.fetch_sub(1, Full);
    answer.to_ptr()
}
