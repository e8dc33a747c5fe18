// SPDX-License-Identifier: GPL-2.0

//! Access to a device from outside its verbs.

use crate::{
    bindings,
    census::Census,
    port::{
        self,
        Gid, //
    }, //
};
use core::ptr::NonNull;
use kernel::{
    error::to_result,
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    }, //
};

c_enum! {
    /// A change to a port.
    pub enum PortEvent {
        /// The port became active.
        Active = IB_EVENT_PORT_ACTIVE,
        /// The link went down.
        Error = IB_EVENT_PORT_ERR,
        /// The port has a new LID.
        LidChange = IB_EVENT_LID_CHANGE,
        /// The P_Key table changed.
        PkeyChange = IB_EVENT_PKEY_CHANGE,
        /// The GID table changed.
        GidChange = IB_EVENT_GID_CHANGE,
        /// Another subnet manager took over.
        SmChange = IB_EVENT_SM_CHANGE,
        /// The subnet manager asks clients to register with it again.
        ClientReregister = IB_EVENT_CLIENT_REREGISTER,
    }
}

/// # Invariants
///
/// If `device` is set, it is valid and its caches have been set up. If `events` is set too,
/// `ib_core`'s events will be flushed before it is freed.
#[derive(Default)]
struct State {
    claimed: bool,
    events: bool,
    device: Option<NonNull<bindings::ib_device>>,
    /// While clients are being added, the port events that wait for that to end.
    held: Option<KVec<(u8, u32)>>,
    leaving: Option<Arc<Census>>,
}

// SAFETY: An `ib_device` may be used from any thread.
unsafe impl Send for State {}

impl State {
    /// Keeps the event for later, if events are being held and there is memory for it.
    fn hold(&mut self, event: (u8, u32)) -> bool {
        let Some(held) = self.held.as_mut().filter(|_| self.events) else {
            return false;
        };
        held.retain(|earlier| *earlier != event);
        held.push(event, GFP_ATOMIC).is_ok()
    }

    fn dispatch(&self, port: Option<u8>, event: u32) {
        let Some(device) = self.device.filter(|_| self.events) else {
            return;
        };
        let mut event = bindings::ib_event {
            device: device.as_ptr(),
            event,
            ..Default::default()
        };
        if let Some(port) = port {
            // SAFETY: By the invariant the device is valid.
            if unsafe { port::validate(event.device, port.into()) }.is_err() {
                return;
            }
            event.element.port_num = port.into();
        }
        // SAFETY: The device outlives the work that this queues. It does not sleep.
        unsafe { bindings::ib_dispatch_event(&raw const event) };
    }
}

/// Raises a device's events and reads its caches, from any context.
///
/// A handle is made before the [`Registration`](crate::Registration) and may outlive it, to serve
/// another. While no device is registered it discards events.
#[derive(Clone)]
pub struct DeviceHandle(Arc<SpinLockIrq<State>>);

impl DeviceHandle {
    /// Creates a handle with no device.
    pub fn new() -> Result<Self> {
        let state = new_spinlock_irq!(State::default(), "rdma::DeviceHandle");
        Ok(Self(Arc::pin_init(state, GFP_KERNEL)?))
    }

    pub(crate) fn claim(&self) -> Result<Self> {
        if core::mem::replace(&mut self.0.lock().claimed, true) {
            return Err(EBUSY);
        }
        Ok(self.clone())
    }

    /// Connects the handle to `device`, unless it is connected already.
    ///
    /// # Safety
    ///
    /// The caches of `device` are set up. Before it is freed, [`Self::begin_unregister`] is called,
    /// `ib_core`'s events are flushed and [`Self::release`] is called, in that order.
    pub(crate) unsafe fn connect(&self, device: *mut bindings::ib_device) {
        let mut state = self.0.lock();
        // A move to another namespace enables the device again, perhaps during unregistration.
        if state.device.is_none() {
            // INVARIANT: By the safety requirements, and the caches last as long as the device.
            state.device = NonNull::new(device);
            state.events = true;
            state.held = Some(KVec::new());
        }
    }

    /// Raises the events that have waited for registration to end.
    pub(crate) fn end_register(&self) {
        let mut state = self.0.lock();
        for (port, event) in state.held.take().unwrap_or_default() {
            state.dispatch(Some(port), event);
        }
    }

    pub(crate) fn begin_unregister(&self, census: &Arc<Census>) {
        let mut state = self.0.lock();
        state.events = false;
        state.leaving = Some(census.clone());
    }

    pub(crate) fn release(&self) {
        *self.0.lock() = State::default();
    }

    /// Returns what consumers hold of a device whose unregistration has begun, until that has no
    /// object left and its registration is dropped.
    pub fn leaving(&self) -> Option<Arc<Census>> {
        self.0.lock().leaving.clone()
    }

    /// Tells clients of a change to `port`, unless the device has no such port.
    ///
    /// During registration the event waits until all clients have been added, since IPoIB listens
    /// before its interface is fit to be told.
    pub fn port_event(&self, port: u8, event: PortEvent) {
        let mut state = self.0.lock();
        if !state.hold((port, event as u32)) {
            state.dispatch(Some(port), event as u32);
        }
    }

    /// Tells clients that the device has failed.
    pub fn fatal_event(&self) {
        self.0
            .lock()
            .dispatch(None, bindings::IB_EVENT_DEVICE_FATAL);
    }

    /// Reads `ib_core`'s copy of a GID table.
    ///
    /// # Errors
    ///
    /// `EINVAL` if there is no such entry, `ENOENT` if it is empty, `ENODEV` without a device.
    pub fn cached_gid(&self, port: u8, index: u16) -> Result<Gid> {
        let state = self.0.lock();
        let device = state.device.ok_or(ENODEV)?.as_ptr();
        let mut gid = bindings::ib_gid::default();
        // SAFETY: The device and its caches are valid while the lock is held.
        to_result(unsafe {
            bindings::rdma_query_gid(device, port.into(), index.into(), &raw mut gid)
        })?;
        Ok(port::gid_bytes(gid))
    }

    /// Reads `ib_core`'s copy of a P_Key table.
    ///
    /// # Errors
    ///
    /// `EINVAL` if there is no such entry, `ENODEV` without a device.
    pub fn cached_pkey(&self, port: u8, index: u16) -> Result<u16> {
        let state = self.0.lock();
        let device = state.device.ok_or(ENODEV)?.as_ptr();
        let mut pkey = 0;
        // SAFETY: The device and its caches are valid while the lock is held.
        to_result(unsafe {
            bindings::ib_get_cached_pkey(device, port.into(), index.into(), &raw mut pkey)
        })?;
        Ok(pkey)
    }
}
