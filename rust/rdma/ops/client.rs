// SPDX-License-Identifier: GPL-2.0

//! The `ib_client` that gives each device its trap agents.
//!
//! An agent must be gone before the MAD layer closes its port, which happens on a move to another
//! network namespace as well as on unregistration. So the agents belong to an `ib_client`, which
//! `ib_core` always adds after the MAD layer and removes before it.

use super::prelude::*;
use kernel::{
    error::to_result,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Mutex, //
    },
    types::Opaque, //
};

/// # Safety
///
/// Only `ib_core` calls this, to add [`CLIENT`] to a device.
unsafe extern "C" fn add(device: *mut bindings::ib_device) -> c_int {
    errno(|| {
        // SAFETY: Unregistration waits for its clients.
        let common = unsafe { super::sysfs::try_common(device) }.ok_or(EOPNOTSUPP)?;
        // SAFETY: The agents are those of `device`, and `remove` unregisters them.
        unsafe { common.traps.register(device) }.inspect_err(|error| {
            dev_warn!(common.parent, "traps will not be forwarded: {:?}\n", error);
        })
    })
}

/// # Safety
///
/// Only `ib_core` calls this, to remove [`CLIENT`] from a device to which it was added.
unsafe extern "C" fn remove(device: *mut bindings::ib_device, _: *mut c_void) {
    // SAFETY: `add` accepts only this crate's devices, and unregistration waits for its clients.
    unsafe { Common::of(device) }.traps.unregister();
}

/// # Invariants
///
/// `users` is the number of [`TrapClient`]s, and `raw` is registered unless that is zero. This
/// crate touches either only under [`Client::lock`].
struct Client {
    raw: Opaque<bindings::ib_client>,
    users: Atomic<usize>,
}

// SAFETY: By the invariant, accesses to `raw` are serialised.
unsafe impl Sync for Client {}

impl Client {
    /// Returns a lock from C, since a Rust static would need an unsafe call at module load.
    fn lock() -> &'static Mutex<()> {
        // SAFETY: The helper returns a static mutex that is initialised.
        unsafe { Mutex::from_raw(bindings::rdma_client_lock()) }
    }
}

/// The client that gives agents to each of this crate's devices.
static CLIENT: Client = Client {
    raw: Opaque::uninit(),
    users: Atomic::new(0),
};

/// Keeps [`CLIENT`] registered. Each device has one, from before its registration until after.
///
/// So only a device's own unregistration removes the client from it, in order with the MAD layer.
pub(crate) struct TrapClient(());

impl TrapClient {
    pub(crate) fn new() -> Result<Self> {
        let _guard = Client::lock().lock();
        let users = CLIENT.users.load(Relaxed);
        if users == 0 {
            let raw = CLIENT.raw.get();
            // SAFETY: The client is not registered, so with the lock held nothing else uses it.
            to_result(unsafe {
                raw.write(bindings::ib_client {
                    name: c"rust_traps".as_char_ptr(),
                    add: Some(add),
                    remove: Some(remove),
                    ..Default::default()
                });
                bindings::ib_register_client(raw)
            })?;
        }
        // INVARIANT: The client is registered, and has one more user.
        CLIENT.users.store(users + 1, Relaxed);
        Ok(Self(()))
    }
}

impl Drop for TrapClient {
    fn drop(&mut self) {
        let _guard = Client::lock().lock();
        if CLIENT.users.fetch_sub(1, Relaxed) == 1 {
            // SAFETY: The client had a user, so it is registered.
            unsafe { bindings::ib_unregister_client(CLIENT.raw.get()) };
        }
    }
}
