// SPDX-License-Identifier: GPL-2.0

//! Interrupt vectors and handlers that own their hold on the device.
//!
//! [`irq::Registration::new`] is unsafe because a leaked registration would outlive the binding
//! that it borrows. Here a leaked one leaks a [`Function`] too, so the binding never ends.

use crate::pci::Function;
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    irq::{
        self,
        IrqReturn, //
    },
    pci::{
        IrqType,
        IrqTypes,
        IrqVectorRegistration, //
    },
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Acquire,
            Release, //
        },
        Arc, //
    }, //
};

/// The interrupt vectors of a PCI function.
pub struct Vectors {
    // Borrows from `_right`, and so comes before it.
    registration: IrqVectorRegistration<'static>,
    _right: SoleRight,
}

/// The right to have a function's vectors.
struct SoleRight(Function);

impl SoleRight {
    fn take(function: &Function) -> Result<Self> {
        let taken = function.has_vectors().xchg(true, Acquire);
        (!taken).then(|| Self(function.clone())).ok_or(EBUSY)
    }
}

impl Drop for SoleRight {
    fn drop(&mut self) {
        self.0.has_vectors().store(false, Release);
    }
}

impl Vectors {
    /// Allocates from `min` to `max` vectors of one kind. `EBUSY` if the function has some.
    pub fn new(function: &Function, kind: IrqType, min: u32, max: u32) -> Result<Arc<Self>> {
        let right = SoleRight::take(function)?;
        // SAFETY: The device stays valid and bound while a clone of `function` exists. One is
        // stored beside the only holder of this reference, and outlives it.
        let device = unsafe { &*ptr::from_ref(&**function) };
        let vectors = Self {
            registration: device.alloc_irq_vectors(min, max, IrqTypes::default().with(kind))?,
            _right: right,
        };
        Ok(Arc::new(vectors, GFP_KERNEL)?)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.registration.len()
    }

    /// The number by which Linux knows vector `index`.
    pub fn irq(&self, index: usize) -> Result<u32> {
        Ok(irq::IrqRequest::from(self.registration.index(index)?).irq())
    }

    /// Whether this is the legacy line, which other devices may share.
    pub fn is_intx(&self) -> bool {
        matches!(self.registration.irq_type(), IrqType::Intx)
    }
}

/// What an interrupt does. It never runs twice at once, and so needs no lock for its own state.
pub trait Handler: Send + 'static {
    /// Handles an interrupt, in a context that may not sleep.
    fn handle(&mut self) -> IrqReturn;
}

/// # Invariants
///
/// Only one [`irq::Registration`] has it, which only calls [`irq::Handler::handle`].
struct Exclusive<T>(UnsafeCell<T>);

// SAFETY: By the invariant, one CPU at a time uses the `T`, which is `Send`.
unsafe impl<T: Handler> Sync for Exclusive<T> {}

impl<T: Handler> irq::Handler for Exclusive<T> {
    #[inline(always)]
    fn handle(&self) -> IrqReturn {
        // SAFETY: The IRQ core marks a line as in progress, and runs its actions one at a time.
        // Only per-CPU lines are exempt, and a PCI vector is none.
        unsafe { &mut *self.0.get() }.handle()
    }
}

/// A handler attached to a vector. Dropping it waits for a running call.
pub struct Registration<T: Handler> {
    // Borrows from the other fields, and so comes before them.
    _registration: Pin<KBox<irq::Registration<'static, Exclusive<T>>>>,
    _name: CString,
    _vectors: Arc<Vectors>,
}

impl<T: Handler> Registration<T> {
    /// Attaches `handler` to vector `index`, under the `name` that `/proc/interrupts` shows.
    pub fn new(vectors: Arc<Vectors>, index: usize, name: CString, handler: T) -> Result<Self> {
        // SAFETY: Both point into allocations that never move, and that are stored beside the only
        // holder of these references, and outlive it.
        let (static_vectors, static_name) =
            unsafe { (&*ptr::from_ref(&*vectors), &*ptr::from_ref::<CStr>(&name)) };
        let request = static_vectors.registration.index(index)?.into();
        let flags = if vectors.is_intx() {
            irq::Flags::SHARED
        } else {
            irq::Flags::TRIGGER_NONE
        };

        // INVARIANT: The registration is private, and its handler is never borrowed from it.
        let handler = Exclusive(UnsafeCell::new(handler));
        // SAFETY: The registration can only be leaked along with `_name` and `_vectors`, and then
        // all that it borrows lives for ever. `T` borrows nothing.
        let registration =
            unsafe { irq::Registration::new(request, flags, static_name, Ok(handler)) };
        Ok(Self {
            _registration: KBox::pin_init(registration, GFP_KERNEL)?,
            _name: name,
            _vectors: vectors,
        })
    }
}
