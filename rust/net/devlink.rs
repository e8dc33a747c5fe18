// SPDX-License-Identifier: GPL-2.0

//! The ports of a device as `devlink port` shows them, and changing their types.
//!
//! C header: [`include/net/devlink.h`](srctree/include/net/devlink.h)

use crate::bindings;
use core::ptr::{
    self,
    NonNull, //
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
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc, //
    },
    types::Opaque, //
};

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

/// Gives the port with some number a type. It may sleep.
pub type SetType = KBox<dyn Fn(u32, PortType) -> Result + Send + Sync>;

/// # Invariants
///
/// Only the holder of the claim gives the port a type.
struct Entry {
    raw: Opaque<bindings::devlink_port>,
    is_claimed: Atomic<bool>,
}

/// A device with ports that are numbered from 1. Dropping the last reference may sleep.
///
/// # Invariants
///
/// `raw` is allocated with room for a pointer, and each of `ports` is registered with it. While
/// `is_registered` is set, the instance belongs to a [`Registration`].
pub struct Devlink {
    raw: NonNull<bindings::devlink>,
    ports: KVec<KBox<Entry>>,
    is_registered: Atomic<bool>,
    _binding: KBox<dyn Send + Sync>,
}

// SAFETY: Any thread may free an instance.
unsafe impl Send for Devlink {}

// SAFETY: C locks what is shared.
unsafe impl Sync for Devlink {}

impl Devlink {
    const OPS: &'static bindings::devlink_ops = &{
        // SAFETY: Each field is an integer, or a pointer that may be null.
        unsafe { core::mem::zeroed() }
    };

    const PORT_OPS: &'static bindings::devlink_port_ops = &bindings::devlink_port_ops {
        port_type_set: Some(Self::set_type),
        // SAFETY: The other fields are pointers that may be null.
        ..unsafe { core::mem::zeroed() }
    };

    /// Creates the instance of `parent`, with `ports` ports that have no type yet.
    pub fn new<P>(parent: P, ports: u32) -> Result<Arc<Self>>
    where
        P: AsRef<device::Device<Bound>> + Send + Sync + 'static,
    {
        let binding = KBox::new(parent, GFP_KERNEL)?;
        let parent = ptr::from_ref((*binding).as_ref()).cast_mut().cast();
        let entries = KVec::with_capacity(ports as usize, GFP_KERNEL)?;
        // SAFETY: The table is static, and the device stays bound while the box is kept.
        let raw =
            unsafe { bindings::devlink_alloc(Self::OPS, size_of::<*const SetType>(), parent) };
        // INVARIANT: There are no ports yet.
        let mut this = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            ports: entries,
            is_registered: Atomic::new(false),
            _binding: binding,
        };
        for number in 1..=ports {
            let entry = Entry {
                raw: Opaque::zeroed(),
                is_claimed: Atomic::new(false),
            };
            let entry = KBox::new(entry, GFP_KERNEL)?;
            // SAFETY: The port is zeroed, and stays in place until it is unregistered.
            to_result(unsafe {
                bindings::devlink_port_register_with_ops(
                    raw,
                    entry.raw.get(),
                    number,
                    Self::PORT_OPS,
                )
            })?;
            // INVARIANT: It is registered, and there is room for it.
            this.ports.push_within_capacity(entry)?;
        }
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Takes port `number`. `EBUSY` if it is taken, as it is until its interface has been freed.
    pub fn claim(self: &Arc<Self>, number: u32) -> Result<Port> {
        let entry = self
            .ports
            .get((number as usize).wrapping_sub(1))
            .ok_or(EINVAL)?;
        if entry.is_claimed.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // INVARIANT: It was claimed above.
        Ok(Port {
            entry: NonNull::from(&**entry),
            _devlink: self.clone(),
        })
    }

    /// # Safety
    ///
    /// It is called by devlink, for a port of a `Devlink` that is registered.
    unsafe extern "C" fn set_type(
        port: *mut bindings::devlink_port,
        raw: bindings::devlink_port_type,
    ) -> c_int {
        // SAFETY: By the safety requirements. A `Registration` has stored its callback.
        let (set_type, number) = unsafe {
            let private = bindings::devlink_priv((*port).devlink);
            (&**private.cast::<*const SetType>(), (*port).index)
        };
        from_result(|| {
            let wanted = match raw {
                bindings::DEVLINK_PORT_TYPE_AUTO => PortType::Auto,
                bindings::DEVLINK_PORT_TYPE_ETH => PortType::Ethernet,
                bindings::DEVLINK_PORT_TYPE_IB => PortType::InfiniBand,
                _ => return Err(EOPNOTSUPP),
            };
            set_type(number, wanted).map(|()| 0)
        })
    }
}

impl Drop for Devlink {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Each interface had a reference, and so has been unregistered.
        unsafe {
            for port in &self.ports {
                bindings::devlink_port_type_clear(port.raw.get());
                bindings::devlink_port_unregister(port.raw.get());
            }
            bindings::devlink_free(self.raw.as_ptr());
        }
    }
}

/// The sole right to give a port a type. An [`Interface`](crate::Interface) that has it makes the
/// port an Ethernet port for as long as it is registered.
///
/// # Invariants
///
/// `entry` is a port of `_devlink`, and this holds its claim.
pub struct Port {
    entry: NonNull<Entry>,
    _devlink: Arc<Devlink>,
}

// SAFETY: The pointer stands for a reference into a `Devlink`, which is `Sync`.
unsafe impl Send for Port {}

impl Port {
    fn entry(&self) -> &Entry {
        // SAFETY: By the invariant it lasts as long as `self`.
        unsafe { self.entry.as_ref() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::devlink_port {
        self.entry().raw.get()
    }

    /// Shows it as an InfiniBand port, until an interface takes it.
    pub fn set_infiniband(self) {
        // SAFETY: The port is registered, and by the invariant no interface has it.
        unsafe { bindings::devlink_port_type_ib_set(self.as_raw(), ptr::null_mut()) }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.entry().is_claimed.store(false, Release);
    }
}

/// Shows an instance to user space. Dropping it waits for a change of type that is in progress.
///
/// # Invariants
///
/// The instance is registered, and its private area points to `_set_type`.
pub struct Registration {
    devlink: Arc<Devlink>,
    _set_type: KBox<SetType>,
}

impl Registration {
    /// `EBUSY` if the instance is registered already.
    pub fn new(devlink: &Arc<Devlink>, set_type: SetType) -> Result<Self> {
        let (raw, set_type) = (devlink.raw.as_ptr(), KBox::new(set_type, GFP_KERNEL)?);
        if devlink.is_registered.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: The instance is valid and not registered, so nothing reads its private area.
        unsafe {
            *bindings::devlink_priv(raw).cast::<*const SetType>() = &*set_type;
            bindings::devlink_register(raw);
        }
        // INVARIANT: Done above.
        Ok(Self {
            devlink: devlink.clone(),
            _set_type: set_type,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is registered. Commands hold the lock that this takes.
        unsafe { bindings::devlink_unregister(self.devlink.raw.as_ptr()) };
        self.devlink.is_registered.store(false, Release);
    }
}
