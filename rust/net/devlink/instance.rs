// SPDX-License-Identifier: GPL-2.0

//! The `struct devlink` of a device, and the ports that are registered with it.

use crate::{
    bindings::{
        self,
        devlink_port_type,
        devlink_reload_action,
        devlink_reload_limit, //
    },
    extack::Extack, //
};
use core::{
    cell::UnsafeCell,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    device::{
        self,
        Bound, //
    },
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc, //
    },
    types::Opaque, //
};

const REINIT: u32 = 1 << devlink_reload_action::DEVLINK_RELOAD_ACTION_DRIVER_REINIT.0;

/// What a user wants a port to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortType {
    /// Whatever its cable carries.
    Auto,
    /// An Ethernet port.
    Ethernet,
    /// An InfiniBand port.
    InfiniBand,
}

/// The commands that reach an instance, whatever its driver.
pub(super) trait Commands: Sync {
    fn set_port_type(&self, number: u32, wanted: PortType) -> Result;

    fn reload_down(&self, locked: &Locked<'_>) -> Result;

    fn reload_up(&self, locked: &Locked<'_>) -> Result;
}

/// The private area of an instance.
pub(super) type Private = *const dyn Commands;

/// # Invariants
///
/// Only the holder of the claim gives the port a type, or uses `rdma`, which keeps the device that the
/// port names. While the port is not registered, the instance
/// holds the claim.
pub(super) struct Entry {
    pub(super) raw: Opaque<bindings::devlink_port>,
    pub(super) rdma: UnsafeCell<Option<ARef<device::Device>>>,
    pub(super) is_claimed: Atomic<bool>,
}

/// A device with ports that are numbered from 1. Dropping the last reference may sleep.
///
/// # Invariants
///
/// `raw` is allocated with room for a [`Private`]. That is valid while the instance is registered, which
/// only the one who has set `is_taken` does.
pub struct Devlink {
    raw: NonNull<bindings::devlink>,
    pub(super) ports: KVec<KBox<Entry>>,
    pub(super) is_taken: Atomic<bool>,
    _binding: KBox<dyn Send + Sync>,
}

// SAFETY: Any thread may free an instance.
unsafe impl Send for Devlink {}

// SAFETY: C locks what is shared.
unsafe impl Sync for Devlink {}

impl Devlink {
    const OPS: &'static bindings::devlink_ops = &bindings::devlink_ops {
        reload_actions: REINIT as c_ulong,
        reload_down: Some(reload_down),
        reload_up: Some(reload_up),
        // SAFETY: Each other field is an integer, or a pointer that may be null.
        ..unsafe { core::mem::zeroed() }
    };

    /// Creates the instance of `parent`, with `ports` ports that have no type yet.
    pub fn new<P>(parent: P, ports: u32) -> Result<Arc<Self>>
    where
        P: AsRef<device::Device<Bound>> + Send + Sync + 'static,
    {
        let binding = KBox::new(parent, GFP_KERNEL)?;
        let parent = ptr::from_ref((*binding).as_ref()).cast_mut().cast();
        let mut entries = KVec::new();
        for _ in 0..ports {
            // INVARIANT: It is not registered yet.
            let entry = Entry {
                raw: Opaque::zeroed(),
                rdma: UnsafeCell::new(None),
                is_claimed: Atomic::new(true),
            };
            entries.push(KBox::new(entry, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        // SAFETY: The table is static, and the device stays bound while the box is kept.
        let raw = unsafe { bindings::devlink_alloc(Self::OPS, size_of::<Private>(), parent) };
        // INVARIANT: It has that room, and is not registered.
        let this = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            ports: entries,
            is_taken: Atomic::new(false),
            _binding: binding,
        };
        this.with_lock(|locked| locked.add_ports(&this))?;
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::devlink {
        self.raw.as_ptr()
    }

    /// Runs `f` with the instance's lock held.
    pub(super) fn with_lock<R>(&self, f: impl FnOnce(&Locked<'_>) -> R) -> R {
        // SAFETY: The instance is valid, and its lock is held for just as long as the proof exists.
        unsafe {
            bindings::devl_lock(self.as_raw());
            let result = f(&Locked(&self.raw));
            bindings::devl_unlock(self.as_raw());
            result
        }
    }
}

impl Drop for Devlink {
    fn drop(&mut self) {
        // This cannot fail, since each claim on a port had a reference.
        let _ = self.with_lock(|locked| locked.remove_ports(self));
        // SAFETY: It has no ports. Each region and registration had a reference too.
        unsafe { bindings::devlink_free(self.as_raw()) };
    }
}

/// Proof that this thread holds the lock of an instance.
pub(super) struct Locked<'a>(&'a NonNull<bindings::devlink>);

impl Locked<'_> {
    const PORT_OPS: &'static bindings::devlink_port_ops = &bindings::devlink_port_ops {
        port_type_set: Some(set_port_type),
        // SAFETY: The other fields are pointers that may be null.
        ..unsafe { core::mem::zeroed() }
    };

    pub(super) fn as_raw(&self) -> *mut bindings::devlink {
        self.0.as_ptr()
    }

    /// The ports of `devlink` that are registered, or else those that are not, with their numbers.
    fn ports<'a>(
        &'a self,
        devlink: &'a Devlink,
        registered: bool,
    ) -> impl Iterator<Item = (u32, &'a Entry)> {
        let ports = devlink.ports.iter().filter(|_| devlink.raw == *self.0);
        (1..)
            .zip(ports.map(|port| &**port))
            .filter(move |(_, port)| {
                // SAFETY: The port is of the instance whose lock is held, which guards this flag.
                registered == (unsafe { bindings::devlink_port_is_registered(port.raw.get()) })
            })
    }

    /// Registers the ports that are not registered.
    pub(super) fn add_ports(&self, devlink: &Devlink) -> Result {
        for (number, port) in self.ports(devlink, false) {
            // SAFETY: The lock is held. The port is zeroed or has been unregistered, and stays in
            // place until it is so again.
            to_result(unsafe {
                let raw = port.raw.get();
                bindings::devl_port_register_with_ops(self.as_raw(), raw, number, Self::PORT_OPS)
            })?;
            // INVARIANT: It is registered.
            port.is_claimed.store(false, Release);
        }
        Ok(())
    }

    /// Unregisters the ports, up to one that is claimed, for which it fails with `EBUSY`.
    pub(super) fn remove_ports(&self, devlink: &Devlink) -> Result {
        for (_, port) in self.ports(devlink, true) {
            // INVARIANT: The instance takes the claim.
            if port.is_claimed.xchg(true, Acquire) {
                return Err(EBUSY);
            }
            // SAFETY: The lock is held, the port is registered, and no interface has it.
            unsafe {
                bindings::devlink_port_type_clear(port.raw.get());
                bindings::devl_port_unregister(port.raw.get());
            }
        }
        Ok(())
    }
}

/// Calls `command` for the driver of `raw`.
///
/// # Safety
///
/// `raw` is of a registered [`Devlink`], and this thread holds its lock.
unsafe fn dispatch(
    raw: *mut bindings::devlink,
    command: impl FnOnce(&dyn Commands, &Locked<'_>) -> Result,
) -> c_int {
    // SAFETY: By the safety requirements. Unregistering takes the lock.
    let (commands, raw) = unsafe {
        let private = bindings::devlink_priv(raw).cast::<Private>();
        (&**private, NonNull::new_unchecked(raw))
    };
    from_result(|| command(commands, &Locked(&raw)).map(|()| 0))
}

/// # Safety
///
/// It is called by devlink, for a port of a [`Devlink`].
unsafe extern "C" fn set_port_type(
    port: *mut bindings::devlink_port,
    raw: devlink_port_type,
) -> c_int {
    let wanted = match raw {
        devlink_port_type::DEVLINK_PORT_TYPE_AUTO => PortType::Auto,
        devlink_port_type::DEVLINK_PORT_TYPE_ETH => PortType::Ethernet,
        devlink_port_type::DEVLINK_PORT_TYPE_IB => PortType::InfiniBand,
        _ => return EOPNOTSUPP.to_errno(),
    };
    // SAFETY: Commands only reach a registered instance, and hold its lock.
    unsafe {
        let number = (*port).index;
        dispatch((*port).devlink, |driver, _| {
            driver.set_port_type(number, wanted)
        })
    }
}

/// # Safety
///
/// It is called by devlink, for a [`Devlink`].
unsafe extern "C" fn reload_down(
    raw: *mut bindings::devlink,
    changes_namespace: bool,
    _: devlink_reload_action,
    _: devlink_reload_limit,
    extack: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: Commands only reach a registered instance, and hold its lock. `extack` is theirs.
    unsafe {
        let mut extack = Extack::from_raw(extack);
        dispatch(raw, |driver, locked| match changes_namespace {
            true => Err(extack.refuse(EOPNOTSUPP, c"The device cannot change its namespace")),
            false => driver.reload_down(locked),
        })
    }
}

/// # Safety
///
/// It is called by devlink, for a [`Devlink`].
unsafe extern "C" fn reload_up(
    raw: *mut bindings::devlink,
    _: devlink_reload_action,
    _: devlink_reload_limit,
    performed: *mut u32,
    _: *mut bindings::netlink_ext_ack,
) -> c_int {
    // SAFETY: Commands only reach a registered instance, and hold its lock. `performed` is the output.
    unsafe {
        performed.write(REINIT);
        dispatch(raw, |driver, locked| driver.reload_up(locked))
    }
}
